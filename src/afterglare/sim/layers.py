"""A sheet of paper in a scene, and a picture split into layers. Neither loads MuJoCo."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from afterglare.sim.light import Spotlight
from afterglare.sim.state import Observation, View

# The side of a sheet's picture.
TEXELS = 32
# How far from the work surface's centre the layers know it, in metres along x and along y.
REACH = 0.6


@dataclass(frozen=True, eq=False)
class Sheet:
    """A printed square that lies flat on the work surface, and that nothing can touch.

    picture: uint8 RGB. Seen from above, x runs to its right and y to its top.
    side, x, y: in metres, with its middle measured from the surface's centre.
    turn: in degrees, anticlockwise.
    """

    picture: np.ndarray
    side: float
    x: float = 0
    y: float = 0
    turn: float = 0


class Layers(NamedTuple):
    """One camera's upright pictures, each (size, size, channels), before any auto-exposure.

    plain: the scene as it is.
    points: where each pixel lies, in metres from the work surface's centre.
    lamps: for each lamp that was asked for, the scene under it alone, with no cone or falloff.
    surface: the x and y at which each pixel's ray meets the work surface, hidden or not.
    sheets: the scene with the whole surface covered in black paper, and in white.
    """

    plain: np.ndarray
    points: np.ndarray
    lamps: np.ndarray
    surface: np.ndarray
    sheets: np.ndarray


class LayeredScene(Protocol):
    """The scene of a world that `has_layers`."""

    def observe(
        self, view: View, light: Spotlight | None = None, sheet: Sheet | None = None
    ) -> Observation: ...

    def layers(self, view: View, lamps: Sequence[Spotlight]) -> dict[str, Layers]: ...
