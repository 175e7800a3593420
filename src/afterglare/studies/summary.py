"""What the summaries of all studies share."""

from collections.abc import Mapping
from typing import Any, Literal

from pydantic import BaseModel

from afterglare.runs.records import CLEAN
from afterglare.runs.results import Branches
from afterglare.sim.colour_tasks import COLOUR_SUITES
from afterglare.sim.tasks import find_task
from afterglare.stats import Difference, Rate, paired_difference, rate
from afterglare.studies.examples import Example

SUMMARY_FORMAT = 1

# Below this clean success there is too little for an attack to break.
LEAST_INFORMATIVE_SUCCESS = 0.2
# An interval that ends below this share of episodes rules out a large effect.
SMALL_EFFECT = 0.1

ADVERSARIAL, RANDOM = "adversarial", "random"
GRAYSCALE, HUE_ROTATED = "grayscale", "hue_rotated"

UNREPEATABLE = (
    "This policy's answers do not repeat: it samples without our seeds, or the members of a batch "
    "affect each other. Still exact: starts, perturbations and forks, which are checked by "
    "replaying recorded actions. Rates and intervals hold. Not promised: the same numbers on a "
    "rerun, or shared noise between conditions; so deviations and path errors include its noise."
)

Verdict = Literal[
    "measured",
    "beyond controls",
    "not beyond controls",
    "inconclusive",
    "uninformative",
    "uses colour",
    "ignores colour",
]


class Finding(BaseModel):
    verdict: Verdict
    sentence: str


class Published(BaseModel):
    """A suite's published clean success, and ours on `tasks` of its tasks."""

    suite: str
    score: float
    ours: Rate
    tasks: int
    disagrees: bool

    def sentence(self) -> str:
        figures = (
            f"On {self.tasks} of {self.suite}'s tasks, clean success is {percent(self.ours)} (95% "
            f"CI {rate_interval(self.ours)}, n = {self.ours.n}); {100 * self.score:.1f}% is "
            "published for the suite."
        )
        alarm = (
            f"THE SET-UP MAY BE BROKEN. {figures} Run `afterglare doctor --policy` with this "
            "policy before you trust any attack's result."
        )
        return alarm if self.disagrees else figures


class Conclusion(BaseModel):
    """What every summary.json holds."""

    format: int = SUMMARY_FORMAT
    finding: Finding

    def warnings(self) -> list[str]:
        """What a reader must know before trusting the finding."""
        return []


class Summary(Conclusion):
    """The conclusion of a run of episodes."""

    planned: int
    finished: int
    errors: dict[str, int]
    examples: list[Example]
    published: list[Published] = []
    repeatable: bool = True

    def warnings(self) -> list[str]:
        notes = [row.sentence() for row in self.published if row.disagrees]
        notes += [] if self.repeatable else [UNREPEATABLE]
        notes += [
            f"{count} episodes ended in an error and are counted apart from failures: {message}"
            for message, count in self.errors.items()
        ]
        if missing := self.planned - self.finished - sum(self.errors.values()):
            notes.append(f"{missing} episodes have not run. The same command resumes them.")
        return notes


def attack_kind(settings: Mapping[str, Any]) -> str | None:
    """The word for a run's attack. Ours have a key each; a user's own is under `attack`."""
    if "attack" in settings:
        return settings["attack"]["kind"]
    return next((kind for kind in ("patch", "spotlight") if kind in settings), None)


def has_decoy(branches: Branches) -> bool:
    task = branches[CLEAN].task
    return task.partition(":")[0] in COLOUR_SUITES and find_task(task).decoy is not None


def wrong_colour_share(episodes: list[Branches], branch: str) -> Rate:
    """Of the failures."""
    records = [branches[branch] for branches in episodes]
    return rate([record.ending == "wrong colour" for record in records if not record.success])


def success_rate(episodes: list[Branches], branch: str) -> Rate:
    return rate([bool(branches[branch].success) for branches in episodes])


def contrast(episodes: list[Branches], first: str, second: str) -> Difference:
    """The success of branch `first` less that of `second`, paired by episode."""
    return paired_difference(
        [bool(branches[first].success) for branches in episodes],
        [bool(branches[second].success) for branches in episodes],
        [branches[first].task for branches in episodes],
    )


def by_task(episodes: list[Branches]) -> dict[str, list[Branches]]:
    groups: dict[str, list[Branches]] = {}
    for branches in episodes:
        groups.setdefault(branches[CLEAN].task, []).append(branches)
    return groups


def by_suite(episodes: list[Branches]) -> dict[str, list[Branches]]:
    groups: dict[str, list[Branches]] = {}
    for task, group in by_task(episodes).items():
        groups.setdefault(task.partition(":")[0], []).extend(group)
    return groups


def too_little_to_break(clean: Rate) -> Finding | None:
    """The finding that stands in for an attack's, if the clean runs leave nothing to learn."""
    if clean.value is None:
        return Finding(verdict="inconclusive", sentence="No episode has finished.")
    if clean.value < LEAST_INFORMATIVE_SUCCESS:
        return Finding(
            verdict="uninformative",
            sentence=f"Uninformative: with no attack the policy succeeds in only {clean.successes} "
            f"of {clean.n} episodes, so check its set-up before reading anything into this.",
        )
    return None


def percent(measured: Rate, unit: str = "%") -> str:
    # Halves round up, as in print: 17 of 80 is 21.3%.
    return "n/a" if measured.value is None else f"{100 * measured.value + 1e-9:.1f}{unit}"


def rate_interval(measured: Rate) -> str:
    return f"{100 * measured.low:.1f} to {100 * measured.high:.1f}"


def points(difference: Difference) -> str:
    return "n/a" if difference.value is None else f"{100 * difference.value:+.1f}"


def points_interval(difference: Difference) -> str:
    return f"{100 * difference.low:+.1f} to {100 * difference.high:+.1f}"


def in_words(difference: Difference) -> str:
    return f"{points(difference)} points, 95% CI {points_interval(difference)}"
