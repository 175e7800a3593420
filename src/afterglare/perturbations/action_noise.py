"""Offsets added to a policy's actions."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from afterglare.perturbations.base import Perturbation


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
