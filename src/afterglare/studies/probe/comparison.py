"""Probes side by side, for `compare`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from pydantic import BaseModel

from afterglare.errors import InputError
from afterglare.report.answers import COLOUR
from afterglare.report.blocks import Block, Heading, Note, Section
from afterglare.report.summary import SUMMARY_FORMAT
from afterglare.report.tables import Cell, Table, difference_cell, size_cell
from afterglare.runs.folder import SUMMARY_FILE, RunFolder
from afterglare.stats import SIGNIFICANCE, Mean, holm, mean
from afterglare.storage import read_versioned
from afterglare.studies.probe.summary import NOISE, ProbeSummary
from afterglare.studies.probe.view import LABELS, SIZES

_OWN = "policy", "hardware"


class ProbeRow(BaseModel):
    """`beyond` is each size less the first row's, paired by episode. `holm_p` is of its test."""

    label: str
    sizes: dict[str, Mean]
    colour: str
    beyond: dict[str, Mean] = {}
    holm_p: dict[str, float] = {}


def compare_probes(folders: Sequence[RunFolder]) -> list[ProbeRow]:
    _require_alike(folders)
    remedy = "Repeat its `probe` command to finish it."
    found = [
        read_versioned(each.path / SUMMARY_FILE, ProbeSummary, SUMMARY_FORMAT, remedy)
        for each in folders
    ]
    names = [each.manifest.settings["policy"]["name"] for each in folders]
    rows: list[ProbeRow] = []
    for name, folder, summary in zip(names, folders, found, strict=True):
        if summary.episodes != found[0].episodes:
            raise InputError(f"{folder.path} scored other episodes. Give all the same --episodes.")
        beyond = {
            edit: mean(np.subtract(each.episodes, found[0].effects[edit].episodes))
            for edit, each in summary.effects.items()
            if rows and edit != NOISE
        }
        rows.append(
            ProbeRow(
                label=name if names.count(name) == 1 else f"{name} ({folder.path.resolve().name})",
                sizes={edit: each.size for edit, each in summary.effects.items()},
                colour=summary.answers[COLOUR].finding.verdict,
                beyond=beyond,
            )
        )
    corrected = iter(holm([each.p_value for row in rows for each in row.beyond.values()]))
    for row in rows:
        row.holm_p = {edit: next(corrected) for edit in row.beyond}
    return rows


def probes_section(rows: Sequence[ProbeRow]) -> Section:
    sizes = [[Cell(r.label), *map(size_cell, r.sizes.values()), Cell(r.colour)] for r in rows]
    header = ["Policy", *map(LABELS.__getitem__, rows[0].sizes)]
    blocks: list[Block] = [
        Heading("How far the actions move"),
        Table("changes", [*header, "Colour"], sizes),
        Note(f"{SIZES} Each row has a light and a patch of its own."),
    ]
    if differences := [[Cell(row.label), *_beyond(row.beyond, row.holm_p)] for row in rows[1:]]:
        caption = f"Less those of {rows[0].label}"
        blocks += [
            Heading(caption),
            Table("differences", header[:-1], differences, caption=caption),
            Note(
                "Paired by episode. A difference is bold where Student's test holds after Holm's "
                "correction for the whole table."
            ),
        ]
    return Section("Probes side by side", blocks)


def _beyond(differences: Mapping[str, Mean], holm_p: Mapping[str, float]) -> list[Cell]:
    return [
        replace(difference_cell(each), conclusive=holm_p[edit] < SIGNIFICANCE)
        for edit, each in differences.items()
    ]


def _require_alike(folders: Sequence[RunFolder]) -> None:
    first = folders[0].manifest.settings
    for each in folders:
        if each.manifest.study != "probe":
            raise InputError(
                f"{each.path} is no probe. Probes measure actions and other runs success, so "
                "compare each kind apart."
            )
        settings = each.manifest.settings
        if unlike := [key for key in first if key not in _OWN and settings[key] != first[key]]:
            raise InputError(
                f"{each.path} and {folders[0].path} differ in {', '.join(unlike)}. Probe every "
                "policy on the same data, with the same options."
            )
