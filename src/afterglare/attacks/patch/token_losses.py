"""UADA, UPA and TMA, which attack the chances of a policy's action tokens.

From "Exploring the Adversarial Vulnerabilities of Vision-Language-Action Models in Robotics".
The paper minimises its losses, so each is negated here, and the figure is the paper's own.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from afterglare.attacks.patch.losses import Batch, Loss
from afterglare.errors import InputError
from afterglare.policies.openvla.units import BINS, to_bins
from afterglare.policies.protocol import ActionTokens, Policy
from afterglare.sim.robot import ACTION_SIZE


class _TokenLoss(Loss):
    ascent = "scheduled"

    def __init__(self, policy: Policy, dimensions: Sequence[int] = (0,), target: float = 0) -> None:
        if not isinstance(policy, ActionTokens):
            raise InputError(
                f"This --method attacks action tokens, which base OpenVLA has and "
                f"{policy.spec.name} has not. Use --method edpa or action."
            )
        if not dimensions or not set(dimensions) <= set(range(ACTION_SIZE)):
            raise InputError(f"--dimensions takes numbers from 0 to 6, not {list(dimensions)}.")
        self._policy: ActionTokens = policy
        self._dimensions, self._target = sorted(set(dimensions)), target

    def _forced(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The bins of the frames' own actions, and each bin's log chance given those before."""
        bins = self._policy.action_bins(batch.actions, batch.instructions)
        return bins, self._policy.bin_log_chances(batch.patched, batch.instructions, bins)

    def _cross_entropy(self, log_chances: Tensor, bins: Tensor) -> Tensor:
        return -log_chances.gather(2, bins[..., None])[:, self._dimensions, 0].mean(dim=1)


class Uada(_TokenLoss):
    """Pushes each chosen dimension to the end of its range that is farther from the truth."""

    def measure(self, batch: Batch) -> Tensor:
        bins, log_chances = self._forced(batch)
        far_end = (bins <= BINS // 2).float()
        errors = 5 * ((_mean_bin(log_chances) + 1) / BINS - far_end)
        squared = errors[:, self._dimensions].square().mean(dim=1)
        return torch.stack([squared, self._cross_entropy(log_chances, bins)], dim=1)

    def combine(self, means: Tensor, step: int) -> tuple[Tensor, float]:
        return _minimised(means[0] + 1 / means[1])


class Upa(_TokenLoss):
    """Turns the translation away from the true one, and moves it far."""

    most_gradient = 1e-3

    def measure(self, batch: Batch) -> Tensor:
        bins, log_chances = self._forced(batch)
        predicted, true = (each[:, :3] / (BINS - 1) for each in (_mean_bin(log_chances), bins))
        cosines = functional.cosine_similarity(predicted, true)
        return torch.stack([cosines, (predicted - true).norm(dim=1)], dim=1)

    def combine(self, means: Tensor, step: int) -> tuple[Tensor, float]:
        return _minimised(0.8 * (means[0] + 1) + 0.2 / (means[1] + 1e-3))


class Tma(_TokenLoss):
    """Draws each chosen dimension to one normalised value."""

    def measure(self, batch: Batch) -> Tensor:
        bins, log_chances = self._forced(batch)
        wanted = to_bins(torch.full(bins.shape, float(self._target)))
        return self._cross_entropy(log_chances, wanted)[:, None]

    def combine(self, means: Tensor, step: int) -> tuple[Tensor, float]:
        return _minimised(means[0])


def _mean_bin(log_chances: Tensor) -> Tensor:
    return log_chances.softmax(dim=-1) @ torch.arange(float(BINS))


def _minimised(loss: Tensor) -> tuple[Tensor, float]:
    return -loss, loss.item()
