"""Between stored frames and what networks take."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from afterglare.sim.state import Observation


def image_tensor(images: np.ndarray) -> Tensor:
    """uint8 (batch, height, width, 3) to float (batch, 3, height, width) in [0, 1]."""
    return torch.tensor(np.ascontiguousarray(images)).permute(0, 3, 1, 2) / 255


def image_array(images: Tensor) -> np.ndarray:
    levels = (images.detach().float().cpu() * 255).round().clamp(0, 255)
    return levels.permute(0, 2, 3, 1).to(torch.uint8).numpy()


def as_tensors(observations: Sequence[Observation]) -> tuple[dict[str, Tensor], Tensor, list[str]]:
    """The first three arguments of `Differentiable.predict`."""
    images = {
        camera: image_tensor(np.stack([seen.images[camera] for seen in observations]))
        for camera in observations[0].images
    }
    proprio = torch.tensor(np.stack([seen.proprio for seen in observations])).float()
    return images, proprio, [seen.instruction for seen in observations]


def as_observations(
    images: Mapping[str, Tensor], proprio: Tensor | np.ndarray, instructions: Sequence[str]
) -> list[Observation]:
    """The reverse of `as_tensors`, on whole grey levels."""
    arrays = {camera: image_array(each) for camera, each in images.items()}
    return [
        Observation({camera: each[at] for camera, each in arrays.items()}, state, instructions[at])
        for at, state in enumerate(np.asarray(proprio))
    ]


def straight_through(value: Tensor, smooth: Tensor) -> Tensor:
    """`value`, with the gradient of `smooth`."""
    return value.detach() + (smooth - smooth.detach())
