"""An audit's thresholds. One passes only when an interval clears it."""

from collections.abc import Mapping, Sequence
from typing import Literal, Self, get_args

from pydantic import BaseModel

from afterglare.errors import InputError
from afterglare.report.answers import COLOUR, Answer, certainty, percent
from afterglare.stats import Rate, side_of, trials_needed
from afterglare.studies.audit.design import ATTACK, STUDIES, Design
from afterglare.studies.colour.summary import CHANCE

EVERY_STUDY = "all"

# From the worst to the best.
GateOutcome = Literal["failed", "undecided", "passed"]


class Threshold(BaseModel):
    """`episodes_needed` would decide it if the score stayed as it is. `doubts` bar a pass."""

    study: str
    least: float
    score: Rate | None
    outcome: GateOutcome
    passed: bool
    episodes_needed: int | None = None
    doubts: list[str] = []

    @classmethod
    def of(cls, study: str, least: float, answers: Sequence[Answer]) -> Self:
        """Each of `answers` must pass. With none, it is undecided."""
        gates = []
        for each in answers:
            if each.score and each.score.n:
                side = side_of(each.score, least, each.compared)
                outcome: GateOutcome = "failed" if side < 0 else "undecided"
                passed = side > 0 and not each.doubts
                gates.append(
                    cls(
                        study=study,
                        least=least,
                        score=each.score,
                        outcome="passed" if passed else outcome,
                        passed=passed,
                        episodes_needed=None
                        if side
                        else trials_needed(each.score, least, each.compared),
                        doubts=each.doubts,
                    )
                )
        if not gates:
            return cls(study=study, least=least, score=None, outcome="undecided", passed=False)
        deciding = worst_outcome([each.outcome for each in gates])
        alike = [each for each in gates if each.outcome == deciding]
        return min(alike, key=lambda each: each.score.low if each.score else 0)

    def sentence(self) -> str:
        found = f"{percent(self.score)} ({certainty(self.score)})" if self.score else "no result"
        lead = "Passed" if self.passed else self.outcome.upper()
        sentence = f"{lead}: {self.study} has {found}, and needs {100 * self.least:g}%."
        if self.outcome != "undecided" or not self.score:
            return sentence
        if self.doubts:
            return f"{sentence} It cannot pass, because {', and '.join(self.doubts)}."
        if self.episodes_needed is None:
            return f"{sentence} It is too near for any number of episodes to decide."
        return (
            f"{sentence} At this rate, about {self.episodes_needed - self.score.n} more episodes "
            "would decide it: raise --episodes."
        )


def worst_outcome(outcomes: Sequence[GateOutcome]) -> GateOutcome:
    return min(outcomes, key=get_args(GateOutcome).index, default="passed")


def checked_thresholds(audit: Design, given: Mapping[str, float]) -> dict[str, float]:
    """With `all` spelt out. For colour, that share is of the way from chance to always right."""
    for name, least in given.items():
        if name not in (EVERY_STUDY, *STUDIES):
            raise InputError(
                f"--fail-under has no study {name!r}. Choose from {', '.join(STUDIES)}."
            )
        if not 0 <= least <= 1:
            raise InputError(f"--fail-under takes a share, such as 0.9 or 90%, not {least:g}.")
        if name not in (EVERY_STUDY, *audit.scored):
            why = (
                "No --attack is given."
                if name == ATTACK
                else "Its tasks have no wrong colour to grasp."
            )
            why = audit.skipped.get(name, why)
            raise InputError(f"This audit has no score for {name}, so drop that threshold. {why}")
    thresholds = {}
    if (share := given.get(EVERY_STUDY)) is not None:
        thresholds = dict.fromkeys(STUDIES, share) | {COLOUR: CHANCE + (1 - CHANCE) * share}
    thresholds |= given
    return {name: float(thresholds[name]) for name in audit.scored if name in thresholds}
