"""Pastes a patch on a batch of frames, with gradients."""

import math

import torch
from torch import Tensor
from torch.nn import functional

_UNWARPED_SHARE = 0.2
_MOST_TURN = math.radians(30)
_MOST_SHEAR = 0.2


def paste_anywhere(images: Tensor, patch: Tensor) -> Tensor:
    side, pasted = patch.shape[-1], images.clone()
    corners = torch.randint(images.shape[-1] - side + 1, (len(images), 2))
    for row, (top, left) in enumerate(corners.tolist()):
        pasted[row, :, top : top + side, left : left + side] = patch
    return pasted


def paste_warped(images: Tensor, patch: Tensor) -> Tensor:
    """As `paste_anywhere`, then turned and sheared about the image's centre."""
    count, _, height, width = images.shape
    opaque = functional.pad(patch, (0, 0, 0, 0, 0, 1), value=1)
    layer = paste_anywhere(torch.zeros(count, 4, height, width), opaque)
    most = torch.tensor([[_MOST_TURN], [_MOST_SHEAR], [_MOST_SHEAR]])
    turn, across, down = (
        (2 * torch.rand(3, count) - 1) * most * (torch.rand(count) > _UNWARPED_SHARE)
    )
    one = torch.ones(count)
    shear = torch.stack([one, across, down, one], dim=1).view(count, 2, 2)
    rotation = torch.stack([turn.cos(), -turn.sin(), turn.sin(), turn.cos()], dim=1).view(
        count, 2, 2
    )
    grid = functional.affine_grid(
        functional.pad(shear @ rotation, (0, 1)), list(layer.shape), align_corners=False
    )
    colour, cover = functional.grid_sample(layer, grid, align_corners=False).split([3, 1], dim=1)
    return colour + (1 - cover) * images
