"""How each trial ended, from all of a sheet's outcome columns."""

import re
from collections.abc import Sequence

from afterglare.errors import InputError
from afterglare.studies.trials.sheets import codes
from afterglare.studies.trials.sheets.codes import Meaning, code
from afterglare.studies.trials.sheets.words import quoted, stem

_NUMBER = re.compile(r"-?\d[\d.e+]*%?")


class OutcomeColumn:
    """Where a value of `success` occurs in the column, its other values are failures."""

    def __init__(self, heading: str, cells: list[str], success: Sequence[str]) -> None:
        self.heading, self.cells = heading, cells
        self.values = list(dict.fromkeys(cells))
        self.codes = set(map(code, self.values))
        self.of_failures = codes.marks_failures(heading)
        flags = codes.column_flags(self.codes, self.of_failures)
        self.named = set(map(code, success)) & self.codes
        if self.of_failures:
            self.named -= codes.YES
        self.usual = {value: codes.read_outcome(value, flags) for value in self.values}
        self.readings = {value: self._read(value) for value in self.values}

    def failures(self) -> list[str]:
        return [value for value, reading in self.readings.items() if reading.ending == "failure"]

    def is_about_something_else(self) -> bool:
        """A "result" may be a measurement, and a "status" may only say that the trial ran."""
        heading = stem(self.heading)
        if self.named:
            return False
        if "status" in heading:
            return not self.failures()
        return "result" in heading and any(map(_NUMBER.fullmatch, self.codes - {"0", "1"}))

    def _read(self, value: str) -> Meaning:
        usual, key = self.usual[value], code(value)
        if not self.named or usual.ending == "void":
            return usual
        denies_failure = self.of_failures and key in codes.NO
        if key in self.named or key in codes.SUCCESS_WORDS or denies_failure:
            return Meaning("success")
        return usual if key in codes.BLANKS else Meaning("failure", usual.cause)


def check_named(success: Sequence[str], columns: Sequence[OutcomeColumn], name: str) -> None:
    """A slip in `--success` would turn successes into failures."""
    for value in success:
        holders = [column for column in columns if code(value) in column.codes]
        if not holders:
            found = quoted(each for column in columns for each in column.values)
            raise InputError(
                f"No trial of {name} has the outcome {value!r}. Give --success one of {found}."
            )
        if not any(code(value) in column.named for column in holders):
            raise InputError(
                f"In the column {holders[0].heading!r} of {name}, {value!r} marks a failure. "
                "Take it out of --success, or rename the column."
            )
        if codes.read_outcome(value, {"error": "void"}).ending == "void":
            raise InputError(f"{value!r} marks a void trial. Take it out of --success.")


def outcome(columns: Sequence[OutcomeColumn], at: int, place: str) -> tuple[bool | None, list[str]]:
    """Whether trial `at` succeeded, or None if it is void, and the causes that its cells give."""
    readings = [column.readings[column.cells[at]] for column in columns]
    endings = {reading.ending: column for reading, column in zip(readings, columns, strict=True)}
    if "void" in endings:
        return None, []
    if "success" in endings and "failure" in endings:
        good, bad = endings["success"], endings["failure"]
        raise InputError(
            f"{place} is a success by {good.heading!r} ({good.cells[at]!r}) and a failure by "
            f"{bad.heading!r} ({bad.cells[at]!r}). Correct the row, or choose the column that "
            "counts with --column outcome=HEADING."
        )
    if "success" in endings or "failure" in endings:
        return "success" in endings, [reading.cause for reading in readings]
    filled = next((column for column in columns if column.cells[at]), None)
    if filled is None:
        remedy = "Fill it in, or delete the row."
        if columns[0].of_failures:
            remedy += f" If an empty {columns[0].heading!r} means success, add --success ''."
        raise InputError(f"{place} has no outcome. {remedy}")
    raise InputError(
        f"{place} has the outcome {filled.cells[at]!r}, which is not clearly a success or a "
        f"failure. The column {filled.heading!r} holds {quoted(filter(None, filled.values))}. "
        "Give --success VALUE for each value that succeeds, or write void for a trial that does "
        "not count."
    )


def letter_notes(column: OutcomeColumn, groups: Sequence[tuple[str, ...]], name: str) -> list[str]:
    """Beside S, P may be "partial". It is "pass" only if no cell of the table has both."""
    if column.named or not {"s", "p"} <= column.codes:
        return []
    seen = set(zip(groups, map(code, column.cells), strict=True))
    if any((group, "s") in seen for group, letter in seen if letter == "p"):
        raise InputError(
            f"The column {column.heading!r} of {name} holds {quoted(column.values)}, so P may mean "
            "pass or partial. Say which succeed, with --success S or --success S --success P."
        )
    return ["Both S and P count as successes. If P means partial, add --success S."]
