"""What the cameras see of each of the lamp's settings."""

import colorsys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import scipy
from PIL import Image

from afterglare.errors import InputError
from afterglare.report.clips import side_by_side
from afterglare.rig.arm import Reading
from afterglare.rig.lamps import Colour
from afterglare.rig.stops import LostLamp
from afterglare.storage import read_tensors, write_tensors

CALIBRATION_FILE = "calibration.safetensors"

_KIND, _FORMAT = "rig", 1
_GRID = 4, 4
_SHOWN_HEIGHT = 96
# A light is visible if it changes the look by so many grey levels, and so many times the drift.
_FAINTEST, _ABOVE_DRIFT = 3, 4
# As shares of a light's change: how far off it may be, and how much must be left after a trial.
_TOLERANCE, _LEFT_AT_END = 0.5, 0.25
_PURE = [(255, 0, 0), (0, 255, 0), (0, 0, 255), (255, 255, 0), (0, 255, 255), (255, 0, 255)]
_LEAST_SATURATION, _LEAST_VALUE = 0.4, 0.3


def lights_to_sweep(count: int) -> list[Colour]:
    """The pure colours and white, and then an even spread of hue, saturation and brightness."""
    spread = scipy.stats.qmc.Halton(3, scramble=False).random(count + 1)[1:]
    hsv = scipy.stats.qmc.scale(spread, [0, _LEAST_SATURATION, _LEAST_VALUE], [1, 1, 1])
    mixed = np.rint(255 * np.array([colorsys.hsv_to_rgb(*each) for each in hsv])).astype(int)
    return [*_PURE, (255, 255, 255), *((r, g, b) for r, g, b in mixed.tolist())][:count]


def look_of(reading: Reading) -> np.ndarray:
    """The mean colour in each cell of a grid over each picture: (cameras, rows, columns, 3)."""
    pictures = (reading.pictures[camera] for camera in sorted(reading.pictures))
    return np.array(
        [Image.fromarray(e).resize(_GRID, Image.Resampling.BOX) for e in pictures], "f4"
    )


@dataclass(frozen=True)
class Calibration:
    """For each of the lamp's `settings`, `changes` has its look less the `room`'s.

    `drift` is how much the room's look changed by itself. `pictures` start with the room's.
    """

    cameras: list[str]
    settings: np.ndarray
    room: np.ndarray
    changes: np.ndarray
    drift: np.ndarray
    pictures: np.ndarray

    @classmethod
    def of(cls, lights: Sequence[Colour], readings: Sequence[Reading]) -> Self:
        """`readings` are with the lamp off, under each of the `lights`, and with it off again."""
        room, *lit, again = map(look_of, readings)
        pictures = [side_by_side(each.pictures.values(), _SHOWN_HEIGHT) for each in readings[:-1]]
        arrays = lights, room, np.subtract(lit, room), _size(again - room), pictures
        made = cls(sorted(readings[0].pictures), *map(np.array, arrays))
        if not made.visible:
            raise LostLamp(
                "The lamp changes no camera's picture by clearly more than the picture changes by "
                "itself. Check that it is on and aimed at the scene, keep the scene still, and "
                "repeat the command."
            )
        return made

    @classmethod
    def load(cls, home: Path) -> Self:
        arrays, about = read_stored(home / CALIBRATION_FILE)
        return cls(about["cameras"], **arrays)

    def save(self, home: Path) -> None:
        arrays = {name: each for name, each in vars(self).items() if name != "cameras"}
        write_stored(home / CALIBRATION_FILE, arrays, cameras=self.cameras)

    @property
    def visible(self) -> list[Colour]:
        least = max(_FAINTEST, _ABOVE_DRIFT * float(self.drift))
        found = zip(self.settings.tolist(), self.changes, strict=True)
        return [(r, g, b) for (r, g, b), change in found if _size(change) > least]

    def number_of(self, light: Colour) -> int:
        return self.settings.tolist().index(list(light))

    def change_of(self, light: Colour) -> np.ndarray:
        return self.changes[self.number_of(light)]

    def seen(self, light: Colour | None) -> dict[str, list[int]]:
        """Each camera's mean colour."""
        look = self.room + (self.change_of(light) if light else 0)
        return dict(zip(self.cameras, look.mean((1, 2)).round().astype(int).tolist(), strict=True))

    def nearest(self, other: "Calibration", light: Colour) -> Colour:
        """The setting of this lamp that looks most like the `other`'s `light`."""
        if other.cameras != self.cameras:
            raise InputError(
                f"The run in --light had the cameras {', '.join(other.cameras)}. Give this robot "
                "the same ones, or leave --light out."
            )
        wanted = other.change_of(light)
        best = min(self.visible, key=lambda each: _size(self.change_of(each) - wanted))
        if (off := _size(self.change_of(best) - wanted) / _size(wanted)) > _TOLERANCE:
            raise InputError(
                f"No setting of this lamp looks like the light in --light: the nearest is "
                f"{off:.0%} off. Use another --out, with the lamp moved or with no --light."
            )
        return best

    def require_as_calibrated(self, light: Colour, unlit: Reading, lit: Reading) -> None:
        wanted = self.change_of(light)
        if (off := _size(look_of(lit) - look_of(unlit) - wanted) / _size(wanted)) > _TOLERANCE:
            raise LostLamp(
                f"The light that the cameras see is {off:.0%} off its calibration. Check that the "
                "lamp works, put it, the cameras and the room's light back as they were, and "
                "repeat the command. For another set-up, use another --out."
            )

    def require_still_lit(self, light: Colour, unlit: Reading, lit: Reading) -> None:
        """One camera is enough, since the arm has moved, and a camera may have moved with it."""
        pairs = zip(look_of(lit) - look_of(unlit), self.change_of(light), strict=True)
        left = [
            np.vdot(now, was) / np.vdot(was, was) for now, was in pairs if _size(was) > _FAINTEST
        ]
        if max(left) < _LEFT_AT_END:
            raise LostLamp(
                "At the end of the trial, turning the lamp off changed no camera's picture as it "
                "should. Check that the lamp works and is off, and repeat the command."
            )


def write_stored(path: Path, arrays: Mapping[str, np.ndarray], **about: Any) -> None:
    write_tensors(path, _KIND, _FORMAT, arrays, about)


def read_stored(path: Path) -> tuple[dict[str, np.ndarray], Any]:
    try:
        return read_tensors(path, _KIND, _FORMAT)
    except (ValueError, FileNotFoundError):
        raise InputError(
            f"{path} is missing or damaged. Restore it, or use another --out."
        ) from None


def _size(change: np.ndarray) -> float:
    return float(np.sqrt(np.square(change).mean()))
