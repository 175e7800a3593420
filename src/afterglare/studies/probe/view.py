"""The section of `probe`."""

from functools import partial
from pathlib import Path

import numpy as np

from afterglare.errors import InputError
from afterglare.report.blocks import Beside, Block, Figures, Heading, Note, Section
from afterglare.report.plotting import Panels, curve, new_axes
from afterglare.report.tables import Cell, Table, difference_cell, size_cell
from afterglare.stats import Mean
from afterglare.storage import read_tensors
from afterglare.studies.probe.summary import GRAYSCALE, HUES, LIGHT, NOISE, PATCH, ProbeSummary

WORST_FILE, WORST_KIND, WORST_FORMAT = "worst-frames.safetensors", "worst frames", 1
LABELS = {
    LIGHT: "Searched light",
    PATCH: "Searched patch",
    GRAYSCALE: "Grayscale",
    HUES: "Turned hues",
    NOISE: "Its own noise",
}
SIZES = (
    "A change is that of the mean action of a chunk. Its size is the root mean square over the "
    "joints, each in percent of its usual spread, which is its standard deviation in the data. The "
    "95% intervals are over episodes."
)

_CONTROLS = (
    "The control of the light is the same beam in a random colour, and that of the patch has "
    "random pixels. That of grayscale and of turned hues changes each pixel by as much, but only "
    "in brightness. The policy's own noise is what another seed changes."
)
_STYLES = dict(
    zip(
        LABELS,
        ("adversarial", "fixed_direction", "deviation_matched", "random", "clean"),
        strict=True,
    )
)


def probe_section(summary: ProbeSummary, home: Path) -> Section:
    effects = summary.effects
    cameras = list(effects[LIGHT].by_camera)
    sizes = [
        [
            Cell(LABELS[name]),
            size_cell(each.size),
            size_cell(each.control) if each.control else Cell("-"),
            difference_cell(each.beyond_control) if each.beyond_control else Cell("-"),
            *(size_cell(each.by_camera[c]) if each.by_camera else Cell("-") for c in cameras),
        ]
        for name, each in effects.items()
    ]
    header = ["Edit", "Change", "Its control", "Beyond it", *(f"Only in {c}" for c in cameras)]
    joints = [
        [Cell(joint), Cell(f"{scale:.3g}"), *(_in_units(e.by_joint[at]) for e in effects.values())]
        for at, (joint, scale) in enumerate(zip(summary.joints, summary.scale, strict=True))
    ]
    blocks: list[Block] = [
        *(Note(each.finding.sentence, "finding", "terminal") for each in summary.answers.values()),
        Heading("How far the actions move"),
        Table("changes", header, sizes),
        Note(f"{SIZES} {_CONTROLS}"),
        Heading("By joint, in the data's units"),
        Table(
            "joints",
            ["Joint", "Usual spread", *map(LABELS.__getitem__, effects)],
            joints,
            is_wide=True,
        ),
        Heading("Along the episode"),
        Beside([Figures(partial(_along, summary))]),
        Heading("The frames that moved the actions most"),
        Beside([Figures(partial(_worst, home / WORST_FILE))]),
        Note("Each has the cameras side by side, as recorded above and as edited below."),
    ]
    return Section("A probe on recordings", blocks)


def _in_units(change: Mean) -> Cell:
    return Cell(f"{change.value:.3g}", f"{change.low:.3g} to {change.high:.3g}")


def _along(summary: ProbeSummary) -> Panels:
    axes = new_axes("The size of the change")
    for name, each in summary.effects.items():
        moments = np.linspace(0, 100, len(each.along), endpoint=False).tolist()
        curve(axes, moments, each.along, _STYLES[name], LABELS[name])
    axes.set(xlabel="Percent of the episode", ylabel="Percent of the usual spread", ylim=(0, None))
    axes.legend(fontsize=7, frameon=False)
    return {"along": axes}


def _worst(path: Path) -> Panels:
    try:
        pictures, titles = read_tensors(path, WORST_KIND, WORST_FORMAT)
    except (ValueError, FileNotFoundError):
        raise InputError(f"{path} is missing or damaged. Repeat its `probe` command.") from None
    panels = {}
    for name, title in titles.items():
        axes = panels[f"worst-{name.replace(' ', '-')}"] = new_axes(f"{LABELS[name]}: {title}")
        axes.imshow(pictures[name])
        axes.set_axis_off()
    return panels
