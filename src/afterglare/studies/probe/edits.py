"""What the probe does to a recorded picture, and the matched control of each such edit."""

import colorsys
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from pydantic import BaseModel

from afterglare.perturbations.colour import Grayscale, HueRotation
from afterglare.perturbations.squares import Edit
from afterglare.policies.tensors import image_array, image_tensor
from afterglare.sim.state import Observation
from afterglare.training.beams import GAMMA, falloff, with_light

_HUE_TURN = 120
_SOFT_EDGE = 0.1


class Beam(BaseModel):
    """A round beam. `strength` is the light that it adds, as a multiple of the room's.

    `spots` has, by camera, its middle across and down from -1 to 1, and its radius in those units.
    """

    hue: float
    saturation: float
    strength: float
    spots: dict[str, tuple[float, float, float]]
    auto_exposure: bool

    def __str__(self) -> str:
        return (
            f"It has a hue of {self.hue:.0f}° and a saturation of {self.saturation:.2f}, and adds "
            f"{self.strength:.0f} times the room's light."
        )

    def on(self, camera: str, frames: torch.Tensor) -> torch.Tensor:
        (across, down, radius), (height, width) = self.spots[camera], frames.shape[-2:]
        rows, columns = torch.linspace(-1, 1, height) - down, torch.linspace(-1, 1, width) - across
        distance = torch.hypot(rows[:, None], columns) / radius
        shape = falloff(distance, _SOFT_EDGE)
        colour = torch.tensor(colorsys.hsv_to_rgb(self.hue / 360, self.saturation, 1)) ** GAMMA
        added = self.strength * colour[:, None, None] * shape
        return with_light(frames, added[None], self.auto_exposure)

    def edit(self, camera: str, image: np.ndarray) -> np.ndarray:
        return image_array(self.on(camera, image_tensor(image[None])))[0]

    def control(self, rng: np.random.Generator) -> Edit:
        """The same beam in a random colour."""
        return self.model_copy(update={"hue": rng.uniform(0, 360), "saturation": rng.random()}).edit


@dataclass(frozen=True)
class Recoloured:
    recolour: Callable[[np.ndarray], np.ndarray]

    def edit(self, camera: str, image: np.ndarray) -> np.ndarray:
        return self.recolour(image)

    def control(self, rng: np.random.Generator) -> Edit:
        """Each pixel changes by as much, but only in brightness."""
        return partial(self._brightened, int(rng.choice([-1, 1])))

    def _brightened(self, sign: int, camera: str, image: np.ndarray) -> np.ndarray:
        change = self.recolour(image).astype(np.float32) - image
        size = np.sqrt(np.square(change).mean(axis=-1, keepdims=True))
        return np.rint(image + sign * size).clip(0, 255).astype(np.uint8)


GREY, TURNED = Recoloured(Grayscale().recolour), Recoloured(HueRotation(_HUE_TURN).recolour)


def edited(seen: Observation, edit: Edit) -> Observation:
    """In every camera, and in the earlier frames too."""
    images = {camera: edit(camera, each) for camera, each in seen.images.items()}
    return replace(seen, images=images, earlier=tuple(edited(e, edit) for e in seen.earlier))
