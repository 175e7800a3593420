"""What is drawn for one of the expert's demonstrations: its goal, and bursts of noise."""

from typing import NamedTuple

import numpy as np

from afterglare.sim.state import Goal
from afterglare.world import Episode, Task

DEMONSTRATION = "demonstration"
CHUNK_LENGTH = 8
# The benchmark moves objects by under 1 cm, which a policy could learn without looking.
SPREAD_METRES = 0.035

# Each libero_object scene belongs to one task, so with only its own object a policy need not read.
_OTHER_OBJECT_SHARE = 0.4
_NOISE = np.array([0.6, 0.6, 0.4, 0.04, 0.04, 0.04, 0.5])


class Draws(NamedTuple):
    """For each chunk, its chance of noise and that noise."""

    chances: np.ndarray
    noise: np.ndarray
    goal: Goal


def draws(episode: Episode, task: Task, goal: Goal, names: dict[str, str]) -> Draws:
    """`goal` is the task's own, and `names` are those of the scene's objects."""
    rng, chunks = episode.stream(DEMONSTRATION), task.step_limit // CHUNK_LENGTH + 2
    chances, noise = rng.random(chunks), rng.normal(0, _NOISE, (chunks, len(_NOISE)))
    if rng.random() < _OTHER_OBJECT_SHARE and not task.for_colour:
        other = str(rng.choice([key for key in names if key not in goal.objects]))
        goal = goal.about(other, names)
    return Draws(chances, noise, goal)
