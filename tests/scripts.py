"""Action sequences that grasp and touch things."""

import numpy as np

from afterglare.rollout import Rollout, Timing
from afterglare.sim.robot import PANDA
from afterglare.sim.state import View
from afterglare.training.expert import Expert
from afterglare.world import Episode

BLIND = View(cameras=())


def expert_rollout(sim, init_state=0):
    return Rollout(
        sim, PANDA, Episode(sim.task.id, init_state, 0), Expert(sim), BLIND, Timing(8, 1)
    )


def wandering(steps, seed=0):
    """Smooth random motion that sinks to the table. Some stretches have no rotation at all."""
    rng = np.random.default_rng(seed)
    held = rng.uniform(-1, 1, (steps // 10 + 1, 7)) * [0.6, 0.6, 0.5, 0.2, 0.2, 0.2, 1]
    held[:, 2] -= 0.2
    held[1::3, 3:6] = 0
    return held.repeat(10, axis=0)[:steps]


def play(sim, actions):
    return [sim.step(action) for action in actions]
