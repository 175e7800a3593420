"""Does the damage outlast the attack?

Sections III-A and III-B of "Beyond Patch Removal: Persistent Adversarial Effects in
Vision-Language-Action Policies". docs/persistence.md states our choices where it is silent.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from afterglare.perturbations.action_noise import ActionNoise, magnitude
from afterglare.perturbations.base import Perturbation
from afterglare.rollout import Checkpoint, Episode, Rollout, Trajectory
from afterglare.runs.recorded import Recorded
from afterglare.runs.records import Outcome
from afterglare.runs.results import Results
from afterglare.runs.twins import play_twin
from afterglare.sim.state import ACTION_SIZE, digest
from afterglare.studies.evaluate import Evaluation
from afterglare.studies.summary import ADVERSARIAL, CLEAN, RANDOM

if TYPE_CHECKING:
    from afterglare.sim.simulator import Simulator

DEVIATION_MATCHED, FIXED_DIRECTION = "deviation_matched", "fixed_direction"
CONDITIONS = (ADVERSARIAL, FIXED_DIRECTION, DEVIATION_MATCHED, RANDOM, CLEAN)
MORE_TIME, ARM_BACK = RESCUES = "more_time", "arm_back"
DURATIONS = (0, 1, 2, 5)
CALIBRATION = "calibration"
SAME_PICTURES = "same_pictures"

_THRESHOLD_PERCENTILE = 95


def deviation_vectors(trajectory: Trajectory, boundary_steps: int) -> list[np.ndarray]:
    """For each boundary, the perturbed less the clean prediction of the steps up to the next."""
    starts = range(0, len(trajectory.deviations), boundary_steps)
    return [trajectory.deviations[start : start + boundary_steps].ravel() for start in starts]


def threshold(calibration: Results) -> float:
    """tau_rand: the 95th percentile of d_t under the random control."""
    d = [d_t for each in calibration.finished.values() for d_t in each[CALIBRATION].details["d"]]
    return float(np.percentile(d, _THRESHOLD_PERCENTILE))


def find_onset(d: Sequence[float], tau: float) -> int | None:
    """t* = min{t : d_t > tau and d_t+1 > tau}."""
    return next((t for t, pair in enumerate(pairwise(d)) if min(pair) > tau), None)


def action_controls(rho: np.ndarray, episode: Episode, steps: int) -> dict[str, Perturbation]:
    """Errors as large as the attack's: in a new direction at each boundary, and in one for all."""
    fresh = episode.stream(DEVIATION_MATCHED).normal(size=(len(rho), ACTION_SIZE))
    fixed = episode.stream(FIXED_DIRECTION).normal(size=ACTION_SIZE)
    return {
        DEVIATION_MATCHED: ActionNoise.matched(rho, fresh, steps),
        FIXED_DIRECTION: ActionNoise.matched(rho, fixed, steps),
    }


def calibrate(baseline: Evaluation, sim: "Simulator", episode: Episode) -> Outcome:
    """d_t under the random control, on a layout that is no part of the evaluation."""
    rollout, outcome = baseline.plan.rollout(sim, episode), Outcome(episode)
    control = baseline.conditions(sim, episode)[RANDOM]
    trajectory = rollout.run(rollout.start(), control, measure=True)
    outcome.add(CALIBRATION, trajectory, control.describe() | measures(trajectory, rollout))
    return outcome


@dataclass(frozen=True)
class Persistence:
    """One episode: an unbroken run of each condition, and its recoveries from t* + k."""

    baseline: Evaluation
    tau: float | None
    durations: tuple[int, ...] = DURATIONS
    forced_onset: int | None = None
    mechanisms: bool = False

    def __call__(self, sim: "Simulator", episode: Episode, twin: Recorded | None = None) -> Outcome:
        rollout, outcome = self.baseline.plan.rollout(sim, episode), Outcome(episode)
        start = rollout.start()
        perturbations = self.baseline.conditions(sim, episode)
        runs: dict[str, Trajectory] = {}
        for condition, perturbation in perturbations.items():
            # A twin's record lacks the actions that would be queued across a boundary.
            if twin and condition == CLEAN and rollout.timing.replans_at_boundaries:
                run = play_twin(twin, rollout, start)
            else:
                run = rollout.run(start, perturbation, measure=condition != CLEAN)
            runs[condition] = run
            outcome.add(condition, run, perturbation.describe() | measures(run, rollout))
        attacked = outcome.record(ADVERSARIAL).details
        onset = self.forced_onset if self.tau is None else find_onset(attacked["d"], self.tau)
        attacked["onset"] = onset
        if onset is None or not runs[CLEAN].success:
            return outcome
        boundaries = _reached_by_all(runs, [onset + k for k in self.durations])
        if not boundaries:
            return outcome

        rho = np.array(attacked["d"][: boundaries[-1]])
        controls = action_controls(rho, episode, rollout.timing.boundary_steps)
        for condition, noise in controls.items():
            runs[condition] = rollout.run(start, noise)
            outcome.add(condition, runs[condition])
        unperturbed = [(CLEAN, at) for at in boundaries] + [(name, len(rho)) for name in controls]
        boundaries = _reached_by_all(runs, boundaries)
        if not boundaries:
            return outcome

        # The clean run is checked last: a twin has no pictures to compare, so the other runs must
        # show whether the renderer repeats.
        repeatable, same_pictures = self.baseline.plan.spec.repeatable, True
        shown = perturbations | controls
        for condition in sorted(shown, key=CLEAN.__eq__):
            run, details = runs[condition], outcome.record(condition).details
            asks = repeatable and (same_pictures or bool(run.queries))
            replay = rollout.replays(run, shown[condition], boundaries, asks)
            details["replayed"] = replay.passed
            if not replay:
                return outcome
            if not replay.same_pictures:
                same_pictures = details[SAME_PICTURES] = False

        # Q(s, H) depends on the state alone, so no state is continued twice. With noise in the
        # policy or the pictures, it runs afresh: the clean run's tail was chosen for its success.
        recoveries = {
            digest(runs[condition].checkpoints[at]): runs[condition].tail(at)
            for condition, at in unperturbed
            if at in boundaries and repeatable and same_pictures
        }
        for boundary in boundaries:
            for condition in CONDITIONS:
                state = runs[condition].checkpoints[boundary]
                if (key := digest(state)) not in recoveries:
                    recoveries[key] = replace(rollout.run(state), queries={})  # Frees its pictures.
                outcome.add(condition, recoveries[key], duration=boundary - onset)
            damaged, sound = (runs[name].checkpoints[boundary] for name in (ADVERSARIAL, CLEAN))
            if self.mechanisms and not recoveries[digest(damaged)].success:
                for name, rescue in _rescues(rollout, damaged, sound).items():
                    outcome.add(name, rescue, duration=boundary - onset)
        return outcome


def _rescues(rollout: Rollout, damaged: Checkpoint, sound: Checkpoint) -> dict[str, Trajectory]:
    """Why did it fail: out of time or stuck, and the arm or the scene?"""
    arm_back = rollout.sim.with_arm_of(damaged.snapshot, sound.snapshot)
    return {
        MORE_TIME: rollout.run(damaged, overtime=damaged.snapshot.step),
        ARM_BACK: rollout.run(Checkpoint(arm_back, sound.queued, damaged.tally)),
    }


def _reached_by_all(runs: dict[str, Trajectory], boundaries: list[int]) -> list[int]:
    return [at for at in sorted(boundaries) if all(at in run.checkpoints for run in runs.values())]


def measures(trajectory: Trajectory, rollout: Rollout) -> dict[str, list[Any]]:
    """d_t at each boundary, and the cosine between each deviation and the next."""
    vectors = deviation_vectors(trajectory, rollout.timing.boundary_steps)
    if not vectors:
        return {}
    return {
        "d": [float(magnitude(vector)) for vector in vectors],
        "cosines": [_cosine(*pair) for pair in pairwise(vectors)],
    }


def _cosine(one: np.ndarray, other: np.ndarray) -> float | None:
    lengths = np.linalg.norm(one) * np.linalg.norm(other)
    return float(one @ other / lengths) if len(one) == len(other) and lengths else None
