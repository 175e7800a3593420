"""A page on the terminal: its main tables and their key, and last of all its findings."""

import re

import rich.box
import rich.table
from rich.console import Console

from afterglare.report.answers import in_a_sentence
from afterglare.report.blocks import Note, Page, flattened
from afterglare.report.glossary import terms_in
from afterglare.report.tables import Table
from afterglare.runs.folder import REPORT_FILE

# Wide enough that no figure is ever cut short.
_console = Console(markup=False, emoji=False, highlight=False, width=100_000)


def print_page(page: Page) -> None:
    parts = [each for each in page.parts if each.is_headline or not page.is_overview]
    blocks = [each for part in parts for each in flattened(part.section.blocks)]
    tables = [each for each in blocks if isinstance(each, Table) and each.shown != "page"]
    notes = [each for each in blocks if isinstance(each, Note) and each.shown != "page"]
    for table in tables:
        print_table(table)
    symbols = [e for e in terms_in(text for t in tables for text in t.texts()) if e.is_symbol]
    key = [f"{each.name}: {each.meaning}" for each in symbols]
    if any(cell.bounds for each in tables if not each.is_wide for row in each.rows for cell in row):
        key.append("Brackets give the 95% interval, in which the true figure very likely lies.")
    remarks = [each.text for each in notes if each.style != "finding"]
    report = f"Report: {page.folder.path / REPORT_FILE}"
    print(*key, *remarks, report, "", *page.warnings(), sep="\n")
    if page.is_overview:
        _print_answers(page)
    # A section opens with its main finding.
    findings = [each for each in notes if each.style == "finding"]
    main = len(page.answers) or 1
    for each in (*findings[main:], *findings[:main], *page.gates):
        print(each.text)


def _print_answers(page: Page) -> None:
    for why, names in page.skipped.items():
        print(f"Skipped: {', '.join(names)}. {why}")
    for each in page.answers.values():
        _console.print(f"{each.question} {each.answer}", style="bold")
        figure = f"{in_a_sentence(each.effect, each.measure)}." if each.effect.n else ""
        print(*(f"    {line}" for line in (figure, each.basis) if line), sep="\n")


def print_table(table: Table) -> None:
    if not table.rows:
        return
    if table.caption:
        print(table.caption)
    header = [re.sub(", " if ", " in name else " ", "\n", name, count=1) for name in table.header]
    drawn = rich.table.Table(*header, box=rich.box.SIMPLE_HEAD, padding=0)
    for column in drawn.columns[1:]:
        column.justify = "right"
    for row in table.rows:
        drawn.add_row(
            *(
                f"{cell.text} ({cell.small_print})"
                if cell.small_print and not table.is_wide
                else cell.text
                for cell in row
            )
        )
    _console.print(drawn)
