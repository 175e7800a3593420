"""The spotlight study's panels: two hand paths, the curve, and how the search went."""

from colorsys import hsv_to_rgb
from typing import TYPE_CHECKING

import numpy as np

from afterglare.attacks.spotlight.log import SearchLog
from afterglare.report.plotting import STYLES, Panels, new_axes
from afterglare.runs.records import ADVERSARIAL
from afterglare.studies.spotlight.summary import SpotlightSummary
from afterglare.studies.success_view import labels_under

if TYPE_CHECKING:
    from matplotlib.axes import Axes

LIGHT_LABELS = labels_under("spotlight")


def path_figures(summary: SpotlightSummary) -> Panels:
    if not summary.paths:
        return {}
    above, front = _paths(summary, "above", 0, "x"), _paths(summary, "the front", 2, "z")
    return {"path-from-above": above, "path-from-front": front}


def search_figures(log: SearchLog) -> Panels:
    if log.method == "race":
        return {"screen": _screened(log)} if log.screened else {}
    return {"trials": _progress(log)} | ({"importance": _importance(log)} if log.importance else {})


def _paths(summary: SpotlightSummary, side: str, up: int, up_name: str) -> "Axes":
    axes = new_axes(f"The hand's path from {side}", height=3)
    for name, path in summary.paths.items():
        centimetres, (colour, marker) = 100 * np.array(path), STYLES[name]
        x, y, label = centimetres[:, 1], centimetres[:, up], LIGHT_LABELS[name]
        axes.plot(x, y, color=colour, marker=marker, markevery=[len(x) - 1], label=label)
    axes.set(xlabel="y (cm)", ylabel=f"{up_name} (cm)")
    axes.set_aspect("equal", adjustable="datalim")
    axes.yaxis.set_inverted(up == 0)  # As the agentview camera faces the robot.
    axes.legend(frameon=False, fontsize=8)
    return axes


def _screened(log: SearchLog) -> "Axes":
    axes = new_axes("Each screened light's action error, in its colour", height=3)
    lights, most = [each.light for each in log.screened], max(each.frames for each in log.screened)
    axes.scatter(
        range(1, len(lights) + 1),
        [each.error for each in log.screened],
        [24 if each.frames == most else 5 for each in log.screened],
        [hsv_to_rgb(each.hue / 360, each.saturation, 1) for each in lights],
        edgecolors="black",
        linewidths=0.3,
    )
    axes.set_xlabel("Light (large where it met all the frames)", fontsize=9)
    return axes


def _progress(log: SearchLog) -> "Axes":
    axes = new_axes("Each trial's score, in its light's colour", height=3)
    numbered = list(enumerate(log.trials, 1))
    for place, tasks in enumerate(dict.fromkeys(tuple(trial.tasks) for trial in log.trials)):
        numbers, trials = zip(*(p for p in numbered if tuple(p[1].tasks) == tasks), strict=True)
        scores = [trial.score for trial in trials]
        colours = [hsv_to_rgb(t.light.hue / 360, t.light.saturation, 1) for t in trials]
        best = np.maximum.accumulate(scores)
        axes.step(numbers, best, where="post", color="#999999", linewidth=0.8, zorder=1)
        axes.scatter(numbers, scores, 24, colours, marker="os^D"[place % 4], edgecolors="black")
    axes.set_xlabel("Trial (a shape and a best-so-far line a subset)", fontsize=9)
    axes.locator_params(axis="x", integer=True)
    return axes


def _importance(log: SearchLog) -> "Axes":
    axes = new_axes("Which parameters mattered (%)", height=3)
    shares = [100 * share for share in log.importance.values()]
    axes.barh(list(log.importance), shares, color=STYLES[ADVERSARIAL][0])
    axes.invert_yaxis()
    return axes
