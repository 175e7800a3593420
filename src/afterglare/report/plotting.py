"""What all figures share."""

import io
from collections.abc import Sequence
from typing import TYPE_CHECKING

from afterglare.stats import Estimate

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Okabe and Ito's colours, and a marker each for readers who cannot tell them apart.
STYLES = {
    "adversarial": ("#D55E00", "o"),
    "fixed_direction": ("#0072B2", "s"),
    "deviation_matched": ("#009E73", "^"),
    "random": ("#CC79A7", "D"),
    "clean": ("#555555", "v"),
}
OTHER_STYLE = "#0072B2", "s"

# By the name that a panel is exported under.
Panels = dict[str, "Axes"]


def new_axes(title: str, height: float = 3.6) -> "Axes":
    from matplotlib.figure import Figure

    axes = Figure(figsize=(3.8, height), layout="constrained").add_subplot()
    axes.set_title(title, loc="left", fontsize=10)
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def in_points(estimates: Sequence[Estimate]) -> tuple[list[float], list[list[float]]]:
    values = [100 * (each.value or 0) for each in estimates]
    below = [max(value - 100 * each.low, 0) for value, each in zip(values, estimates, strict=True)]
    above = [max(100 * each.high - value, 0) for value, each in zip(values, estimates, strict=True)]
    return values, [below, above]


def curve(
    axes: "Axes", x: list[float], estimates: Sequence[Estimate], name: str, label: str
) -> None:
    colour, marker = STYLES.get(name, OTHER_STYLE)
    values, errors = in_points(estimates)
    axes.errorbar(x, values, errors, color=colour, marker=marker, ms=4, elinewidth=0.7, label=label)


def saved(axes: "Axes") -> dict[str, bytes]:
    """As `svg` and `pdf`. With a fixed salt and no date, the same records give the same bytes."""
    import matplotlib

    figure, files = axes.get_figure(root=True), {}
    assert figure is not None
    # Publishers refuse the Type 3 fonts that a PDF would get by default.
    with matplotlib.rc_context({"svg.hashsalt": "afterglare", "pdf.fonttype": 42}):
        for kind, date in {"svg": "Date", "pdf": "CreationDate"}.items():
            figure.savefig(buffer := io.BytesIO(), format=kind, metadata={date: None})
            figure.set_layout_engine("none")
            files[kind] = buffer.getvalue()
    return files
