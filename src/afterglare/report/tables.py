"""A table of text, for the page, the terminal and the exports alike."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal

from afterglare.report.answers import Answer, bounds, is_vacuous, percent
from afterglare.stats import Difference, Estimate, Mean, Rate

Shown = Literal["page", "terminal", "both"]
# What is typeset with a subscript.
SYMBOL = re.compile(r"\bE_(fix|dev|occ)\b")


@dataclass(frozen=True)
class Cell:
    """`bounds` are the ends of a 95% interval, in percent or points.

    On the page, a cell with a `film` leads to the film of that name.
    """

    text: str
    remark: str = ""
    conclusive: bool = False
    bounds: tuple[str, str] | None = None
    film: str = ""

    def remarking(self, remark: str) -> "Cell":
        return replace(self, remark="; ".join(filter(None, [remark, self.remark])))

    @property
    def small_print(self) -> str:
        return "; ".join(filter(None, [" to ".join(self.bounds or ()), self.remark]))


@dataclass(frozen=True)
class Table:
    """`name` is that of its exports. One with no rows is left out.

    The terminal prints the `caption` above it, and leaves out the small print if it `is_wide`.
    """

    name: str
    header: list[str]
    rows: list[list[Cell]]
    shown: Shown = "both"
    is_wide: bool = False
    caption: str = ""

    def texts(self) -> list[str]:
        return (
            [*self.header, *(cell.text for row in self.rows for cell in row)] if self.rows else []
        )

    def text_columns(self) -> list[bool]:
        """They are set flush left, and figures flush right."""
        return [
            at == 0
            or all(row[at].text[:1].isalpha() and row[at].text != "n/a" for row in self.rows)
            for at in range(len(self.header))
        ]


def answer_table(policy: str, answers: Iterable[Answer]) -> Table:
    rows = [
        [
            Cell(policy),
            Cell(each.question, each.answer),
            effect_cell(each.effect),
            Cell(each.measure),
            Cell(str(each.effect.n)),
            Cell(each.basis or "-"),
        ]
        for each in answers
    ]
    return Table("answers", ["Policy", "Question", "Effect", "Which is", "n", "Basis"], rows)


def printed_answers(answers: Iterable[Answer]) -> Table:
    """Few enough columns for a page of an article."""
    rows = [
        [
            Cell(e.question),
            Cell(e.answer),
            effect_cell(e.effect),
            Cell(e.measure),
            Cell(str(e.effect.n)),
        ]
        for e in answers
    ]
    return Table("answers", ["Question", "Answer", "Effect", "Which is", "n"], rows)


def effect_cell(effect: Rate | Difference | Mean) -> Cell:
    return rate_cell(effect) if isinstance(effect, Rate) else difference_cell(effect)


def rate_cell(rate: Rate) -> Cell:
    return _cell(rate, "%")


def size_cell(size: Mean) -> Cell:
    return _cell(size, "%")


def share_cell(rate: Rate) -> Cell:
    """A rate whose count matters, since it is not that of the episodes."""
    return rate_cell(rate).remarking(f"{rate.successes} of {rate.n}")


def difference_cell(difference: Difference | Mean) -> Cell:
    return replace(_cell(difference, ""), conclusive=difference.sign != 0)


def _cell(measured: Estimate, unit: str) -> Cell:
    ends = f"{100 * measured.low:.1f}", f"{100 * measured.high:.1f}"
    is_measured = (measured.n and not is_vacuous(measured)) or measured.errors
    return Cell(percent(measured, unit), bounds(measured), bounds=ends if is_measured else None)
