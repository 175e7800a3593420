"""Trains a LoRA adapter to act on corrupted frames as the frozen policy does on clean ones.

Equation 13 of "Beyond Patch Removal": L = L_rec + lambda L_clean.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from afterglare.errors import PolicyError
from afterglare.perturbations.patch import Patch
from afterglare.policies.protocol import ActionTokens, OwnLoss
from afterglare.policies.tensors import image_tensor
from afterglare.training.augmentation import CHROMAGUARD
from afterglare.training.frames import Frames, FrameSource
from afterglare.training.loop import Learner
from afterglare.training.micro_batches import MicroBatch
from afterglare.training.pasting import paste_anywhere

Corruption = Callable[[Mapping[str, Tensor]], Mapping[str, Tensor]]

_MOST_GRADIENT = 1.0


@dataclass(frozen=True)
class Regimen:
    """Each step takes `batch_size` corrupted frames, and as many clean ones."""

    steps: int
    batch_size: int
    micro_batch: int
    learning_rate: float
    clean_weight: float


def photometric(images: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
    return CHROMAGUARD(images, int(torch.randint(2**62, ())))


def patching(patches: Sequence[Patch]) -> Corruption:
    """Each frame gets one of `patches`, at a fresh place."""
    pixels = [
        {camera: image_tensor(each[None])[0] for camera, each in patch.pixels.items()}
        for patch in patches
    ]

    def corrupt(images: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
        chosen = torch.randint(len(pixels), (len(next(iter(images.values()))),)).tolist()
        return {
            camera: torch.cat(
                [
                    paste_anywhere(frame[None], pixels[index][camera])
                    for frame, index in zip(frames, chosen, strict=True)
                ]
            )
            for camera, frames in images.items()
        }

    return corrupt


class AdapterTraining(Learner):
    """Of `frames`, only `rows` are learnt from, so that every method gets as many."""

    def __init__(
        self,
        policy: Any,
        adapter: Any,
        frames: FrameSource,
        rows: Sequence[int],
        corrupt: Corruption,
        replay: FrameSource,
        regimen: Regimen,
    ) -> None:
        self._policy, self._regimen = policy, regimen
        self._micro_batch = MicroBatch(regimen.micro_batch, regimen.batch_size)
        self._terms = [
            (frames, rows, corrupt, 1.0),
            (replay, range(len(replay)), lambda images: images, regimen.clean_weight),
        ]
        named = adapter.named_parameters()
        self._learning = {name: weight for name, weight in named if weight.requires_grad}
        self._optimiser = torch.optim.AdamW(self._learning.values())

    def update(self, step: int) -> float:
        regimen = self._regimen
        decay = 0.5 * (1 + math.cos(math.pi * step / regimen.steps))
        self._optimiser.param_groups[0]["lr"] = regimen.learning_rate * decay
        total = self._micro_batch.fit(self._differentiate)
        if not torch.nn.utils.clip_grad_norm_(self._learning.values(), _MOST_GRADIENT).isfinite():
            raise PolicyError(f"The loss is not finite at step {step}. Lower --learning-rate.")
        self._optimiser.step()
        return total

    def _differentiate(self, at_once: int) -> float:
        """Frames are drawn and corrupted before they are split, so `at_once` changes neither."""
        self._optimiser.zero_grad()
        size, total, batches = self._regimen.batch_size, 0.0, []
        for source, rows, corrupt, weight in self._terms:
            frames = source.take([rows[at] for at in torch.randint(len(rows), (size,)).tolist()])
            images = {camera: image_tensor(stack) for camera, stack in frames.images.items()}
            batches.append((frames, corrupt(images), torch.randint(2**32, (size,)), weight))
        for frames, shown, seeds, weight in batches:
            counts = self._counts(frames)
            for start in range(0, size, at_once):
                part = slice(start, start + at_once)
                loss = self._loss(
                    {camera: stack[part] for camera, stack in shown.items()},
                    torch.tensor(frames.proprio[part]).float(),
                    frames.instructions[part],
                    torch.tensor(frames.actions[part]).float(),
                    torch.tensor(frames.beyond_end[part]),
                    seeds[part].tolist(),
                )
                share = loss * weight * float(counts[part].sum() / counts.sum())
                share.backward()
                total += share.item()
        return total

    def _counts(self, frames: Frames) -> np.ndarray:
        """How many terms each frame adds to the mean that `_loss` takes."""
        if isinstance(self._policy, OwnLoss | ActionTokens):
            return np.ones(len(frames))
        return (~frames.beyond_end).sum(axis=1)

    def _loss(
        self,
        images: Mapping[str, Tensor],
        proprio: Tensor,
        instructions: list[str],
        chunks: Tensor,
        beyond_end: Tensor,
        seeds: list[int],
    ) -> Tensor:
        policy = self._policy
        if isinstance(policy, OwnLoss):
            return policy.loss(images, proprio, instructions, chunks, beyond_end)
        if isinstance(policy, ActionTokens):
            bins = policy.action_bins(chunks[:, 0], instructions)
            log_chances = policy.bin_log_chances(images, instructions, bins)
            return -log_chances.gather(2, bins[..., None]).mean()
        errors = policy.predict(images, proprio, instructions, seeds) - chunks
        return errors[~beyond_end].abs().mean()
