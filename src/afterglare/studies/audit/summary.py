"""From the runs inside an audit's folder to its answers, and whether they meet the thresholds."""

from collections.abc import Mapping, Sequence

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
from afterglare.stats import sequential
from afterglare.studies.audit.budget import is_open
from afterglare.studies.audit.defence import DEFENCE, DefenceTable, assess
from afterglare.studies.audit.design import (
    ATTACK,
    LIT_COLOUR,
    MADE,
    OTHER_EXPOSURE,
    OWN_PART,
    PATCH,
    SCORED_IN,
    SIZES,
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
    `defence` if the policy has one. Within a budget, `unsettled` has the questions that more time
    may settle, each with the subfolders that would get more episodes.
    """

    policy: str
    threat_model: int | None
    size: str
    answers: dict[str, Answer]
    skipped: dict[str, str]
    unfinished: list[str]
    unsettled: dict[str, list[str]]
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
        left = {"Not finished": self.unfinished, "Not yet settled": list(self.unsettled)}
        named = [f"In {', '.join(names)}: {note}" for note, names in notes.items()]
        lacking = [f"{lead}: {', '.join(names)}." for lead, names in left.items() if names]
        return [*named, " ".join([*lacking, "The same command goes on."])] if lacking else named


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
    with sequential(folder.manifest.is_sequential):
        return _summarise(folder)


def _summarise(folder: RunFolder) -> AuditSummary:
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
        unsettled=_unsettled(folder, studies, found, given) if manifest.is_sequential else {},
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
    manifest = folder.manifest
    # A sequential run gives all the episodes of a round, or none.
    wanted = 1 if manifest.is_sequential else len(manifest.setup.tasks) * manifest.episodes
    names = [returned(kind) for kind in MADE if has_both_attacks(folder.path, kind)]
    return [
        n for n in names if not ((part := folder.part(n)) and len(gather(part).finished) >= wanted)
    ]


def _unsettled(
    folder: RunFolder,
    studies: Mapping[str, Summary],
    found: Mapping[str, Answer],
    given: Mapping[str, Sequence[Answer]],
) -> dict[str, list[str]]:
    manifest = folder.manifest
    most, usual = manifest.analysis["most_episodes"], SIZES[manifest.settings["size"]].episodes

    def wants_more(question: str, answer: Answer) -> bool:
        # The table of a defence has as many episodes as its study that has the fewest.
        parts = [p for p in SCORED_IN.values() if p in studies] if question == DEFENCE else []
        part = min(parts or [str(answer.part)], key=lambda each: counts.get(each, 0))
        count, least = counts.get(part, 0), manifest.analysis["thresholds"].get(question)
        return count < most.get(part, 0) and is_open(answer, least, count >= usual)

    counts = {name: each.planned for name, each in studies.items()}
    unsettled = {}
    for question, worst in found.items():
        wanting = [each for each in given.get(question, [worst]) if wants_more(question, each)]
        # Where a question has two answers, the worse one stands, and a threshold needs both.
        is_gated = question in manifest.analysis["thresholds"]
        if wanting and (is_gated or is_open(worst, None, False)):
            unsettled[question] = [str(each.part) for each in wanting]
    return unsettled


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
