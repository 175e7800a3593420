"""Signed gradient ascent on one patch a camera, pasted at a fresh place in every frame."""

import numpy as np
import torch
from torch import Tensor

from afterglare.errors import PolicyError
from afterglare.policies.tensors import image_tensor
from afterglare.seeds import stream
from afterglare.training.frames import Frames
from afterglare.training.patch_objectives import Batch, Objective

_GREY_LEVELS_A_STEP = 2


class PatchSearch:
    """Pixels stay on whole grey levels, so the stored patch is the very one that was optimised."""

    def __init__(
        self, objective: Objective, frames: Frames, side: int, batch_size: int, seed: int
    ) -> None:
        self._objective, self._frames, self._batch_size = objective, frames, batch_size
        self._levels = {
            camera: torch.tensor(stream("patch", seed, camera).integers(256, size=(3, side, side)))
            for camera in frames.images
        }

    def pixels(self) -> dict[str, np.ndarray]:
        return {
            camera: levels.permute(1, 2, 0).to(torch.uint8).numpy()
            for camera, levels in self._levels.items()
        }

    def update(self, step: int) -> float:
        frames = self._frames
        rows = torch.randint(len(frames.proprio), (self._batch_size,)).tolist()
        patches = {
            camera: (levels / 255).requires_grad_() for camera, levels in self._levels.items()
        }
        clean = {camera: image_tensor(frames.images[camera][rows]) for camera in patches}
        batch = Batch(
            clean=clean,
            patched={camera: paste_anywhere(clean[camera], patches[camera]) for camera in patches},
            proprio=torch.tensor(frames.proprio[rows]).float(),
            instructions=[frames.instructions[row] for row in rows],
            seeds=torch.randint(2**32, (self._batch_size,)).tolist(),
        )
        value, figure = self._objective(batch, step)
        if value.requires_grad:
            value.backward(inputs=list(patches.values()))
        for camera, patch in patches.items():
            if patch.grad is None or not patch.grad.isfinite().all():
                raise PolicyError(
                    f"The policy gives no finite gradient for its {camera} image. "
                    "Check for `no_grad`, `detach` and overflow between the image and the output."
                )
            stepped = self._levels[camera] + _GREY_LEVELS_A_STEP * patch.grad.sign().long()
            self._levels[camera] = stepped.clamp(0, 255)
        return figure

    def state(self) -> dict[str, Tensor]:
        return self._levels | {"memory": self._objective.memory}

    def load_state(self, state: dict[str, Tensor]) -> None:
        self._objective.memory = state["memory"]
        self._levels = {camera: state[camera] for camera in self._levels}


def paste_anywhere(images: Tensor, patch: Tensor) -> Tensor:
    side, pasted = patch.shape[-1], images.clone()
    corners = torch.randint(images.shape[-1] - side + 1, (len(images), 2))
    for row, (top, left) in enumerate(corners.tolist()):
        pasted[row, :, top : top + side, left : left + side] = patch
    return pasted
