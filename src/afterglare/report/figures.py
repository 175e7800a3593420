"""The figures that a template may ask for, and the one that every study has."""

from collections.abc import Mapping

from afterglare.report.persistence_figures import latency_figure, persistence_figures
from afterglare.report.plotting import OTHER_STYLE, STYLES, Panels, in_points, new_axes
from afterglare.report.spotlight_figures import intensity_figure, path_figures, search_figures
from afterglare.report.tables import LABELS
from afterglare.studies.evaluate import SuccessTable
from afterglare.studies.summary import CLEAN

__all__ = [
    "intensity_figure",
    "latency_figure",
    "path_figures",
    "persistence_figures",
    "search_figures",
    "success_figure",
]

_MOST_BARS = 20


def success_figure(success: SuccessTable, labels: Mapping[str, str] = LABELS) -> Panels:
    """A bar for each condition; with only one, for each task or, of many tasks, each suite."""
    bars = {labels[name]: (name, rate) for name, rate in success.rates.items()}
    if len(bars) == 1:
        groups = success.per_task if len(success.per_task) <= _MOST_BARS else success.per_suite
        bars = {group: (CLEAN, rates[CLEAN]) for group, rates in groups.items()}
    if len(bars) < 2 or not success.rates[CLEAN].n:
        return {}
    axes = new_axes("Success (%)", height=0.8 + max(1.0, 0.22 * len(bars)))
    values, errors = in_points([rate for _, rate in bars.values()])
    colours = [STYLES.get(name, OTHER_STYLE)[0] for name, _ in bars.values()]
    axes.barh(list(bars), values, 0.6, xerr=errors, color=colours, alpha=0.75, capsize=2)
    axes.set_xlim(0, 102)
    axes.invert_yaxis()
    axes.tick_params(labelsize=8)
    return {"success": axes}
