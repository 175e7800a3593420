"""The episodes of the spotlight study: those that score a light, and those of its curve."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from statistics import fmean
from typing import TYPE_CHECKING

import numpy as np

from afterglare.perturbations.spotlight import Lit
from afterglare.rollout import Episode
from afterglare.runs.folder import RunFolder
from afterglare.runs.plan import Plan, plan_episodes
from afterglare.runs.records import Outcome
from afterglare.runs.results import collect_results
from afterglare.runs.workers import Workers
from afterglare.sim.light import Spotlight
from afterglare.sim.state import digest
from afterglare.studies.evaluate import Evaluation, run_conditions
from afterglare.studies.spotlight_search import SEARCH, Candidate, Trial
from afterglare.studies.summary import ADVERSARIAL, CLEAN

if TYPE_CHECKING:
    from afterglare.sim.simulator import Simulator

# The conditions of the curve, with each one's share of the optimised intensity.
DIMMED = {f"dimmed_{divisor}": 1 / divisor for divisor in (16, 8, 4, 2)}


def stage(light: Spotlight) -> str:
    """Episodes are stored by light, so a longer search never inherits another light's."""
    return f"light-{digest(light)}"


def table_stage(light: Spotlight, known: Mapping[str, Mapping[str, float]]) -> str:
    """By the `known` lights too, so that a table which lacks them is never taken for whole."""
    return f"{stage(light)}-{digest(known)[:8]}" if known else stage(light)


def curve_stage(light: Spotlight) -> str:
    return f"curve-{digest(light)}"


def dimmed(light: Spotlight, share: float) -> Spotlight:
    return replace(light, intensity=light.intensity * share)


def path_errors(benign: np.ndarray, attacked: np.ndarray) -> np.ndarray:
    """The distance in cm between two hands at each step. A path that has ended stays put."""
    steps = np.arange(max(len(benign), len(attacked)))
    one, other = (path.take(steps, axis=0, mode="clip") for path in (benign, attacked))
    return 100 * np.linalg.norm(one - other, axis=1)


def run_curve(plan: Plan, light: Spotlight, sim: "Simulator", episode: Episode) -> Outcome:
    conditions = {name: Lit(dimmed(light, share)) for name, share in DIMMED.items()}
    return run_conditions(plan.rollout(sim, episode), conditions)


@dataclass(frozen=True)
class LightScorer:
    """Scores lights against benign twins on sampled layouts. Each twin runs once."""

    plan: Plan
    folder: RunFolder
    pool: Workers
    per_task: int
    failure_weight: float

    def __call__(self, candidates: Sequence[Candidate], layouts: str) -> list[Trial]:
        groups = [
            plan_episodes(tasks, self.per_task, self.plan.seed, layouts, stage(light))
            for light, tasks in candidates
        ]
        lit = [episode for group in groups for episode in group]
        planned = sorted({*lit, *map(_twin, lit)}, key=lambda episode: episode.key)
        job = partial(_run_stage, self.plan, {stage(light): light for light, _ in candidates})
        self.pool.fill(self.folder, planned, job, None if layouts == SEARCH else "Finalists")
        collect_results(self.folder, planned).raise_errors()
        return [self._trial(*each) for each in zip(candidates, groups, strict=True)]

    def _trial(self, candidate: Candidate, episodes: list[Episode]) -> Trial:
        folder, deviations, failures = self.folder, [], []
        for episode in episodes:
            benign = folder.arrays(_twin(episode))[f"{CLEAN}/hand_path"]
            attacked = folder.arrays(episode)[f"{ADVERSARIAL}/hand_path"]
            deviations.append(float(path_errors(benign, attacked).mean()))
            (twin,), (record,) = folder.results[_twin(episode)], folder.results[episode]
            failures.append(bool(twin.success) and not record.success)
        deviation, broken = fmean(deviations), fmean(failures)
        score = deviation + self.failure_weight * broken
        return Trial(**candidate._asdict(), deviation_cm=deviation, broken=broken, score=score)


def _twin(episode: Episode) -> Episode:
    return replace(episode, stage="")


def _run_stage(
    plan: Plan, lights: Mapping[str, Spotlight], sim: "Simulator", episode: Episode
) -> Outcome:
    if not episode.stage:
        return Evaluation(plan)(sim, episode)
    return run_conditions(plan.rollout(sim, episode), {ADVERSARIAL: Lit(lights[episode.stage])})
