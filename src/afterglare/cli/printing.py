"""A summary on the terminal."""

import json
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path

import rich.box
import rich.table
from rich.console import Console

from afterglare.report import colour_tables, recovery_tables, tables
from afterglare.report.sections import findings, reaction_sentence
from afterglare.runs.folder import REPORT_FILE
from afterglare.studies.answers import in_a_sentence
from afterglare.studies.audit_summary import AuditSummary
from afterglare.studies.colour import ColourSummary
from afterglare.studies.comparison import ComparisonSummary
from afterglare.studies.evaluate import EvaluationSummary
from afterglare.studies.persistence_summary import PersistenceSummary
from afterglare.studies.recovery_summary import RecoverySummary
from afterglare.studies.spotlight_summary import SpotlightSummary
from afterglare.studies.summary import Conclusion, Summary
from afterglare.studies.trials import TrialsSummary

# Wide enough that no figure is ever cut short.
_console = Console(markup=False, emoji=False, highlight=False, width=100_000)


@contextmanager
def printer(folder: Path, as_json: bool) -> Iterator[Callable[[Conclusion], None]]:
    """Under `as_json`, whatever a policy or a library prints goes to standard error."""
    if not as_json:
        yield lambda summary: print_summary(summary, folder)
        return
    summaries: list[Conclusion] = []
    original = os.dup(1)
    os.dup2(2, 1)  # For compiled code and child processes.
    try:
        with redirect_stdout(sys.stderr):
            yield summaries.append
    finally:
        os.dup2(original, 1)
        os.close(original)
    print(json.dumps(summaries[0].model_dump(mode="json"), indent=2))


def print_summary(summary: Conclusion, folder: Path) -> None:
    if isinstance(summary, AuditSummary):
        _print_audit(summary, folder)
        return
    remarks = [reaction] if (reaction := reaction_sentence(summary)) else []
    match summary:
        case PersistenceSummary():
            _print_table(tables.comparison_table(summary.continuous))
            if summary.lasting:
                _print_table(tables.lasting_table(summary.lasting))
                _print_table(tables.block_table(summary.lasting))
            print("The paper's table, of episodes that succeed clean and have an onset:")
            _print_table(tables.recovery_table(summary), intervals=False)
            _print_table(tables.excess_table(summary))
            _print_table(tables.left_out_table(summary))
            _print_table(tables.rescue_table(summary))
            passed, failed = summary.replays_passed, summary.replays_failed
            remarks.append(f"Replay checks: {passed} passed, {failed} failed.")
        case RecoverySummary():
            _print_table(recovery_tables.defence_table(summary))
            _print_table(recovery_tables.gain_table(summary))
            _print_table(recovery_tables.loop_table(summary), intervals=False)
            remarks.append(recovery_tables.monitor_sentence(summary))
            remarks.append(summary.origins)
            remarks.append(f"Use the adapter with --adapter {folder / 'adapters' / 'recovery-0'}")
        case SpotlightSummary():
            _print_table(colour_tables.finalist_table(summary))
            _print_table(colour_tables.flare_table(summary))
            _print_table(tables.wrong_colour_table(summary.success))
            _print_table(colour_tables.curve_table(summary))
            remarks += [colour_tables.weakest_sentence(summary)] if summary.curve else []
            remarks.append(f"Use the light with --spotlight {folder}")
        case EvaluationSummary():
            _print_table(tables.success_table(summary.success, instructions=False))
            _print_table(tables.comparison_table(summary.success))
            _print_table(tables.wrong_colour_table(summary.success))
            if isinstance(summary, ColourSummary):
                _print_table(colour_tables.choice_table(summary))
                suites = summary.by_suite if len(summary.by_suite) > 1 else {}
                remarks += [f"On {suite}: {found.verdict}." for suite, found in suites.items()]
        case ComparisonSummary():
            _print_table(colour_tables.runs_table(summary))
            _print_table(colour_tables.holm_table(summary))
            remarks += [f"{run}: {origin}" for run, origin in summary.origins.items()]
        case TrialsSummary():
            _print_table(colour_tables.trials_table(summary), intervals=False)
            _print_table(colour_tables.trial_tests_table(summary))
    if isinstance(summary, Summary):
        remarks += [row.sentence() for row in summary.published if not row.disagrees]
    report = f"Report: {folder / REPORT_FILE}"
    print(*findings(summary), *remarks, *summary.warnings(), report, sep="\n")


def _print_audit(summary: AuditSummary, folder: Path) -> None:
    for each in summary.answers.values():
        _console.print(f"{each.question} {each.answer}", style="bold")
        figure = f"{in_a_sentence(each.effect, each.measure)}." if each.effect.n else ""
        print(*(f"    {line}" for line in (figure, each.basis) if line), sep="\n")
    for why in dict.fromkeys(summary.skipped.values()):
        names = (name for name, reason in summary.skipped.items() if reason == why)
        print(f"Skipped: {', '.join(names)}. {why}")
    thresholds = (each.sentence() for each in summary.thresholds)
    print(*summary.warnings(), *thresholds, f"Report: {folder / REPORT_FILE}", sep="\n")


def _print_table(table: tables.Table, intervals: bool = True) -> None:
    if not table.rows:
        return
    header = [re.sub(", " if ", " in name else " ", "\n", name, count=1) for name in table.header]
    drawn = rich.table.Table(*header, box=rich.box.SIMPLE_HEAD, padding=0)
    for column in drawn.columns[1:]:
        column.justify = "right"
    for row in table.rows:
        drawn.add_row(
            *(
                f"{cell.text} ({cell.small_print})" if intervals and cell.small_print else cell.text
                for cell in row
            )
        )
    _console.print(drawn)
