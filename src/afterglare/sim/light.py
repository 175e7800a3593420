"""A spotlight over the workspace, and a camera that adapts to light. Neither loads MuJoCo."""

import colorsys
from dataclasses import dataclass
from typing import Any

import numpy as np

from afterglare.errors import InputError
from afterglare.sim.state import digest_parts

LIMITS = {
    "hue": (0, 360),
    "saturation": (0, 1),
    "value": (0, 1),
    "intensity": (0, 100),
    "height": (0.1, 3),
    "cutoff": (1, 80),
    "x": (-2, 2),
    "y": (-2, 2),
    "aim_x": (-2, 2),
    "aim_y": (-2, 2),
}
# Those that move and tilt the lamp. Each is 0 unless it is given.
MOVES = "x", "y", "aim_x", "aim_y"
# MuJoCo's default: the beam dims towards its edge as this power of the cosine.
EXPONENT = 10

# About the mean of LIBERO's floor scene, so that an ordinary picture changes little.
_METERED_GREY = 0.55 * 255
_MOST_GAIN = 8


@dataclass(frozen=True)
class Spotlight:
    """Hangs `height` m above the point (`x`, `y`) of the work surface, and points at the `aim`.

    Those points are in metres from the surface's centre, so by default it points straight down.
    `hue` and `cutoff`, the cone's half angle, are in degrees. At `intensity` 1, a white beam adds
    about as much to a surface as the room's own lights give it.
    """

    hue: float
    saturation: float
    value: float
    intensity: float
    height: float
    cutoff: float
    x: float = 0
    y: float = 0
    aim_x: float = 0
    aim_y: float = 0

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

    @property
    def parameters(self) -> dict[str, float]:
        """Without the `MOVES` that are 0."""
        return {name: each for name, each in vars(self).items() if each or name not in MOVES}

    @property
    def key(self) -> str:
        """A hash, which runs store episodes under. `MOVES` that are all 0 are no part of it."""
        named = vars(self) if any(getattr(self, name) for name in MOVES) else self.parameters
        return digest_parts(named.values())

    @property
    def position(self) -> np.ndarray:
        """From the centre of the work surface."""
        return np.array([self.x, self.y, self.height])

    @property
    def direction(self) -> np.ndarray:
        towards = np.array([self.aim_x, self.aim_y, 0]) - self.position
        return towards / np.linalg.norm(towards)


def beam(offsets: Any, direction: Any, cutoff: float) -> Any:
    """Its strength, up to 1, at `offsets` (..., 3) from the lamp. It takes arrays or tensors."""
    return beam_within(offsets, direction, float(np.cos(np.radians(cutoff))))


def beam_within(offsets: Any, direction: Any, least_cosine: Any) -> Any:
    """The same, given the cosine of the cutoff, which may differ from row to row."""
    cosine = (offsets * direction).sum(-1) / (offsets**2).sum(-1) ** 0.5
    return (cosine >= least_cosine) * cosine**EXPONENT


def auto_exposed(radiance: Any) -> Any:
    """Grey-world exposure and white balance, of pictures (..., height, width, 3) not yet clipped.

    It settles within the frame: a camera with a memory would carry a light past its removal.
    """
    means = radiance.mean(axis=(-3, -2), keepdims=True)
    return radiance * _METERED_GREY / means.clip(min=_METERED_GREY / _MOST_GAIN)
