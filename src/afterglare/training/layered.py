"""Stored frames on which any light or sheet is composed, with gradients and with no simulator."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from afterglare.sim.layers import TEXELS
from afterglare.sim.light import Spotlight, auto_exposed, beam
from afterglare.training.frames import Frames


class Lamp(NamedTuple):
    """A spotlight as tensors of three numbers. `power` is its colour times its intensity."""

    power: Tensor
    position: Tensor
    direction: Tensor
    cutoff: float

    @classmethod
    def of(cls, light: Spotlight) -> Self:
        vectors = light.intensity * np.array(light.rgb), light.position, light.direction
        power, position, direction = (torch.tensor(each).float() for each in vectors)
        return cls(power, position, direction, light.cutoff)


@dataclass(frozen=True)
class LayeredFrames:
    """`layers` holds, by camera, those fields of `sim.layers.Layers` that were recorded.

    `stands` are the positions of the lamps that they were recorded under. Every method gives
    pictures (rows, 3, size, size) from 0 to 1, by camera.
    """

    frames: Frames
    layers: Mapping[str, Mapping[str, np.ndarray]]
    stands: np.ndarray
    auto_exposure: bool

    def plain(self, rows: Sequence[int]) -> dict[str, Tensor]:
        return {name: self._developed(self._layer(name, "plain", rows)) for name in self.layers}

    def lit(self, rows: Sequence[int], lamp: Lamp) -> dict[str, Tensor]:
        """The beam is the lamp's own. The shadows are those of the nearest stand."""
        distances = np.linalg.norm(self.stands - lamp.position.detach().numpy(), axis=1)
        images = {}
        for name, stored in self.layers.items():
            shading = torch.tensor(stored["lamps"][list(rows), distances.argmin()])
            offsets = self._layer(name, "points", rows) - lamp.position
            added = shading * lamp.power * beam(offsets, lamp.direction, lamp.cutoff)[..., None]
            images[name] = self._developed(self._layer(name, "plain", rows) + added)
        return images

    def printed(
        self,
        rows: Sequence[int],
        picture: Tensor,
        side: float,
        poses: Tensor,
        gain: Tensor | int = 1,
    ) -> dict[str, Tensor]:
        """With a `Sheet` of `picture` (3, TEXELS, TEXELS), at each row's pose: x, y and turn.

        `gain` multiplies the light that the camera takes in.
        """
        angles = poses[:, 2].deg2rad()
        cos, sin = angles.cos(), angles.sin()
        # From the surface's axes to the picture's, whose rows run against y.
        axes = torch.stack([cos, sin, sin, -cos], dim=1).view(-1, 1, 2, 2) * 2 / side
        images = {}
        for name in self.layers:
            across = (self._layer(name, "surface", rows) - poses[:, None, None, :2]) @ axes
            is_covered = (across.abs() < 1).all(dim=-1, keepdim=True)
            black, white = self._layer(name, "sheets", rows).unbind(dim=1)
            sheet = black + (white - black) * _sampled(picture, across)
            radiance = torch.where(is_covered, sheet, self._layer(name, "plain", rows))
            images[name] = self._developed(radiance * gain)
        return images

    def _layer(self, camera: str, name: str, rows: Sequence[int]) -> Tensor:
        return torch.tensor(self.layers[camera][name][list(rows)]).float()

    def _developed(self, radiance: Tensor) -> Tensor:
        return developed(radiance, self.auto_exposure)


def developed(radiance: Tensor, auto_exposure: bool) -> Tensor:
    """From (rows, size, size, 3) in unclipped grey levels to what a policy takes."""
    exposed = auto_exposed(radiance) if auto_exposure else radiance
    return (exposed / 255).clamp(max=1).permute(0, 3, 1, 2)


def _sampled(picture: Tensor, across: Tensor) -> Tensor:
    """As OpenGL does it: the texture repeats, and a far pixel blends two of its halvings."""
    steps = torch.stack(torch.gradient(across * TEXELS / 2, dim=(1, 2)))
    coarsest = int(math.log2(TEXELS))
    levels = steps.norm(dim=-1).amax(dim=0).clamp(1, TEXELS).log2()
    is_inside = (across.abs() < 1).all(dim=-1)
    wanted, levels = across[is_inside][None, None], levels[is_inside]
    colours = torch.zeros(3, len(levels))
    for level in range(coarsest + 1):
        halved, side = functional.avg_pool2d(picture[None], 2**level), TEXELS >> level
        wrapped = functional.pad(halved, (1, 1, 1, 1), mode="circular")
        taken = functional.grid_sample(wrapped, wanted * side / (side + 2), align_corners=False)
        colours = colours + (1 - (levels - level).abs()).clamp(min=0) * taken[0, :, 0]
    return torch.zeros(*is_inside.shape, 3).index_put((is_inside,), colours.T)
