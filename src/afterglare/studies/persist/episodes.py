"""Does the damage outlast the attack?

Sections III-A and III-B of "Beyond Patch Removal: Persistent Adversarial Effects in
Vision-Language-Action Policies". docs/persistence.md states our choices where it is silent, and
why the answer rests on further branches, which every episode has.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from afterglare.perturbations.action_noise import ActionNoise, BlockErrors
from afterglare.perturbations.base import UNPERTURBED, Perturbation
from afterglare.rollout import Rollout, Trajectory
from afterglare.runs.recorded import Recorded
from afterglare.runs.records import ADVERSARIAL, CLEAN, RANDOM, Details, Outcome, branch_name
from afterglare.studies.forks import Tree
from afterglare.studies.onset import Deviations, Onset, find_onset, measure
from afterglare.studies.success import Evaluation
from afterglare.world import ArmSwapping, Episode, Scene

DEVIATION_MATCHED, FIXED_DIRECTION = "deviation_matched", "fixed_direction"
CONDITIONS = (ADVERSARIAL, FIXED_DIRECTION, DEVIATION_MATCHED, RANDOM, CLEAN)
# The branches of our answer. The first two are forks, each of the run that it is mapped to.
ATTACK_REMOVED, RANDOM_REMOVED = REMOVED = {"attack_removed": ADVERSARIAL, "random_removed": RANDOM}
STEADY_PUSH, BLOCK_NOISE = "steady_push", "block_noise"
MORE_TIME, ARM_BACK, CLEAN_MEMORY = RESCUES = "more_time", "arm_back", "clean_memory"
DURATIONS = (0, 1, 2, 5)

# The latest removal, as a share of the step limit. It leaves time to start afresh.
_LONGEST_WINDOW = 1 / 3


class Removal(Details):
    """The step at which the branches of our answer stop being perturbed.

    `blocks` has the attack's error up to then, and `flipped` its share of reversed grips.
    """

    removal: int
    blocks: dict[str, float]
    flipped: float


def action_controls(rho: np.ndarray, rollout: Rollout) -> dict[str, Perturbation]:
    """Errors as large as the attack's: in a new direction at each boundary, and in one for all."""
    episode, size, steps = rollout.episode, rollout.robot.action_size, rollout.timing.boundary_steps
    fresh = episode.stream(DEVIATION_MATCHED).normal(size=(len(rho), size))
    fixed = episode.stream(FIXED_DIRECTION).normal(size=size)
    return {
        DEVIATION_MATCHED: ActionNoise.matched(rho, fresh, steps),
        FIXED_DIRECTION: ActionNoise.matched(rho, fixed, steps),
    }


def block_controls(
    errors: np.ndarray, flips: np.ndarray, rollout: Rollout
) -> dict[str, Perturbation]:
    """The attack's gripper flips, and errors as large as its own in each other part of an action.

    They point along the attack's mean error, or in a new direction at each boundary.
    """
    steps, robot = len(errors), rollout.robot
    fresh = rollout.episode.stream(BLOCK_NOISE).normal(
        size=(steps, robot.action_size - robot.has_gripper)
    )
    directions = {
        STEADY_PUSH: np.tile(errors.mean(axis=0), (steps, 1)),
        BLOCK_NOISE: fresh[np.arange(steps) // rollout.timing.boundary_steps],
    }
    return {
        name: BlockErrors.matched(errors, flips, each, robot) for name, each in directions.items()
    }


@dataclass(frozen=True)
class Persistence:
    """One episode: the branches of our answer, and the paper's recoveries from t* + k.

    `forced_removal` is a boundary that stands in for the first one after the clean run's grasp.
    """

    baseline: Evaluation
    tau: float | None
    durations: Sequence[int] = DURATIONS
    forced_onset: int | None = None
    mechanisms: bool = False
    forced_removal: int | None = None

    def __call__(self, sim: Scene, episode: Episode, twin: Recorded | None = None) -> Outcome:
        plan, outcome = self.baseline.plan, Outcome(episode)
        rollout = plan.rollout(sim, episode)
        rollout = rollout.remembering() if plan.spec.repeatable else rollout
        tree = Tree(rollout, outcome, rollout.start(), plan.spec.repeatable)
        conditions, steps = self.baseline.conditions(sim, episode), rollout.timing.boundary_steps
        tree.grow(CLEAN, conditions.pop(CLEAN), twin)
        removal = self.forced_removal or _after_the_grasp(tree.runs[CLEAN], rollout)

        d: list[float] = []

        # Measuring doubles the queries, so it stops where nothing reads the deviations any more.
        def is_needed(deviations: np.ndarray) -> bool:
            whole = len(deviations) // steps
            d.extend(measure(deviations[len(d) * steps : whole * steps], steps).d)
            onset = self._onset(d)
            return onset is None or whole < max(removal, onset + max(self.durations))

        tree.grow(ADVERSARIAL, conditions.pop(ADVERSARIAL), measured=is_needed)
        attacked = outcome.record(ADVERSARIAL)
        Onset(onset=(onset := self._onset(Deviations.of(attacked).d))).add_to(attacked)
        last = 0 if onset is None else (onset + max(self.durations)) * steps
        tree.grow(RANDOM, conditions.pop(RANDOM), measured=lambda so_far: len(so_far) < last)
        for condition, perturbation in conditions.items():
            tree.grow(condition, perturbation)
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

    def _onset(self, d: Sequence[float]) -> int | None:
        return self.forced_onset if self.tau is None else find_onset(d, self.tau)

    def _grow_papers_controls(self, tree: Tree, onset: int | None) -> list[int]:
        """Returns the boundaries t* + k at which the episode is in the paper's cohort."""
        if onset is None or not tree.runs[CLEAN].success:
            return []
        boundaries = sorted(onset + k for k in self.durations)
        for name in (ADVERSARIAL, RANDOM, CLEAN):
            boundaries = [at for at in boundaries if tree.reaches(name, at)]
        if boundaries:
            rho = np.array(Deviations.of(tree.outcome.record(ADVERSARIAL)).d[: boundaries[-1]])
            for name, noise in action_controls(rho, tree.rollout).items():
                tree.grow(name, noise, unperturbed_from=len(rho))
                boundaries = [at for at in boundaries if tree.reaches(name, at)]
        return boundaries

    def _add_papers_forks(self, tree: Tree, boundary: int, k: int) -> None:
        for condition in CONDITIONS:
            recovery = tree.recovery(condition, boundary, branch_name(condition, k))
            tree.outcome.add(condition, recovery, duration=k, parent=condition)
        if self.mechanisms and not tree.outcome.record(branch_name(ADVERSARIAL, k)).success:
            _add_rescues(tree, boundary, k)


def _after_the_grasp(clean: Trajectory, rollout: Rollout) -> int:
    """The boundary of the removal. Nothing that happens after it has a say in it."""
    steps = _LONGEST_WINDOW * rollout.sim.task.step_limit
    latest = max(1, int(steps / rollout.timing.boundary_steps))
    grasped = [at for at, each in clean.points.items() if each.tally.first_grasp]
    return min([latest, *grasped])


def _grow_block_controls(tree: Tree, removal: int) -> None:
    boundary_steps, attacked = tree.rollout.timing.boundary_steps, tree.runs[ADVERSARIAL]
    # If the attacked run ends early, its errors repeat: a control must not get off more lightly.
    rows = np.arange(removal * boundary_steps) % len(attacked.actions)
    errors, grips = attacked.deviations[rows], attacked.actions[rows, -1]
    robot = tree.rollout.robot
    flips = (np.sign(grips) != np.sign(grips - errors[:, -1])) & robot.has_gripper
    blocks = {name: float(np.abs(errors[:, at]).sum()) for name, at in robot.blocks.items()}
    removed = Removal(removal=len(rows), blocks=blocks, flipped=float(flips.mean()))
    removed.add_to(tree.outcome.record(ADVERSARIAL))
    for name, noise in block_controls(errors, flips, tree.rollout).items():
        tree.grow(name, noise)


def _add_rescues(tree: Tree, boundary: int, k: int) -> None:
    """Why did it fail: out of time or stuck, the arm or the objects, the scene or the memory?"""
    rollout, outcome, sim = tree.rollout, tree.outcome, tree.rollout.sim
    damaged, sound = (tree.runs[name].points[boundary] for name in (ADVERSARIAL, CLEAN))
    with outcome.running(branch_name(MORE_TIME, k)):
        run = rollout.run(damaged, overtime=damaged.step)
        outcome.add(MORE_TIME, run, duration=k, parent=ADVERSARIAL)
    if isinstance(sim, ArmSwapping):
        with outcome.running(branch_name(ARM_BACK, k)):
            snapshot = sim.with_arm_of(damaged.snapshot, sound.snapshot)
            run = rollout.run(replace(damaged, snapshot=snapshot, queued=sound.queued))
            outcome.add(ARM_BACK, run, duration=k, parent=ADVERSARIAL, arm_of=CLEAN)
    if rollout.has_memory:
        with outcome.running(branch_name(CLEAN_MEMORY, k)):
            # The very same scene, with what it would remember of the same path with no attack.
            path = tree.runs[ADVERSARIAL].actions[: damaged.step]
            memory = rollout.reach(tree.start, path, UNPERTURBED).memory
            run = rollout.run(replace(damaged, memory=memory))
            outcome.add(CLEAN_MEMORY, run, duration=k, parent=ADVERSARIAL)
