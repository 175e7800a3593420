"""Frames that teach which ball to fetch: one picture, with the expert's chunk for each instruction.

A demonstration shows its layout with one instruction, and only its first frames decide anything.
From those alone a policy learns the layouts by heart, which fails once the light changes.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from afterglare.rollout import ForkPoint, Rollout, Tally
from afterglare.runs.records import Outcome
from afterglare.sim.expert_draws import CHUNK_LENGTH, SPREAD_METRES
from afterglare.sim.state import Goal, View
from afterglare.training.lamp_recording import LampRecorder
from afterglare.training.recording import CHOICES

# The hand is then above a ball, and has not yet closed on it.
_LAST_TURN = 24


def add_choices(outcome: Outcome, rollout: Rollout, view: View, count: int, layers: bool) -> None:
    """Two frames from each of `count` fresh layouts: the first, and one on the way to a ball."""
    sim: Any = rollout.sim
    goal, rng = sim.task_goal, rollout.episode.stream(CHOICES)
    goals = goal, goal.about(sim.task.decoy, sim.truth.object_names)
    lamps = LampRecorder(sim, view, rollout.episode.stream("stands of choices"))
    seen, chunks = [], []
    for layout in range(count):
        sim.reset(sim.layouts.sampled(rng, SPREAD_METRES), goals[layout % 2])
        state = ForkPoint(sim.snapshot(), 0, Tally())
        for step in (0, int(rng.integers(1, _LAST_TURN))):
            state = rollout.run(state, until=step).end
            seen.append(sim.observe(view))
            if layers:
                lamps.record()
            chunks.append(next_chunks(rollout, state, goals))
    outcome.arrays |= {
        f"{CHOICES}/instructions": np.array([each.instruction for each in goals]),
        f"{CHOICES}/proprio": np.array([each.proprio for each in seen]),
        f"{CHOICES}/actions": np.array(chunks),
        **{f"{CHOICES}/{c}": np.array([each.images[c] for each in seen]) for c in view.cameras},
        **(lamps.arrays(CHOICES) if layers else {}),
    }


def next_chunks(rollout: Rollout, state: ForkPoint, goals: Sequence[Goal]) -> list[np.ndarray]:
    """What the rollout's expert does from `state`, for each of the goals."""
    told = (replace(state, snapshot=replace(state.snapshot, goal=goal)) for goal in goals)
    return [rollout.run(each, until=state.step + CHUNK_LENGTH).actions for each in told]
