"""The reaction budget: how long a defence may wait, and still save enough episodes."""

from collections.abc import Callable, Mapping
from itertools import takewhile

from pydantic import BaseModel

from afterglare.runs.results import Branches
from afterglare.studies.counting import contrast, success_rate


class ReactionBudget(BaseModel):
    """In seconds after the onset; None where no tested delay is short enough.

    `n` episodes fail undefended. `low` and `high` are where the 95% intervals fall below `share`.
    """

    share: float
    n: int
    longest_tested: float
    seconds: float | None
    low: float | None
    high: float | None

    def sentence(self, defence: str) -> str:
        interval = f"95% CI {self._words(self.low)} to {self._words(self.high)}"
        if self.low == self.high:
            interval = "at both ends of its 95% CI"
        return (
            f"Reaction budget: {self._words(self.seconds)} ({interval}). That is the longest delay "
            f"after the onset at which {defence} still saves {100 * self.share:g}% of the {self.n} "
            "episodes that fail without it."
        )

    def _words(self, seconds: float | None) -> str:
        if seconds == self.longest_tested:
            return f"longer than the {seconds:g} s tested"
        return "none" if seconds is None else f"{seconds:g} s"


def reaction_budget(
    cohort: list[Branches], undefended: str, defended: Mapping[float, str], share: float
) -> ReactionBudget | None:
    """`defended` names a branch for each delay. Every shorter delay must do as well.

    Chance alone saves some failures and spoils as many successes, so a delay counts only where the
    defence does conclusively better over the whole cohort.
    """
    delays, failing = sorted(defended), [each for each in cohort if not each[undefended].success]
    if not failing:
        return None
    saved = {delay: success_rate(failing, name) for delay, name in defended.items()}
    helps = {delay: contrast(cohort, name, undefended).sign > 0 for delay, name in defended.items()}

    def longest(is_enough: Callable[[float], bool]) -> float | None:
        return max(takewhile(is_enough, delays), default=None)

    return ReactionBudget(
        share=share,
        n=len(failing),
        longest_tested=delays[-1],
        seconds=longest(lambda delay: helps[delay] and (saved[delay].value or 0) >= share),
        low=longest(lambda delay: helps[delay] and saved[delay].low >= share),
        high=longest(lambda delay: saved[delay].high >= share),
    )
