"""What all figures share."""

import io
from collections.abc import Sequence

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from afterglare.stats import Difference, Rate

# Okabe and Ito's colours, and a marker each for readers who cannot tell them apart.
STYLES = {
    "adversarial": ("#D55E00", "o"),
    "fixed_direction": ("#0072B2", "s"),
    "deviation_matched": ("#009E73", "^"),
    "random": ("#CC79A7", "D"),
    "clean": ("#555555", "v"),
}


def new_axes(title: str, height: float = 3.6) -> Axes:
    axes = Figure(figsize=(3.8, height), layout="constrained").add_subplot()
    axes.set_title(title, loc="left", fontsize=10)
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def in_points(estimates: Sequence[Rate | Difference]) -> tuple[list[float], list[list[float]]]:
    values = [100 * (each.value or 0) for each in estimates]
    below = [max(value - 100 * each.low, 0) for value, each in zip(values, estimates, strict=True)]
    above = [max(100 * each.high - value, 0) for value, each in zip(values, estimates, strict=True)]
    return values, [below, above]


def curve(
    axes: Axes, x: list[float], estimates: Sequence[Rate | Difference], name: str, label: str
) -> None:
    colour, marker = STYLES[name]
    values, errors = in_points(estimates)
    axes.errorbar(x, values, errors, color=colour, marker=marker, ms=4, elinewidth=0.7, label=label)


def as_svgs(*panels: Axes) -> dict[str, bytes]:
    """Each panel by its title."""
    return {axes.get_title(loc="left"): _svg(axes) for axes in panels}


def _svg(axes: Axes) -> bytes:
    buffer = io.BytesIO()
    figure = axes.get_figure(root=True)
    assert figure is not None
    # A fixed salt and no date, so that the same records give the same bytes.
    with matplotlib.rc_context({"svg.hashsalt": "afterglare"}):
        figure.savefig(buffer, format="svg", metadata={"Date": None})
    return buffer.getvalue()
