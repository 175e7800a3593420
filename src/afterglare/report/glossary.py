"""The terms of the reports, and what each branch and mark of a film is. The manual has the same."""

import re
import tomllib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Term:
    """`pattern` finds it in a text, where its name with or without an s would not."""

    name: str
    meaning: str
    pattern: str = ""
    # Whether it is a sign that a table on the terminal needs a key for.
    is_symbol: bool = False

    @property
    def anchor(self) -> str:
        return "term-" + re.sub(r"\W+", "-", self.name.lower()).strip("-")

    def find(self, text: str) -> re.Match[str] | None:
        pattern = self.pattern or rf"(?i:{re.escape(self.name)}(?:e?s)?)"
        # A title or an instruction in quotation marks uses none of our terms.
        unquoted = re.sub("“[^“”]*”", lambda quoted: " " * len(quoted[0]), text)
        return re.search(rf"(?<![\w-])(?:{pattern})(?![\w-])", unquoted)


_STORED = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))
TERMS = [Term(**each) for each in _STORED["terms"]]
BRANCHES: dict[str, str] = _STORED["branches"]
MARKS: dict[str, list[str]] = _STORED["marks"]


def terms_in(texts: Iterable[str]) -> list[Term]:
    text = "\n".join(texts)
    return [term for term in TERMS if term.find(text)]
