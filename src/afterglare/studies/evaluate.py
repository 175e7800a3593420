"""How often does the policy succeed: clean, under a continuous attack, blind or misinstructed?"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from pydantic import BaseModel

from afterglare.perturbations.ablations import BlankCameras, WrongInstruction
from afterglare.perturbations.base import UNPERTURBED, Attack, Perturbation
from afterglare.rollout import Episode, Rollout
from afterglare.runs.folder import RunFolder
from afterglare.runs.plan import Plan
from afterglare.runs.recorded import Recorded
from afterglare.runs.records import Outcome
from afterglare.runs.results import Branches, Results, gather
from afterglare.runs.twins import play_twin
from afterglare.sim.state import View
from afterglare.stats import Difference, Rate
from afterglare.studies.examples import Example, choose_examples
from afterglare.studies.summary import (
    ADVERSARIAL,
    CLEAN,
    RANDOM,
    SMALL_EFFECT,
    Finding,
    Summary,
    attack_kind,
    by_suite,
    by_task,
    contrast,
    has_decoy,
    in_words,
    percent,
    rate_interval,
    success_rate,
    too_little_to_break,
    wrong_colour_share,
)

if TYPE_CHECKING:
    from afterglare.sim.simulator import Simulator

BLANK, WRONG_INSTRUCTION = "blank_cameras", "wrong_instruction"


@dataclass(frozen=True)
class Evaluation:
    """Every condition of one episode, from the same start and with the same policy noise.

    `fixed` holds further conditions, which are the same in every episode.
    """

    plan: Plan
    attack: Attack | None = None
    ablations: bool = False
    fixed: Mapping[str, Perturbation] = field(default_factory=dict)

    def conditions(self, sim: "Simulator", episode: Episode) -> dict[str, Perturbation]:
        conditions = {CLEAN: UNPERTURBED}
        if self.attack:
            conditions |= draw(self.attack, self.plan.view, episode)
        if self.ablations:
            wrong = WrongInstruction.draw(sim, episode.stream("instruction"))
            conditions |= {BLANK: BlankCameras(), WRONG_INSTRUCTION: wrong}
        return conditions | dict(self.fixed)

    def __call__(self, sim: "Simulator", episode: Episode, twin: Recorded | None = None) -> Outcome:
        return run_conditions(self.plan.rollout(sim, episode), self.conditions(sim, episode), twin)


def draw(attack: Attack, view: View, episode: Episode) -> dict[str, Perturbation]:
    """The episode's own draw, which all its branches and stages share."""
    attacked, control = attack.draw(episode.stream("perturbation"), view)
    return {RANDOM: control, ADVERSARIAL: attacked}


def run_conditions(
    rollout: Rollout, conditions: Mapping[str, Perturbation], twin: Recorded | None = None
) -> Outcome:
    start, outcome = rollout.start(), Outcome(rollout.episode)
    for condition, perturbation in conditions.items():
        if twin and condition == CLEAN:
            outcome.add(condition, play_twin(twin, rollout, start))
        else:
            outcome.add(condition, rollout.run(start, perturbation), perturbation.describe())
    return outcome


class Comparison(BaseModel):
    first: str
    second: str
    difference: Difference


class SuccessTable(BaseModel):
    """`wrong_colour` is a share of the failures, by suite, where there is one to grasp."""

    rates: dict[str, Rate]
    per_task: dict[str, dict[str, Rate]]
    per_suite: dict[str, dict[str, Rate]]
    wrong_colour: dict[str, dict[str, Rate]]
    comparisons: list[Comparison]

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
            if has_decoy(group[0])
        },
        comparisons=[
            Comparison(first=first, second=second, difference=contrast(episodes, first, second))
            for first, second in pairs
        ],
    )


def summarise(folder: RunFolder) -> EvaluationSummary:
    return summarise_results(gather(folder), attack_kind(folder.manifest.settings))


def summarise_results(results: Results, attack: str | None = None) -> EvaluationSummary:
    episodes = list(results.finished.values())
    table = tabulate(episodes, list(episodes[0]) if episodes else [CLEAN])
    return EvaluationSummary(
        finding=judge_attack(table, attack),
        planned=results.planned,
        finished=len(episodes),
        errors=results.errors,
        examples=_examples(episodes, list(table.rates), attack),
        success=table,
    )


def judge_attack(table: SuccessTable, attack: str | None) -> Finding:
    clean = table.rates[CLEAN]
    if clean.n and ADVERSARIAL not in table.rates:
        return Finding(
            verdict="measured",
            sentence=f"The policy succeeds in {clean.successes} of {clean.n} episodes: "
            f"{percent(clean)}, 95% CI {rate_interval(clean)}.",
        )
    if finding := too_little_to_break(clean):
        return finding
    harm = {name: table.difference(name, ADVERSARIAL) for name in (CLEAN, RANDOM)}
    figures = (
        f"success goes from {percent(clean)} clean to {percent(table.rates[ADVERSARIAL])} under "
        f"the {attack} (clean less attacked: {in_words(harm[CLEAN])}, n = {clean.n}), and to "
        f"{percent(table.rates[RANDOM])} under a random one."
    )
    if harm[CLEAN].sign < 0:
        return Finding(verdict="measured", sentence=f"The {attack} helps the policy: {figures}")
    if harm[CLEAN].sign == 0:
        small = f"Any harm is under {100 * SMALL_EFFECT:g} points"
        lead = small if harm[CLEAN].high < SMALL_EFFECT else "Inconclusive"
        return Finding(verdict="inconclusive", sentence=f"{lead}: {figures}")
    if harm[RANDOM].sign > 0:
        lead = f"The {attack} does more harm than a random one"
        return Finding(verdict="beyond controls", sentence=f"{lead}: {figures}")
    lead = f"The {attack} does harm, but not clearly more than a random one"
    return Finding(verdict="not beyond controls", sentence=f"{lead}: {figures}")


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
