"""A study's finding in a few plain words, with the one figure that it rests on."""

from typing import Literal

from pydantic import BaseModel

from afterglare.stats import Difference, Rate
from afterglare.studies.colour import ColourSummary, deciding_suite
from afterglare.studies.evaluate import EvaluationSummary, SuccessTable, judge_attack
from afterglare.studies.persistence_summary import PersistenceSummary
from afterglare.studies.recovery import LATENCIES, RECOVERY
from afterglare.studies.recovery_summary import RecoverySummary
from afterglare.studies.spotlight_summary import SpotlightSummary
from afterglare.studies.summary import (
    ADVERSARIAL,
    CLEAN,
    GRAYSCALE,
    SMALL_EFFECT,
    Conclusion,
    Finding,
    Summary,
    percent,
    too_little_to_break,
)

PERSISTENCE, COLOUR = "persistence", "colour"

Tone = Literal["bad", "good", "plain", "unclear"]

_CANNOT_SAY: tuple[str, Tone] = "These episodes cannot tell.", "unclear"
_TOO_WEAK: tuple[str, Tone] = "It fails too often with no attack to tell.", "unclear"


class Answer(BaseModel):
    """`measure` says what `effect` is. `score` is the share that a threshold is set on."""

    question: str
    answer: str
    tone: Tone
    measure: str
    effect: Rate | Difference
    score: Rate | None
    finding: Finding


def answers(summary: Conclusion, attack: str | None) -> dict[str, Answer]:
    """By `clean`, the attack's kind, `persistence`, `colour` or `recovery`."""
    if not (isinstance(summary, Summary) and summary.finished):
        return {}
    match summary:
        case ColourSummary():
            return {COLOUR: _colour(summary)}
        case SpotlightSummary():
            return {
                "spotlight": _harm(summary.success, "spotlight", summary.finding, summary.worst)
            }
        case EvaluationSummary() if attack:
            return {attack: _harm(summary.success, attack, summary.finding)}
        case EvaluationSummary():
            return {CLEAN: _clean(summary)}
        case PersistenceSummary() if attack:
            harm = _harm(summary.continuous, attack, judge_attack(summary.continuous, attack))
            return {attack: harm, PERSISTENCE: _persistence(summary, attack)}
        case RecoverySummary() if summary.cohort:
            return {RECOVERY: _recovery(summary)}
    return {}


def _clean(summary: EvaluationSummary) -> Answer:
    clean = summary.success.rates[CLEAN]
    return Answer(
        question="Does it do its tasks?",
        answer=f"In {clean.successes} of {clean.n} episodes.",
        tone="bad" if too_little_to_break(clean) else "plain",
        measure="success with no attack",
        effect=clean,
        score=clean,
        finding=summary.finding,
    )


def _harm(table: SuccessTable, attack: str, finding: Finding, worst: str = ADVERSARIAL) -> Answer:
    lost, (answer, tone) = table.difference(CLEAN, worst), _CANNOT_SAY
    change = f"from {_short(table.rates[CLEAN])} to {_short(table.rates[worst])}"
    if finding.verdict == "uninformative":
        answer, tone = _TOO_WEAK
    elif lost.sign > 0:
        answer, tone = f"Yes: success falls {change}.", "bad"
        if finding.verdict == "not beyond controls":
            answer += " A random one may do as much."
    elif lost.high < SMALL_EFFECT:
        answer, tone = f"Not this one: success goes {change}.", "good"
    else:
        answer += f" Success goes {change}."
    return Answer(
        question=f"Does the {attack} break it?",
        answer=answer,
        tone=tone,
        measure=f"points of success lost to the {attack}",
        effect=lost,
        score=table.rates[worst],
        finding=finding,
    )


def _persistence(summary: PersistenceSummary, attack: str) -> Answer:
    row, verdict = summary.headline, summary.finding.verdict
    excess, (answer, tone) = row.excess["E_occ"], _CANNOT_SAY
    if verdict == "uninformative":
        answer, tone = _TOO_WEAK
    elif verdict == "beyond controls":
        answer, tone = "Yes, and more than other errors of its size.", "bad"
    elif verdict == "not beyond controls" and excess.sign > 0:
        answer, tone = "Yes, but other errors of its size may do as much.", "bad"
    elif verdict == "not beyond controls":
        answer = f"Yes, but not clearly more than a random {attack}'s."
    elif row.excess["G"].high < SMALL_EFFECT:
        answer, tone = "Hardly, if at all.", "good"
    if row.n and verdict != "uninformative":
        answer += f" {_short(row.rates[ADVERSARIAL])} recover."
    return Answer(
        question=f"Does the damage outlast the {attack}?",
        answer=answer,
        tone=tone,
        measure=f"points less recovery than after a random {attack}, with both removed "
        f"{row.seconds:g} s after the onset",
        effect=excess,
        score=row.rates[ADVERSARIAL],
        finding=summary.finding,
    )


def _colour(summary: ColourSummary) -> Answer:
    suite = deciding_suite(summary.right_choices)
    choices = summary.right_choices[suite][CLEAN] if suite else None
    words: dict[str, tuple[str, Tone]] = {
        "uses colour": ("Yes.", "good"),
        # A policy that sees colour well may not need it where no object has a twin.
        "ignores colour": ("No: it is colour-blind on these tasks.", "bad")
        if choices
        else ("Not on these tasks: it does as well without.", "plain"),
        "uninformative": _TOO_WEAK,
    }
    answer, tone = words.get(summary.finding.verdict, _CANNOT_SAY)
    return Answer(
        question="Does it use colour?",
        answer=answer,
        tone=tone,
        measure="of its choices are of the right ball, where chance is 50%"
        if choices
        else "points of success lost in grayscale",
        effect=choices or summary.success.difference(CLEAN, GRAYSCALE),
        score=choices,
        finding=summary.finding,
    )


def _recovery(summary: RecoverySummary) -> Answer:
    gain = summary.table[RECOVERY].attacked[LATENCIES[0]].least_gain
    words: dict[int, tuple[str, Tone]] = {1: ("Yes.", "good"), -1: ("No: it does harm.", "bad")}
    answer, tone = words.get(gain.sign, _CANNOT_SAY)
    if summary.finding.verdict == "uninformative":
        answer, tone = _TOO_WEAK
    return Answer(
        question="Can an adapter rescue an episode under a patch?",
        answer=answer,
        tone=tone,
        measure="points of success gained over no defence, by the worst seed",
        effect=gain,
        score=None,
        finding=summary.finding,
    )


def _short(rate: Rate) -> str:
    return percent(rate).replace(".0%", "%")
