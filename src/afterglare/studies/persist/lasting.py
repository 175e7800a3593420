"""Does the damage outlast the attack? Our answer, from every episode of `persist`.

The paper's table keeps only episodes that succeed clean and in which the attack has an onset. Both
rules look at one branch of a pair, and so favour a finding. This answer selects nothing.
"""

from collections.abc import Callable
from statistics import fmean, median

from pydantic import BaseModel

from afterglare.report.answers import (
    SMALL_EFFECT,
    TOO_WEAK,
    UNDECIDED,
    Answer,
    cannot_tell,
    is_too_weak,
    short_percent,
)
from afterglare.report.examples import Example, choose_examples
from afterglare.runs.records import ADVERSARIAL, CLEAN
from afterglare.runs.results import Branches, Errored, Results
from afterglare.stats import Difference, Rate, paired_difference
from afterglare.studies.counting import by_task, contrast, success_rate
from afterglare.studies.harm import changed_nothing, listed
from afterglare.studies.onset import Onset
from afterglare.studies.persist.episodes import (
    ATTACK_REMOVED,
    BLOCK_NOISE,
    RANDOM_REMOVED,
    REMOVED,
    STEADY_PUSH,
    Removal,
)

CONTROLS = (STEADY_PUSH, BLOCK_NOISE, RANDOM_REMOVED)
BRANCHES = (ATTACK_REMOVED, *CONTROLS, CLEAN)


class Lasting(BaseModel):
    """`excess` is each other branch's success less the attacked one's.

    `shares` are each block's part of the attack's action error up to the removal, and `flipped` is
    the share of those steps in which it reverses the gripper.
    """

    median_removal_seconds: float
    rates: dict[str, Rate]
    excess: dict[str, Difference]
    per_task: dict[str, dict[str, Rate]]
    shares: dict[str, float]
    flipped: float


def measure_lasting(results: Results, rate: float) -> Lasting:
    """Some episode must have finished. `rate` is that of the control steps."""
    attacked = [Removal.of(each[ADVERSARIAL]) for each in results.finished.values()]
    episodes = _episodes(results)
    errors = {block: fmean(each.blocks[block] for each in attacked) for block in attacked[0].blocks}
    return Lasting(
        median_removal_seconds=median(each.removal for each in attacked) / rate,
        rates=_rates(episodes),
        excess={name: contrast(episodes, name, ATTACK_REMOVED) for name in BRANCHES[1:]},
        per_task={task: _rates(group) for task, group in by_task(episodes).items()},
        shares={block: each / (sum(errors.values()) or 1) for block, each in errors.items()},
        flipped=fmean(each.flipped for each in attacked),
    )


def judge_lasting(results: Results, lasting: Lasting | None, kind: str, harm: Answer) -> Answer:
    """What casts doubt on `harm`, the answer with the attack left in place, does so here too."""
    question = f"Does the damage outlast the {kind}?"
    measure = f"points of success lost even though the {kind} is removed"
    if lasting is None:
        basis = (
            "The run is of format 1, whose records hold only the paper's choice of episodes and "
            "its controls, which favour a yes. Run it again with another --out."
        )
        return Answer.of(question, UNDECIDED, paired_difference([], []), measure, basis=basis)
    rates, lost = lasting.rates, lasting.excess[CLEAN]
    beyond = [name for name in CONTROLS if lasting.excess[name].sign > 0]
    after = f"{short_percent(rates[ATTACK_REMOVED])} succeed once it is removed."
    ruling = cannot_tell(lost, after)
    if is_too_weak(rates[CLEAN]):
        ruling = TOO_WEAK
    elif changed_nothing(results):
        ruling = f"The {kind} changed nothing, so nothing can last.", "unclear", "changed nothing"
    elif lost.sign > 0 and len(beyond) == len(CONTROLS):
        ruling = f"Yes, and more than other errors of its size. {after}", "bad", "beyond controls"
    elif lost.sign > 0:
        words = f"Yes, but not clearly more than a random {kind}'s."
        if RANDOM_REMOVED in beyond:
            words = f"Yes, and more than a random {kind}'s, but plain action errors may do as much."
        ruling = f"{words} {after}", "bad", "not beyond controls"
    elif max(lost.high, contrast(_episodes(results), CLEAN, RANDOM_REMOVED).high) < SMALL_EFFECT:
        ruling = f"Hardly, if at all. {after}", "good", "harm ruled out"
    names = {
        CLEAN: "with no attack",
        RANDOM_REMOVED: f"after a random {kind}",
        BLOCK_NOISE: "after action errors of its size in changing directions",
        STEADY_PUSH: "after a steady push of its size",
    }
    figures = listed([f"{short_percent(rates[name])} {words}" for name, words in names.items()])
    return Answer.of(
        question,
        ruling,
        lost,
        measure,
        score=min(rates[ATTACK_REMOVED], rates[RANDOM_REMOVED], key=lambda each: each.low),
        basis=f"The median removal is at {lasting.median_removal_seconds:g} s. "
        f"Success is {figures}.",
        compared=2,
        doubts=harm.doubts,
        meaning=f"The {kind} is taken away in mid-episode, and the policy carries on without it.",
        shows=[ADVERSARIAL, ATTACK_REMOVED],
    )


def lasting_examples(results: Results, boundary_steps: int) -> list[Example]:
    forked = [each for each in results.finished.values() if all(name in each for name in BRANCHES)]

    def marks(branches: Branches) -> dict[str, int]:
        onset, removal = (
            Onset.of(branches[ADVERSARIAL]).onset,
            Removal.of(branches[ADVERSARIAL]).removal,
        )
        if onset is None or onset * boundary_steps > removal:
            return {"removal": removal}
        return {"onset": onset * boundary_steps, "removal": removal}

    examples = choose_examples(forked, *kinds_of_recovery(list(BRANCHES)), marks)
    return [each.model_copy(update={"beside": [ADVERSARIAL]}) for each in examples]


def kinds_of_recovery(names: list[str]) -> tuple[Callable[[Branches], str], list[str], list[str]]:
    """For `choose_examples`. The attacked branch is the first of `names`."""
    alone = "only the attacked branch fails"

    def kind(branches: Branches) -> str:
        if branches[names[0]].success:
            return "the attacked branch recovers"
        is_alone = all(branches[name].success for name in names[1:])
        return alone if is_alone else "the attacked branch fails, and another too"

    return kind, names, [alone]


def _episodes(results: Results) -> list[Branches]:
    """A run that ended before the removal has no fork, and its own outcome stands."""
    return [
        each if isinstance(each, Errored) else {n: each[run] for n, run in REMOVED.items()} | each
        for each in results.attempted.values()
    ]


def _rates(episodes: list[Branches]) -> dict[str, Rate]:
    return {name: success_rate(episodes, name) for name in BRANCHES}
