"""A run-time monitor: an alarm when the policy's frames leave the range of its clean episodes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import scipy
from pydantic import BaseModel

from afterglare.errors import InputError
from afterglare.sim.state import Observation
from afterglare.storage import read_versioned, write_text

# An episode's readings, one row a boundary.
Readings = Sequence[Sequence[float]]

READINGS_A_CAMERA = 5

_WINDOW_SHARE = 0.15
_LEAST_RANGE = 1e-3
_MONITOR_FORMAT = 1


class _Stored(BaseModel):
    """With no `threshold`, it never raises an alarm."""

    format: int = _MONITOR_FORMAT
    low: list[float]
    high: list[float]
    threshold: float | None


def window_of(side: int) -> int:
    return max(2, round(_WINDOW_SHARE * side))


def read_frames(observation: Observation) -> list[float]:
    """For each camera: its busiest window's fine detail, in grey and in colour; its mean colour."""
    readings = []
    for image in observation.images.values():
        red, green, blue = np.moveaxis(image / 255, 2, 0)
        planes = (red + green + blue) / 3, red - green, blue - (red + green) / 2
        grey, *colours = (np.abs(scipy.ndimage.laplace(plane)) for plane in planes)
        window = window_of(len(image))
        readings += [
            scipy.ndimage.uniform_filter(each, window).max() for each in (grey, sum(colours))
        ]
        readings += [plane.mean() for plane in planes]
    return [round(float(reading), 5) for reading in readings]


def calibration_episodes(false_alarms: float) -> int:
    """Twice the fewest that can promise this rate, so that one odd episode does not set it."""
    return math.ceil(2 / false_alarms) - 1


def chance_of_more_alarms(episodes: int, false_alarms: float) -> float:
    """The share of calibrations on so many episodes whose own rate is above the one asked for."""
    rank = _rank(episodes, false_alarms)
    return float(scipy.stats.beta.sf(false_alarms, episodes + 1 - rank, rank))


def _rank(episodes: int, false_alarms: float) -> int:
    return math.ceil((episodes + 1) * (1 - false_alarms) - 1e-9)


@dataclass(frozen=True)
class Monitor:
    low: np.ndarray
    high: np.ndarray
    threshold: float = math.inf

    @classmethod
    def calibrate(
        cls, fitted: Sequence[Readings], held_out: Sequence[Readings], false_alarms: float
    ) -> Self:
        """Split conformal: on average over calibrations, an episode alarms with that chance."""
        rows = np.concatenate(fitted)
        untuned = cls(rows.min(axis=0), rows.max(axis=0))
        worst = sorted(untuned._scores(readings).max() for readings in held_out)
        rank = _rank(len(worst), false_alarms)
        return cls(untuned.low, untuned.high, [*worst, math.inf][rank - 1])

    @classmethod
    def load(cls, path: Path | str) -> Self:
        remedy = "Repeat its `afterglare recover` command, to write it again."
        stored = read_versioned(Path(path), _Stored, _MONITOR_FORMAT, remedy)
        low, high = np.array(stored.low), np.array(stored.high)
        threshold = math.inf if stored.threshold is None else stored.threshold
        if low.shape != high.shape or not np.isfinite([low, high]).all() or math.isnan(threshold):
            raise InputError(f"{path} is damaged. {remedy}")
        return cls(low, high, threshold)

    def save(self, path: Path) -> None:
        threshold = None if math.isinf(self.threshold) else self.threshold
        stored = _Stored(low=self.low.tolist(), high=self.high.tolist(), threshold=threshold)
        write_text(path, stored.model_dump_json(indent=2) + "\n")

    @property
    def widths(self) -> np.ndarray:
        return np.maximum(self.high - self.low, _LEAST_RANGE)

    def suspects(self, observation: Observation) -> bool:
        """Whether these pictures raise the alarm. Their cameras come in the policy's order."""
        return self.alarm([read_frames(observation)]) is not None

    def alarm(self, readings: Readings) -> int | None:
        """The first boundary that is over the threshold."""
        over = np.flatnonzero(self._scores(readings) > self.threshold)
        return int(over[0]) if len(over) else None

    def _scores(self, readings: Readings) -> np.ndarray:
        """How far the worst reading lies outside its clean range, in widths of that range."""
        rows = np.asarray(readings)
        outside = np.maximum(rows - self.high, self.low - rows)
        return (outside / self.widths).max(axis=1)
