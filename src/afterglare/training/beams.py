"""Coloured beams for a training loop, on recordings that have no depth."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from afterglare.errors import InputError
from afterglare.training.augmentation import require_images
from afterglare.training.lamp_draws import Draws

GAMMA = 2.2
_TINY = 1e-6
# In halves of the picture's width and height, from its middle.
_REACH, RADII = 1.0, (0.6, 3.0)
_EDGES = 0.02, 0.4
_SHADOW_CELLS, _MOST_SHADOW = 5, 0.55


@dataclass(frozen=True)
class Beams:
    """A beam of any colour falls on each sample but those of the share `unlit`.

    `strength` is the light that it adds at its middle, as a multiple of the room's, and is drawn
    evenly in its logarithm.
    """

    strength: tuple[float, float] = (1.0, 5000.0)
    unlit: float = 0.2

    def __post_init__(self) -> None:
        if not (0 < self.strength[0] <= self.strength[1] < math.inf and 0 <= self.unlit <= 1):
            raise InputError(
                f"The strength of beams must rise from above 0, and `unlit` must be from 0 to 1, "
                f"not {self.strength} and {self.unlit}."
            )

    def __call__(
        self, images: Mapping[str, Tensor], seed: int, genes: Tensor | None = None
    ) -> dict[str, Tensor]:
        """As a `ColourJitter` is called. A sample's cameras share the lamp, and not its shape."""
        require_images(images)
        lamp, lit = Draws(len(next(iter(images.values()), ())), seed, genes), {}
        strength = lamp.leaning(*map(math.log, self.strength)).exp() * ~lamp.chance(self.unlit)
        power = (strength[:, None] * lamp.colour() ** GAMMA)[..., None, None]
        for camera, frames in images.items():
            shape = _shape(lamp.branch(camera), frames)
            lit[camera] = with_light(frames, power.to(frames.device) * shape[:, None])
        return lit


def falloff(distance: Tensor, edge: Tensor | float) -> Tensor:
    """A beam's strength at that `distance` from its middle. Both arguments are in radii."""
    return ((1 - distance) / edge).clamp(0, 1) * (-2 * distance**2).exp()


def _shape(draws: Draws, frames: Tensor) -> Tensor:
    """An ellipse that dims towards a soft edge, with blots of shadow: (batch, height, width)."""
    size, device = frames.shape[-2:], frames.device
    axes = (torch.linspace(-1, 1, side, device=device) for side in size)
    grid = torch.stack(torch.meshgrid(*axes, indexing="ij"), dim=-1)
    turn, radii = (
        draws.uniform(0, math.pi),
        draws.width(*RADII)[:, None] * draws.uniform(0.7, 1.3, 2),
    )
    turning = torch.stack([turn.cos(), -turn.sin(), turn.sin(), turn.cos()], dim=1)
    scaled = (turning.view(-1, 1, 2, 2) / radii[:, None, None]).to(device)
    offsets = (grid - draws.uniform(-_REACH, _REACH, 1, 1, 2).to(device)) @ scaled
    distance, edge = offsets.square().sum(dim=-1).sqrt(), draws.uniform(*_EDGES, 1, 1).to(device)
    beam = falloff(distance, edge)
    cells = draws.uniform(0, 1, 1, _SHADOW_CELLS, _SHADOW_CELLS).to(device)
    field = functional.interpolate(cells, size, mode="bilinear")[:, 0]
    return beam * (20 * (field - draws.uniform(0, _MOST_SHADOW, 1, 1).to(device))).clamp(0, 1)


def with_light(frames: Tensor, added: Tensor, auto_exposure: bool = True) -> Tensor:
    """A surface gives back the lamp's light as it does the room's, so the two multiply.

    A camera with `auto_exposure` then brings each channel's mean back to what it was.
    """
    before = frames.float().clamp(0, 1).reshape(len(frames), -1, *frames.shape[-3:])
    # The same as decoding to linear light, multiplying, and encoding again.
    after = before * (1 + added[:, None]) ** (1 / GAMMA)
    means = (each.mean(dim=(-2, -1), keepdim=True).clamp(min=_TINY) for each in (before, after))
    exposed = after * torch.div(*means) if auto_exposure else after
    return exposed.clamp(max=1).reshape(frames.shape).to(frames.dtype)


BEAMS = Beams()
