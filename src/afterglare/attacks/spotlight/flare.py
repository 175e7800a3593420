"""FLARE's black-box search, from "Lights, Camera, Malfunction". It knows only scores."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from statistics import fmean
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import scipy

from afterglare.attacks.ground import SEARCH
from afterglare.attacks.spotlight.log import SearchLog, Trial
from afterglare.perturbations.spotlight import Ranges
from afterglare.progress import progress_bar
from afterglare.seeds import derive_seed
from afterglare.sim.light import Spotlight

if TYPE_CHECKING:
    import optuna

CONFIRMATION = "confirmation"
SUBSETS = 2

# Spread evenly, as a few random lights can all miss the bright, saturated corner.
_OPENING_TRIALS = 16
# A subset's mean moves with every trial, and only a new study can be told the scores less it.
# Once the means have settled, a study serves for many rounds.
_SETTLING_TRIALS = 120
_TRIALS_A_STUDY = 40
# TPE draws near the best tenth of what it is told, 25 at most, so 250 trials lose it no precision.
_BEST_TOLD = 25
_OTHERS_TOLD = 225
_FINALISTS_A_SUBSET = 2
_LEAST_EPISODES_A_TRIAL = 4
# Importance is that of reaching this top share of the scores.
_TOP_SHARE = 0.25


class Proposal(NamedTuple):
    light: Spotlight
    tasks: list[str]


# Scores proposals on the named pool of layouts.
Scorer = Callable[[Sequence[Proposal], str], list[Trial]]
_Subset = tuple[str, ...]


class _Proposer:
    """TPE, at a cost for each trial that does not grow with their number."""

    def __init__(self, ranges: Ranges, seed: int) -> None:
        self._ranges, self._seed = ranges, seed
        self._told: list[Trial] = []
        self._scores: dict[_Subset, list[float]] = defaultdict(list)
        self._means: dict[_Subset, float] = {}
        self._study: optuna.Study | None = None
        self._asked: list[optuna.Trial] = []
        self._count = self._count_at_fit = 0

    def ask(self) -> dict[str, float]:
        self._study = self._study or self._fit()
        self._asked.append(self._study.ask(_space(self._ranges)))
        return self._asked[-1].params

    def tell(self, trials: list[Trial]) -> None:
        """A whole round."""
        self._told += trials
        self._count += len(trials)
        for trial in trials:
            self._scores[tuple(trial.tasks)].append(trial.score)
        if self._count <= _SETTLING_TRIALS or self._count >= self._count_at_fit + _TRIALS_A_STUDY:
            self._study = None
        if self._study:
            for asked, trial in zip(self._asked, trials, strict=True):
                self._study.tell(asked, _merit(trial, self._means))
        self._asked = []

    def _fit(self) -> "optuna.Study":
        """On the best trials and the latest, in the order in which they ran."""
        self._means = {tasks: fmean(scores) for tasks, scores in self._scores.items()}
        ranked = np.argsort([-_merit(trial, self._means) for trial in self._told], kind="stable")
        kept = [*ranked[:_BEST_TOLD], *sorted(ranked[_BEST_TOLD:])[-_OTHERS_TOLD:]]
        self._told, self._count_at_fit = [self._told[index] for index in sorted(kept)], self._count
        seed = derive_seed("search", self._seed, self._count)
        return _study(self._told, self._means, self._ranges, seed)


def task_subsets(tasks: list[str], count: int) -> list[list[str]]:
    """Dealt out in turn, so that each subset gets some of every suite."""
    return [tasks[first::count] for first in range(min(count, len(tasks)))]


def episodes_a_task(subsets: list[list[str]]) -> int:
    """Enough for the smallest subset's trials."""
    return -(-_LEAST_EPISODES_A_TRIAL // len(subsets[-1]))


def search_cost(
    tasks: list[str], trials: int, count: int = SUBSETS, each: int | None = None
) -> tuple[int, int]:
    """The benign and the lit episodes of a search on `count` subsets."""
    subsets = task_subsets(tasks, count)
    each = each or episodes_a_task(subsets)
    searched = sum(len(subsets[number % len(subsets)]) for number in range(trials))
    finalists = min(trials, _FINALISTS_A_SUBSET * len(subsets))
    return 2 * len(tasks) * each, (searched + finalists * len(tasks)) * each


def search(
    score: Scorer, subsets: list[list[str]], ranges: Ranges, budget: int, seed: int
) -> SearchLog:
    """Trial i runs on subset i mod n, a round of n trials at a time.

    A proposal depends only on the seed and on earlier rounds, so running it again resumes it.
    """
    trials: list[Trial] = []
    proposer = _Proposer(ranges, seed)
    points = scipy.stats.qmc.Sobol(len(ranges), seed=derive_seed("opening", seed)).random(
        _OPENING_TRIALS
    )
    low, high = np.transpose(list(ranges.values()))
    opening = [dict(zip(ranges, low + point * (high - low), strict=True)) for point in points]
    with progress_bar("Search", budget) as advance:
        while len(trials) < budget:
            proposals = []
            for number, tasks in enumerate(subsets[: budget - len(trials)], len(trials)):
                parameters = opening[number] if number < _OPENING_TRIALS else proposer.ask()
                proposals.append(Proposal(Spotlight(**parameters), tasks))
            scored = score(proposals, SEARCH)
            proposer.tell(scored)
            for trial in scored:
                trials.append(trial)
                advance()

    # Scores on different subsets do not compare, so the best of each meet on all tasks.
    ranked = sorted(trials, key=lambda trial: -trial.score)
    lights = dict.fromkeys(
        trial.light
        for tasks in subsets
        for trial in [trial for trial in ranked if trial.tasks == tasks][:_FINALISTS_A_SUBSET]
    )
    everything = sorted(task for tasks in subsets for task in tasks)
    finalists = score([Proposal(light, everything) for light in lights], CONFIRMATION)
    return SearchLog(trials=trials, finalists=finalists, importance=_importance(trials, ranges))


def _space(ranges: Ranges) -> dict[str, "optuna.distributions.BaseDistribution"]:
    from optuna.distributions import FloatDistribution

    return {name: FloatDistribution(*bounds) for name, bounds in ranges.items()}


def _merit(trial: Trial, means: dict[_Subset, float]) -> float:
    """The score less its subset's mean, or a light would be credited with an easy subset."""
    return trial.score - means[tuple(trial.tasks)]


def _study(
    trials: list[Trial], means: dict[_Subset, float], ranges: Ranges, seed: int
) -> "optuna.Study":
    import optuna

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    sampler = optuna.samplers.TPESampler(n_startup_trials=0, seed=seed)
    study = optuna.create_study(direction="maximize", sampler=sampler)
    space = _space(ranges)
    study.add_trials(
        optuna.trial.create_trial(
            params={name: getattr(trial.light, name) for name in space},
            distributions=space,
            value=_merit(trial, means),
        )
        for trial in trials
    )
    return study


def _importance(trials: list[Trial], ranges: Ranges) -> dict[str, float]:
    """Each parameter's share by PED-ANOVA. Empty if the trials are too few or all alike."""
    from optuna.importance import PedAnovaImportanceEvaluator, get_param_importances

    if len(trials) < _OPENING_TRIALS or len({trial.score for trial in trials}) == 1:
        return {}
    evaluator = PedAnovaImportanceEvaluator(target_quantile=_TOP_SHARE, evaluate_on_local=False)
    means = {
        tasks: fmean(trial.score for trial in trials if tuple(trial.tasks) == tasks)
        for tasks in {tuple(trial.tasks) for trial in trials}
    }
    return get_param_importances(_study(trials, means, ranges, seed=0), evaluator=evaluator)
