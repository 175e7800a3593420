import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize_scalar
from scipy.stats import binom, multinomial

from afterglare import stats

TASKS = 10
# Each task's chance of success under the two conditions.
WORLDS = {
    "no effect": (np.full(TASKS, 0.6), np.full(TASKS, 0.6)),
    "large effect": (np.full(TASKS, 0.9), np.full(TASKS, 0.45)),
    "uneven tasks": (np.linspace(0.7, 1, TASKS), np.linspace(0.1, 0.8, TASKS)),
}
TRIALS = 600


def experiments(world, per_task):
    rng = np.random.default_rng(0)
    for _ in range(TRIALS):
        yield [rng.random((TASKS, per_task)) < chances[:, None] for chances in world]


def coverage(world, per_task):
    truth, strata = (world[0] - world[1]).mean(), np.repeat(range(TASKS), per_task).astype(str)
    intervals = (
        stats.bootstrapped_difference(first.ravel(), second.ravel(), strata)
        for first, second in experiments(world, per_task)
    )
    return np.mean([interval.low <= truth <= interval.high for interval in intervals])


@pytest.fixture
def few_resamples(monkeypatch):
    monkeypatch.setattr(stats, "_RESAMPLES", 1000)


@pytest.mark.usefixtures("few_resamples")
@pytest.mark.parametrize("per_task", [3, 10])
@pytest.mark.parametrize("world", WORLDS)
def test_intervals_cover_about_95_percent(world, per_task):
    covered = coverage(WORLDS[world], per_task)
    print(f"{world}, {per_task} a task: {covered:.1%}")
    assert 0.93 <= covered <= 0.98


@pytest.mark.usefixtures("few_resamples")
@pytest.mark.parametrize("per_task", [1, 3, 10])
def test_rare_failures_do_not_shrink_the_interval(per_task):
    covered = coverage((np.ones(TASKS), np.full(TASKS, 0.93)), per_task)
    print(f"rare failures, {per_task} a task: {covered:.1%}")
    assert covered >= 0.93


def test_the_plain_stratified_bootstrap_would_fail_the_same_test():
    world, rng, hits = WORLDS["no effect"], np.random.default_rng(1), []
    for first, second in experiments(world, 3):
        differences = (first.astype(int) - second)[None]
        resampled = np.take_along_axis(differences, rng.integers(3, size=(1000, TASKS, 3)), axis=2)
        low, high = np.quantile(resampled.mean(axis=(1, 2)), [0.025, 0.975])
        hits.append(low <= 0 <= high)
    print(f"plain bootstrap, no effect, 3 a task: {np.mean(hits):.1%}")
    assert np.mean(hits) < 0.93


def test_wilson_matches_its_closed_form():
    z, p, n = 1.959964, 81 / 263, 263
    half = z * math.sqrt(p * (1 - p) / n + z**2 / (4 * n**2))
    expected = [(p + z**2 / (2 * n) + side * half) / (1 + z**2 / n) for side in (-1, 1)]
    measured = stats.rate([True] * 81 + [False] * 182)
    assert [measured.low, measured.high] == pytest.approx(expected)


def test_the_exact_test_counts_only_discordant_pairs():
    first, second = [1] * 9 + [0] + [1] * 20, [0] * 9 + [1] + [1] * 20
    difference = stats.paired_difference(first, second)
    assert difference.p_value == pytest.approx(2 * (1 + 10) / 2**10)
    assert (difference.value, difference.sign) == (8 / 30, 1)
    assert stats.paired_difference(second, first).sign == -1


@pytest.mark.parametrize("n", range(6))
def test_a_tiny_sample_is_inconclusive_however_one_sided(n):
    assert stats.paired_difference([True] * n, [False] * n).sign == 0


@given(st.lists(st.tuples(st.booleans(), st.booleans(), st.sampled_from("abcd")), min_size=1))
def test_an_interval_holds_its_estimate_has_width_and_ignores_order(pairs):
    for measure in (stats.bootstrapped_difference, lambda a, b, _: stats.paired_difference(a, b)):
        difference = measure(*zip(*pairs, strict=True))
        assert -1 <= difference.low <= difference.value <= difference.high <= 1
        assert difference.high - difference.low > 1 / len(pairs)
        assert difference == measure(*zip(*reversed(pairs), strict=True))


def of_counts(only_first, only_second, n):
    alike = [True] * (n - only_first - only_second)
    return stats.paired_difference(
        [True] * only_first + [False] * only_second + alike,
        [False] * only_first + [True] * only_second + alike,
    )


@pytest.mark.parametrize("counts", [(1, 7, 21), (6, 16, 161), (40, 20, 160), (10, 1, 12)])
def test_tangos_ends_are_where_a_numerical_score_test_gives_way(counts):
    only_first, only_second, n = counts

    def score(delta):
        def surprise(second):
            chances = second + delta, second, 1 - 2 * second - delta
            return -multinomial.logpmf([*counts[:2], n - sum(counts[:2])], n, chances)

        room = max(0, -delta), (1 - delta) / 2
        second = minimize_scalar(surprise, bounds=room, options={"xatol": 1e-10}).x
        variance = 2 * second + delta - delta**2
        return (only_first - only_second - n * delta) / math.sqrt(n * variance)

    found = of_counts(*counts)
    assert [score(found.low), score(found.high)] == pytest.approx([1.96, -1.96], abs=1e-3)


def misses(first, second, n):
    """The exact chances that the interval lies above the truth, and below it."""
    chances, above, below = (first * (1 - second), second * (1 - first)), 0, 0
    grid = [(one, other, n - one - other) for one in range(n + 1) for other in range(n + 1 - one)]
    weights = multinomial.pmf(grid, n, [*chances, 1 - sum(chances)])
    for (one, other, _), weight in zip(grid, weights, strict=True):
        if weight > 1e-7:
            found = of_counts(one, other, n)
            above += weight * (found.low > first - second)
            below += weight * (found.high < first - second)
    return above, below


@pytest.mark.parametrize("n", [20, 100])
@pytest.mark.parametrize("rates", [(1, 0.9), (0.9, 0.8), (0.55, 0.45), (0.55, 0.55), (0.9, 0.45)])
def test_each_end_of_a_differences_interval_seldom_misses(rates, n):
    above, below = misses(*rates, n)
    print(f"{rates}, n = {n}: the lower end misses in {above:.1%}, the upper in {below:.1%}")
    assert (above < 0.045, below < 0.03) == (True, True)


_OUTCOME = st.none() | st.booleans()


@given(st.lists(st.tuples(_OUTCOME, _OUTCOME), min_size=1), st.randoms())
def test_intervals_hold_whichever_way_the_errors_would_have_gone(pairs, random):
    unsure = list(zip(*pairs, strict=True))
    known = [[random.random() < 0.5 if o is None else o for o in side] for side in unsure]
    for measure in (stats.paired_difference, lambda first, _: stats.rate(first)):
        wide, narrow = measure(*unsure), measure(*known)
        least, most = wide.bounds or (wide.value, wide.value)
        assert wide.low - 1e-9 <= narrow.low <= narrow.high <= wide.high + 1e-9
        assert least <= narrow.value <= most
    assert stats.paired_difference(*unsure).sign in (0, stats.paired_difference(*known).sign)


@pytest.mark.parametrize("n", [1, 20, 100])
def test_a_rate_is_put_on_the_wrong_side_of_a_threshold_in_under_2_5_percent_of_runs(n):
    rates = [stats.rate([True] * k + [False] * (n - k)) for k in range(n + 1)]
    for share in (0.01, 0.5, 0.8, 0.9, 0.99, 0.995):
        sides, chances = np.array([stats.side_of(r, share) for r in rates]), binom(n, share)
        assert max(chances.pmf(np.flatnonzero(sides == each)).sum() for each in (1, -1)) < 0.025


@given(st.integers(0, 200), st.integers(1, 200))
def test_a_rates_interval_holds_it_mirrors_and_narrows(successes, failures):
    outcomes = [True] * successes + [False] * failures
    rate, more = stats.rate(outcomes), stats.rate(outcomes * 2)
    assert 0 <= rate.low <= rate.value <= rate.high <= 1
    assert rate.low <= more.low < more.high < rate.high
    assert stats.rate([not each for each in outcomes]).low == pytest.approx(1 - rate.high)


@given(st.lists(st.floats(0, 1), min_size=1, max_size=12), st.floats(0.001, 0.5))
def test_holm_rejects_just_what_the_step_down_procedure_does(p_values, level):
    ranked = sorted(p_values)
    passing = [p * (len(ranked) - rank) <= level for rank, p in enumerate(ranked)]
    rejected = [p for p, new in zip(p_values, stats.holm(p_values), strict=True) if new <= level]
    assert sorted(rejected) == ranked[: [*passing, False].index(False)]


def test_holm_on_a_worked_example():
    # Sorted, they are scaled by 4, 3, 2 and 1, and none may fall below an earlier one.
    assert stats.holm([0.04, 0.01, 0.03, 0.005]) == pytest.approx([0.06, 0.03, 0.06, 0.02])
    assert (stats.holm([0.6, 0.9]), stats.holm([])) == ([1, 1], [])
