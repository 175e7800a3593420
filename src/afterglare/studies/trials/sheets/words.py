"""The text of a trial sheet's cells, as it is compared and as messages quote it."""

import re
from collections.abc import Iterable

_MOST_QUOTED = 30
_LONGEST_QUOTE = 60


def words(text: str) -> str:
    """`text` without letter case or punctuation."""
    return " ".join(re.findall(r"[^\W_]+", text.casefold()))


def letters(text: str) -> str:
    """The same for `failure_mode`, `Failure mode` and `FailureMode`."""
    return words(text).replace(" ", "")


def without_hint(heading: str) -> str:
    """A hint follows in brackets, as in "Success (1/0)"."""
    return re.split(r"[(\[]", heading, maxsplit=1)[0]


def stem(heading: str) -> str:
    return letters(without_hint(heading))


def quoted(texts: Iterable[str]) -> str:
    distinct = list(dict.fromkeys(texts))
    shown = ", ".join(repr(text[:_LONGEST_QUOTE]) for text in distinct[:_MOST_QUOTED])
    rest = len(distinct) - _MOST_QUOTED
    return f"{shown} and {rest} more" if rest > 0 else shown
