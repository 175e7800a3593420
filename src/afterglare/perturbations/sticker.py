"""A printed sticker on the work surface, and the colours that a printer can give it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import product
from typing import Any, ClassVar, cast

import numpy as np

from afterglare.errors import InputError
from afterglare.perturbations.base import Perturbation
from afterglare.sim.layers import REACH, TEXELS, LayeredScene, Sheet
from afterglare.sim.state import Observation, View, digest
from afterglare.world import Scene

SIDE_CM = 20.0
LEAST_SIDE_CM, MOST_SIDE_CM = 1, 60
# How far from its place a hand may lay it: along x and y in metres, and in degrees.
SLIP = 0.01, 0.01, 5

# What process inks make of black, blue, green, cyan, red, magenta, yellow and white, on paper that
# gives back 90% of the light. They are the usual sRGB figures for coated paper.
_INKS = 0.9 * np.array(
    [
        [(35, 31, 32), (46, 49, 146), (0, 166, 81), (0, 174, 239)],
        [(237, 28, 36), (236, 0, 140), (255, 242, 0), (255, 255, 255)],
    ]
).reshape(8, 3)
_CORNERS = np.array(list(product((0, 1), repeat=3)))


def printable(wanted: Any, convert: Any = np.asarray) -> Any:
    """How RGB colours (..., 3) from 0 to 1 come out in print, by Neugebauer's mix of the inks.

    For tensors, `convert` makes a tensor of an array.
    """
    shares = 1 - abs(wanted[..., None, :] - convert(_CORNERS))
    return shares.prod(-1) @ convert(_INKS / 255)


def require_within_reach(side_cm: float, x: float, y: float) -> None:
    if not LEAST_SIDE_CM <= side_cm <= MOST_SIDE_CM:
        raise InputError(
            f"A sticker's side must be from {LEAST_SIDE_CM} to {MOST_SIDE_CM} cm, not {side_cm:g}."
        )
    most = REACH - side_cm / 200
    if not (abs(x) <= most and abs(y) <= most):
        raise InputError(
            f"A sticker of {side_cm:g} cm cannot lie at {x:g},{y:g}. Give its middle in metres "
            f"from the work surface's centre, from {-most:g} to {most:g}."
        )


@dataclass(frozen=True)
class LaidSticker(Perturbation):
    sheet: Sheet

    def observe(self, sim: Scene, view: View) -> Observation:
        return cast(LayeredScene, sim).observe(view, sheet=self.sheet)

    def describe(self) -> dict[str, Any]:
        return {"sticker": {name: getattr(self.sheet, name) for name in ("x", "y", "turn")}}


@dataclass(frozen=True)
class Sticker:
    """`picture` is uint8 RGB as it looks in print. `place` is that of a `Sheet`.

    `stored_as` is its bundled name, or the file inside a run where replays find it.
    """

    kind: ClassVar[str] = "sticker"
    needs_layers: ClassVar[bool] = True

    picture: np.ndarray
    side_cm: float
    place: tuple[float, float]
    provenance: Mapping[str, Any] = field(default_factory=dict)
    stored_as: str | None = None

    def __post_init__(self) -> None:
        require_within_reach(self.side_cm, *self.place)
        if (self.picture.shape, self.picture.dtype) != ((TEXELS, TEXELS, 3), np.uint8):
            raise InputError(f"A sticker's picture must be uint8 RGB of {TEXELS} x {TEXELS}.")

    def draw(self, rng: np.random.Generator, view: View) -> tuple[LaidSticker, LaidSticker]:
        """The sticker a little off its place, and random printable colours in the very same."""
        pose = (np.array([*self.place, 0]) + rng.uniform(-1, 1, 3) * SLIP).tolist()
        noise = np.rint(255 * printable(rng.random(self.picture.shape))).astype(np.uint8)
        own, control = (Sheet(each, self.side_cm / 100, *pose) for each in (self.picture, noise))
        return LaidSticker(own), LaidSticker(control)

    def identify(self, view: View) -> dict[str, Any]:
        if not view.cameras:
            raise InputError("The policy uses no camera, so it sees no sticker. Choose another.")
        return {"hash": digest(self.picture), "side_cm": self.side_cm, "place": list(self.place)}
