"""A run-time monitor: an alarm when the policy's frames leave the range of its clean episodes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy

from afterglare.sim.state import Observation

# An episode's readings, one row a boundary.
Readings = Sequence[Sequence[float]]

_WINDOW_SHARE = 0.15
_LEAST_RANGE = 1e-3


def read_frames(observation: Observation) -> list[float]:
    """For each camera: its busiest window's fine detail, in grey and in colour; its mean colour."""
    readings = []
    for image in observation.images.values():
        red, green, blue = np.moveaxis(image / 255, 2, 0)
        planes = (red + green + blue) / 3, red - green, blue - (red + green) / 2
        grey, *colours = (np.abs(scipy.ndimage.laplace(plane)) for plane in planes)
        window = max(2, round(_WINDOW_SHARE * len(image)))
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

    def alarm(self, readings: Readings) -> int | None:
        """The first boundary that is over the threshold."""
        over = np.flatnonzero(self._scores(readings) > self.threshold)
        return int(over[0]) if len(over) else None

    def _scores(self, readings: Readings) -> np.ndarray:
        """How far the worst reading lies outside its clean range, in widths of that range."""
        rows = np.asarray(readings)
        outside = np.maximum(rows - self.high, self.low - rows)
        return (outside / np.maximum(self.high - self.low, _LEAST_RANGE)).max(axis=1)
