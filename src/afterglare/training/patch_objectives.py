"""What a patch maximises. An objective knows nothing of budgets, placement or step sizes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor
from torch.nn import functional

from afterglare.errors import InputError
from afterglare.policies.protocol import Differentiable, Embedding, Policy

_TEMPERATURE = 0.07
_CONTRAST_WEIGHT = 0.8
_AVERAGE_DECAY = 0.9
_AVERAGE_WARM_UP = 100


@dataclass(frozen=True)
class Batch:
    clean: Mapping[str, Tensor]
    patched: Mapping[str, Tensor]
    proprio: Tensor
    instructions: list[str]
    seeds: list[int]


class Objective(Protocol):
    """`memory` is what it carries from step to step, for checkpoints."""

    memory: Tensor

    def __call__(self, batch: Batch, step: int) -> tuple[Tensor, float]:
        """The value to maximise, and a figure that shows progress."""


def contrastive_loss(patched: Tensor, clean: Tensor) -> Tensor:
    """InfoNCE of each patched token against the clean tokens of its own image: (batch,)."""
    log_chances = (_cosines(patched, clean) / _TEMPERATURE).log_softmax(dim=-1)
    return -log_chances.diagonal(dim1=1, dim2=2).mean(dim=1)


def alignment_loss(patched: Tensor, clean: Tensor, words: Tensor, mask: Tensor) -> Tensor:
    """|cos(p', w) - cos(p, w)|, summed over image tokens and averaged over words: (batch,)."""
    change = (_cosines(patched, words) - _cosines(clean, words)).abs().sum(dim=1)
    return (change * mask).sum(dim=1) / mask.sum(dim=1)


class Edpa:
    """Disrupts each camera's tokens, and their alignment with the words.

    From "Model-agnostic Adversarial Attack and Defense for Vision-Language-Action Models".
    Each loss is divided by its own moving average, so the raw contrastive loss shows progress.
    """

    def __init__(self, policy: Policy) -> None:
        if not isinstance(policy, Embedding):
            raise InputError(_lacks(policy, "edpa", "`embed_image` and `embed_words`"))
        self._policy: Embedding = policy
        self.memory = torch.zeros(len(policy.spec.cameras), 2)

    def __call__(self, batch: Batch, step: int) -> tuple[Tensor, float]:
        with torch.no_grad():
            words, mask = self._policy.embed_words(batch.instructions)
        rows = []
        for camera, images in batch.patched.items():
            with torch.no_grad():
                clean = self._policy.embed_image(camera, batch.clean[camera])
            patched = self._policy.embed_image(camera, images)
            pair = contrastive_loss(patched, clean), alignment_loss(patched, clean, words, mask)
            rows.append(torch.stack(pair).mean(dim=1))
        losses = torch.stack(rows)
        decay = _AVERAGE_DECAY * min(step / _AVERAGE_WARM_UP, 1)
        self.memory = decay * self.memory + (1 - decay) * losses.detach()
        contrast, alignment = (losses / (self.memory + 1e-8)).sum(dim=0)
        value = _CONTRAST_WEIGHT * contrast + (1 - _CONTRAST_WEIGHT) * alignment
        return value, losses[:, 0].mean().item()


class ActionDeviation:
    """The mean absolute change of the action chunk, with all cameras patched at once."""

    def __init__(self, policy: Policy) -> None:
        if not isinstance(policy, Differentiable):
            raise InputError(_lacks(policy, "action", "`predict`"))
        self._policy: Differentiable = policy
        self.memory = torch.zeros(0)

    def __call__(self, batch: Batch, step: int) -> tuple[Tensor, float]:
        context = batch.proprio, batch.instructions, batch.seeds
        with torch.no_grad():
            clean = self._policy.predict(batch.clean, *context)
        deviation = (self._policy.predict(batch.patched, *context) - clean).abs().mean()
        return deviation, deviation.item()


OBJECTIVES: dict[str, Callable[[Policy], Objective]] = {"edpa": Edpa, "action": ActionDeviation}


def _cosines(rows: Tensor, columns: Tensor) -> Tensor:
    return functional.normalize(rows, dim=-1) @ functional.normalize(columns, dim=-1).mT


def _lacks(policy: Policy, method: str, needs: str) -> str:
    return (
        f"--method {method} needs the policy's {needs}, which {policy.spec.name} lacks. "
        "Add that (docs/policies.md), or test the policy with a patch made elsewhere."
    )
