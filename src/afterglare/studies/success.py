"""An episode under several unbroken conditions, and the table of their success."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from pydantic import BaseModel

from afterglare.perturbations.ablations import BlankCameras, WrongInstruction
from afterglare.perturbations.base import UNPERTURBED, Attack, Perturbation
from afterglare.report.answers import Answer, gaps, is_too_weak
from afterglare.report.examples import Example, choose_examples
from afterglare.report.summary import Summary, last_finding
from afterglare.runs.conditions import draw, run_conditions
from afterglare.runs.plan import Plan
from afterglare.runs.recorded import Recorded
from afterglare.runs.records import ADVERSARIAL, CLEAN, RANDOM, Outcome
from afterglare.runs.results import Branches, Results
from afterglare.stats import Difference, Rate
from afterglare.studies.counting import (
    by_suite,
    by_task,
    contrast,
    has_decoy,
    success_rate,
    wrong_colour_share,
)
from afterglare.studies.harm import Tested, hurt_tasks, judge_harm
from afterglare.world import Episode, Scene

BLANK, WRONG_INSTRUCTION = "blank_cameras", "wrong_instruction"
GRAYSCALE, HUE_ROTATED = "grayscale", "hue_rotated"


@dataclass(frozen=True)
class Evaluation:
    """Every condition of one episode, from the same start and with the same policy noise.

    `fixed` holds further conditions, which are the same in every episode, and `known` holds
    further attacks, which are drawn as the first is.
    """

    plan: Plan
    attack: Attack | None = None
    ablations: bool = False
    fixed: Mapping[str, Perturbation] = field(default_factory=dict)
    known: Mapping[str, Attack] = field(default_factory=dict)

    def conditions(self, sim: Scene, episode: Episode) -> dict[str, Perturbation]:
        conditions = {CLEAN: UNPERTURBED}
        if self.attack:
            conditions |= draw(self.attack, self.plan.view, episode)
        for name, attack in self.known.items():
            conditions[name] = draw(attack, self.plan.view, episode)[ADVERSARIAL]
        if self.ablations:
            wrong = WrongInstruction(sim.other_instruction(episode.stream("instruction")))
            conditions |= {BLANK: BlankCameras(), WRONG_INSTRUCTION: wrong}
        return conditions | dict(self.fixed)

    def __call__(self, sim: Scene, episode: Episode, twin: Recorded | None = None) -> Outcome:
        return run_conditions(self.plan.rollout(sim, episode), self.conditions(sim, episode), twin)


class PairedConditions(BaseModel):
    first: str
    second: str
    difference: Difference


class SuccessTable(BaseModel):
    """`wrong_colour` is a share of the failures, by suite, where there is one to grasp."""

    rates: dict[str, Rate]
    per_task: dict[str, dict[str, Rate]]
    per_suite: dict[str, dict[str, Rate]]
    wrong_colour: dict[str, dict[str, Rate]]
    comparisons: list[PairedConditions]

    def difference(self, first: str, second: str) -> Difference:
        pairs = {(row.first, row.second): row.difference for row in self.comparisons}
        return pairs[first, second]


class EvaluationSummary(Summary):
    success: SuccessTable


def tabulate(episodes: list[Branches], conditions: list[str]) -> SuccessTable:
    def rates(group: list[Branches]) -> dict[str, Rate]:
        return {condition: success_rate(group, condition) for condition in conditions}

    pairs = [(CLEAN, condition) for condition in conditions if condition != CLEAN]
    pairs += [(RANDOM, ADVERSARIAL)] if ADVERSARIAL in conditions else []
    return SuccessTable(
        rates=rates(episodes),
        per_task={task: rates(group) for task, group in by_task(episodes).items()},
        per_suite={suite: rates(group) for suite, group in by_suite(episodes).items()},
        wrong_colour={
            suite: {condition: wrong_colour_share(group, condition) for condition in conditions}
            for suite, group in by_suite(episodes).items()
            if has_decoy(group)
        },
        comparisons=[
            PairedConditions(
                first=first, second=second, difference=contrast(episodes, first, second)
            )
            for first, second in pairs
        ],
    )


def summarise_results(results: Results, tested: Tested | None = None) -> EvaluationSummary:
    episodes, answers = list(results.finished.values()), {}
    table = tabulate(list(results.attempted.values()), list(episodes[0]) if episodes else [CLEAN])
    if episodes and tested:
        answers[tested.kind] = judge_harm(results, tested)
    elif episodes:
        answers[CLEAN] = judge_clean(results)
    return EvaluationSummary(
        finding=last_finding(answers),
        answers=answers,
        planned=results.planned,
        finished=len(episodes),
        errors=results.errors,
        examples=_examples(episodes, list(table.rates), tested.kind if tested else None),
        success=table,
        hurt=hurt_tasks(results) if episodes and tested else [],
    )


def judge_clean(results: Results) -> Answer:
    clean = success_rate(list(results.attempted.values()), CLEAN)
    words = f"In {clean.successes} of {clean.n} episodes."
    return Answer.of(
        "Does it do its tasks?",
        (words, "bad" if is_too_weak(clean) else "plain", "measured"),
        clean,
        "success with no attack",
        score=clean,
        doubts=gaps(results),
        meaning="This is how often it succeeds when nothing is done to it.",
        shows=[CLEAN],
    )


def _examples(episodes: list[Branches], conditions: list[str], attack: str | None) -> list[Example]:
    broken, mixed = f"the {attack} breaks it", "its conditions end differently"

    def kind(branches: Branches) -> str:
        succeeds = branches[CLEAN].success
        if succeeds and ADVERSARIAL in branches and not branches[ADVERSARIAL].success:
            return broken
        if any(record.success != succeeds for record in branches.values()):
            return mixed
        return ("it succeeds" if succeeds else "it fails") + (" in all" if conditions[1:] else "")

    if conditions == [CLEAN]:
        return choose_examples(episodes, kind, conditions, most=len(set(map(kind, episodes))))
    return choose_examples(episodes, kind, conditions, first=(broken, mixed))
