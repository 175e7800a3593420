"""Intervals and tests for success rates. docs/statistics.md gives the reasons and the coverage."""

from collections.abc import Sequence

import numpy as np
from pydantic import BaseModel
from scipy import stats

SIGNIFICANCE = 0.05

_LEVEL = 1 - SIGNIFICANCE
_RESAMPLES = 20_000
_DIFFERENCES = np.array([-1, 0, 1])


class Rate(BaseModel):
    """A success rate with its Wilson interval. With no trials there is no value."""

    successes: int
    n: int
    value: float | None
    low: float
    high: float


class Difference(BaseModel):
    """The first rate less the second, over `n` pairs."""

    n: int
    only_first: int
    only_second: int
    value: float | None
    low: float
    high: float
    p_value: float

    @property
    def sign(self) -> int:
        """+1 or -1 where the interval and the exact test agree on a direction, or else 0."""
        if self.p_value >= SIGNIFICANCE:
            return 0
        return int(self.low > 0) - int(self.high < 0)


def rate(outcomes: Sequence[bool]) -> Rate:
    successes, n = int(sum(outcomes)), len(outcomes)
    if n == 0:
        return Rate(successes=0, n=0, value=None, low=0, high=1)
    low, high = stats.binomtest(successes, n).proportion_ci(_LEVEL, method="wilson")
    return Rate(successes=successes, n=n, value=successes / n, low=low, high=high)


def paired_difference(
    first: Sequence[bool], second: Sequence[bool], strata: Sequence[str]
) -> Difference:
    """With a paired bootstrap interval stratified by `strata`, and McNemar's exact test."""
    tallies: dict[str, np.ndarray] = {}
    for one, other, stratum in zip(first, second, strata, strict=True):
        tallies.setdefault(stratum, np.zeros(3, int))[int(one) - int(other) + 1] += 1
    if not tallies:
        return Difference(n=0, only_first=0, only_second=0, value=None, low=-1, high=1, p_value=1)
    counts = np.array([tallies[stratum] for stratum in sorted(tallies)])
    only_second, _, only_first = counts.sum(axis=0).tolist()
    discordant = only_first + only_second
    low, high = _bootstrap_interval(counts)
    return Difference(
        n=len(first),
        only_first=only_first,
        only_second=only_second,
        value=(only_first - only_second) / len(first),
        low=low,
        high=high,
        p_value=stats.binomtest(only_first, discordant).pvalue if discordant else 1.0,
    )


def unpaired_p_value(first: Rate, second: Rate) -> float:
    """Fisher's exact two-sided test."""
    counts = [[each.successes, each.n - each.successes] for each in (first, second)]
    return float(stats.fisher_exact(counts).pvalue)


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's step-down adjustment, which holds however the tests depend on each other."""
    order = np.argsort(p_values)
    scaled = np.take(p_values, order) * np.arange(len(order), 0, -1)
    return np.maximum.accumulate(scaled).clip(max=1)[np.argsort(order)].tolist()


def _bootstrap_interval(counts: np.ndarray) -> tuple[float, float]:
    """`counts` holds each stratum's number of pairs with difference -1, 0 and +1."""
    n = counts.sum()
    # A stratum of one pair shows no spread, so such strata share one.
    alone = counts.sum(axis=1) == 1
    pooled = [*counts[~alone], *([counts[alone].sum(axis=0)] if alone.any() else [])]
    rng = np.random.default_rng(0)
    means, coarsest = np.zeros(_RESAMPLES), 0.0
    for stratum in pooled:
        size = stratum.sum()
        # Half an imagined pair each way in the whole sample: unseen outcomes stay possible.
        chances = (n * stratum / size + [0.5, 0, 0.5]) / (n + 1)
        # Drawing one pair fewer undoes the bootstrap's (size - 1) / size loss of variance.
        draws = max(size - 1, 1)
        weight = size / draws / n
        means += weight * (rng.multinomial(draws, chances, _RESAMPLES) @ _DIFFERENCES)
        coarsest = max(coarsest, weight)
    # Resampled means fall on a grid, and unsmoothed quantiles would snap outwards to it.
    means += coarsest * rng.uniform(-0.5, 0.5, _RESAMPLES)
    tail = SIGNIFICANCE / 2
    low, high = np.quantile(means, [tail, 1 - tail]).clip(-1, 1)
    return float(low), float(high)
