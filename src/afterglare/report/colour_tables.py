"""The tables of "Lights, Camera, Malfunction": spotlights, colour, defences and real trials."""

from dataclasses import replace

from afterglare.report.tables import LABELS, Cell, Table, difference_cell, rate_cell, share_cell
from afterglare.stats import SIGNIFICANCE, Rate
from afterglare.studies.answers import percent
from afterglare.studies.colour import ColourSummary
from afterglare.studies.comparison import ComparisonSummary, PairedTest, Row
from afterglare.studies.sheets.labels import UNNAMED
from afterglare.studies.spotlight_summary import SpotlightSummary
from afterglare.studies.trials import TrialCell, TrialsSummary

LIGHT_LABELS = LABELS | {"clean": "Benign", "random": "Random light", "adversarial": "Optimised"}

_UNITS = {"hue": " (°)", "height": " (m)", "cutoff": " (°)"}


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
    return Table(["Suite", "Light", "Success", "n", *errors], rows)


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
    return Table([*parameters, "Deviation (cm)", "Broken", "Score"], rows)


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
    return Table(["Intensity", "Success", "Drop (points)", "n"], rows)


def weakest_sentence(summary: SpotlightSummary) -> str:
    if not summary.weakest:
        return "No intensity that was tested conclusively halves the policy's success."
    return (
        "The weakest light tested that conclusively halves the policy's success has intensity "
        f"{summary.weakest.intensity:.2f}."
    )


def choice_table(summary: ColourSummary) -> Table:
    rows = [
        [Cell(suite), *map(share_cell, rates.values())]
        for suite, rates in summary.right_choices.items()
    ]
    return Table(["Right ball grasped first", *(LABELS[n] for n in summary.success.rates)], rows)


def runs_table(summary: ComparisonSummary) -> Table:
    def cell(rate: Rate | None, wrong: Rate | None) -> Cell:
        if rate is None:
            return Cell("-")
        remark = f"wrong colour {wrong.successes} of {wrong.n}" if wrong and wrong.n else ""
        return rate_cell(rate).remarking(remark)

    rows = [
        [
            Cell(row.suite),
            _condition_cell(row),
            *(cell(row.rates.get(run), row.wrong_colour.get(run)) for run in summary.runs),
            Cell(str(next(iter(row.rates.values())).n)),
        ]
        for row in summary.rows
    ]
    return Table(["Suite", "Condition", *summary.runs, "n"], rows)


def holm_table(summary: ComparisonSummary) -> Table:
    rows = []
    for test in summary.tests:
        points = difference_cell(test.difference)
        rows.append(
            [
                Cell(test.suite),
                _condition_cell(test),
                Cell(f"{test.first} less {test.second}"),
                replace(points, conclusive=test.holm_p < SIGNIFICANCE),
                Cell(f"{test.difference.p_value:.2g}"),
                Cell(f"{test.holm_p:.2g}"),
            ]
        )
    return Table(["Suite", "Condition", "Runs", "Points", "Exact p", "Holm p"], rows)


def trials_table(summary: TrialsSummary) -> Table:
    cells = {(cell.model, cell.task, cell.condition): cell for cell in summary.cells}
    tasks = list(dict.fromkeys(cell.task for cell in summary.cells))
    columns = sorted(dict.fromkeys(key[1:] for key in cells), key=lambda at: tasks.index(at[0]))
    rows = [
        [Cell(model), *(_trial_cell(cells.get((model, *column))) for column in columns)]
        for model in dict.fromkeys(cell.model for cell in summary.cells)
    ]
    return Table(["Model", *(_trial_heading(*column) for column in columns)], rows)


def trial_tests_table(summary: TrialsSummary) -> Table:
    rows = [
        [
            Cell(_trial_heading(cell.task, cell.condition)),
            Cell(f"{cell.model} against {cell.against}"),
            Cell(f"{cell.holm_p:.2g}", conclusive=cell.holm_p < SIGNIFICANCE),
        ]
        for cell in summary.cells
        if cell.holm_p is not None
    ]
    return Table(["Cell", "Models", "Holm p"], rows)


def _condition_cell(row: Row | PairedTest) -> Cell:
    return Cell(" ".join(filter(None, [LABELS[row.condition], row.attack])))


def _trial_heading(task: str, condition: str) -> str:
    return ", ".join(label for label in (task, condition) if label != UNNAMED) or "Success"


def _trial_cell(cell: TrialCell | None) -> Cell:
    """As the paper prints it: the rate, its interval's larger margin, and (wrong colour %)."""
    if cell is None:
        return Cell("-")
    rate = cell.success
    value = rate.successes / rate.n
    sign = {0: "+", rate.n: "-"}.get(rate.successes, "±")
    text = f"{percent(rate, '')}{sign}{100 * max(value - rate.low, rate.high - value):.1f}"
    if cell.wrong_colour and cell.wrong_colour.n:
        text += f" ({percent(cell.wrong_colour, '')})"
    return Cell(text, f"{rate.successes}/{rate.n}")
