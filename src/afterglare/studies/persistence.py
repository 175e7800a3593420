"""Does the damage outlast the attack?

Sections III-A and III-B of "Beyond Patch Removal: Persistent Adversarial Effects in
Vision-Language-Action Policies". docs/persistence.md states our choices where it is silent, and
why the answer rests on further branches, which every episode has.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from afterglare.perturbations.action_noise import BLOCKS, ActionNoise, BlockErrors
from afterglare.perturbations.base import Perturbation
from afterglare.perturbations.spotlight import FAINT_LIGHT, Lit, SpotlightAttack
from afterglare.rollout import Checkpoint, Episode, Rollout, Trajectory
from afterglare.runs.recorded import Recorded
from afterglare.runs.records import Outcome, branch_name
from afterglare.runs.results import Results
from afterglare.sim.state import ACTION_SIZE
from afterglare.studies.evaluate import Evaluation
from afterglare.studies.forks import Tree, measures
from afterglare.studies.summary import ADVERSARIAL, CLEAN, RANDOM

if TYPE_CHECKING:
    from afterglare.sim.simulator import Simulator

DEVIATION_MATCHED, FIXED_DIRECTION = "deviation_matched", "fixed_direction"
CONDITIONS = (ADVERSARIAL, FIXED_DIRECTION, DEVIATION_MATCHED, RANDOM, CLEAN)
# The branches of our answer. The first two are forks, each of the run that it is mapped to.
ATTACK_REMOVED, RANDOM_REMOVED = REMOVED = {"attack_removed": ADVERSARIAL, "random_removed": RANDOM}
STEADY_PUSH, BLOCK_NOISE = "steady_push", "block_noise"
MORE_TIME, ARM_BACK = RESCUES = "more_time", "arm_back"
DURATIONS = (0, 1, 2, 5)
CALIBRATION = "calibration"
# In the attacked run's `details`: the step at which those branches stop being perturbed.
REMOVAL = "removal"

_THRESHOLD_PERCENTILE = 95
# The latest removal, as a share of the step limit. It leaves time to start afresh.
_LONGEST_WINDOW = 1 / 3


def threshold(calibration: Results) -> float:
    """tau_rand: the 95th percentile of d_t in the calibration episodes."""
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


def block_controls(
    errors: np.ndarray, flips: np.ndarray, episode: Episode, boundary_steps: int
) -> dict[str, Perturbation]:
    """The attack's gripper flips, and errors as large as its own in translation and in rotation.

    They point along the attack's mean error, or in a new direction at each boundary.
    """
    steps = len(errors)
    fresh = episode.stream(BLOCK_NOISE).normal(size=(steps, 6))
    return {
        STEADY_PUSH: BlockErrors.matched(errors, flips, np.tile(errors.mean(axis=0), (steps, 1))),
        BLOCK_NOISE: BlockErrors.matched(errors, flips, fresh[np.arange(steps) // boundary_steps]),
    }


def calibrate(baseline: Evaluation, sim: "Simulator", episode: Episode) -> Outcome:
    """d_t under the random control, on a layout that is no part of the evaluation.

    A spotlight's control is as bright as the attack, and would hide its onset. A faint light
    stands in for it.
    """
    rollout, outcome = baseline.plan.rollout(sim, episode), Outcome(episode)
    is_light = isinstance(baseline.attack, SpotlightAttack)
    control = Lit(FAINT_LIGHT) if is_light else baseline.conditions(sim, episode)[RANDOM]
    with outcome.running(CALIBRATION):
        trajectory = rollout.run(rollout.start(), control, measure=True)
    outcome.add(CALIBRATION, trajectory, control.describe() | measures(trajectory, rollout))
    return outcome


@dataclass(frozen=True)
class Persistence:
    """One episode: the branches of our answer, and the paper's recoveries from t* + k.

    `forced_removal` is a boundary that stands in for the first one after the clean run's grasp.
    """

    baseline: Evaluation
    tau: float | None
    durations: tuple[int, ...] = DURATIONS
    forced_onset: int | None = None
    mechanisms: bool = False
    forced_removal: int | None = None

    def __call__(self, sim: "Simulator", episode: Episode, twin: Recorded | None = None) -> Outcome:
        rollout, outcome = self.baseline.plan.rollout(sim, episode), Outcome(episode)
        tree = Tree(rollout, outcome, rollout.start(), self.baseline.plan.spec.repeatable)
        for condition, perturbation in self.baseline.conditions(sim, episode).items():
            # A twin's record lacks the actions that would be queued across a boundary.
            is_played = condition == CLEAN and rollout.timing.replans_at_boundaries
            tree.grow(condition, perturbation, twin if is_played else None)
        attacked = outcome.record(ADVERSARIAL).details
        onset = self.forced_onset if self.tau is None else find_onset(attacked["d"], self.tau)
        attacked["onset"] = onset
        removal = self.forced_removal or _after_the_grasp(tree.runs[CLEAN], rollout)
        _grow_block_controls(tree, removal)
        boundaries = self._grow_papers_controls(tree, onset)

        forks = {name: list(boundaries) for name in CONDITIONS if boundaries}
        removed = {fork: run for fork, run in REMOVED.items() if tree.reaches(run, removal)}
        for run in removed.values():
            forks.setdefault(run, []).append(removal)
        tree.check_replays(forks)
        for fork, run in removed.items():
            outcome.add(fork, tree.recovery(run, removal, fork), parent=run)
        for boundary in boundaries:
            self._add_papers_forks(tree, boundary, boundary - (onset or 0))
        return outcome

    def _grow_papers_controls(self, tree: Tree, onset: int | None) -> list[int]:
        """Returns the boundaries t* + k at which the episode is in the paper's cohort."""
        if onset is None or not tree.runs[CLEAN].success:
            return []
        boundaries = sorted(onset + k for k in self.durations)
        for name in (ADVERSARIAL, RANDOM, CLEAN):
            boundaries = [at for at in boundaries if tree.reaches(name, at)]
        if boundaries:
            rho = np.array(tree.outcome.record(ADVERSARIAL).details["d"][: boundaries[-1]])
            steps = tree.rollout.timing.boundary_steps
            for name, noise in action_controls(rho, tree.rollout.episode, steps).items():
                tree.grow(name, noise, unperturbed_from=len(rho))
                boundaries = [at for at in boundaries if tree.reaches(name, at)]
        return boundaries

    def _add_papers_forks(self, tree: Tree, boundary: int, k: int) -> None:
        for condition in CONDITIONS:
            recovery = tree.recovery(condition, boundary, branch_name(condition, k))
            tree.outcome.add(condition, recovery, duration=k)
        if self.mechanisms and not tree.outcome.record(branch_name(ADVERSARIAL, k)).success:
            damaged, sound = (tree.runs[n].checkpoints[boundary] for n in (ADVERSARIAL, CLEAN))
            with tree.outcome.running(branch_name(" or ".join(RESCUES), k)):
                for name, rescue in _rescues(tree.rollout, damaged, sound).items():
                    tree.outcome.add(name, rescue, duration=k)


def _after_the_grasp(clean: Trajectory, rollout: Rollout) -> int:
    """The boundary of the removal. Nothing that happens after it has a say in it."""
    steps = _LONGEST_WINDOW * rollout.sim.task.step_limit
    latest = max(1, int(steps / rollout.timing.boundary_steps))
    grasped = [at for at, each in clean.checkpoints.items() if each.tally.first_grasp]
    return min([latest, *grasped])


def _grow_block_controls(tree: Tree, removal: int) -> None:
    boundary_steps, attacked = tree.rollout.timing.boundary_steps, tree.runs[ADVERSARIAL]
    # If the attacked run ends early, its errors repeat: a control must not get off more lightly.
    rows = np.arange(removal * boundary_steps) % len(attacked.actions)
    errors, grips = attacked.deviations[rows], attacked.actions[rows, -1]
    flips = np.sign(grips) != np.sign(grips - errors[:, -1])
    tree.outcome.record(ADVERSARIAL).details |= {
        REMOVAL: len(rows),
        "blocks": {name: float(np.abs(errors[:, at]).sum()) for name, at in BLOCKS.items()},
        "flipped": float(flips.mean()),
    }
    for name, noise in block_controls(errors, flips, tree.rollout.episode, boundary_steps).items():
        tree.grow(name, noise)


def _rescues(rollout: Rollout, damaged: Checkpoint, sound: Checkpoint) -> dict[str, Trajectory]:
    """Why did it fail: out of time or stuck, and the arm or the scene?"""
    arm_back = rollout.sim.with_arm_of(damaged.snapshot, sound.snapshot)
    return {
        MORE_TIME: rollout.run(damaged, overtime=damaged.snapshot.step),
        ARM_BACK: rollout.run(Checkpoint(arm_back, sound.queued, damaged.tally)),
    }
