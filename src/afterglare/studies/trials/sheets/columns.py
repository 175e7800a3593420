"""Which row of a trial sheet is its header, and which role each column plays."""

import re
from collections.abc import Mapping, Sequence
from statistics import multimode

from afterglare.errors import InputError
from afterglare.studies.trials.sheets.codes import is_flag, is_outcome_word
from afterglare.studies.trials.sheets.words import letters, quoted, stem

Row = list[str]

HEADER_WITHIN = 50
LABELS = ("model", "task", "condition")

_NAMING = "(name|id|index|idx|type|label|path|dir|tag|used|version|variant|description|text)?"
_SUCCESS = "success(ful)?|succeed(ed)?|pass(ed)?"
_FAILURE = "fail(ure|ed)?"
_TRIAL = "(task|trial|episode|rollout|run|eval|test|final|overall|binary)?"
# Matched against a heading's letters and digits.
_PATTERNS = {
    "model": "(base|policy|vla)?(model|policy|method|checkpoint|ckpt|algorithm|algo|agent|vla"
    f"|controller|variant|arch|architecture|backbone|defen[cs]e|augmentation)(step)?{_NAMING}",
    "task": f"(task|language)?(task|instruction|prompt|skill){_NAMING}",
    "condition": "(test|eval|light|lighting)?(cond(ition)?|light(ing)?|illumination|attack|setting"
    f"|scenario|perturbation|background|distractor)s?{_NAMING}|env(ironment)?(name|type)?",
    "outcome": f"(is|was|has|did)?{_TRIAL}(outcome|results?|verdict|status|unsuccessful"
    f"|({_SUCCESS})((or)?{_FAILURE})?|{_FAILURE})(flag|label|bool|binary|yn|yesno|01|10)?|pf|sf",
    "cause": f"(root|main|primary|secondary)?({_FAILURE}|error|termination)?(cause|reason)s?"
    f"((of|for){_FAILURE})?|({_FAILURE}|error)(mode|type|category|class|kind|case|stage|phase"
    f"|code|notes?|details?|description)s?|(mode|type)of{_FAILURE}|why({_FAILURE})?|wrongcolou?r",
}
# Beside a column of the same role, these are details of a trial, such as its layout.
_LAST_RESORTS = {"task": ("object", "targetobject", "goal"), "condition": ("scene", "setup")}
_ROLES = {role: re.compile(rf"(?:{pattern})\d?") for role, pattern in _PATTERNS.items()}


class Headings:
    """The headings that a user named for some roles, and the usual ones for the others."""

    def __init__(self, named: Mapping[str, str | Sequence[str]]) -> None:
        self.named: dict[str, list[str]] = {}
        for typed, headings in named.items():
            role = typed.strip().lower()
            if role not in _ROLES:
                raise InputError(
                    f"{typed!r} is no role of a column. Give --column one of {', '.join(_ROLES)}, "
                    "as in model=ckpt."
                )
            listed = [headings] if isinstance(headings, str) else headings
            self.named.setdefault(role, []).extend(filter(None, map(str.strip, listed)))

    def columns(self, row: Row) -> dict[str, list[int]]:
        """The places of each role that `row` has."""
        found = {
            role: sorted({at for heading in headings for at in _places(heading, row)})
            for role, headings in self.named.items()
        }
        taken = {at for places in found.values() for at in places}
        for at, heading in enumerate(map(stem, row)):
            role = next((role for role in _ROLES if _ROLES[role].fullmatch(heading)), None)
            if role and role not in self.named and at not in taken:
                found.setdefault(role, []).append(at)
        for role, headings in _LAST_RESORTS.items():
            free = (at for at in range(len(row)) if at not in taken)
            found.setdefault(role, [at for at in free if stem(row[at]) in headings])
        return {role: places for role, places in found.items() if places}

    def find_header(self, rows: Sequence[Row]) -> int | None:
        """The first row that heads an outcome column and spans the table, or else the widest."""
        top = rows[:HEADER_WITHIN]
        usual = usual_width(top)
        candidates = [
            at
            for at, columns in enumerate(map(self.columns, top))
            if "outcome" in columns
            and (len(top[at]) > 1 or usual == 1)
            and not _is_trial(at, top, columns, "outcome" in self.named)
        ]
        return max(candidates, key=lambda at: min(_span(top[at]), usual), default=None)

    def require_header(self, rows: Sequence[Row], name: str) -> int:
        top, header = rows[:HEADER_WITHIN], self.find_header(rows)
        if not any(top):
            raise InputError(
                f"{name} has no header in its first {HEADER_WITHIN} rows. Start it with a row of "
                "headings, such as model,task,condition,outcome."
            )
        likeliest = top[_first_full_row(top) if header is None else header]
        found = f"Its headings are {quoted(filter(None, likeliest))}."
        for role, headings in self.named.items():
            if absent := [heading for heading in headings if not _places(heading, likeliest)]:
                raise InputError(
                    f"{name} has no column {absent[0]!r} for the {role}. {found} "
                    "Give --column one of those."
                )
        if header is None:
            raise InputError(
                f"{name} has no column for the outcome. {found} Head the column that says whether "
                "a trial succeeded 'outcome', or name it with --column outcome=HEADING."
            )
        return header


def cell(row: Row, at: int) -> str:
    return row[at] if at < len(row) else ""


def usual_width(rows: Sequence[Row]) -> int:
    return max(multimode(_width(row) for row in rows if row), default=0)


def _width(row: Row) -> int:
    return sum(map(bool, row))


def _span(row: Row) -> int:
    """pandas leaves the heading of its index empty."""
    return _width(row) + (row[:1] == [""])


def _first_full_row(rows: Sequence[Row]) -> int:
    usual = usual_width(rows)
    return next(at for at, row in enumerate(rows) if _span(row) >= usual)


def _places(heading: str, row: Row) -> list[int]:
    """The closest spelling wins, so "success (%)" and "success" can be told apart."""
    for form in (str.casefold, letters, stem):
        wanted = form(heading) if form is str.casefold else letters(heading)
        if wanted and (places := [at for at, text in enumerate(row) if form(text) == wanted]):
            return places
    return []


def _is_trial(at: int, rows: Sequence[Row], columns: dict[str, list[int]], named: bool) -> bool:
    """A cell that says "success" or "failed" may be a heading, or the outcome of a trial."""
    row, below, outcomes = rows[at], rows[at + 1 :], columns["outcome"]
    if not all(re.search(f"{_SUCCESS}|{_FAILURE}", stem(row[place])) for place in outcomes):
        return False
    values = [cell(other, place) for other in below for place in outcomes if other != row]
    has_words = any(map(is_outcome_word, values))
    if any(map(is_flag, values)) and not has_words:
        return False
    labels = [row[place] for role in LABELS for place in columns.get(role, [])]
    if len(columns) > 2 and not any(label[-1].isdigit() for label in labels):
        return False
    if at != _first_full_row(rows):
        return True
    # Unlike a trial's labels, headings are no numbers and do not come again.
    others = [(place, text) for place, text in enumerate(row) if text and place not in outcomes]
    again = (text.isdigit() or text in (cell(r, place) for r in below) for place, text in others)
    return not named and (any(again) if others else has_words)
