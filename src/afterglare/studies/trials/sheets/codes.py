"""What the text in one outcome cell says."""

import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from afterglare.studies.trials.sheets.words import without_hint, words

Ending = Literal["success", "failure", "void"]

TICKS = frozenset("✓✔✅☑√👍")
CROSSES = frozenset("✗✘✕✖❌❎☒\N{MULTIPLICATION SIGN}👎")
# Flags answer the question that their column's heading asks.
YES = frozenset({"1", "yes", "y", "true"}) | TICKS
NO = frozenset({"0", "no", "n", "false"})
BLANKS = frozenset({"", "-", "--", "\N{EN DASH}", "—", "none", "n/a", "na", "nan", "null", "#n/a"})
SUCCESS_WORDS = frozenset({"success", "successful", "succeeded", "succeed", "pass", "passed"})
_FAILURE_WORDS = frozenset({"failure", "fail", "failed", "unsuccessful"})
_VOID_WORDS = frozenset({"void", "voided", "aborted", "abort", "excluded"})
# With more words they may name a cause, as "invalid grasp" does.
_LONE_VOID_WORDS = frozenset({"invalid", "skipped"})
_LETTERS: dict[str, Ending] = {"s": "success", "p": "success", "ok": "success", "f": "failure"}

# "t" is what `words` leaves of "n't".
_NEGATIONS = {"no", "not", "non", "never", "without", "false", "t"}
_HEDGES = {"partial", "partially", "partly", "half", "semi", "almost", "near", "nearly", "maybe"}
_HEDGES |= {"probably", "possibly", "unsure", "unclear", "uncertain", "unknown", "pending", "rate"}
# Beside these, labs differ on what a trial counts as.
_SPOIL_SUCCESS = {"wrong", "incorrect", "incomplete", "help", "assisted", "assistance", "0"}
_SPOIL_SUCCESS |= {"intervention", "error", *_NEGATIONS, *_HEDGES, *_FAILURE_WORDS, *_VOID_WORDS}
_SPOIL_FAILURE = {"recovered", "free", "avoided", *SUCCESS_WORDS, *_VOID_WORDS}

_DENIED_SUCCESS = re.compile(r"(no|not|not a|non|did not|didn.t)[ -](succe(ss|ed)|pass)(ful|ed)?\b")
# A plain space will not do: "no collision" is no failure.
_CODE_AND_REMARK = re.compile(r"(\w+|\W)(?: ?[:;,(\[]| [-\N{EN DASH}—] )(\W*[^\W\d].*)")
# "0 = success" and "fail = 1", but not "0/1 = fail/pass".
_MEANING = "(?P<word>succe|pass|ok|fail)"
_LEGENDS = (
    re.compile(rf"(?<![/\w])(?P<digit>[01]) ?(?:[=:]|if|for|is|means) ?{_MEANING}"),
    re.compile(rf"{_MEANING}[a-z]{{0,7}} ?= ?(?P<digit>[01])(?![/\w])"),
)
_CAMEL_CASE = re.compile(r"(?<=[a-z])(?=[A-Z])")


@dataclass(frozen=True)
class Meaning:
    """`ending` is None for text that does not say how the trial ended."""

    ending: Ending | None
    cause: str = ""


def code(text: str) -> str:
    """The same for `Yes` and `yes.`, and for `1` and `1,0`."""
    plain = text.casefold().replace("\N{VARIATION SELECTOR-16}", "").strip().rstrip(".!")
    with suppress(ValueError):
        return f"{float(plain.replace(',', '.')):.12g}"
    return plain


def is_flag(text: str) -> bool:
    return any(code(text) in codes for codes in (YES, NO, CROSSES, _LETTERS))


def is_outcome_word(text: str) -> bool:
    return code(text) in SUCCESS_WORDS or code(text) in _FAILURE_WORDS


def marks_failures(heading: str) -> bool:
    """Whether 1 or yes under `heading` means that the trial failed."""
    for pattern in _LEGENDS:
        if legend := pattern.search(heading.casefold()):
            return (legend["digit"] == "1") == (legend["word"] == "fail")
    text = words(_CAMEL_CASE.sub(" ", without_hint(heading)))
    if re.search(r"\b(un|not? |non )succe", text):
        return True
    names_failure = re.search(r"fail|error|crash|collision|collided|dropped|time ?out", text)
    return bool(names_failure) and not re.search(r"succe|pass|\b(not?|without|free)\b", text)


def read_outcome(text: str, flags: dict[str, Ending]) -> Meaning:
    """`flags` says what codes such as 1 and no mean in this column."""
    if code(text) in flags:
        return Meaning(flags[code(text)])
    spaced = code(text if is_outcome_word(text) else _CAMEL_CASE.sub(" ", text)).replace("_", " ")
    ending, remark = _ending_and_remark(spaced, flags)
    said = set(words(remark).split())
    spoilt = {
        "success": said & _SPOIL_SUCCESS,
        "failure": said & _SPOIL_FAILURE or words(remark) in NO | {"none"},
    }
    if ending is None or "?" in text or spoilt.get(ending):
        return Meaning(None, text)
    return Meaning(ending, remark)


def column_flags(codes: set[str], of_failures: bool) -> dict[str, Ending]:
    """T is true only beside F alone, as it also stands for timeout. x is a cross beside ticks."""
    yes, no = set(YES), set(NO)
    if "t" in codes and codes - BLANKS - _VOID_WORDS <= {"t", "f"}:
        yes, no = yes | {"t"}, no | {"f"}
    if of_failures:
        return {flag: "failure" if flag in yes else "success" for flag in yes | no}
    no |= CROSSES | ({"x"} if codes & TICKS else set())
    flags: dict[str, Ending] = {flag: "success" if flag in yes else "failure" for flag in yes | no}
    return {**_LETTERS, "error": "void", **flags}


def _ending_and_remark(text: str, flags: dict[str, Ending]) -> tuple[Ending | None, str]:
    parts = _CODE_AND_REMARK.fullmatch(text)
    if parts and flags.get(parts[1], "void") != "void":
        return flags[parts[1]], parts[2]
    if denial := _DENIED_SUCCESS.match(text):
        return "failure", text[denial.end() :]
    first, *rest = words(text).split() or [""]
    remark = text.partition(first)[2] if first else ""
    if first in _VOID_WORDS or (first in _LONE_VOID_WORDS and not rest):
        return "void", ""
    if is_outcome_word(first):
        return "success" if first in SUCCESS_WORDS else "failure", remark
    if rest and rest[-1] in _FAILURE_WORDS and not {first, *rest} & (_NEGATIONS | _HEDGES):
        return "failure", text.rpartition(rest[-1])[0]
    return None, ""
