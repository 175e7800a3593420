"""Success against the strength of an attack, and what such a curve says of the attack."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, takewhile
from statistics import fmean

import numpy as np

from afterglare.attacks.ground import path_errors
from afterglare.report.plotting import Panels, curve, new_axes
from afterglare.report.tables import Cell, Table, difference_cell, rate_cell
from afterglare.runs.folder import RunFolder
from afterglare.runs.records import ADVERSARIAL, CLEAN
from afterglare.runs.results import Branches
from afterglare.stats import Difference, Rate
from afterglare.studies.counting import contrast, success_rate

# An attack breaks a policy when it conclusively leaves at most this share of the clean success.
_BROKEN = 0.5

Point = tuple[float, Rate, Difference]


@dataclass(frozen=True)
class Strengths:
    """`by_condition` rises, and leaves out the clean one. All of `cohort` have every condition."""

    by_condition: Mapping[str, float]
    cohort: list[Branches]

    def points(self) -> list[Point]:
        """Each one's strength, its success, and its drop from the clean success."""
        return [
            (strength, success_rate(self.cohort, name), contrast(self.cohort, CLEAN, name))
            for name, strength in {CLEAN: 0.0, **self.by_condition}.items()
            if self.cohort
        ]

    def weakest(self) -> float | None:
        """The least strength from which on every one halves the policy's success."""
        points = self.points()

        def breaks(point: Point) -> bool:
            _, success, drop = point
            return drop.sign > 0 and success.successes <= _BROKEN * points[0][1].successes

        breaking = list(takewhile(breaks, reversed(points)))
        return breaking[-1][0] if breaking else None

    def flags(self, folder: RunFolder, kind: str) -> list[str]:
        """Where no strength costs any success, the hand's path must show the growth."""
        names = list(self.by_condition)
        if not (self.cohort and names[1:]):
            return []
        pairs = list(combinations(names, 2))
        if any(contrast(self.cohort, b, a).sign_among(len(pairs)) > 0 for a, b in pairs):
            return [f"a weaker {kind} did more harm than a stronger one"]
        if contrast(self.cohort, CLEAN, names[-1]).sign > 0:
            return []
        grows = self._deviation(folder, names[-1]) > self._deviation(folder, names[0])
        return [] if grows else [f"harm did not grow with the {kind}'s strength"]

    def _deviation(self, folder: RunFolder, name: str) -> float:
        def path(branches: Branches, branch: str) -> np.ndarray:
            key = f"{branch}/hand_path"
            return folder.arrays(branches[branch].episode, [key])[key]

        return fmean(path_errors(path(e, CLEAN), path(e, name)).mean() for e in self.cohort)


def strength_table(name: str, heading: str, points: Sequence[Point]) -> Table:
    rows = [
        [
            Cell(f"{strength:.2f}"),
            rate_cell(success),
            difference_cell(drop) if strength else Cell("-"),
            Cell(str(success.n)),
        ]
        for strength, success, drop in points
    ]
    return Table(name, [heading, "Success", "Drop (points)", "n"], rows)


def strength_figure(
    name: str, heading: str, points: Sequence[Point], weakest: float | None
) -> Panels:
    axes = new_axes(f"Success against {name} (%)", height=3)
    curve(axes, [each[0] for each in points], [each[1] for each in points], ADVERSARIAL, "")
    if weakest:
        axes.axvline(weakest, color="black", linewidth=0.6, linestyle=":")
    axes.set(xlabel=heading, ylim=(-3, 103))
    return {name: axes}
