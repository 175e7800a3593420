"""Reads a lab's sheet of real-robot trials, in the forms that people save one."""

import csv
import io
import re
import unicodedata
import warnings
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from charset_normalizer import from_bytes

from afterglare.errors import InputError

_HEADINGS = {
    "model": ("model", "policy", "method"),
    "task": ("task",),
    "condition": ("condition", "lighting", "attack"),
    "outcome": ("outcome", "result", "success"),
    "cause": ("cause", "failure cause", "cause of failure", "failure reason", "reason"),
    "base": ("base model",),
}
_LABELS = ("model", "task", "condition")
_OUTCOMES = (
    dict.fromkeys(("1", "yes", "y", "true", "success", "succeeded", "pass", "passed", "ok"), True)
    | dict.fromkeys(("0", "no", "n", "false", "failure", "fail", "failed"), False)
    | dict.fromkeys(("error", "aborted", "void"))
)
_SEPARATORS = ",;\t|"

_LARGEST_FILE = 20 * 2**20
_LARGEST_UNPACKED = 200 * 2**20
_MOST_ROWS = 200_000
_MOST_COLUMNS = 100
_HEADER_WITHIN = 50

_Row = list[str]


@dataclass(frozen=True)
class RobotTrial:
    """`success` is None for a trial that was void, which is no failure of the policy."""

    model: str
    task: str
    condition: str
    success: bool | None
    cause: str


def read_trials(path: Path, sheet: str | None = None) -> list[RobotTrial]:
    """Labels that differ only in case, spacing or a full stop are one, spelt as at first."""
    if not path.is_file():
        raise InputError(f"{path} does not exist. Name a CSV or xlsx file with a row a trial.")
    if path.stat().st_size > _LARGEST_FILE:
        raise InputError(f"{path} is over the limit of {_LARGEST_FILE // 2**20} MiB. Split it.")
    rows = _workbook_rows(path, sheet) if zipfile.is_zipfile(path) else _text_rows(path)
    header = _find_header(rows)
    if header is None:
        raise InputError(
            f"{path} has no header with model, task, condition and outcome in its first "
            f"{_HEADER_WITHIN} rows. Name the columns so, and save it as CSV or xlsx."
        )
    columns = _columns(rows[header])
    if twice := [name for name, places in columns.items() if len(places) > 1]:
        raise InputError(f"{path} has more than one column for the {twice[0]}. Keep one.")
    spellings: dict[tuple[str, str], str] = {}
    trials = []
    for number, row in enumerate(rows[header + 1 :], header + 2):
        if any(row) and row != rows[header]:
            cells = {name: "".join(row[at : at + 1]) for name, (at,) in columns.items()}
            trials.append(_trial(cells, spellings, f"Row {number} of {path}"))
    if not trials:
        raise InputError(f"{path} has no trial below its header. Add a row for each.")
    return trials


def words(text: str) -> str:
    """`text` without letter case or punctuation."""
    return " ".join(re.findall(r"[^\W_]+", text.casefold()))


def _trial(cells: dict[str, str], spellings: dict[tuple[str, str], str], place: str) -> RobotTrial:
    if empty := [name for name in (*_LABELS, "outcome") if not cells[name]]:
        raise InputError(f"{place} has no {empty[0]}. Fill it in, or delete the row.")
    outcome = cells["outcome"].casefold().rstrip(".")
    with suppress(ValueError):
        outcome = f"{float(outcome.replace(',', '.')):g}"
    if outcome not in _OUTCOMES:
        raise InputError(
            f"{place} has the outcome {cells['outcome']!r}. Write yes or no, 1 or 0, success or "
            "failure, or void for a trial that does not count."
        )
    cells["model"] = f"{cells.get('base', '')} {cells['model']}".strip()
    model, task, condition = (
        spellings.setdefault((name, cells[name].casefold().rstrip(".")), cells[name])
        for name in _LABELS
    )
    return RobotTrial(model, task, condition, _OUTCOMES[outcome], cells.get("cause", ""))


def _columns(row: _Row) -> dict[str, list[int]]:
    """Where each column is. "Outcome" wins over its other names, and "(1/0)" after it is a hint."""
    headings = [words(cell.split("(")[0]) for cell in row]
    found = {
        name: [at for at, heading in enumerate(headings) if heading in wanted]
        for name, aliases in _HEADINGS.items()
        for wanted in [(name,) if name in headings else aliases]
    }
    return {name: places for name, places in found.items() if places}


def _find_header(rows: Iterable[_Row]) -> int | None:
    top = enumerate(islice(rows, _HEADER_WITHIN))
    return next((at for at, row in top if {*_LABELS, "outcome"} <= _columns(row).keys()), None)


def _tidy(rows: Iterable[Sequence[object]], path: Path) -> Iterator[_Row]:
    for count, row in enumerate(rows, 1):
        if count > _MOST_ROWS:
            raise InputError(f"{path} is over the limit of {_MOST_ROWS:,} rows. Split it.")
        yield ["" if cell is None else _plain(str(cell)) for cell in row[:_MOST_COLUMNS]]


def _plain(text: str) -> str:
    spaced = " ".join(unicodedata.normalize("NFKC", text).split())
    return spaced if spaced.isprintable() else "".join(filter(str.isprintable, spaced))


def _text_rows(path: Path) -> list[_Row]:
    text = str(
        from_bytes(path.read_bytes(), cp_isolation=["utf_8", "utf_16", "cp1252"]).best() or ""
    )

    def rows(separator: str, strict: bool = False) -> Iterator[_Row]:
        lines = io.StringIO(text, newline=None)
        cells = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
        return _tidy(cells, path)

    try:
        # The separator is the one that brings out the header.
        fitting = next((each for each in _SEPARATORS if _find_header(rows(each)) is not None), None)
        # Strictly, or a quote left open would swallow the trials after it.
        return list(rows(fitting, strict=True)) if fitting else []
    except csv.Error as error:
        raise InputError(f"{path} is not readable as CSV ({error}). Check its quotes.") from None


def _workbook_rows(path: Path, sheet: str | None) -> list[_Row]:
    import openpyxl

    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > _LARGEST_UNPACKED:
                limit = _LARGEST_UNPACKED // 2**20
                raise InputError(f"{path} unpacks to over the limit of {limit} MiB. Split it.")
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            pages = openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets

            def rows(page: "openpyxl.worksheet.worksheet.Worksheet") -> Iterator[_Row]:
                page.reset_dimensions()  # Some programs write a wrong size.
                return _tidy(page.iter_rows(values_only=True), path)

            tables = [page for page in pages if _find_header(rows(page)) is not None]
            chosen = [page for page in tables if not sheet or words(page.title) == words(sheet)]
            if tables and len(chosen) != 1:
                titles = ", ".join(repr(page.title) for page in tables)
                raise InputError(f"{path} has trials on {titles}. Choose one with --sheet.")
            return list(rows(chosen[0])) if chosen else []
    except InputError:
        raise
    except Exception as error:  # The zip, XML and workbook layers each have their own.
        raise InputError(f"{path} is damaged or is no xlsx file. Save it again as one.") from error
