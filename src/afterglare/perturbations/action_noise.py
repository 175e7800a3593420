"""Offsets added to a policy's actions."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from afterglare.perturbations.base import Cue, Perturbation
from afterglare.world import GRIPPER, Robot

# The kind of their cues. The errors themselves are in a record's actions.
ACTION_ERRORS = "action_errors"


def magnitude(vectors: np.ndarray) -> np.ndarray:
    """m(x) = |x|_1 / D along the last axis."""
    return np.abs(vectors).mean(axis=-1)


@dataclass(frozen=True)
class ActionNoise(Perturbation):
    """Adds `offsets[t]`, (boundaries, action size), to every action from boundary t to the next."""

    offsets: np.ndarray
    boundary_steps: int

    @classmethod
    def matched(cls, rho: np.ndarray, directions: np.ndarray, boundary_steps: int) -> Self:
        """eta_t = rho_t * u_t / m(u_t), for one direction a boundary or one for all."""
        return cls(rho[:, None] * directions / magnitude(directions)[..., None], boundary_steps)

    def alter(self, action: np.ndarray, step: int) -> np.ndarray:
        boundary = step // self.boundary_steps
        return action + self.offsets[boundary] if boundary < len(self.offsets) else action

    def cues(self) -> list[Cue]:
        return [Cue(kind=ACTION_ERRORS, stop=len(self.offsets) * self.boundary_steps)]


@dataclass(frozen=True)
class BlockErrors(Perturbation):
    """Adds `offsets[t]` to the motion at step t, and reverses the gripper at `flips`.

    What the action bounds cut from one axis goes to the others, so a block's error keeps its size.
    """

    offsets: np.ndarray
    flips: np.ndarray
    motions: list[slice]

    @classmethod
    def matched(
        cls, errors: np.ndarray, flips: np.ndarray, directions: np.ndarray, robot: Robot
    ) -> Self:
        """As long as `errors` in each block and at each step, along `directions`."""
        offsets = np.zeros_like(errors, float)
        motions = [block for name, block in robot.blocks.items() if name != GRIPPER]
        for block in motions:
            wanted, given = (
                np.linalg.norm(each[:, block], axis=1, keepdims=True)
                for each in (errors, directions)
            )
            np.divide(wanted * directions[:, block], given, offsets[:, block], where=given > 0)
        return cls(offsets, flips, motions)

    def alter(self, action: np.ndarray, step: int) -> np.ndarray:
        if step >= len(self.offsets):
            return action
        altered = action.clip(-1, 1)
        for block in self.motions:
            altered[block] += _within_bounds(altered[block], self.offsets[step, block])
        altered[-1] *= -1 if self.flips[step] else 1
        return altered

    def cues(self) -> list[Cue]:
        return [Cue(kind=ACTION_ERRORS, stop=len(self.offsets))]


def _within_bounds(start: np.ndarray, offset: np.ndarray) -> np.ndarray:
    """A move from `start` that is as long as `offset` and keeps its signs, if there is room."""
    wanted, room = offset @ offset, 1 - np.sign(offset) * start
    while (np.abs(offset) > room).any():
        full = np.abs(offset) >= room
        offset = np.where(full, np.sign(offset) * room, offset)
        if rest := offset[~full] @ offset[~full]:
            offset[~full] *= np.sqrt(max(wanted - offset[full] @ offset[full], 0) / rest)
    return offset
