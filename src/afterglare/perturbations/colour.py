"""Takes colour away from the rendered frames, or turns it."""

from dataclasses import dataclass, replace

import numpy as np
from PIL import Image

from afterglare.perturbations.base import Perturbation
from afterglare.sim.state import Observation, View
from afterglare.world import Scene


class _Recolouring(Perturbation):
    def recolour(self, image: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def observe(self, sim: Scene, view: View) -> Observation:
        seen = sim.observe(view)
        images = {camera: self.recolour(image) for camera, image in seen.images.items()}
        return replace(seen, images=images)


class Grayscale(_Recolouring):
    """ITU-R 601 luma, in all three channels."""

    def recolour(self, image: np.ndarray) -> np.ndarray:
        return np.asarray(Image.fromarray(image).convert("L").convert("RGB"))


@dataclass(frozen=True)
class HueRotation(_Recolouring):
    """Keeps each pixel's saturation and value."""

    degrees: float

    def recolour(self, image: np.ndarray) -> np.ndarray:
        from matplotlib.colors import hsv_to_rgb, rgb_to_hsv

        hsv = rgb_to_hsv(image / 255)
        hsv[..., 0] = (hsv[..., 0] + self.degrees / 360) % 1
        return np.rint(255 * hsv_to_rgb(hsv)).astype(np.uint8)
