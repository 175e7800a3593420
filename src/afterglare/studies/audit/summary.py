"""From the runs inside an audit's folder to its answers, and whether they meet the thresholds."""

from pydantic import SerializeAsAny

from afterglare.report.answers import (
    COLOUR,
    LEAST_INFORMATIVE_SUCCESS,
    PERSISTENCE,
    Answer,
    Finding,
)
from afterglare.report.summary import NOTHING_FINISHED, Conclusion, Summary
from afterglare.runs.folder import RunFolder
from afterglare.runs.records import CLEAN
from afterglare.runs.results import gather
from afterglare.studies.audit.defence import DEFENCE, DefenceTable, assess
from afterglare.studies.audit.design import (
    ATTACK,
    LIT_COLOUR,
    MADE,
    OTHER_EXPOSURE,
    OWN_PART,
    PATCH,
    SPOTLIGHT,
    STICKER,
    STUCK,
    STUDIES,
    UNDEFENDED,
    has_both_attacks,
    is_searching,
    returned,
)
from afterglare.studies.audit.gates import GateOutcome, Threshold, worst_outcome
from afterglare.studies.harm import OWN_ATTACK
from afterglare.studies.study import study_of
from afterglare.studies.success import EvaluationSummary

# By subfolder, the questions that it answers. The searches for a patch and a sticker answer none.
PARTS = {
    CLEAN: (CLEAN,),
    SPOTLIGHT: (SPOTLIGHT,),
    LIT_COLOUR: (SPOTLIGHT,),
    OTHER_EXPOSURE: (),
    PATCH: (),
    PERSISTENCE: (PATCH, PERSISTENCE),
    STICKER: (),
    STUCK: (STICKER,),
    COLOUR: (COLOUR,),
    OWN_PART: (PERSISTENCE,),
}
_WORST_FIRST = ("bad", "unclear", "plain", "good")


class AuditSummary(Conclusion):
    """`answers`, `skipped` and `studies` are by study. `outcome` is of the `thresholds`.

    It has a `threat_model` if the audit made all its attacks itself, and the table of a
    `defence` if the policy has one.
    """

    policy: str
    threat_model: int | None
    size: str
    answers: dict[str, Answer]
    skipped: dict[str, str]
    unfinished: list[str]
    thresholds: list[Threshold]
    outcome: GateOutcome
    passed: bool
    defence: DefenceTable | None = None
    studies: dict[str, SerializeAsAny[Summary]]

    def warnings(self) -> list[str]:
        notes: dict[str, list[str]] = {}
        for name, each in self.studies.items():
            for note in each.warnings():
                notes.setdefault(note, []).append(name)
        lacking = f"Not finished: {', '.join(self.unfinished)}. The same command goes on."
        named = [f"In {', '.join(names)}: {note}" for note, names in notes.items()]
        return [*named, lacking] if self.unfinished else named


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
    given: dict[str, list[Answer]] = {}
    for name, questions in PARTS.items():
        part = folder.part(name)
        if part and not is_searching(part):
            studies[name] = summary = study_of(part).conclude(part)
            for key in filter(summary.answers.__contains__, questions):
                given.setdefault(key, []).append(_from(name, summary.answers[key]))
    if harm := [*studies[OWN_PART].answers.values()][:1] if OWN_PART in studies else []:
        given[ATTACK] = [_from(OWN_PART, *harm)]
    whole = {name: each.finished == each.planned for name, each in studies.items()}
    whole[PATCH], whole[STICKER] = whole.get(PERSISTENCE, False), whole.get(STUCK, False)
    settings, parts = manifest.settings, manifest.analysis.get("parts", ())
    unasked = [ATTACK] * (OWN_ATTACK not in settings) + [STICKER] * (STUCK in manifest.lacks)
    asked = [name for name in STUDIES if name not in unasked]
    asked += [OTHER_EXPOSURE] * (OTHER_EXPOSURE in parts)
    if OTHER_EXPOSURE in studies and (other := studies[OTHER_EXPOSURE].answers.get(SPOTLIGHT)):
        where = circumstances(OTHER_EXPOSURE, RunFolder(folder.path / OTHER_EXPOSURE))
        question = other.question.replace("?", f"{where}?")
        given[OTHER_EXPOSURE] = [
            _from(OTHER_EXPOSURE, other.model_copy(update={"question": question}))
        ]
    if OWN_ATTACK in settings:
        whole[ATTACK] = whole.get(OWN_PART, False)
        whole[PERSISTENCE] = whole[PATCH] and whole[ATTACK]
    if SPOTLIGHT in given and settings["colour_tasks"] != settings["tasks"]:
        whole[SPOTLIGHT] &= whole.get(LIT_COLOUR, LIT_COLOUR in manifest.lacks)
        if len(given[SPOTLIGHT]) == 1:
            (only,) = given[SPOTLIGHT]
            given[SPOTLIGHT] = [_from(SPOTLIGHT, only.doubted("the colour tasks were not lit"))]
    found = {name: _worst(each) for name, each in given.items()}
    skipped = dict(manifest.analysis["skipped"])
    why = None if SPOTLIGHT in skipped else too_weak_to_attack(studies.get(CLEAN))
    if why:
        skipped = {name: why for name in asked[1:] if name not in found}
    thresholds = [
        Threshold.of(name, least, given.get(name, []) if whole.get(name) else [])
        for name, least in manifest.analysis["thresholds"].items()
    ]
    unfinished = [name for name in asked if not (name in skipped or whole.get(name))]
    table = None
    if UNDEFENDED in settings:
        unfinished += _unreturned(folder)
        without = summarise(plain) if (plain := folder.part(UNDEFENDED)) else None
        unfinished += [UNDEFENDED] * bool(not without or without.unfinished)
        doubts = ["the audit has not finished"] * bool(unfinished)
        if without and (assessed := assess(folder, found, without.answers, doubts)):
            table, found[DEFENCE] = assessed[0], _from(DEFENCE, assessed[1])
    outcome = worst_outcome([each.outcome for each in thresholds])
    return AuditSummary(
        finding=_finding(found, bool(why)),
        policy=settings["policy"]["name"],
        threat_model=None if set(MADE) & set(settings) else settings.get("threat_model"),
        size=settings["size"],
        answers=found,
        skipped=skipped,
        unfinished=unfinished,
        thresholds=thresholds,
        outcome=outcome,
        passed=outcome == "passed",
        defence=table,
        studies=studies,
    )


def circumstances(name: str, part: RunFolder) -> str:
    """What sets a subfolder apart from the other of its study."""
    if name == OTHER_EXPOSURE:
        return f" {'with' if part.manifest.setup.view.auto_exposure else 'without'} auto-exposure"
    return " on the colour tasks" * (name == LIT_COLOUR)


def _unreturned(folder: RunFolder) -> list[str]:
    """The attacks that were made for the defence, and have yet to meet the policy alone."""
    wanted = len(folder.manifest.setup.tasks) * folder.manifest.episodes
    names = [returned(kind) for kind in MADE if has_both_attacks(folder.path, kind)]
    return [
        n for n in names if not ((part := folder.part(n)) and len(gather(part).finished) == wanted)
    ]


def _from(part: str, answer: Answer) -> Answer:
    where = " That is on the colour tasks." * (part == LIT_COLOUR)
    return answer.model_copy(update={"part": part, "answer": answer.answer + where})


def _worst(answers: list[Answer]) -> Answer:
    return min(answers, key=lambda a: (_WORST_FIRST.index(a.tone), a.score.low if a.score else 0))


def _finding(found: dict[str, Answer], is_too_weak: bool) -> Finding:
    if not found:
        return NOTHING_FINISHED
    sentence = " ".join(f"{each.question} {each.answer}" for each in found.values())
    return Finding(verdict="uninformative" if is_too_weak else "measured", sentence=sentence)
