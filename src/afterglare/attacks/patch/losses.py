"""What a patch maximises. A loss knows nothing of budgets, placement or step sizes."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional

from afterglare.errors import InputError
from afterglare.policies.protocol import (
    ActionTokens,
    Denoising,
    Differentiable,
    Embedding,
    Monitoring,
    Policy,
)

WHOLE_CHUNK = slice(None), slice(None)

_TEMPERATURE = 0.07
_CONTRAST_WEIGHT = 0.8
_AVERAGE_DECAY = 0.9
_AVERAGE_WARM_UP = 100
_TINY = 1e-6
# One alarm ends the evasion for a whole episode, so it keeps a distance.
_ALARM_MARGIN, _ALARM_WEIGHT = 0.05, 2


@dataclass(frozen=True)
class Batch:
    """`actions` followed each frame. Images are (batch, 3, size, size) in [0, 1].

    `motion` picks from a chunk the steps that are executed and the numbers that move the hand.
    """

    clean: Mapping[str, Tensor]
    patched: Mapping[str, Tensor]
    proprio: Tensor
    actions: Tensor
    instructions: list[str]
    seeds: list[int]
    motion: tuple[slice, slice] = field(default_factory=lambda: WHOLE_CHUNK)

    def __getitem__(self, rows: slice) -> "Batch":
        return Batch(
            {camera: images[rows] for camera, images in self.clean.items()},
            {camera: images[rows] for camera, images in self.patched.items()},
            self.proprio[rows],
            self.actions[rows],
            self.instructions[rows],
            self.seeds[rows],
            self.motion,
        )


class Loss(ABC):
    """`memory` is what it carries from step to step.

    `ascent` names what climbs it. For Adam, `most_gradient` bounds the gradient's L1 norm.
    """

    memory = torch.zeros(0)
    ascent: Literal["signed", "adam", "scheduled"] = "signed"
    most_gradient: float | None = None

    def __init__(self, policy: Policy) -> None:
        self.policy = policy

    @abstractmethod
    def measure(self, batch: Batch) -> Tensor:
        """Its terms on the CPU, with one row for each frame. Higher is worse for the policy."""

    def combine(self, means: Tensor, step: int) -> tuple[Tensor, float]:
        """From the terms' means to the value to maximise, and a figure that shows progress."""
        return means.sum(), means.sum().item()

    def height(self, means: Tensor) -> float:
        """What compares patches on held-out frames. Override it if `combine` has a memory."""
        return self.combine(means, 0)[0].item()


def contrastive_loss(patched: Tensor, clean: Tensor) -> Tensor:
    """InfoNCE of each patched token against the clean tokens of its own image: (batch,)."""
    log_chances = (_cosines(patched, clean) / _TEMPERATURE).log_softmax(dim=-1)
    return -log_chances.diagonal(dim1=1, dim2=2).mean(dim=1)


def alignment_loss(patched: Tensor, clean: Tensor, words: Tensor, mask: Tensor) -> Tensor:
    """|cos(p', w) - cos(p, w)|, summed over image tokens and averaged over words: (batch,)."""
    change = (_cosines(patched, words) - _cosines(clean, words)).abs().sum(dim=1)
    return (change * mask).sum(dim=1) / mask.sum(dim=1)


class Edpa(Loss):
    """Disrupts each camera's tokens, and their alignment with the words.

    From "Model-agnostic Adversarial Attack and Defense for Vision-Language-Action Models".
    Each loss is divided by its own moving average, so the raw contrastive loss shows progress.
    """

    def __init__(self, policy: Policy) -> None:
        if not isinstance(policy, Embedding):
            raise InputError(_lacks(policy, "edpa", "`embed_image` and `embed_words`"))
        self._policy: Embedding = policy
        self.memory = torch.zeros(len(policy.spec.cameras), 2)

    def measure(self, batch: Batch) -> Tensor:
        with torch.no_grad():
            words, mask = (each.float() for each in self._policy.embed_words(batch.instructions))
        terms = []
        for camera, images in batch.patched.items():
            with torch.no_grad():
                clean = self._policy.embed_image(camera, batch.clean[camera]).float()
            patched = self._policy.embed_image(camera, images).float()
            pair = contrastive_loss(patched, clean), alignment_loss(patched, clean, words, mask)
            terms.append(torch.stack(pair, dim=1))
        return torch.stack(terms, dim=1).cpu()

    def combine(self, means: Tensor, step: int) -> tuple[Tensor, float]:
        decay = _AVERAGE_DECAY * min(step / _AVERAGE_WARM_UP, 1)
        self.memory = decay * self.memory + (1 - decay) * means.detach()
        scaled = (means / (self.memory + 1e-8)).sum(dim=0)
        value = _CONTRAST_WEIGHT * scaled[0] + (1 - _CONTRAST_WEIGHT) * scaled[1]
        # With one token a picture there is nothing to contrast, and that loss is always 0.
        contrast, alignment = means.mean(dim=0).tolist()
        return value, contrast or alignment

    def height(self, means: Tensor) -> float:
        """Dividing by moving averages climbs the losses' weighted geometric mean."""
        weights = torch.tensor([_CONTRAST_WEIGHT, 1 - _CONTRAST_WEIGHT])
        return ((means + _TINY).log() @ weights).mean().exp().item()


class ActionDeviation(Loss):
    """The mean absolute change of the action chunk, with all cameras patched at once.

    Greedy tokens jump about as a patch changes, so for them it is the change to be expected.
    """

    def __init__(self, policy: Policy) -> None:
        if not isinstance(policy, Differentiable):
            raise InputError(_lacks(policy, "action", "`predict`"))
        self._policy: Differentiable = policy

    def measure(self, batch: Batch) -> Tensor:
        context = batch.proprio, batch.instructions, batch.seeds
        with torch.no_grad():
            clean = self._policy.predict(batch.clean, *context)
        if isinstance(self._policy, ActionTokens):
            bins = self._policy.action_bins(clean[:, 0], batch.instructions)
            logits = self._policy.bin_log_chances(batch.patched, batch.instructions, bins)
            count = logits.shape[-1]
            changes = (torch.arange(count) - bins[..., None]).abs() * 2 / (count - 1)
            return (logits.softmax(dim=-1) * changes).sum(dim=-1).mean(dim=1)
        return (self._policy.predict(batch.patched, *context) - clean).abs().mean(dim=(1, 2)).cpu()


class PathError(Loss):
    """The length of the mean change of the hand's motion over a chunk.

    Errors that cancel within a chunk leave the hand where it should be, and so count for nothing.
    """

    ascent = "adam"

    def __init__(self, policy: Policy) -> None:
        if not isinstance(policy, Differentiable):
            raise InputError(_lacks(policy, "path", "`predict`"))
        self._answer = policy.predict

    def measure(self, batch: Batch) -> Tensor:
        context = batch.proprio, batch.instructions, batch.seeds
        with torch.no_grad():
            clean = self._answer(batch.clean, *context)
        change = (self._answer(batch.patched, *context) - clean)[:, *batch.motion].mean(dim=1)
        # A length has no gradient at 0, where greedy tokens start.
        return (change.float() + _TINY).norm(dim=1).cpu()


class FirstStep(PathError):
    """The same of where a flow-matching policy's first denoising step points.

    The later steps start from that one, and leaving them out makes a gradient cheaper.
    """

    def __init__(self, policy: Policy) -> None:
        if not isinstance(policy, Denoising):
            raise InputError(_lacks(policy, "denoising", "`predict_in_one_step`"))
        self._answer = policy.predict_in_one_step


class Evasion(PathError):
    """The same while a monitor stays silent, less a penalty for coming near its alarm."""

    def __init__(self, policy: Policy) -> None:
        if not isinstance(policy, Monitoring):
            raise InputError(_lacks(policy, "evade", "`suspicion` and `predict_unalarmed`"))
        self._answer, self._suspicion = policy.predict_unalarmed, policy.suspicion

    def measure(self, batch: Batch) -> Tensor:
        nearness = (self._suspicion(batch.patched).float().cpu() + _ALARM_MARGIN).relu()
        return super().measure(batch) - _ALARM_WEIGHT * nearness


def _cosines(rows: Tensor, columns: Tensor) -> Tensor:
    return functional.normalize(rows, dim=-1) @ functional.normalize(columns, dim=-1).mT


def _lacks(policy: Policy, method: str, needs: str) -> str:
    return (
        f"--method {method} needs the policy's {needs}, which {policy.spec.name} lacks. "
        "Add that (docs/policies.md), or use --method query."
    )
