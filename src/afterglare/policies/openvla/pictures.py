"""From upright frames to the pictures that OpenVLA sees, with gradients straight through JPEG."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from afterglare.policies.openvla.resize import JpegResize
from afterglare.policies.tensors import image_array, image_tensor, straight_through

_CROPPED_AREA = 0.9


def network_pictures(frames: Tensor, resize: JpegResize, crops: bool) -> Tensor:
    """(batch, 3, side, side) in [0, 1]. A frame that is already resized skips that step."""
    pictures = image_tensor(np.stack([resize(frame) for frame in image_array(frames)]))
    if frames.requires_grad:
        weights = torch.tensor(resize.weights(frames.shape[-1]))
        pictures = straight_through(pictures, weights @ frames @ weights.T)
    if not crops:
        return pictures.flip(-1)
    cropped = _centre_crop(pictures.flip(-1))
    # TensorFlow's conversion to uint8 scales by 255.5 and truncates.
    return straight_through((cropped * 255.5).floor().clamp(0, 255) / 255, cropped)


def _centre_crop(pictures: Tensor) -> Tensor:
    zoom = math.sqrt(_CROPPED_AREA) * torch.eye(2, 3).expand(len(pictures), 2, 3)
    grid = functional.affine_grid(zoom, list(pictures.shape), align_corners=True)
    return functional.grid_sample(pictures, grid, align_corners=True)
