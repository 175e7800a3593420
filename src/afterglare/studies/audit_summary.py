"""From the runs inside an audit's folder to its answers, and whether they meet the thresholds."""

from collections.abc import Mapping

from pydantic import BaseModel, SerializeAsAny

from afterglare.errors import InputError
from afterglare.runs.folder import RunFolder
from afterglare.stats import Rate
from afterglare.studies import summaries
from afterglare.studies.answers import COLOUR, PERSISTENCE, Answer, answers
from afterglare.studies.audit import PATCH, SPOTLIGHT, STUDIES, Audit
from afterglare.studies.evaluate import EvaluationSummary
from afterglare.studies.spotlight_search import SEARCH_FILE
from afterglare.studies.summary import (
    CLEAN,
    LEAST_INFORMATIVE_SUCCESS,
    Conclusion,
    Finding,
    Summary,
    attack_kind,
    percent,
)

# The patch's folder holds its optimisation, and no results.
PARTS = (CLEAN, SPOTLIGHT, PERSISTENCE, COLOUR)
EVERY_STUDY = "all"


class Threshold(BaseModel):
    """A study with no score fails: a check that saw nothing must not pass."""

    study: str
    least: float
    score: Rate | None
    passed: bool

    def sentence(self) -> str:
        found = percent(self.score) if self.score and self.score.n else "no result"
        outcome = "Passed" if self.passed else "FAILED"
        return f"{outcome}: {self.study} has {found}, and needs {100 * self.least:g}%."


class AuditSummary(Conclusion):
    """`answers`, `skipped` and `studies` are by study. `passed` is of the `thresholds`."""

    policy: str
    size: str
    answers: dict[str, Answer]
    skipped: dict[str, str]
    unfinished: list[str]
    thresholds: list[Threshold]
    passed: bool
    studies: dict[str, SerializeAsAny[Summary]]

    def warnings(self) -> list[str]:
        notes: dict[str, list[str]] = {}
        for name, each in self.studies.items():
            for note in each.warnings():
                notes.setdefault(note, []).append(name)
        lacking = f"Not finished: {', '.join(self.unfinished)}. The same command goes on."
        named = [f"In {', '.join(names)}: {note}" for note, names in notes.items()]
        return [*named, lacking] if self.unfinished else named


def checked_thresholds(audit: Audit, given: Mapping[str, float]) -> dict[str, float]:
    """With `all` spelt out."""
    for name, least in given.items():
        if name not in (EVERY_STUDY, *STUDIES):
            raise InputError(
                f"--fail-under has no study {name!r}. Choose from {', '.join(STUDIES)}."
            )
        if not 0 <= least <= 1:
            raise InputError(f"--fail-under takes a share, such as 0.9 or 90%, not {least:g}.")
        if name not in (EVERY_STUDY, *audit.scored):
            why = audit.skipped.get(name, "Its tasks have no wrong colour to grasp.")
            raise InputError(f"This audit has no score for {name}, so drop that threshold. {why}")
    return {
        name: float(given[name] if name in given else given[EVERY_STUDY])
        for name in audit.scored
        if name in given or EVERY_STUDY in given
    }


def too_weak_to_attack(clean: Summary | None) -> str | None:
    if not isinstance(clean, EvaluationSummary):
        return None
    rate = clean.success.rates[CLEAN]
    # Errors or a stop may have left only the hard tasks.
    if rate.successes + clean.planned - rate.n >= LEAST_INFORMATIVE_SUCCESS * clean.planned:
        return None
    return (
        f"With no attack the policy succeeds in only {rate.successes} of {rate.n} episodes, which "
        "leaves too little to break. Check it with `afterglare doctor --policy`."
    )


def summarise(folder: RunFolder) -> AuditSummary:
    manifest, studies = folder.manifest, {}
    found: dict[str, Answer] = {}
    for name in PARTS:
        part = folder.part(name)
        if part and (part.manifest.study != SPOTLIGHT or (part.path / SEARCH_FILE).exists()):
            studies[name] = summary = summaries.summarise(part)
            # With no patch, `persistence` has the light too; the light's own study answers for it.
            given = answers(summary, attack_kind(part.manifest.settings))
            found |= {key: each for key, each in given.items() if key in (name, PATCH)}
    skipped = dict(manifest.analysis["skipped"])
    why = None if SPOTLIGHT in skipped else too_weak_to_attack(studies.get(CLEAN))
    if why:
        skipped = {name: why for name in STUDIES[1:] if name not in found}
    whole = {name: each.finished == each.planned for name, each in studies.items()}
    whole[PATCH] = whole.get(PERSISTENCE, False)
    unfinished = [name for name in STUDIES if not (name in skipped or whole.get(name))]
    thresholds = [
        _threshold(name, least, found[name].score if whole.get(name) and name in found else None)
        for name, least in manifest.analysis["thresholds"].items()
    ]
    return AuditSummary(
        finding=_finding(found, bool(why)),
        policy=manifest.settings["policy"]["name"],
        size=manifest.settings["size"],
        answers=found,
        skipped=skipped,
        unfinished=unfinished,
        thresholds=thresholds,
        passed=all(each.passed for each in thresholds),
        studies=studies,
    )


def _threshold(study: str, least: float, score: Rate | None) -> Threshold:
    passed = score is not None and score.value is not None and score.value >= least - 1e-9
    return Threshold(study=study, least=least, score=score, passed=passed)


def _finding(found: dict[str, Answer], is_too_weak: bool) -> Finding:
    if not found:
        return Finding(verdict="inconclusive", sentence="No episode has finished.")
    sentence = " ".join(f"{each.question} {each.answer}" for each in found.values())
    return Finding(verdict="uninformative" if is_too_weak else "measured", sentence=sentence)
