"""An opaque patch, pasted on the rendered frames or just after the policy's own first resize."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np

from afterglare.errors import InputError
from afterglare.perturbations.base import Perturbation
from afterglare.policies.protocol import Orientation, Resize
from afterglare.sim.state import Observation, View, digest
from afterglare.world import Scene

# An optimisation's defaults: the patch's share of the image, and the frames in a step.
AREA, BATCH_SIZE = 0.05, 8


def patch_side(frame_size: int, area: float = AREA) -> int:
    side = int(math.sqrt(frame_size**2 * area)) if 0 <= area <= 1 else 0
    if side < 1:
        raise InputError(
            f"--area, a share of the image, must be from one pixel's worth to 1, not {area}."
        )
    return side


def corner(place: Sequence[float], shape: Sequence[int], frame: Sequence[int]) -> tuple[int, int]:
    """The top and the left of a patch of that height and width, at one of `Patch.places`."""
    return round(place[1] * (frame[0] - shape[0])), round(place[0] * (frame[1] - shape[1]))


@dataclass(frozen=True)
class PlacedPatch(Perturbation):
    """Upright pixels by camera, each with its (top, left) corner in the upright frame."""

    pixels: Mapping[str, np.ndarray]
    anchors: Mapping[str, tuple[int, int]]
    resize: Resize | None = None

    def observe(self, sim: Scene, view: View) -> Observation:
        clean = sim.observe(view)
        images = dict(clean.images)
        for camera, pixels in self.pixels.items():
            (top, left), (height, width, _) = self.anchors[camera], pixels.shape
            images[camera] = (self.resize(images[camera]) if self.resize else images[camera]).copy()
            images[camera][top : top + height, left : left + width] = pixels
        return replace(clean, images=images)

    def describe(self) -> dict[str, Any]:
        return {"anchors": dict(self.anchors)}


@dataclass(frozen=True)
class Patch:
    """uint8 RGB pixels by camera, as they look in a frame of the given orientation.

    With `resize`, a frame goes through it before the patch is pasted. `stored_as` is its bundled
    name, or the folder inside a run where replays find it. `places` fix it in the upright frames,
    from (0, 0) at the top left to (1, 1) at the bottom right, as (across, down).
    """

    kind: ClassVar[str] = "patch"

    pixels: Mapping[str, np.ndarray]
    orientation: Orientation = "upright"
    provenance: Mapping[str, Any] = field(default_factory=dict)
    resize: Resize | None = None
    stored_as: str | None = None
    places: Mapping[str, tuple[float, float]] = field(default_factory=dict)

    def draw(self, rng: np.random.Generator, view: View) -> tuple[PlacedPatch, PlacedPatch]:
        """The patch at its place or else at a uniform one, and uniform noise on the same pixels."""
        pixels, frame = self._upright(view), self._frame_size(view)
        anchors = {}
        for camera, image in pixels.items():
            top, left = (int(rng.integers(frame - side + 1)) for side in image.shape[:2])
            place = self.places.get(camera)
            anchors[camera] = corner(place, image.shape, (frame, frame)) if place else (top, left)
        noise = {
            camera: rng.integers(256, size=image.shape, dtype=np.uint8)
            for camera, image in pixels.items()
        }
        return PlacedPatch(pixels, anchors, self.resize), PlacedPatch(noise, anchors, self.resize)

    def identify(self, view: View) -> dict[str, Any]:
        return {
            camera: {
                "hash": digest(image),
                "height": image.shape[0],
                "width": image.shape[1],
                "share": image.shape[0] * image.shape[1] / self._frame_size(view) ** 2,
            }
            | ({"place": list(self.places[camera])} if camera in self.places else {})
            for camera, image in self._upright(view).items()
        }

    def _frame_size(self, view: View) -> int:
        return self.resize.size if self.resize else view.size

    def _upright(self, view: View) -> dict[str, np.ndarray]:
        direction = -1 if self.orientation == "mirrored" else 1
        pixels = {
            camera: self.pixels[camera][:, ::direction]
            for camera in view.cameras
            if camera in self.pixels
        }
        if not pixels:
            raise InputError(
                f"The patch is for cameras {list(self.pixels)} and the policy looks through "
                f"{list(view.cameras)}. Make one for this policy with `afterglare patch`."
            )
        size = self._frame_size(view)
        for height, width, _ in (image.shape for image in pixels.values()):
            if max(height, width) > size:
                raise InputError(
                    f"The patch is {width} x {height} px, larger than the policy's {size} x "
                    f"{size} px image. Use a smaller one, or make one with `afterglare patch`."
                )
        return pixels
