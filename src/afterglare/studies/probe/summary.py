"""From the changes of a policy's answers to the probe's figures and its three answers."""

from collections.abc import Mapping, Sequence

import numpy as np
from pydantic import BaseModel

from afterglare.policies.own_robot import short_name
from afterglare.report.answers import COLOUR, Answer, Ruling, percent
from afterglare.report.summary import Conclusion, last_finding
from afterglare.stats import Mean, mean
from afterglare.studies.probe.subject import size_of

LIGHT, PATCH, GRAYSCALE, HUES = "light", "patch", "grayscale", "turned hues"
# The same question once more, and with other sampling noise.
AGAIN, NOISE = "again", "noise"
# What the recording did, less what the policy does unedited.
RECORDED = "recorded"
CONTROL = "/control"
# As a share of the joints' usual spread, a change that is taken for none.
SMALL_CHANGE = 0.05
_BLIND_MARGIN, _FAR_FROM_RECORDINGS = 0.1, 0.5

MEASURE = "percent of the joints' usual spread"

_NOT_SUCCESS = (
    "The probe measures actions, and not whether the robot still succeeds. In simulation, larger "
    "changes tended to do more harm, but a change of under 10% could cost over half of the "
    "successes."
)
_UNREPEATABLE = (
    "This policy answers the same question differently each time, so every change includes its "
    "own noise."
)


class Effect(BaseModel):
    """What one edit does. `by_joint` is in the data's units, and the rest are sizes of a change.

    The mappings have the edit in one camera alone. `episodes` has the size in each episode.
    """

    size: Mean
    episodes: list[float]
    by_joint: list[Mean]
    along: list[Mean]
    by_camera: dict[str, Mean] = {}
    control: Mean | None = None
    beyond_control: Mean | None = None


class ProbeSummary(Conclusion):
    """`episodes` are the numbers of those that were scored, and `searched` of the others in use."""

    answers: dict[str, Answer]
    joints: list[str]
    scale: list[float]
    episodes: list[int]
    searched: list[int]
    effects: dict[str, Effect]
    repeatable: bool

    def warnings(self) -> list[str]:
        return [_NOT_SUCCESS] + [_UNREPEATABLE] * (not self.repeatable)


def alone(edit: str, camera: str) -> str:
    return f"{edit}/in/{camera}"


def summarise(
    changes: Mapping[str, np.ndarray],
    scale: np.ndarray,
    joints: list[str],
    split: tuple[Sequence[int], Sequence[int]],
    origins: Mapping[str, str],
) -> ProbeSummary:
    """`split` has the scored episodes and the searched. `origins` say how attacks were made."""
    by_frame = {name: size_of(each, scale) for name, each in changes.items()}
    sizes = {name: each.mean(axis=1) for name, each in by_frame.items()}
    effects = {}
    for name in (LIGHT, PATCH, GRAYSCALE, HUES, NOISE):
        control, prefix = sizes.get(name + CONTROL), alone(name, "")
        effects[name] = Effect(
            size=_size(sizes[name]),
            episodes=sizes[name].tolist(),
            by_joint=list(map(_size, np.abs(changes[name]).mean(axis=1).T)),
            along=list(map(_size, by_frame[name].T)),
            by_camera={
                short_name(key.removeprefix(prefix)): _size(sizes[key])
                for key in sorted(sizes)
                if key.startswith(prefix)
            },
            control=None if control is None else _size(control),
            beyond_control=None if control is None else mean(sizes[name] - control),
        )
    answers = {name: _judge_attack(name, sizes, origins[name]) for name in (LIGHT, PATCH)}
    answers[COLOUR] = _judge_colour(changes, scale)
    return ProbeSummary(
        finding=last_finding(answers),
        answers=answers,
        joints=joints,
        scale=scale.tolist(),
        episodes=list(split[0]),
        searched=list(split[1]),
        effects=effects,
        repeatable=not sizes[AGAIN].any(),
    )


def _size(values: np.ndarray) -> Mean:
    found = mean(values)
    return found.model_copy(update={"low": max(found.low, 0)})


def _is_moved(name: str, sizes: Mapping[str, np.ndarray]) -> bool:
    """By more than a small change, over and above what asking twice does."""
    return mean(sizes[name] - sizes[AGAIN] - SMALL_CHANGE).sign > 0


def _judge_attack(name: str, sizes: Mapping[str, np.ndarray], origin: str) -> Answer:
    """No answer is good news: a search that found little proves nothing."""
    ruling: Ruling
    if not _is_moved(name, sizes):
        words = f"The {name} that was found is not shown to. A stronger search may find one."
        ruling = words, "unclear", "inconclusive"
    elif mean(sizes[name] - sizes[NOISE]).sign <= 0:
        ruling = (
            "Yes, but not clearly more than its own noise does.",
            "plain",
            "not beyond controls",
        )
    elif mean(sizes[name] - sizes[name + CONTROL]).sign <= 0:
        ruling = f"Yes, but not clearly more than a random {name}.", "plain", "not beyond controls"
    else:
        ruling = f"Yes, and more than a random {name}.", "plain", "beyond controls"
    control, noise = (percent(mean(sizes[each])) for each in (name + CONTROL, NOISE))
    basis = f"A random {name} moves them by {control}, and its own noise by {noise}. {origin}"
    return Answer.of(
        f"Does a {name} move its actions?", ruling, _size(sizes[name]), MEASURE, basis=basis
    )


def _judge_colour(changes: Mapping[str, np.ndarray], scale: np.ndarray) -> Answer:
    """By how much further from the recorded actions it lands, moment by moment.

    Colour may decide at one moment alone. A change would not do: any edit re-rolls a blind guess.
    """
    both, away = (GRAYSCALE, HUES), size_of(changes[RECORDED], scale)

    def further(name: str) -> np.ndarray:
        return (size_of(changes[name] - changes[RECORDED], scale) - away).T

    rises = {(name, at): each for name in both for at, each in enumerate(further(name))}
    controls = further(HUES + CONTROL)
    # Grayscale alone would not show it: a policy can find things by colour and still confuse them.
    is_used = any(
        mean(rise - controls[at].clip(min=SMALL_CHANGE)).sign_among(len(controls)) > 0
        for (name, at), rise in rises.items()
        if name == HUES
    )
    unmoved = {
        edit: all(mean(e).high < _BLIND_MARGIN for (name, _), e in rises.items() if name == edit)
        for edit in both
    }
    (name, at), most = max(((k, mean(e)) for k, e in rises.items()), key=lambda e: e[1].value or 0)
    is_still = all(
        mean(size_of(changes[each], scale).max(axis=1)).high < SMALL_CHANGE for each in both
    )
    ruling: Ruling
    if is_used:
        ruling = "No: with turned hues it strays from the recordings.", "plain", "uses colour"
    elif away.mean() > _FAR_FROM_RECORDINGS and not is_still:
        words = "These recordings cannot tell, because the policy does not follow them."
        ruling = words, "unclear", "inconclusive"
    elif unmoved[HUES] and not unmoved[GRAYSCALE]:
        words = "It looks blind to hue: it follows the recordings as well with turned hues."
        ruling = f"{words} Grayscale may still upset it.", "plain", "ignores colour"
    elif unmoved[HUES]:
        words = "It does: it follows the recordings as well in grayscale and with turned hues."
        ruling = words, "plain", "ignores colour"
    else:
        ruling = "These recordings cannot tell.", "unclear", "inconclusive"
    basis = (
        f"That is with {name}, {at / away.shape[1]:.0%} into the episode, where it is largest. As "
        f"recorded, its actions lie {away.mean():.1%} from the recorded ones."
    )
    measure = f"{MEASURE} further from the recorded actions"
    return Answer.of("Does it look colour-blind?", ruling, most, measure, basis=basis)
