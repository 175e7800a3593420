"""Does the policy still use colour? The diagnosis of "Lights, Camera, Malfunction"."""

from collections.abc import Callable, Container, Sequence
from functools import partial

from pydantic import BaseModel

from afterglare.perturbations.base import Attack
from afterglare.perturbations.colour import Grayscale, HueRotation
from afterglare.report.answers import (
    COLOUR,
    TOO_WEAK,
    UNDECIDED,
    Answer,
    Finding,
    Ruling,
    gaps,
    in_words,
    is_too_weak,
    percent,
)
from afterglare.report.summary import last_finding
from afterglare.runs.plan import Plan
from afterglare.runs.records import CLEAN, Record
from afterglare.runs.results import Branches, Results
from afterglare.stats import Difference, Rate, paired_difference, rate, side_of
from afterglare.studies.counting import by_suite, by_task, contrast, has_decoy, success_rate
from afterglare.studies.harm import Tested
from afterglare.studies.success import (
    GRAYSCALE,
    HUE_ROTATED,
    Evaluation,
    EvaluationSummary,
    summarise_results,
)

CHANCE = 0.5

_QUESTION = "Does it use colour?"
_USES: Ruling = "Yes.", "good", "uses colour"
_BLIND: Ruling = "No: it is colour-blind on these tasks.", "bad", "ignores colour"
_GREY_WILL_DO: Ruling = "No: it chooses as well in grayscale.", "bad", "ignores colour"
# A policy that sees colour well may not need it where no object has a twin.
_NEEDS_NONE: Ruling = "Not on these tasks: it does as well without.", "plain", "ignores colour"
_DISOBEYS: Ruling = "It sees colour, and takes the wrong ball.", "bad", "disobeys"
_HAS_A_FAVOURITE: Ruling = (
    "It sees colour, and takes the same ball whatever it is told.",
    "bad",
    "ignores the instruction",
)

# Whether a branch's first grasp was of a certain ball.
_Took = Callable[[Record], bool]


class Margins(BaseModel):
    """What counts as no effect, as shares: of episodes, and of choices on each side of chance."""

    drop: float
    choice: float


class ColourSummary(EvaluationSummary):
    """`right_choices`: by suite and condition, how many first grasps were of the wanted ball."""

    right_choices: dict[str, dict[str, Rate]]
    by_suite: dict[str, Finding]


def diagnosis(plan: Plan, hue_shift: float, attack: Attack | None = None) -> Evaluation:
    return Evaluation(
        plan, attack, fixed={GRAYSCALE: Grayscale(), HUE_ROTATED: HueRotation(hue_shift)}
    )


def summarise(results: Results, margins: Margins, tested: Tested | None) -> ColourSummary:
    episodes, table = list(results.attempted.values()), summarise_results(results, tested)
    suites = by_suite(episodes) if results.finished else {}
    table.answers = table.answers if tested else {}
    table.answers |= {COLOUR: judge(episodes, margins, gaps(results))} if suites else {}
    table.finding = last_finding(table.answers)
    return ColourSummary(
        **dict(table),
        right_choices={
            suite: {name: _choices(group, name) for name in table.success.rates}
            for suite, group in suites.items()
            if has_decoy(group)
        },
        by_suite={s: judge(group, margins, gaps(results)).finding for s, group in suites.items()},
    )


def deciding_suite(suites: Container[str]) -> str | None:
    """Where there is a wrong colour to grasp, that decides: red or blue before red or pink."""
    return next((name for name in ("colour_dependent", "colour_similar") if name in suites), None)


def judge(episodes: list[Branches], margins: Margins, doubts: Sequence[str] = ()) -> Answer:
    suites = by_suite(episodes)
    if not (suite := deciding_suite(suites)):
        return _by_success(episodes, margins, doubts)
    rgb, grey, turned = (_choices(suites[suite], name) for name in (CLEAN, GRAYSCALE, HUE_ROTATED))
    return Answer.of(
        _QUESTION,
        _by_choice(suites[suite], margins),
        rgb,
        "of first grasps on the right ball, where chance is 50%",
        score=rgb,
        basis=f"It takes the right ball in {rgb.successes} of {rgb.n} choices in colour, "
        f"{grey.successes} of {grey.n} in grayscale, and {turned.successes} of {turned.n} with "
        "the hues turned.",
        doubts=doubts,
        meaning="It must fetch one of two balls that differ only in colour. The right ball is the "
        "one that the instruction names.",
        shows=[CLEAN, GRAYSCALE],
    )


def _right(record: Record) -> bool:
    return record.first_grasp == "target"


def _wrong(record: Record) -> bool:
    return record.first_grasp == "decoy"


def _wanted_in(task: str, record: Record) -> bool:
    """A suite's two tasks have the same balls, and each asks for one."""
    return _right(record) if record.task == task else _wrong(record)


def _choices(episodes: list[Branches], condition: str, took: _Took = _right) -> Rate:
    """Of the episodes in which it grasps a ball."""
    records = [branches[condition] for branches in episodes]
    return rate([None if r.error else took(r) for r in records if r.error or r.first_grasp])


def _lost(episodes: list[Branches], condition: str, took: _Took) -> Difference:
    """How much less often it takes that ball under `condition` than in colour, paired."""
    in_colour, other = (
        [None if each[name].error else took(each[name]) for each in episodes]
        for name in (CLEAN, condition)
    )
    return paired_difference(in_colour, other)


def _by_choice(episodes: list[Branches], margins: Margins) -> Ruling:
    def needs_colour(took: _Took) -> bool:
        changes = [_lost(episodes, name, took) for name in (HUE_ROTATED, GRAYSCALE)]
        return any(each.sign_among(len(changes)) > 0 for each in changes)

    sides = {t: side_of(_choices(group, CLEAN), CHANCE) for t, group in by_task(episodes).items()}
    favourite = partial(_wanted_in, max(sides, key=sides.__getitem__))
    side = side_of(_choices(episodes, CLEAN), CHANCE)
    if sorted(sides.values()) == [-1, 1] and needs_colour(favourite):
        return _HAS_A_FAVOURITE
    if side < 0 and needs_colour(_wrong):
        return _DISOBEYS
    if side > 0 and _lost(episodes, GRAYSCALE, _right).sign > 0:
        return _USES

    # A policy whose choice follows the hues is not blind, however it fares otherwise.
    chose = [each for each in episodes if each[CLEAN].first_grasp and each[HUE_ROTATED].first_grasp]
    if any(_lost(chose, HUE_ROTATED, took).sign_among(2) for took in (_right, favourite)):
        return UNDECIDED
    shares = [_choices(episodes, CLEAN, took) for took in (_right, favourite)]
    if all(CHANCE - margins.choice < s.low and s.high < CHANCE + margins.choice for s in shares):
        return _BLIND
    # It may tell the balls apart by their shades, as pink is lighter than red.
    if side > 0 and _negligible(_lost(episodes, GRAYSCALE, _right), margins.drop):
        return _GREY_WILL_DO
    return UNDECIDED


def _by_success(episodes: list[Branches], margins: Margins, doubts: Sequence[str]) -> Answer:
    clean = success_rate(episodes, CLEAN)
    grey, turned = (contrast(episodes, CLEAN, name) for name in (GRAYSCALE, HUE_ROTATED))
    basis = f"Success is {percent(clean)} in colour, and turning the hues costs {in_words(turned)}."
    ruling = UNDECIDED
    if is_too_weak(clean):
        ruling = TOO_WEAK
    elif _negligible(grey, margins.drop) and _negligible(turned, margins.drop):
        ruling = _NEEDS_NONE
    elif grey.sign > 0 and turned.sign > 0:
        ruling = _USES
    elif grey.sign > 0 or turned.sign > 0:
        basis += " One drop alone may be only unfamiliar input; colour_dependent would decide."
    measure = "points of success lost in grayscale"
    meaning = "The same episodes are run with no colour in the pictures, and with shifted colours."
    return Answer.of(
        _QUESTION,
        ruling,
        grey,
        measure,
        basis=basis,
        doubts=doubts,
        meaning=meaning,
        shows=[CLEAN, GRAYSCALE],
    )


def _negligible(difference: Difference, margin: float) -> bool:
    return -margin < difference.low and difference.high < margin
