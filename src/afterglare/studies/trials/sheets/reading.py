"""From a sheet to its trials, with a note of each choice that was made on the way."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from afterglare.errors import InputError
from afterglare.studies.trials.sheets.codes import BLANKS, NO, YES, code, is_outcome_word
from afterglare.studies.trials.sheets.columns import LABELS, Headings, Row, cell
from afterglare.studies.trials.sheets.files import read_page
from afterglare.studies.trials.sheets.labels import UNNAMED, Column, labels
from afterglare.studies.trials.sheets.outcomes import (
    OutcomeColumn,
    check_named,
    letter_notes,
    outcome,
)
from afterglare.studies.trials.sheets.words import quoted, words


@dataclass(frozen=True)
class RobotTrial:
    """`success` is None for a trial that was void, which is no failure of the policy."""

    model: str
    task: str
    condition: str
    success: bool | None
    causes: tuple[str, ...]


@dataclass(frozen=True)
class TrialSheet:
    """`notes` tell of each choice that was made in reading it."""

    trials: list[RobotTrial]
    notes: list[str]


def read_trials(
    path: Path,
    sheet: str | None = None,
    columns: Mapping[str, str | Sequence[str]] | None = None,
    success: str | Sequence[str] | None = None,
    encoding: str | None = None,
) -> TrialSheet:
    headings = Headings(columns or {})
    page = read_page(path, headings, sheet, encoding)
    start = headings.require_header(page.rows, page.name)
    header, rows = page.rows[start], _trial_rows(page.rows, start)
    if not rows:
        raise InputError(f"{page.name} has no trial below its header. Add a row for each.")
    table = [(text, [cell(row, at) for row in rows.values()]) for at, text in enumerate(header)]
    places = headings.columns(header)
    roles = {role: [table[at] for at in places[role]] for role in places}

    named = [success] if isinstance(success, str) else list(success or ())
    outcomes = [OutcomeColumn(*column, named) for column in roles["outcome"]]
    check_named(named, outcomes, page.name)
    if "outcome" not in headings.named:
        outcomes = [each for each in outcomes if not each.is_about_something_else()] or outcomes
    names = (_labels(role, roles.get(role, []), list(rows), page.name) for role in LABELS)
    groups: list[tuple[str, str, str]] = list(zip(*names, strict=True))

    trials = []
    for at, number in enumerate(rows):
        succeeded, causes = outcome(outcomes, at, f"Row {number} of {page.name}")
        causes += [_cause(heading, cells[at]) for heading, cells in roles.get("cause", [])]
        given = tuple(cause for cause in causes if code(cause) not in BLANKS)
        trials.append(RobotTrial(*groups[at], succeeded, given))

    notes = [note for each in outcomes for note in letter_notes(each, groups, page.name)]
    if empty := [head for role in LABELS for head, cells in roles.get(role, []) if not any(cells)]:
        notes.append(f"These columns are empty, so they tell no trials apart: {quoted(empty)}.")
    used = {header[at] for role in places if role != "outcome" for at in places[role]}
    return TrialSheet(trials, page.notes + notes + _column_notes(table, used, outcomes))


def _trial_rows(rows: list[Row], start: int) -> dict[int, Row]:
    """By row number. Files that were joined repeat their header."""
    header = rows[start]
    repeat = None if len(header) == 1 and is_outcome_word(header[0]) else header
    below = enumerate(rows[start + 1 :], start + 2)
    return {number: row for number, row in below if row and row != repeat}


def _labels(role: str, columns: list[Column], numbers: list[int], name: str) -> list[str]:
    filled = [column for column in columns if any(column[1])]
    if not filled:
        return [UNNAMED] * len(numbers)
    found = labels(filled, " " if role == "model" else " / ")
    if "" in found:
        raise InputError(
            f"Row {numbers[found.index('')]} of {name} has no {role} under "
            f"{quoted(heading for heading, _ in filled)}. Fill it in, or delete the row."
        )
    return found


def _cause(heading: str, text: str) -> str:
    """A column such as `wrong_colour` holds yes or no, and its heading is the cause."""
    return heading if code(text) in YES else "" if code(text) in NO else text


def _column_notes(table: list[Column], used: set[str], outcomes: list[OutcomeColumn]) -> list[str]:
    notes = [
        f"Under {each.heading!r}, these count as failures: {quoted(each.failures())}."
        for each in outcomes
        if each.failures() and (each.named or each.of_failures)
    ]
    used = used | {each.heading for each in outcomes}
    # A column that never changes can hide no second model, task or condition.
    unused = [
        heading
        for heading, cells in table
        if words(heading) and heading not in used and len(set(cells)) > 1
    ]
    if unused:
        notes.append(
            f"These columns are not used: {quoted(unused)}. If one holds the model, task, "
            "condition or cause, name it with --column ROLE=HEADING."
        )
    return notes
