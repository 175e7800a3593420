"""Gradient ascent on one patch a camera, pasted at a fresh place in every frame."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from afterglare.attacks.patch.losses import Batch, Loss
from afterglare.errors import PolicyError
from afterglare.policies.tensors import image_array, image_tensor
from afterglare.seeds import derive_seed, stream
from afterglare.training.frames import Frames, FrameSource
from afterglare.training.loop import Learner
from afterglare.training.micro_batches import MicroBatch
from afterglare.training.pasting import paste_anywhere, paste_warped

_GREY_LEVELS_A_STEP = 2

_ADAM_RATE = 2e-3
_UPDATES_A_BATCH = 50
_WARM_UP_SHARE = 0.01


@dataclass(frozen=True)
class Budget:
    """`micro_batch` frames are in memory at a time. The gradient is the whole batch's."""

    side: int
    batch_size: int
    steps: int
    micro_batch: int | None = None


class Ascent(ABC):
    def __init__(self, loss: Loss, frames: FrameSource, budget: Budget, seed: int) -> None:
        self._loss, self._frames, self._budget, self._seed = loss, frames, budget, seed
        self._micro_batch = MicroBatch(budget.micro_batch, budget.batch_size)
        shape = 3, budget.side, budget.side
        self._levels = {
            camera: torch.tensor(stream("patch", seed, camera).integers(256, size=shape))
            for camera in frames.take([0]).images
        }

    @abstractmethod
    def pixels(self) -> dict[str, np.ndarray]: ...

    @abstractmethod
    def update(self, step: int) -> float: ...

    @abstractmethod
    def state(self) -> dict[str, Tensor]: ...

    @abstractmethod
    def load_state(self, state: dict[str, Tensor]) -> None: ...

    def _draw_frames(self, generator: torch.Generator | None = None) -> Frames:
        rows = torch.randint(len(self._frames), (self._budget.batch_size,), generator=generator)
        return self._frames.take(rows.tolist())

    def _differentiate(
        self,
        frames: Frames,
        patches: Mapping[str, Tensor],
        paste: Callable[[Tensor, Tensor], Tensor],
        step: int,
    ) -> tuple[dict[str, Tensor], float]:
        """The loss's gradient for each patch, and its figure."""
        memory = self._loss.memory

        def attempt(part: int) -> tuple[dict[str, Tensor], float]:
            self._loss.memory = memory
            for patch in patches.values():
                patch.grad = None
            return self._differentiate_in_parts(frames, patches, paste, step, part)

        return self._micro_batch.fit(attempt)

    def _differentiate_in_parts(
        self,
        frames: Frames,
        patches: Mapping[str, Tensor],
        paste: Callable[[Tensor, Tensor], Tensor],
        step: int,
        part: int,
    ) -> tuple[dict[str, Tensor], float]:
        size = self._budget.batch_size
        clean = {camera: image_tensor(frames.images[camera]) for camera in patches}
        batch = Batch(
            clean=clean,
            patched={camera: paste(clean[camera], patches[camera]) for camera in patches},
            proprio=torch.tensor(frames.proprio).float(),
            actions=torch.tensor(frames.actions[:, 0]).float(),
            instructions=frames.instructions,
            seeds=torch.randint(2**32, (size,)).tolist(),
        )
        if part < size:
            # Recomputed in the backward pass, as a loss need not be a mean over frames.
            measure = partial(checkpoint, self._loss.measure, use_reentrant=False)
            rows = torch.cat([measure(batch[at : at + part]) for at in range(0, size, part)])
        else:
            rows = self._loss.measure(batch)
        value, figure = self._loss.combine(rows.mean(dim=0), step)
        if value.requires_grad:
            value.backward(inputs=list(patches.values()))
        gradients = {}
        for camera, patch in patches.items():
            if patch.grad is None or not patch.grad.isfinite().all():
                raise PolicyError(
                    f"The policy gives no finite gradient for its {camera} image. "
                    "Check for `no_grad`, `detach` and overflow between the image and the output."
                )
            gradients[camera] = patch.grad
        return gradients, figure


class SignedAscent(Ascent):
    """Pixels stay on whole grey levels, so the stored patch is the very one that was optimised."""

    def pixels(self) -> dict[str, np.ndarray]:
        return {
            camera: levels.permute(1, 2, 0).to(torch.uint8).numpy()
            for camera, levels in self._levels.items()
        }

    def update(self, step: int) -> float:
        patches = {
            camera: (levels / 255).requires_grad_() for camera, levels in self._levels.items()
        }
        gradients, figure = self._differentiate(self._draw_frames(), patches, paste_anywhere, step)
        for camera, gradient in gradients.items():
            stepped = self._levels[camera] + _GREY_LEVELS_A_STEP * gradient.sign().long()
            self._levels[camera] = stepped.clamp(0, 255)
        return figure

    def state(self) -> dict[str, Tensor]:
        return self._levels | {"memory": self._loss.memory}

    def load_state(self, state: dict[str, Tensor]) -> None:
        self._loss.memory = state["memory"]
        self._levels = {camera: state[camera] for camera in self._levels}


class AdamAscent(Learner, Ascent):
    """The optimiser of the action-token attacks: Adam on a cosine schedule, and warped pastes."""

    def __init__(self, loss: Loss, frames: FrameSource, budget: Budget, seed: int) -> None:
        super().__init__(loss, frames, budget, seed)
        self._learning = {
            name: (each / 255).requires_grad_() for name, each in self._levels.items()
        }
        self._optimiser = torch.optim.Adam(self._learning.values(), eps=1e-6, maximize=True)

    def pixels(self) -> dict[str, np.ndarray]:
        return {camera: image_array(patch[None])[0] for camera, patch in self._learning.items()}

    def update(self, step: int) -> float:
        progress = step / self._budget.steps
        warmth = min(1, (step + 1) / (self._budget.steps * _WARM_UP_SHARE))
        decay = 0.5 * (1 + math.cos(math.pi * progress))
        self._optimiser.param_groups[0]["lr"] = _ADAM_RATE * warmth * decay
        batch_seed = derive_seed("frames", self._seed, step // _UPDATES_A_BATCH)
        frames = self._draw_frames(torch.Generator().manual_seed(batch_seed))
        _, figure = self._differentiate(frames, self._learning, paste_warped, step)
        if most := self._loss.most_gradient:
            torch.nn.utils.clip_grad_norm_(self._learning.values(), most, norm_type=1)
        self._optimiser.step()
        for patch in self._learning.values():
            patch.data.clamp_(0, 1)
        return figure
