"""A summary on the terminal."""

from pathlib import Path

import rich.box
import rich.table
from rich.console import Console

from afterglare.report import tables
from afterglare.report.page import REPORT_FILE
from afterglare.studies.evaluate import EvaluationSummary
from afterglare.studies.persistence_summary import PersistenceSummary
from afterglare.studies.summary import Summary

# Wide enough that no figure is ever cut short.
_console = Console(markup=False, highlight=False, width=200)


def print_summary(summary: Summary, folder: Path) -> None:
    if isinstance(summary, PersistenceSummary):
        _print_table(tables.recovery_table(summary), intervals=False)
        _print_table(tables.left_out_table(summary), intervals=False)
        print(f"Replay checks: {summary.replays_passed} passed, {summary.replays_failed} failed.")
    if isinstance(summary, EvaluationSummary):
        _print_table(tables.success_table(summary.success), intervals=True)
        _print_table(tables.comparison_table(summary.success), intervals=True)
    print(
        summary.finding.sentence, *summary.warnings(), f"Report: {folder / REPORT_FILE}", sep="\n"
    )


def _print_table(table: tables.Table, intervals: bool) -> None:
    if not table.rows:
        return
    header = [name.replace(" ", "\n", 1) for name in table.header]
    drawn = rich.table.Table(*header, box=rich.box.SIMPLE_HEAD, padding=0)
    for column in drawn.columns[1:]:
        column.justify = "right"
    for row in table.rows:
        drawn.add_row(
            *(
                f"{cell.text} ({cell.interval})" if intervals and cell.interval else cell.text
                for cell in row
            )
        )
    _console.print(drawn)
