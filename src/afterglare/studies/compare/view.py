"""The section of `compare` and `ablate`."""

from dataclasses import replace

from afterglare.report.blocks import Block, Heading, Note, Section
from afterglare.report.tables import Cell, Table, difference_cell, rate_cell
from afterglare.stats import SIGNIFICANCE, Rate
from afterglare.studies.compare.summary import ComparisonSummary, PairedTest, SuiteRow
from afterglare.studies.success_view import LABELS


def comparison_section(title: str, summary: ComparisonSummary) -> Section:
    rates = Note(
        "With 95% Wilson intervals and, where there is a wrong colour to grasp, how many of the "
        "failures did."
    )
    tests = Note(
        "Paired by task and initial state. A difference is bold where McNemar's exact test holds "
        "after Holm's correction for the whole table. The 95% intervals are not corrected."
    )
    origins = [Note(f"{run}: {origin}", shown="both") for run, origin in summary.origins.items()]
    blocks: list[Block] = [Heading("Success"), runs_table(summary), rates, *origins]
    return Section(title, [*blocks, Heading("Paired differences"), holm_table(summary), tests])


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
    return Table("success", ["Suite", "Condition", *summary.runs, "n"], rows)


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
    return Table("differences", ["Suite", "Condition", "Runs", "Points", "Exact p", "Holm p"], rows)


def _condition_cell(row: SuiteRow | PairedTest) -> Cell:
    return Cell(" ".join(filter(None, [LABELS[row.condition], row.attack])))
