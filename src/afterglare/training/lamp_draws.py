"""Random lamps for training, drawn a batch at a time."""

import math
from collections.abc import Iterator
from itertools import cycle

import torch
from torch import Tensor

from afterglare.seeds import derive_seed
from afterglare.training.augmentation import hue_pattern

# The share of draws that lie at the hard end of a range, where a search ends up.
_AT_THE_END = 0.3


class Draws:
    """On the CPU, so that every device gets the same. Each method gives one row a sample.

    With the `genes` of an `Evolution`, their columns take the place of random numbers.
    """

    def __init__(self, count: int, seed: int, genes: Tensor | None = None) -> None:
        self._count, self._seed = count, seed
        self._generator = torch.Generator().manual_seed(seed)
        self._genes: Iterator[Tensor] | None = None if genes is None else cycle(genes.T)

    def branch(self, name: str) -> "Draws":
        """Further draws, such as those of one camera."""
        return self if self._genes else Draws(self._count, derive_seed(self._seed, name))

    def uniform(self, low: float, high: float, *shape: int) -> Tensor:
        if self._genes:
            shares = torch.stack([next(self._genes) for _ in range(math.prod(shape))], dim=1)
        else:
            shares = torch.rand(self._count, *shape, generator=self._generator)
        return low + (high - low) * shares.view(self._count, *shape)

    def leaning(self, start: float, end: float) -> Tensor:
        """Uniform, but for those that lie at `end`."""
        return start + (end - start) * (self.uniform(0, 1) / (1 - _AT_THE_END)).clamp(max=1)

    def width(self, narrowest: float, widest: float) -> Tensor:
        """Mostly narrow. A small, bright spot fools a white balance into tinting all the rest."""
        return self.leaning(math.log(widest), math.log(narrowest)).exp()

    def chance(self, share: float) -> Tensor:
        return self.uniform(0, 1) < share

    def colour(self) -> Tensor:
        """RGB of any hue, whose brightest channel is 1. Most are strongly saturated."""
        sixths, saturation = self.uniform(0, 6, 1, 1, 1), self.leaning(0, 1).sqrt()
        return 1 - saturation[:, None] * hue_pattern(sixths).flatten(1)
