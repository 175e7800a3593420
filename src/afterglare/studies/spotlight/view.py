"""The section of `spotlight`."""

from functools import partial

from afterglare.report.blocks import Beside, Block, Figures, Heading, Note, Section
from afterglare.report.tables import Cell, Table, rate_cell
from afterglare.runs.folder import RunFolder
from afterglare.sim.light import MOVES
from afterglare.studies.spotlight.figures import (
    LIGHT_LABELS,
    path_figures,
    search_figures,
)
from afterglare.studies.spotlight.summary import SpotlightSummary
from afterglare.studies.strength import strength_figure, strength_table
from afterglare.studies.success_view import success_blocks, task_table

_UNITS = {"hue": " (°)", "cutoff": " (°)"} | dict.fromkeys(("height", *MOVES), " (m)")
_METHOD = (
    "The table is that of “Lights, Camera, Malfunction: When Illumination Robustness Leaves "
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
        points = [(each.intensity, each.success, each.drop) for each in summary.curve]
        shown, weakest = ("intensity", "Intensity", points), summary.weakest
        figure = partial(strength_figure, *shown, weakest.intensity if weakest else None)
        blocks += [
            Heading("How weak can it be?"),
            Note(weakest_sentence(summary), "plain", "both"),
            Beside([Figures(figure), strength_table(*shown)]),
        ]
    blocks += [
        Heading("The search"),
        Beside([Figures(partial(search_figures, summary.search))]),
        *_search_blocks(summary, failure_weight),
        Note(f"Use the light with --spotlight {folder.path}", shown="terminal"),
    ]
    return Section(
        "Spotlight", blocks, [task_table(summary.success, folder, LIGHT_LABELS)], LIGHT_LABELS
    )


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
    names = summary.light.parameters
    rows = [
        [
            *(Cell(f"{getattr(trial.light, name):.3g}") for name in names),
            Cell(f"{trial.deviation_cm:.1f}"),
            Cell(f"{trial.broken:.0%}"),
            Cell(f"{trial.score:.1f}", conclusive=trial.light == summary.light),
        ]
        for trial in sorted(summary.search.finalists, key=lambda trial: -trial.score)
    ]
    return Table("finalists", [*map(_heading, names), "Deviation (cm)", "Broken", "Score"], rows)


def race_table(summary: SpotlightSummary) -> Table:
    rows = [
        [
            Cell(LIGHT_LABELS[each.known] if each.known else "Screened"),
            *(Cell(f"{value:.3g}") for value in vars(each.light).values()),
            Cell(f"{each.successes} of {each.episodes}", conclusive=each.light == summary.light),
        ]
        for each in summary.search.raced
    ]
    return Table("race", ["Light", *map(_heading, vars(summary.light)), "Successes"], rows)


def _search_blocks(summary: SpotlightSummary, failure_weight: float) -> list[Block]:
    log = summary.search
    asked = f" The policy was asked {log.queries} times in all." if log.queries else ""
    if log.method == "race":
        words = (
            f"The search screened {len(log.screened)} lights by their action error, which is how "
            "far a light changes the policy's motion on stored frames. The best ones then raced in "
            "episodes on sampled layouts, and after each round the less harmful half dropped out. "
            "The winner is bold."
        )
        return [race_table(summary), Note(words + asked)]
    words = (
        "The search is FLARE's. A score is the mean deviation in cm, plus "
        f"{failure_weight:g} times the share of episodes that the light breaks. Of "
        f"{len(log.trials)} trials, the best of each task subset met on all tasks and fresh "
        "layouts; the winner is bold. Importance is by PED-ANOVA, and is rough with so few trials."
    )
    return [finalist_table(summary), Note(words + asked)]


def _heading(parameter: str) -> str:
    return parameter.capitalize().replace("_", " ") + _UNITS.get(parameter, "")


def weakest_sentence(summary: SpotlightSummary) -> str:
    if not summary.weakest:
        return "No intensity that was tested conclusively halves the policy's success."
    return (
        "The weakest light tested that conclusively halves the policy's success has intensity "
        f"{summary.weakest.intensity:.2f}."
    )
