"""The panels of the paper's Figure 2, as SVG."""

import io
from collections.abc import Sequence

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from afterglare.report.tables import LABELS, duration_label
from afterglare.stats import Difference, Rate
from afterglare.studies.persistence import CONDITIONS
from afterglare.studies.persistence_summary import EXCESSES, PersistenceSummary

# Okabe and Ito's colours, and a marker each for readers who cannot tell them apart.
_STYLES = {
    "adversarial": ("#D55E00", "o"),
    "fixed_direction": ("#0072B2", "s"),
    "deviation_matched": ("#009E73", "^"),
    "random": ("#CC79A7", "D"),
    "clean": ("#555555", "v"),
}
_NUDGE = 0.07


def persistence_figures(summary: PersistenceSummary) -> dict[str, bytes]:
    """Each panel by its description."""
    rows = [row for row in summary.recovery if row.n]
    if not rows:
        return {}
    durations = [row.duration for row in rows]

    recovery = _axes("Recovery after removal (%)")
    for place, name in enumerate(CONDITIONS):
        shifted = [k + (place - 2) * _NUDGE for k in durations]
        _curve(recovery, shifted, [row.rates[name] for row in rows], name, LABELS[name])
    recovery.set_ylim(-3, 103)

    excess = _axes("Adversarial excess (points)")
    excess.axhline(0, color="black", linewidth=0.6)
    for place, (symbol, name) in enumerate(list(EXCESSES.items())[:3]):
        shifted = [k + (place - 1) * _NUDGE for k in durations]
        label = f"{symbol}: {LABELS[name].lower()}"
        _curve(excess, shifted, [row.excess[symbol] for row in rows], name, label)
    for axes in (recovery, excess):
        axes.set_xticks(durations, [duration_label(k) for k in durations])
        axes.set_xlabel("Boundary of removal")
        axes.legend(
            frameon=False, fontsize=8, ncols=2, loc="upper center", bbox_to_anchor=(0.5, -0.2)
        )

    title = f"E_fix at {duration_label(summary.headline.duration)} by task (points)"
    tasks = _axes(title, height=max(3.6, 0.2 * len(summary.per_task)))
    values, errors = _in_points([each["E_fix"] for each in summary.per_task.values()])
    colour = _STYLES["fixed_direction"][0]
    tasks.barh(list(summary.per_task), values, xerr=errors, color=colour, ecolor="#999999")
    tasks.axvline(0, color="black", linewidth=0.6)
    tasks.invert_yaxis()
    tasks.tick_params(axis="y", labelsize=8)
    return {axes.get_title(loc="left"): _svg(axes) for axes in (recovery, excess, tasks)}


def _axes(title: str, height: float = 3.6) -> Axes:
    axes = Figure(figsize=(3.8, height), layout="constrained").add_subplot()
    axes.set_title(title, loc="left", fontsize=10)
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def _in_points(estimates: Sequence[Rate | Difference]) -> tuple[list[float], list[list[float]]]:
    values = [100 * (each.value or 0) for each in estimates]
    below = [max(value - 100 * each.low, 0) for value, each in zip(values, estimates, strict=True)]
    above = [max(100 * each.high - value, 0) for value, each in zip(values, estimates, strict=True)]
    return values, [below, above]


def _curve(
    axes: Axes, x: list[float], estimates: Sequence[Rate | Difference], name: str, label: str
) -> None:
    colour, marker = _STYLES[name]
    values, errors = _in_points(estimates)
    axes.errorbar(x, values, errors, color=colour, marker=marker, ms=4, elinewidth=0.7, label=label)


def _svg(axes: Axes) -> bytes:
    buffer = io.BytesIO()
    figure = axes.get_figure(root=True)
    assert figure is not None
    # A fixed salt and no date, so that the same records give the same bytes.
    with matplotlib.rc_context({"svg.hashsalt": "afterglare"}):
        figure.savefig(buffer, format="svg", metadata={"Date": None})
    return buffer.getvalue()
