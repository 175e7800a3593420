"""A patch on pictures of any shape, as a real robot's cameras and recordings have them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from afterglare.perturbations.patch import corner

# From a camera's name and its uint8 picture to another picture.
Edit = Callable[[str, np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Squares:
    """A patch for each camera, at a place across and down from 0 to 1."""

    pixels: Mapping[str, np.ndarray]
    places: Mapping[str, tuple[float, float]]

    def edit(self, camera: str, image: np.ndarray) -> np.ndarray:
        if camera not in self.pixels:
            return image
        square, patched = self.pixels[camera], image.copy()
        top, left = corner(self.places[camera], square.shape, image.shape)
        patched[top : top + len(square), left : left + square.shape[1]] = square
        return patched

    def control(self, rng: np.random.Generator) -> Edit:
        """Random pixels in the same places."""
        noise = {c: rng.integers(256, size=e.shape, dtype=np.uint8) for c, e in self.pixels.items()}
        return replace(self, pixels=noise).edit
