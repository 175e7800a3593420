"""The expert's demonstrations, on layouts that the benchmark does not use."""

from typing import TYPE_CHECKING

import numpy as np

from afterglare.perturbations.action_noise import ActionNoise
from afterglare.rollout import Checkpoint, Episode, Rollout, Timing
from afterglare.runs.records import Outcome
from afterglare.sim.colour_tasks import COLOUR_SUITES
from afterglare.sim.state import CAMERAS, Goal, View
from afterglare.training.expert import Expert
from afterglare.training.recording import add_frames

if TYPE_CHECKING:
    from afterglare.sim.simulator import Simulator

DEMONSTRATION = "demonstration"
EXPERT_SUITES = ("libero_object", *COLOUR_SUITES)
DEMONSTRATION_VIEW = View(CAMERAS, 96, "draft")
CHUNK_LENGTH = 8

# The benchmark moves objects by under 1 cm, which a policy could learn without looking.
_SPREAD_METRES = 0.035
# Each libero_object scene belongs to one task, so with only its own object a policy need not read.
_OTHER_OBJECT_SHARE = 0.4
_NOISY_SHARE = 0.25
_NOISE = np.array([0.6, 0.6, 0.4, 0.04, 0.04, 0.04, 0.5])
_FRAME_EVERY = 2


def demonstrate(view: View, unbroken: bool, sim: "Simulator", episode: Episode) -> Outcome:
    """One episode with bursts of noise. Frames are kept only where the next chunk has none.

    An `unbroken` one has no noise and keeps every frame, as a dataset for any chunk length must.
    """
    chances, offsets, _ = _draws(sim, episode)
    noisy = chances < (0 if unbroken else _NOISY_SHARE)
    noisy[0] = False  # The first choice of direction is what the instruction decides.
    noise = ActionNoise(offsets * noisy[:, None], CHUNK_LENGTH)

    def keep(step: int) -> bool:
        spanned = [step // CHUNK_LENGTH, (step + CHUNK_LENGTH - 1) // CHUNK_LENGTH]
        return unbroken or (step % _FRAME_EVERY == 0 and not noisy[spanned].any())

    rollout = Rollout(sim, Expert(sim), episode, View(cameras=()), Timing(CHUNK_LENGTH, 1))
    return add_frames(Outcome(episode), rollout, demonstration_start(rollout), view, keep, noise)


def demonstration_start(rollout: Rollout) -> Checkpoint:
    *_, goal = _draws(rollout.sim, rollout.episode)
    return rollout.start(goal, _SPREAD_METRES)


def _draws(sim: "Simulator", episode: Episode) -> tuple[np.ndarray, np.ndarray, Goal]:
    """For each chunk, its chance of noise and that noise; and the goal."""
    rng, chunks = episode.stream("demonstration"), sim.task.step_limit // CHUNK_LENGTH + 2
    return rng.random(chunks), rng.normal(0, _NOISE, (chunks, len(_NOISE))), _choose_goal(sim, rng)


def _choose_goal(sim: "Simulator", rng: np.random.Generator) -> Goal:
    goal, names = sim.task_goal, sim.truth.object_names
    if rng.random() >= _OTHER_OBJECT_SHARE or sim.task.balls:
        return goal
    target, basket = goal.objects
    ((relation, _, region),) = goal.predicates
    other = str(rng.choice([key for key in names if key not in goal.objects]))
    instruction = goal.instruction.replace(names[target], names[other])
    return Goal(instruction, ((relation, other, region),), (other, basket))
