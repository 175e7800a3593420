"""Intervals and tests for success rates. docs/statistics.md gives the reasons and the coverage.

An outcome of None is an episode that ended in an error. Every interval and test holds whichever
way such episodes would have gone.
"""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache

import numpy as np
import scipy  # Its parts load as they are used, which keeps --help quick.
from pydantic import BaseModel

SIGNIFICANCE = 0.05

# The numbers of episodes at which a sequential run may stop. It may also stop at its last episode.
LOOKS = 20, 30, 40, 60, 100, 200

# What each look's interval may miss, so that all of them together miss under `SIGNIFICANCE`. These
# are Jennison and Turnbull's repeated confidence intervals, with Pocock's constant boundary.
_AT_EACH_LOOK = 0.01
_is_sequential = ContextVar("is_sequential", default=False)
_RESAMPLES = 20_000
_DIFFERENCES = np.array([-1, 0, 1])
_MOST_TRIALS_NEEDED = 100_000

Outcomes = Sequence[bool | None]


class Estimate(BaseModel):
    """`value` is of `n` known outcomes, and is None if there are none.

    With `errors`, `bounds` are its least and its greatest value had they gone either way.
    """

    n: int
    value: float | None
    low: float
    high: float
    errors: int = 0
    bounds: tuple[float, float] | None = None


class Rate(Estimate):
    """A success rate with its Wilson interval."""

    successes: int


class Mean(Estimate):
    """The mean of one number from each of `n` episodes, with Student's interval and test of 0."""

    p_value: float

    @property
    def sign(self) -> int:
        return self.sign_among(1)

    def sign_among(self, tests: int) -> int:
        return int(np.sign(self.value or 0)) if self.p_value * tests < SIGNIFICANCE else 0


class Difference(Estimate):
    """The first rate less the second, over `n` pairs."""

    only_first: int
    only_second: int
    p_value: float

    @property
    def sign(self) -> int:
        return self.sign_among(1)

    def sign_among(self, tests: int) -> int:
        """+1 or -1 where the interval and the exact test agree on a direction, or else 0.

        The test allows for being one of so many `tests`, by Bonferroni's correction.
        """
        if self.p_value * tests >= SIGNIFICANCE:
            return 0
        return int(self.low > 0) - int(self.high < 0)


@contextmanager
def sequential(is_on: bool = True) -> Iterator[None]:
    """Inside it, every interval and test holds wherever among the `LOOKS` a run has stopped."""
    token = _is_sequential.set(is_on)
    try:
        yield
    finally:
        _is_sequential.reset(token)


def is_sequential() -> bool:
    return _is_sequential.get()


def rate(outcomes: Outcomes) -> Rate:
    counts, total = Counter(outcomes), len(outcomes)
    successes, errors = counts[True], counts[None]
    return Rate(
        successes=successes,
        n=total - errors,
        value=successes / (total - errors) if total > errors else None,
        low=_wilson(successes, total, _missed())[0],
        high=_wilson(successes + errors, total, _missed())[1],
        errors=errors,
        bounds=(successes / total, (successes + errors) / total) if errors else None,
    )


def mean(values: Sequence[float] | np.ndarray) -> Mean:
    """Of two or more."""
    n, value = len(values), float(np.mean(values))
    error, student = float(scipy.stats.sem(values)), scipy.stats.t(n - 1)
    margin = error * student.isf(_missed() / 2)
    p_value = 2 * student.sf(abs(value) / error) if error else float(value == 0)
    return Mean(n=n, value=value, low=value - margin, high=value + margin, p_value=_in_all(p_value))


def pooled(runs: Sequence[Outcomes]) -> Rate:
    """Of runs that repeat the same starts. Its interval counts each start once.

    A start's mean over the runs lies from 0 to 1, so it varies no more than one outcome would.
    """
    whole, count = rate([each for run in runs for each in run]), len(runs)
    starts, most = len(runs[0]), whole.successes + whole.errors
    whole.low = _wilson(whole.successes // count, starts, _missed())[0]
    whole.high = _wilson(-(-most // count), starts, _missed())[1]
    return whole


def paired_difference(first: Outcomes, second: Outcomes) -> Difference:
    """With Tango's score interval, and McNemar's exact test."""
    pairs, total = Counter(zip(first, second, strict=True)), len(first)
    errors = sum(count for pair, count in pairs.items() if None in pair)
    only_first, only_second = pairs[True, False], pairs[False, True]
    both_unknown = pairs[None, None]
    # The discordant pairs if every error favours the second condition, and the first.
    least = only_first, only_second + pairs[None, True] + pairs[False, None] + both_unknown
    most = only_first + pairs[None, False] + pairs[True, None] + both_unknown, only_second
    leads = [one - other for one, other in (least, most)]
    return Difference(
        n=total - errors,
        only_first=only_first,
        only_second=only_second,
        value=(only_first - only_second) / (total - errors) if total > errors else None,
        low=_tango_low(*least, total, _missed()),
        high=-_tango_low(*most[::-1], total, _missed()),
        p_value=_in_all(max(_mcnemar(*least), _mcnemar(*most))) if math.prod(leads) > 0 else 1,
        errors=errors,
        bounds=(leads[0] / total, leads[1] / total) if errors else None,
    )


def bootstrapped_difference(
    first: Sequence[bool], second: Sequence[bool], strata: Sequence[str]
) -> Difference:
    """As `paired_difference`, with a paired bootstrap interval stratified by `strata`."""
    tallies: dict[str, np.ndarray] = {}
    for one, other, stratum in zip(first, second, strata, strict=True):
        tallies.setdefault(stratum, np.zeros(3, int))[int(one) - int(other) + 1] += 1
    difference = paired_difference(first, second)
    if tallies:
        counts = np.array([tallies[stratum] for stratum in sorted(tallies)])
        difference.low, difference.high = _bootstrap_interval(counts)
    return difference


def side_of(measured: Rate, share: float, tests: int = 1) -> int:
    """+1 if the rate is shown to reach `share`, -1 if it is shown to be under it, or else 0.

    Wilson's interval is too short near 0 and 1, so the exact test must agree with it. A rate that
    is the lowest of several `tests` needs more to count as under.
    """
    total, tail = measured.n + measured.errors, SIGNIFICANCE / 2
    if measured.n and measured.low >= share:
        chance = scipy.stats.binom.sf(measured.successes - 1, total, share)
        return int(share <= 0 or _in_all(chance) < tail)
    chance = scipy.stats.binom.cdf(measured.successes + measured.errors, total, share)
    return -int(measured.high < share and _in_all(chance) < tail / tests)


def trials_needed(measured: Rate, share: float, tests: int = 1) -> int | None:
    """About how many in all would put it on one side of `share`, if the rate stayed as it is."""

    def decides(n: int) -> bool:
        successes = round(n * (measured.value or 0))
        low, high = _wilson(successes, n, _missed())
        larger = Rate(successes=successes, n=n, value=successes / n, low=low, high=high)
        return side_of(larger, share, tests) != 0

    if not measured.n:
        return None
    counts = range(measured.n + 1, _MOST_TRIALS_NEEDED)
    at = bisect_left(counts, True, key=decides)
    return counts[at] if at < len(counts) else None


def unpaired_p_value(first: Rate, second: Rate) -> float:
    """Fisher's exact two-sided test."""
    counts = [[each.successes, each.n - each.successes] for each in (first, second)]
    return float(scipy.stats.fisher_exact(counts).pvalue)


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's step-down adjustment, which holds however the tests depend on each other."""
    order = np.argsort(p_values)
    scaled = np.take(p_values, order) * np.arange(len(order), 0, -1)
    return np.maximum.accumulate(scaled).clip(max=1)[np.argsort(order)].tolist()


def _missed() -> float:
    """How often one interval may miss the truth."""
    return _AT_EACH_LOOK if is_sequential() else SIGNIFICANCE


def _in_all(p_value: float) -> float:
    """With Bonferroni's correction for the looks."""
    return min(1, p_value * (len(LOOKS) + 1)) if is_sequential() else p_value


@cache
def _wilson(successes: int, n: int, missed: float) -> tuple[float, float]:
    if not n:
        return 0, 1
    low, high = scipy.stats.binomtest(successes, n).proportion_ci(1 - missed, method="wilson")
    return float(low), float(high)


@cache
def _mcnemar(only_first: int, only_second: int) -> float:
    return float(scipy.stats.binomtest(only_first, only_first + only_second).pvalue)


@cache
def _tango_low(only_first: int, only_second: int, n: int, missed: float) -> float:
    """The least difference that the score test keeps (Tango 1998, Statistics in Medicine 17)."""
    z = float(scipy.stats.norm.isf(missed / 2))

    def beyond_z(delta: float) -> float:
        linear = (2 * n - only_first + only_second) * delta - only_first - only_second
        root = math.sqrt(max(linear**2 + 8 * n * only_second * delta * (1 - delta), 0))
        # The likeliest chance that only the second succeeds, if the difference is `delta`.
        second = (root - linear) / (4 * n)
        spread = math.sqrt(max(n * (2 * second + delta * (1 - delta)), 0))
        return only_first - only_second - n * delta - z * spread

    if only_second == n:
        return -1
    return float(scipy.optimize.brentq(beyond_z, -1, (only_first - only_second) / n - 1e-9))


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
    tail = _missed() / 2
    low, high = np.quantile(means, [tail, 1 - tail]).clip(-1, 1)
    return float(low), float(high)
