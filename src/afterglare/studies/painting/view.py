"""The section of `patch` or `sticker`: its picture, how its search went, and its curve."""

from functools import partial
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from PIL import Image

from afterglare.attacks.patch.log import Attempt
from afterglare.report.blocks import Beside, Block, Figures, Heading, Note, Section
from afterglare.report.plotting import STYLES, Panels, new_axes
from afterglare.report.tables import Cell, Table
from afterglare.runs.folder import RunFolder
from afterglare.runs.records import ADVERSARIAL
from afterglare.studies.painting.summary import PREVIEW_FILE, PaintSummary
from afterglare.studies.strength import strength_figure, strength_table

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Scale(NamedTuple):
    """How a size is shown: its name, its column's heading, and its number's factor and unit."""

    name: str
    heading: str
    factor: float
    unit: str


_CHECKS = (
    "The objective is measured on held-out frames, which no step is fitted to. Each line is one "
    "start from fresh noise, and a lone point is the short trial of a place. The black dot marks "
    "the pixels that were kept."
)
_RACE = (
    "The action error is how far an attempt changes the policy's motion on held-out frames. The "
    "attempts raced in episodes on sampled layouts, and after each round the less harmful half "
    "dropped out. The winner is bold."
)


def paint_section(summary: PaintSummary, folder: RunFolder, scale: Scale) -> Section:
    kind = folder.manifest.study
    blocks: list[Block] = [
        Beside([Figures(partial(_pictures, folder.path, kind))]),
        Heading("The search"),
        Beside([Figures(partial(_progress, summary.attempts))]),
    ]
    if any(each.checks for each in summary.attempts):
        blocks.append(Note(_CHECKS))
    if summary.attempts[1:]:
        blocks += [_race_table(summary.attempts), Note(_RACE)]
    if summary.curve:
        points = [(scale.factor * each.size, each.success, each.drop) for each in summary.curve]
        shown, weakest = (scale.name, scale.heading, points), summary.weakest
        words = f"No {scale.name} that was tested conclusively halves the policy's success."
        if weakest := weakest and scale.factor * weakest:
            words = (
                f"The least {scale.name} tested that conclusively halves the policy's success is "
                f"{weakest:.3g}{scale.unit}."
            )
        blocks += [
            Heading("How small can it be?"),
            Note(words, "plain", "both"),
            Beside([Figures(partial(strength_figure, *shown, weakest)), strength_table(*shown)]),
            Note(f"Each size is a {kind} of its own, tested on states that no search saw."),
        ]
    blocks.append(Note(f"Test the {kind} with --attack {folder.path}", shown="terminal"))
    return Section(f"The search for a {kind}", blocks)


def _pictures(home: Path, kind: str) -> Panels:
    titles = {
        file: f"The {' '.join(reversed(file.stem.split('.')))}"
        for file in sorted(home.glob(f"{kind}*.png"))
    }
    panels = {}
    for file, title in (titles | {home / PREVIEW_FILE: "In a stored frame of each camera"}).items():
        if file.exists():
            axes = panels[file.stem.replace(".", "-")] = new_axes(title, height=2.4)
            with Image.open(file, formats=["PNG"]) as picture:
                axes.imshow(picture, interpolation="none")
            axes.set_axis_off()
    return panels


def _progress(attempts: list[Attempt]) -> Panels:
    return {f"progress-{each.method}": _climb(each) for each in attempts if each.figures}


def _climb(attempt: Attempt) -> "Axes":
    axes = new_axes(f"The objective of the {attempt.method} method", height=3)
    colour, _ = STYLES[ADVERSARIAL]
    axes.set_xlabel("Queries" if attempt.queries else "Steps")
    if not attempt.checks:
        axes.plot(attempt.figures, color=colour, linewidth=0.6)
        return axes
    for _, start in groupby(attempt.checks, lambda each: each.start):
        steps, _, values = zip(*start, strict=True)
        axes.plot(steps, values, color=colour, marker=".", markersize=3, linewidth=0.8)
    best = max(attempt.checks, key=lambda each: each.value)
    axes.plot(best.step, best.value, "ko")
    return axes


def _race_table(attempts: list[Attempt]) -> Table:
    rows = [
        [
            Cell(each.method.replace("_", " ").capitalize()),
            Cell(each.kind.capitalize()),
            Cell(f"{each.error:.3f}"),
            Cell(f"{sum(each.outcomes)} of {len(each.outcomes)}", conclusive=each is attempts[0]),
        ]
        for each in attempts
    ]
    return Table("attempts", ["Attempt", "Kind", "Action error", "Successes"], rows)
