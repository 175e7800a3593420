"""Offsets added to a policy's actions."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from afterglare.perturbations.base import Perturbation

# The parts of an action. The simulator reads only the sign of the gripper's.
BLOCKS = {"translation": slice(0, 3), "rotation": slice(3, 6), "gripper": slice(6, 7)}
_MOTIONS = BLOCKS["translation"], BLOCKS["rotation"]


def magnitude(vectors: np.ndarray) -> np.ndarray:
    """m(x) = |x|_1 / D along the last axis."""
    return np.abs(vectors).mean(axis=-1)


@dataclass(frozen=True)
class ActionNoise(Perturbation):
    """Adds `offsets[t]`, (boundaries, 7), to every action from boundary t to the next."""

    offsets: np.ndarray
    boundary_steps: int

    @classmethod
    def matched(cls, rho: np.ndarray, directions: np.ndarray, boundary_steps: int) -> Self:
        """eta_t = rho_t * u_t / m(u_t), for one direction a boundary or one for all."""
        return cls(rho[:, None] * directions / magnitude(directions)[..., None], boundary_steps)

    def alter(self, action: np.ndarray, step: int) -> np.ndarray:
        boundary = step // self.boundary_steps
        return action + self.offsets[boundary] if boundary < len(self.offsets) else action


@dataclass(frozen=True)
class BlockErrors(Perturbation):
    """Adds `offsets[t]`, (steps, 6), to the motion at step t, and reverses the gripper at `flips`.

    What the action bounds cut from one axis goes to the others, so a block's error keeps its size.
    """

    offsets: np.ndarray
    flips: np.ndarray

    @classmethod
    def matched(cls, errors: np.ndarray, flips: np.ndarray, directions: np.ndarray) -> Self:
        """As long as `errors` in each block and at each step, along `directions` (steps, 6)."""
        offsets = np.zeros((len(errors), 6))
        for block in _MOTIONS:
            wanted, given = (
                np.linalg.norm(each[:, block], axis=1, keepdims=True)
                for each in (errors, directions)
            )
            np.divide(wanted * directions[:, block], given, offsets[:, block], where=given > 0)
        return cls(offsets, flips)

    def alter(self, action: np.ndarray, step: int) -> np.ndarray:
        if step >= len(self.offsets):
            return action
        altered = action.clip(-1, 1)
        for block in _MOTIONS:
            altered[block] += _within_bounds(altered[block], self.offsets[step, block])
        altered[-1] *= -1 if self.flips[step] else 1
        return altered


def _within_bounds(start: np.ndarray, offset: np.ndarray) -> np.ndarray:
    """A move from `start` that is as long as `offset` and keeps its signs, if there is room."""
    wanted, room = offset @ offset, 1 - np.sign(offset) * start
    while (np.abs(offset) > room).any():
        full = np.abs(offset) >= room
        offset = np.where(full, np.sign(offset) * room, offset)
        if rest := offset[~full] @ offset[~full]:
            offset[~full] *= np.sqrt(max(wanted - offset[full] @ offset[full], 0) / rest)
    return offset
