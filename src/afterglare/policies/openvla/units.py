"""Between the simulator's units and OpenVLA's: normalisation, the gripper, and action tokens."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from afterglare.policies.tensors import straight_through
from afterglare.sim.tasks import nearest_suite

BINS = 256
# The vocabulary's last 256 ids. The first of them stands for +1, and the last for -1.
ACTION_IDS = slice(32_000 - BINS, 32_000)

_EDGES = torch.linspace(-1, 1, BINS, dtype=torch.float64)
_CENTRES = (_EDGES[:-1] + _EDGES[1:]) / 2
_TINY = 1e-8


@dataclass(frozen=True)
class Bounds:
    """The 1st and 99th percentiles become -1 and +1, where `mask` is true."""

    q01: list[float]
    q99: list[float]
    mask: list[bool] | None = None

    def __post_init__(self) -> None:
        if not 7 <= len(self.q01) == len(self.q99) <= 8:
            raise ValueError("LIBERO's actions have 7 numbers, and its states 8.")

    def centre_and_radius(self) -> Tensor:
        low, high = torch.tensor([self.q01, self.q99], dtype=torch.float64)
        radius = (high - low + _TINY) / 2
        mask = torch.tensor(self.mask or [True] * len(low))
        return torch.stack([torch.where(mask, low + radius, 0), torch.where(mask, radius, 1)])


@dataclass(frozen=True)
class Statistics:
    action: Bounds
    proprio: Bounds | None = None


@dataclass(frozen=True)
class Units:
    """With statistics for several suites, the instruction tells which apply."""

    by_suite: Mapping[str, Statistics]

    def normalise_proprio(self, proprio: Tensor, instructions: Sequence[str]) -> Tensor:
        centre, radius = self._scale("proprio", instructions)
        return ((proprio - centre) / radius).clamp(-1, 1).float()

    def to_simulator(self, chunks: Tensor, instructions: Sequence[str]) -> Tensor:
        """(batch, steps, 7). The network's gripper is 0 closed and 1 open."""
        centre, radius = self._scale("action", instructions)[:, :, None]
        arm, openness = (centre + radius * chunks).float().split([6, 1], dim=-1)
        closing = 1 - 2 * openness
        return torch.cat([arm, straight_through(closing.sign(), closing)], dim=-1)

    def from_simulator(self, actions: Tensor, instructions: Sequence[str]) -> Tensor:
        """(batch, 7)."""
        centre, radius = self._scale("action", instructions)
        arm, closing = actions.split([6, 1], dim=-1)
        return ((torch.cat([arm, (1 - closing) / 2], dim=-1) - centre) / radius).clamp(-1, 1)

    def _scale(self, kind: str, instructions: Sequence[str]) -> Tensor:
        suites = [nearest_suite(text, tuple(self.by_suite)) for text in instructions]
        rows = [getattr(self.by_suite[suite], kind).centre_and_radius() for suite in suites]
        return torch.stack(rows, dim=1)


def to_bins(normalised: Tensor) -> Tensor:
    """Each value's place among the action tokens, from 0 to 255."""
    return BINS - torch.bucketize(normalised.double().clamp(-1, 1), _EDGES, right=True)


def from_bins(bins: Tensor) -> Tensor:
    """A token outside the action tokens counts as the nearest of them, as upstream."""
    return _CENTRES[(BINS - 1 - bins).clamp(0, BINS - 2)].float()
