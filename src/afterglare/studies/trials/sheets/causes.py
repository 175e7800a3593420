"""Whether a failure's cause, in a lab's own words, is a grasp of the wrong colour."""

import re

from afterglare.studies.trials.sheets.words import words

_COLOUR = "colou?r(?:s|ed)?"
_WRONG_COLOUR = re.compile(
    rf"\b(?:wrong(?:ly)?|incorrect(?:ly)?|not (?:the )?(?:right|correct))(?: \w+)? ?{_COLOUR}"
    rf"|\b{_COLOUR} (?:(?:is|was) )?(?:wrong|incorrect|error|confusion|mismatch|mix ?up)\b"
)
_DENIED_BEFORE = re.compile(
    r"\b(?:not?|non|never|neither|nor|without|cannot|avoid\w*|ignor\w*|almost|nearly|unrelated"
    r"|instead of|(?:rather|other) than|\w+n t|(?:is|was|were|did|does)nt)\b"
)
_DENIED_AFTER = re.compile(
    r"(?:(?:is|was) )?(?:(?:not?|n|false|0|none)$|ruled out|excluded|avoided"
    r"|(?:not|isn t|wasn t) (?:the |an? )?(?:cause|reason|issue|problem))"
)
# A denial reaches no further than its clause: "no lift, wrong colour" is a wrong colour.
_CLAUSE_END = re.compile(r"[,;:.()/+|]| [-\N{EN DASH}—] |\b(?:and|but|then|so|because|after)\b")


def is_wrong_colour(cause: str) -> bool:
    if words(cause) in ("colour", "color"):
        return True
    clauses = list(filter(None, map(words, _CLAUSE_END.split(cause.casefold().replace("_", " ")))))
    for clause, following in zip(clauses, [*clauses[1:], ""], strict=False):
        found = _WRONG_COLOUR.search(clause)
        if found and not _DENIED_BEFORE.search(clause[: found.start()]):
            after = clause[found.end() :].strip() or following
            if not _DENIED_AFTER.match(after):
                return True
    return False
