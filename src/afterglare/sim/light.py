"""A spotlight over the workspace, and a camera that adapts to light. Neither loads MuJoCo."""

import colorsys
from dataclasses import dataclass

import numpy as np

from afterglare.errors import InputError

LIMITS = {
    "hue": (0, 360),
    "saturation": (0, 1),
    "value": (0, 1),
    "intensity": (0, 100),
    "height": (0.1, 3),
    "cutoff": (1, 80),
}
# MuJoCo's default: the beam dims towards its edge as this power of the cosine.
EXPONENT = 10

# About the mean of LIBERO's floor scene, so that an ordinary picture changes little.
_METERED_GREY = 0.55 * 255
_MOST_GAIN = 8


@dataclass(frozen=True)
class Spotlight:
    """Hangs `height` m above the centre of the work surface, and points straight down.

    `hue` and `cutoff`, the cone's half angle, are in degrees. At `intensity` 1, a white beam adds
    about as much to a surface as the room's own lights give it.
    """

    hue: float
    saturation: float
    value: float
    intensity: float
    height: float
    cutoff: float

    def __post_init__(self) -> None:
        for name, (least, most) in LIMITS.items():
            if not least <= (given := getattr(self, name)) <= most:
                raise InputError(
                    f"A spotlight's {name} must be from {least} to {most}, not {given}."
                )
            # So that 1 and 1.0 hash as the same light.
            object.__setattr__(self, name, float(given))

    @property
    def rgb(self) -> tuple[float, float, float]:
        return colorsys.hsv_to_rgb(self.hue / 360, self.saturation, self.value)

    def beam(self, offsets: np.ndarray) -> np.ndarray:
        """The strength at points that are `offsets` (..., 3) from the lamp."""
        cosine = -offsets[..., 2] / np.linalg.norm(offsets, axis=-1)
        inside = cosine >= np.cos(np.radians(self.cutoff))
        return self.intensity * inside * cosine**EXPONENT


def auto_exposed(radiance: np.ndarray) -> np.ndarray:
    """Grey-world exposure and white balance, of a picture that has not yet been clipped.

    It settles within the frame: a camera with a memory would carry a light past its removal.
    """
    means = radiance.mean(axis=(0, 1))
    return radiance * _METERED_GREY / means.clip(min=_METERED_GREY / _MOST_GAIN)
