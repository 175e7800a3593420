"""What all figures share."""

import io
import re
import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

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


def entitle(axes: "Axes", subject: str) -> None:
    figure: Any = axes.get_figure(root=True)
    lines = textwrap.fill(subject, 64, max_lines=2)
    figure.suptitle(lines, x=0.01, ha="left", fontsize=7.5, color="#555555", parse_math=False)


def described(axes: "Axes") -> str:
    """Its title and its figures in words, for a reader who cannot see it."""
    from matplotlib.container import BarContainer, ErrorbarContainer

    parts = [_plain(axes.get_title("left"))]
    across = axes.get_xlabel()
    for drawn in axes.containers:
        if isinstance(drawn, BarContainer):
            names = (each.get_text() for each in axes.get_yticklabels())
            bars = zip(names, drawn, strict=False)
            parts.append(", ".join(f"{name}: {bar.get_width():.0f}" for name, bar in bars))
        elif isinstance(drawn, ErrorbarContainer) and drawn.lines[0] is not None:
            points: Any = drawn.lines[0].get_xydata()
            label = _plain(drawn.get_label() or "_")
            values = ", ".join(f"{y:.0f} at {round(x, 1):g}" for x, y in points)
            parts.append(values if label.startswith("_") else f"{label}: {values}")
    if not axes.containers and (
        lines := [e for e in axes.lines if len(np.array(e.get_xydata())) > 1]
    ):
        heights = np.concatenate([np.array(each.get_ydata(), float) for each in lines])
        parts.append(f"The lines run between {heights.min():.3g} and {heights.max():.3g}")
    return ". ".join([*parts, *[f"The horizontal axis is: {across}"] * bool(across)]) + "."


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


def _plain(text: str) -> str:
    return re.sub(r"\\mathrm|[${}]", "", text)
