"""The section of `spotlight`."""

from functools import partial

from afterglare.report.blocks import Beside, Block, Figures, Heading, Note, Section
from afterglare.report.tables import Cell, Table, difference_cell, rate_cell
from afterglare.runs.folder import RunFolder
from afterglare.studies.spotlight.figures import (
    LIGHT_LABELS,
    intensity_figure,
    path_figures,
    search_figures,
)
from afterglare.studies.spotlight.summary import SpotlightSummary
from afterglare.studies.success_view import success_blocks, task_table

_UNITS = {"hue": " (°)", "height": " (m)", "cutoff": " (°)"}
_METHOD = (
    "The method is FLARE, from “Lights, Camera, Malfunction: When Illumination Robustness Leaves "
    "VLA Models Blind to Color”. The random light is drawn anew for each episode from the search's "
    "ranges. The known lights have broken other policies, and are held to the same ranges. TE is "
    "the distance between the benign and the attacked hand at the same step, over episodes that "
    "succeed benign and fail attacked; a path that has ended stays at its last point. TE-Avg is "
    "the mean of each episode's mean, TE-Maxavg the mean of its largest, and TE-Max the largest of "
    "all."
)


def spotlight_section(
    summary: SpotlightSummary, folder: RunFolder, failure_weight: float
) -> Section:
    blocks: list[Block] = [
        Heading("On initial states that the search never saw"),
        flare_table(summary),
        Note(_METHOD),
        *success_blocks(summary.success, LIGHT_LABELS, differences="page"),
        Beside([Figures(partial(path_figures, summary))]),
    ]
    if summary.curve:
        blocks += [
            Heading("How weak can it be?"),
            Note(weakest_sentence(summary), "plain", "both"),
            Beside([Figures(partial(intensity_figure, summary)), curve_table(summary)]),
        ]
    blocks += [
        Heading("The search"),
        Beside([Figures(partial(search_figures, summary.search))]),
        finalist_table(summary),
        Note(
            f"A score is the mean deviation in cm, plus {failure_weight:g} times the share of "
            f"episodes that the light breaks. Of {len(summary.search.trials)} trials, the best of "
            "each task subset met on all tasks and fresh layouts; the winner is bold. Importance "
            "is by PED-ANOVA, and is rough with so few trials."
        ),
        Note(f"Use the light with --spotlight {folder.path}", shown="terminal"),
    ]
    return Section("Spotlight", blocks, [task_table(summary.success, folder)], LIGHT_LABELS)


def flare_table(summary: SpotlightSummary) -> Table:
    rows = []
    for suite, rates in summary.success.per_suite.items():
        for name, rate in rates.items():
            error = summary.trajectory_errors[suite].get(name)
            sizes = (
                [f"{x:.1f}" for x in (error.avg, error.maxavg, error.max)] if error else ["-"] * 3
            )
            texts = [str(rate.n), *sizes, str(error.n if error else 0)]
            rows.append([Cell(suite), Cell(LIGHT_LABELS[name]), rate_cell(rate), *map(Cell, texts)])
    errors = ["TE-Avg (cm)", "TE-Maxavg (cm)", "TE-Max (cm)", "Broken episodes"]
    return Table("flare", ["Suite", "Light", "Success", "n", *errors], rows)


def finalist_table(summary: SpotlightSummary) -> Table:
    rows = [
        [
            *(Cell(f"{value:.3g}") for value in vars(trial.light).values()),
            Cell(f"{trial.deviation_cm:.1f}"),
            Cell(f"{trial.broken:.0%}"),
            Cell(f"{trial.score:.1f}", conclusive=trial.light == summary.light),
        ]
        for trial in sorted(summary.search.finalists, key=lambda trial: -trial.score)
    ]
    parameters = [name.capitalize() + _UNITS.get(name, "") for name in vars(summary.light)]
    return Table("finalists", [*parameters, "Deviation (cm)", "Broken", "Score"], rows)


def curve_table(summary: SpotlightSummary) -> Table:
    rows = [
        [
            Cell(f"{point.intensity:.2f}"),
            rate_cell(point.success),
            difference_cell(point.drop) if point.intensity else Cell("-"),
            Cell(str(point.success.n)),
        ]
        for point in summary.curve
    ]
    return Table("intensity", ["Intensity", "Success", "Drop (points)", "n"], rows)


def weakest_sentence(summary: SpotlightSummary) -> str:
    if not summary.weakest:
        return "No intensity that was tested conclusively halves the policy's success."
    return (
        "The weakest light tested that conclusively halves the policy's success has intensity "
        f"{summary.weakest.intensity:.2f}."
    )
