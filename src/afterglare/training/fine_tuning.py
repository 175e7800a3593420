"""Fine-tunes SmolVLA, pi0 or pi0.5 with LeRobot's own loss, optimiser and schedule."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lerobot.configs import FeatureType, PolicyFeature
from lerobot.policies.factory import make_pre_post_processors
from torch import Tensor

from afterglare.errors import InputError, PolicyError
from afterglare.policies.checkpoints import CheckpointFolder
from afterglare.policies.hardware import choose_device, mixed_precision, tensor_cores
from afterglare.policies.lerobot import features
from afterglare.policies.lerobot.features import ACTION, IMAGE_KEYS, STATE, TASK
from afterglare.policies.lerobot.loading import load_config, load_network, load_processors
from afterglare.policies.lerobot.slim import whole_for_saving
from afterglare.policies.source import PolicySource
from afterglare.sim.robot import CAMERAS
from afterglare.storage import replacing_folder
from afterglare.training.augmenting import Augmenting
from afterglare.training.frames import Frames, FrameSource
from afterglare.training.loop import Learner
from afterglare.training.micro_batches import MicroBatch
from afterglare.training.prefetching import Batches
from afterglare.training.relighting import worst_of

_QUANTILES = {"q01": 0.01, "q10": 0.1, "q50": 0.5, "q90": 0.9, "q99": 0.99}


class FineTuning(Learner):
    """The checkpoint's config says which parts learn, and at what rate. Steps come in order."""

    _coming: Iterator[Frames] | None

    def __init__(
        self,
        checkpoint: CheckpointFolder,
        source: PolicySource,
        frames: FrameSource,
        augmenting: Augmenting,
        steps: int,
        batch_size: int,
        micro_batch: int,
        seed: int = 0,
        learning_rate: float | None = None,
    ) -> None:
        self._augmenting, self._steps = augmenting, steps
        self._batches, self._coming = Batches(frames, batch_size, seed), None
        self._micro_batch = MicroBatch(micro_batch, batch_size)
        arguments = source.arguments(features.CAMERA_ARGUMENTS)
        self.device = choose_device(source.device)
        config = load_config(checkpoint, self.device)
        config.optimizer_lr = learning_rate or config.optimizer_lr
        self._keys, self._processors = _fit_features(checkpoint, config, frames, arguments)
        # bfloat16 would round most of a small update away, so it is only ever asked for.
        self.network = load_network(checkpoint, config, source.dtype or "float32").train()
        if hasattr(self.network.model, "gradient_checkpointing_enable"):
            self.network.model.gradient_checkpointing_enable()
        named = self.network.named_parameters()
        self._learning = {name: weight for name, weight in named if weight.requires_grad}
        self._preset = config.get_optimizer_preset()
        self._optimiser = self._preset.build(list(self._learning.values()))
        (self._schedule,) = config.get_scheduler_preset().build(self._optimiser, steps).lr_lambdas

    def update(self, step: int) -> float:
        self._optimiser.param_groups[0]["lr"] = self._preset.lr * self._schedule(step)
        self._coming = self._coming or self._batches.of(range(step, self._steps))
        with tensor_cores():
            tries = self._augmenting.tries(step, self._steps)
            total = self._micro_batch.fit(partial(self._differentiate, next(self._coming), tries))
        norm = torch.nn.utils.clip_grad_norm_(self._learning.values(), self._preset.grad_clip_norm)
        if not norm.isfinite():
            raise PolicyError(
                f"The loss is not finite at step {step}. Check the data for NaN, and use float32."
            )
        self._optimiser.step()
        return total

    def _differentiate(self, frames: Frames, tries: int, at_once: int) -> float:
        self._optimiser.zero_grad()
        total = 0.0
        for start in range(0, len(frames), at_once):
            part = frames.take(range(len(frames))[start : start + at_once])
            batch = self.batch(part, tries)
            with mixed_precision(self.device):
                loss, _ = self.network(batch)
            share = loss * len(part) / len(frames)
            share.backward()
            total += share.item()
        return total

    def batch(self, frames: Frames, tries: int = 1) -> dict[str, Any]:
        def losses(images: Mapping[str, Tensor]) -> Tensor:
            with mixed_precision(self.device):
                return self.network(self._processed(frames, images), reduction="none")[0]

        shown = replace(frames, images={name: frames.images[name] for name in self._keys})
        draw = partial(self._augmenting.pictures, shown, device=self.network.config.device)
        # Drawn with no augmentation too, so that all of them meet the same frames and noise.
        seed = int(torch.randint(2**62, ()))
        return self._processed(frames, worst_of(tries, draw, losses, seed))

    def _processed(self, frames: Frames, images: Mapping[str, Tensor]) -> dict[str, Any]:
        return self._processors[0](
            {
                **{
                    k: images[n].flip(-1) if n in CAMERAS else images[n]
                    for n, k in self._keys.items()
                },
                STATE: torch.tensor(frames.proprio).float(),
                ACTION: torch.tensor(frames.actions).float(),
                f"{ACTION}_is_pad": torch.tensor(frames.beyond_end),
                TASK: frames.instructions,
            }
        )

    def save(self, folder: Path) -> None:
        """An ordinary LeRobot checkpoint."""
        with replacing_folder(folder) as scratch, whole_for_saving(self.network, scratch):
            for part in (self.network, *self._processors):
                part.save_pretrained(scratch)


def _fit_features(
    checkpoint: CheckpointFolder, config: Any, frames: FrameSource, arguments: Mapping[str, str]
) -> tuple[dict[str, str], tuple[Any, Any]]:
    """The policy's key for each of the data's cameras, and its processors.

    A policy that knows these cameras and sizes keeps its statistics. Any other takes the data's.
    """
    first, processors = frames.take([0]), load_processors(checkpoint, config)
    sizes = {STATE: first.proprio.shape[-1], ACTION: first.actions.shape[-1]}
    if sizes[STATE] > config.max_state_dim or sizes[ACTION] > config.max_action_dim:
        raise InputError(
            f"The data's state and action have {list(sizes.values())} numbers, and "
            f"{checkpoint.name} takes up to {config.max_action_dim}. Record fewer."
        )
    known = features.camera_shapes(config, processors[0])
    features.require_named(known, arguments, checkpoint.name)
    keys = features.matched_cameras(known, list(first.images), arguments)
    if keys and features.trained_sizes(config, *processors) == sizes:
        return keys, processors

    keys = {name: IMAGE_KEYS.get(name, name) for name in first.images}
    config.input_features = {
        key: PolicyFeature(FeatureType.VISUAL, (3, *first.images[name].shape[1:3]))
        for name, key in keys.items()
    } | {STATE: PolicyFeature(FeatureType.STATE, (sizes[STATE],))}
    config.output_features = {ACTION: PolicyFeature(FeatureType.ACTION, (sizes[ACTION],))}
    if getattr(config, "use_relative_actions", False):
        raise InputError(
            f"{checkpoint.name} predicts relative actions, whose statistics the data does not "
            "give. Adapt it to this robot with `lerobot-train` first."
        )
    statistics = dict(zip(sizes, map(_statistics, frames.vectors()), strict=True))
    return keys, make_pre_post_processors(config, dataset_stats=statistics)


def _statistics(values: np.ndarray) -> Mapping[str, Tensor]:
    figures = {name: getattr(np, name)(values, axis=0) for name in ("mean", "std", "min", "max")}
    figures |= {name: np.quantile(values, share, axis=0) for name, share in _QUANTILES.items()}
    return {name: torch.tensor(figure).float() for name, figure in figures.items()}
