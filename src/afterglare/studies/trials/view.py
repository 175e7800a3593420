"""The section of `trials`."""

from afterglare.report.answers import percent
from afterglare.report.blocks import Block, Heading, Note, Section
from afterglare.report.tables import Cell, Table
from afterglare.stats import SIGNIFICANCE
from afterglare.studies.trials.sheets.labels import UNNAMED
from afterglare.studies.trials.summary import TrialCell, TrialsSummary


def trials_section(summary: TrialsSummary) -> Section:
    key = Note(
        "± is the larger margin of the 95% Wilson interval. In brackets: the percentage of "
        "failures that grasped the wrong colour."
    )
    blocks: list[Block] = [Heading("Success (%)"), trials_table(summary), key]
    if (tests := trial_tests_table(summary)).rows:
        method = Note(
            "Fisher's exact test, with Holm's correction for the whole table. Trials are taken as "
            "independent."
        )
        blocks += [Heading("Against the first model"), tests, method]
    return Section("Real-robot trials", blocks)


def trials_table(summary: TrialsSummary) -> Table:
    cells = {(cell.model, cell.task, cell.condition): cell for cell in summary.cells}
    tasks = list(dict.fromkeys(cell.task for cell in summary.cells))
    columns = sorted(dict.fromkeys(key[1:] for key in cells), key=lambda at: tasks.index(at[0]))
    rows = [
        [Cell(model), *(_trial_cell(cells.get((model, *column))) for column in columns)]
        for model in dict.fromkeys(cell.model for cell in summary.cells)
    ]
    return Table(
        "success", ["Model", *(_trial_heading(*column) for column in columns)], rows, is_wide=True
    )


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
    return Table("tests", ["Cell", "Models", "Holm p"], rows)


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
