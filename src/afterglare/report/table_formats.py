"""A table as CSV, Markdown and LaTeX. In each, a user's text stays text."""

import csv
import io
import re
import textwrap
from collections.abc import Callable

from afterglare.report.tables import SYMBOL, Cell, Table

_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?(e[+-]?\d+)?%?")
_FORMULA_STARTS = ("=", "+", "-", "@")
_NO_VALUE = ("-", "n/a")
_MARKDOWN_SPECIALS = re.compile(r"[\\`*_\[\]<>|&$~]")
# In LaTeX, longer text is wrapped, so that a table need not shrink to fit an article's line.
_CELL_LETTERS, _HEADING_LETTERS = 24, 10
_LINE_EMS, _NARROWEST_EMS = 37, 7
_LATEX = str.maketrans(
    {char: f"\\{char}" for char in "#$%&_{}"}
    # After a row's end, [ and * would be read as its options.
    | {char: f"{{{char}}}" for char in "[*"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "±": r"$\pm$",
        "°": r"$^\circ$",
    }
)


def as_csv(table: Table) -> str:
    """Plain numbers, with each interval's ends and each remark in columns of their own."""
    columns: list[list[str]] = []
    for at, name in enumerate(table.header):
        cells = [row[at] for row in table.rows]
        is_percent = any(_NUMBER.fullmatch(c.text) and c.text.endswith("%") for c in cells)
        heading = f"{name} (%)" if is_percent else name
        columns.append([_inert(heading), *(_value(cell.text) for cell in cells)])
        for end, side in enumerate(("low", "high") if any(c.bounds for c in cells) else ()):
            ends = (_value(cell.bounds[end]) if cell.bounds else "" for cell in cells)
            columns.append([_inert(f"{name} {side}"), *ends])
        if any(cell.remark for cell in cells):
            columns.append([_inert(f"{name} note"), *(_inert(cell.remark) for cell in cells)])
    text = io.StringIO()
    csv.writer(text).writerows(zip(*columns, strict=True))
    return "\ufeff" + text.getvalue()  # Or Excel would misread ± and °.


def as_markdown(table: Table) -> str:
    def escaped(text: str) -> str:
        return _MARKDOWN_SPECIALS.sub(r"\\\g<0>", _one_line(text))

    def cell(each: Cell) -> str:
        text = f"**{escaped(each.text)}**" if each.conclusive else escaped(each.text)
        return f"{text} ({escaped(each.small_print)})" if each.small_print else text

    rule = [":--" if is_text else "--:" for is_text in table.text_columns()]
    lines = [map(escaped, table.header), rule, *(map(cell, row) for row in table.rows)]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def as_latex(table: Table) -> str:
    sides = ["l" if is_text else "r" for is_text in table.text_columns()]
    widths = _wrapped_widths(table)

    def escaped(text: str) -> str:
        if symbol := SYMBOL.fullmatch(text):
            return rf"$E_\mathrm{{{symbol[1]}}}$"
        return _one_line(text).translate(_LATEX)

    def cell(each: Cell, side: str, width: float | None) -> str:
        text = rf"\textbf{{{escaped(each.text)}}}" if each.conclusive else escaped(each.text)
        below = rf"{{\scriptsize {escaped(each.small_print)}}}"
        if width:
            lines = text + rf"\par{below}" * bool(each.small_print)
            return rf"\parbox[t]{{{width:.1f}em}}{{\raggedright\strut {lines}\strut}}"
        if not each.small_print:
            return text
        return _stacked(rf"{text}\\[-3pt]{below}", side)

    def heading(text: str, side: str, width: float | None) -> str:
        stacked = textwrap.wrap(text, _HEADING_LETTERS, break_long_words=False)
        if width or not stacked[1:]:
            return cell(Cell(text), side, width)
        return _stacked(r"\\".join(map(escaped, stacked)), side)

    lines = [
        r"% Needs \usepackage{booktabs, graphicx}. It shrinks only if it is wider than the line.",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{''.join(sides)}}}",
        r"\toprule",
        " & ".join(map(heading, table.header, sides, widths)) + r" \\",
        r"\midrule",
        *(" & ".join(map(cell, row, sides, widths)) + r" \\" for row in table.rows),
        r"\bottomrule",
        r"\end{tabular}}",
    ]
    return "\n".join(lines) + "\n"


FORMATS: dict[str, Callable[[Table], str]] = {"csv": as_csv, "md": as_markdown, "tex": as_latex}


def _stacked(lines: str, side: str) -> str:
    return rf"\begin{{tabular}}[t]{{@{{}}{side}@{{}}}}{lines}\end{{tabular}}"


def _wrapped_widths(table: Table) -> list[float | None]:
    """In ems, for the columns of long text. They share what the others leave of a line."""
    columns = [[row[at] for row in table.rows] for at in range(len(table.header))]
    letters = [
        max((max(len(c.text), 0.7 * len(c.small_print)) for c in e), default=0) for e in columns
    ]
    shares = [each**0.5 * (each > _CELL_LETTERS) for each in letters]
    # A letter is half an em wide, and 1.2 em lie between two columns.
    taken = sum(1.2 + each / 2 * (not share) for each, share in zip(letters, shares, strict=True))
    return [
        max((_LINE_EMS - taken) * share / sum(shares), _NARROWEST_EMS) if share else None
        for share in shares
    ]


def _value(text: str) -> str:
    if _NUMBER.fullmatch(text):
        return text.strip("+%")
    return "" if text in _NO_VALUE else _inert(text)


def _inert(text: str) -> str:
    """A spreadsheet takes an apostrophe to mean that no formula follows."""
    text = _one_line(text)
    return f"'{text}" if text.startswith(_FORMULA_STARTS) else text


def _one_line(text: str) -> str:
    return " ".join(text.split())
