"""A trial's model, task or condition, from all the columns that play that role."""

from collections.abc import Sequence

from afterglare.studies.trials.sheets.words import stem

# The label of every trial, where no column plays the role.
UNNAMED = "(all)"

_MAIN = {"basemodel", "model", "policy", "method", "task", "condition", "lighting", "attack"}
_ANSWERS = {"yes", "no", "true", "false", "on", "off"}

Column = tuple[str, list[str]]


def labels(columns: Sequence[Column], separator: str) -> list[str]:
    """One for each trial, or "" for one whose cells are all empty."""
    kept = _telling([(heading, _respelt(cells)) for heading, cells in columns])
    if len(kept) == 1:
        return kept[0][1]
    headings = [heading for heading, _ in kept]
    keys = list(zip(*(cells for _, cells in kept), strict=True))

    def label(key: tuple[str, ...], in_full: bool) -> str:
        parts = (
            f"{heading}={text}" if in_full or _needs_heading(text) else text
            for heading, text in zip(headings, key, strict=True)
            if text
        )
        return separator.join(dict.fromkeys(parts))

    names = {key: label(key, in_full=False) for key in set(keys)}
    if len(set(names.values())) < len(names):
        names = {key: label(key, in_full=True) for key in names}
    return [names[key] for key in keys]


def _respelt(cells: list[str]) -> list[str]:
    """Cells that differ only in case or a full stop are one, spelt as at first."""
    spellings: dict[str, str] = {}
    return [spellings.setdefault(text.casefold().rstrip("."), text) for text in cells]


def _telling(columns: Sequence[Column]) -> list[Column]:
    """Leaves out a column such as `task_id` where it would only make the labels longer."""

    def rank(column: Column) -> tuple[bool, bool, bool]:
        heading = stem(column[0])
        return heading != "basemodel", heading not in _MAIN, all(map(str.isdigit, column[1]))

    kept: list[Column] = []
    groups, count = [0] * len(columns[0][1]), 0
    for heading, cells in sorted(columns, key=rank):
        numbers: dict[tuple[int, str], int] = {}
        groups = [numbers.setdefault(key, len(numbers)) for key in zip(groups, cells, strict=True)]
        if len(numbers) > count or stem(heading) in _MAIN:
            kept.append((heading, cells))
        count = len(numbers)
    return kept


def _needs_heading(text: str) -> bool:
    return text.replace(".", "").isdigit() or text.casefold() in _ANSWERS
