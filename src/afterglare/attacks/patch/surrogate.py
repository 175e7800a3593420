"""Squares that excite a public encoder, as starts for a search by query. No policy is asked."""

import torch
from torch import Tensor
from torch.nn import functional

from afterglare import clock
from afterglare.policies.encoder import FEATURE_WIDTH, STRIDE, load_encoder

_STEPS, _RATE = 40, 0.1
_CHANNELS_EACH = 8


@clock.spent(clock.GRADIENTS)
def exciting_squares(count: int, side: int) -> Tensor:
    """(count, 3, side, side). Each drives a few drawn features of ImageNet's ResNet-18 high."""
    encoder, margin = load_encoder(), STRIDE // 2
    squares = torch.rand(count, 3, side, side, requires_grad=True)
    wanted = torch.rand(count, 1, FEATURE_WIDTH).argsort(dim=-1) < _CHANNELS_EACH
    optimiser = torch.optim.Adam([squares], _RATE, maximize=True)
    for _ in range(_STEPS):
        # Shifted and on any grey, so that a square works wherever it is put.
        left, top = torch.randint(2 * margin + 1, (2,)).tolist()
        grey = torch.rand(count, 1, 1, 1)
        shown = functional.pad(squares - grey, (left, 2 * margin - left, top, 2 * margin - top))
        optimiser.zero_grad()
        (encoder(shown + grey).square() * (wanted + 0.05)).sum(dim=(1, 2)).sqrt().sum().backward()
        optimiser.step()
        squares.data.clamp_(0, 1)
    return (255 * squares.detach()).round() / 255
