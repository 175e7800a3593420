"""A page on the terminal: its main tables, and then its sentences."""

import re

import rich.box
import rich.table
from rich.console import Console

from afterglare.report.answers import in_a_sentence
from afterglare.report.blocks import Note, Page, flattened
from afterglare.report.tables import Table
from afterglare.runs.folder import REPORT_FILE

# Wide enough that no figure is ever cut short.
_console = Console(markup=False, emoji=False, highlight=False, width=100_000)


def print_page(page: Page) -> None:
    sentences = []
    parts = [each for each in page.parts if each.is_headline or not page.is_overview]
    for block in (each for part in parts for each in flattened(part.section.blocks)):
        if isinstance(block, Table) and block.shown != "page":
            print_table(block)
        elif isinstance(block, Note) and block.shown != "page":
            sentences.append(block.text)
    if page.is_overview:
        _print_answers(page)
    gates, report = (each.text for each in page.gates), page.folder.path / REPORT_FILE
    print(*sentences, *page.warnings(), *gates, f"Report: {report}", sep="\n")


def _print_answers(page: Page) -> None:
    for each in page.answers.values():
        _console.print(f"{each.question} {each.answer}", style="bold")
        figure = f"{in_a_sentence(each.effect, each.measure)}." if each.effect.n else ""
        print(*(f"    {line}" for line in (figure, each.basis) if line), sep="\n")
    for why, names in page.skipped.items():
        print(f"Skipped: {', '.join(names)}. {why}")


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
