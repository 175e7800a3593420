"""The rows of a CSV or xlsx file of trials."""

import csv
import io
import unicodedata
import warnings
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from afterglare.errors import InputError
from afterglare.studies.trials.sheets.columns import (
    HEADER_WITHIN,
    LABELS,
    Headings,
    Row,
    usual_width,
)
from afterglare.studies.trials.sheets.words import letters, quoted

_SEPARATORS = ",;\t|"

_LARGEST_FILE = 20 * 2**20
_LARGEST_UNPACKED = 200 * 2**20
_MOST_ROWS = 200_000
_MOST_COLUMNS = 100


@dataclass(frozen=True)
class Grid:
    """`name` is what messages call it."""

    name: str
    rows: list[Row]
    notes: list[str] = field(default_factory=list)


def read_page(path: Path, headings: Headings, sheet: str | None, encoding: str | None) -> Grid:
    if not path.is_file():
        raise InputError(f"{path} does not exist. Name a CSV or xlsx file with a row a trial.")
    if path.stat().st_size > _LARGEST_FILE:
        raise InputError(f"{path} is over the limit of {_LARGEST_FILE // 2**20} MiB. Split it.")
    if zipfile.is_zipfile(path):
        return _workbook_page(path, headings, sheet)
    return Grid(str(path), _text_rows(path, headings, encoding))


def _text_rows(path: Path, headings: Headings, encoding: str | None) -> list[Row]:
    try:
        text = path.read_text(encoding=encoding or "utf-8-sig")
    except UnicodeError:
        raise InputError(
            f"{path} is not {encoding or 'UTF-8'} text. Name its encoding with --encoding, such "
            "as cp1252, gbk, shift_jis or utf-16, or save it as xlsx or as CSV in UTF-8."
        ) from None
    except LookupError:
        raise InputError(
            f"{encoding!r} is no text encoding. Give --encoding one such as cp1252, gbk or utf-16."
        ) from None

    def rows(separator: str, strict: bool = False) -> Iterator[Row]:
        lines = io.StringIO(text)
        cells = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
        return _tidy(cells, path)

    def fit(separator: str) -> tuple[int, int]:
        top = list(islice(rows(separator), HEADER_WITHIN))
        return max((len(headings.columns(row)) for row in top), default=0), usual_width(top)

    try:
        # Strictly, or a quote left open would swallow the trials after it.
        return list(rows(max(_SEPARATORS, key=fit), strict=True))
    except csv.Error as error:
        raise InputError(f"{path} is not readable as CSV ({error}). Check its quotes.") from None


def _workbook_page(path: Path, headings: Headings, sheet: str | None) -> Grid:
    import openpyxl

    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > _LARGEST_UNPACKED:
                limit = _LARGEST_UNPACKED // 2**20
                raise InputError(f"{path} unpacks to over the limit of {limit} MiB. Split it.")
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)

            def rows(title: str) -> Iterator[Row]:
                book[title].reset_dimensions()  # Some programs write a wrong size.
                return _tidy(book[title].iter_rows(values_only=True), path)

            titles = [page.title for page in book.worksheets]
            tops = {title: list(islice(rows(title), HEADER_WITHIN)) for title in titles}
            title, notes = (
                (_named_sheet(titles, sheet, path), [])
                if sheet
                else _sheet_of_trials(tops, headings, path)
            )
            return Grid(f"{path} (sheet {title!r})", list(rows(title)), notes)
    except InputError:
        raise
    except Exception as error:  # The zip, XML and workbook layers each have their own.
        raise InputError(f"{path} is damaged or is no xlsx file. Save it again as one.") from error


def _named_sheet(titles: list[str], sheet: str, path: Path) -> str:
    alike = [sheet] if sheet in titles else [t for t in titles if letters(t) == letters(sheet)]
    if len(alike) != 1:
        raise InputError(f"{path} has no sheet {sheet!r}. Give --sheet one of {quoted(titles)}.")
    return alike[0]


def _sheet_of_trials(
    tops: dict[str, list[Row]], headings: Headings, path: Path
) -> tuple[str, list[str]]:
    """Its title, and a note of the sheets passed over. A summary or a legend lacks some label."""
    tables = {
        title: headings.columns(top[header])
        for title, top in tops.items()
        if (header := headings.find_header(top)) is not None
    }
    if not tables:
        return max(tops, key=lambda title: sum(map(any, tops[title]))), []
    chosen = [title for title in tables if tables[title].keys() >= {*LABELS}] or list(tables)
    if len(chosen) > 1:
        raise InputError(f"{path} has trials on {quoted(chosen)}. Choose one with --sheet.")
    others = quoted(title for title in tables if title != chosen[0])
    note = f"Only the sheet {chosen[0]!r} is read, and not {others}. --sheet chooses another."
    return chosen[0], [note] if others else []


def _tidy(rows: Iterable[Sequence[object]], path: Path) -> Iterator[Row]:
    for count, row in enumerate(rows, 1):
        if count > _MOST_ROWS:
            raise InputError(f"{path} is over the limit of {_MOST_ROWS:,} rows. Split it.")
        cells = ["" if cell is None else _plain(str(cell)) for cell in row[:_MOST_COLUMNS]]
        while cells and not cells[-1]:
            cells.pop()
        yield cells


def _plain(text: str) -> str:
    spaced = " ".join(unicodedata.normalize("NFKC", text).split())
    return spaced if spaced.isprintable() else "".join(filter(str.isprintable, spaced)).strip()
