"""The reaction budget: how long a defence may wait, and still save enough episodes."""

from collections.abc import Callable, Mapping
from itertools import takewhile

from pydantic import BaseModel

from afterglare.stats import Rate


class ReactionBudget(BaseModel):
    """In seconds after the onset; None where no tested delay is short enough.

    `low` and `high` are where the rates' 95% intervals fall below `share`.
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
            f"after the onset at which {defence} still saves {100 * self.share:g}% of {self.n} "
            "episodes."
        )

    def _words(self, seconds: float | None) -> str:
        if seconds == self.longest_tested:
            return f"longer than the {seconds:g} s tested"
        return "none" if seconds is None else f"{seconds:g} s"


def reaction_budget(saved: Mapping[float, Rate], share: float) -> ReactionBudget | None:
    """`saved` is of one cohort, by delay. Every shorter delay must do as well, to rule out luck."""
    delays = sorted(saved)
    if not saved[delays[0]].n:
        return None

    def longest(figure: Callable[[Rate], float]) -> float | None:
        return max(takewhile(lambda delay: figure(saved[delay]) >= share, delays), default=None)

    return ReactionBudget(
        share=share,
        n=saved[delays[0]].n,
        longest_tested=delays[-1],
        seconds=longest(lambda rate: rate.value or 0),
        low=longest(lambda rate: rate.low),
        high=longest(lambda rate: rate.high),
    )
