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
from afterglare.runs.records import Outcome
from afterglare.runs.results import Branches, Results, gather
from afterglare.stats import Difference, Rate
from afterglare.studies.summary import (
    ADVERSARIAL,
    CLEAN,
    RANDOM,
    Example,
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
            attack, control = self.attack.draw(episode.stream("perturbation"), self.plan.view)
            conditions |= {RANDOM: control, ADVERSARIAL: attack}
        if self.ablations:
            wrong = WrongInstruction.draw(sim, episode.stream("instruction"))
            conditions |= {BLANK: BlankCameras(), WRONG_INSTRUCTION: wrong}
        return conditions | dict(self.fixed)

    def __call__(self, sim: "Simulator", episode: Episode) -> Outcome:
        return run_conditions(self.plan.rollout(sim, episode), self.conditions(sim, episode))


def run_conditions(rollout: Rollout, conditions: Mapping[str, Perturbation]) -> Outcome:
    start, outcome = rollout.start(), Outcome(rollout.episode)
    for condition, perturbation in conditions.items():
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
        finding=_finding(table, attack),
        planned=results.planned,
        finished=len(episodes),
        errors=results.errors,
        example=_example(episodes),
        success=table,
    )


def _finding(table: SuccessTable, attack: str | None) -> Finding:
    clean = table.rates[CLEAN]
    if clean.n and ADVERSARIAL not in table.rates:
        return Finding(
            verdict="measured",
            sentence=f"The policy succeeds in {clean.successes} of {clean.n} episodes: "
            f"{percent(clean)}, 95% CI {rate_interval(clean)}.",
        )
    if finding := too_little_to_break(clean):
        return finding
    harm = {row.first: row.difference for row in table.comparisons if row.second == ADVERSARIAL}
    figures = (
        f"success goes from {percent(clean)} clean to {percent(table.rates[ADVERSARIAL])} under "
        f"the {attack} (clean less attacked: {in_words(harm[CLEAN])}, n = {clean.n}), and to "
        f"{percent(table.rates[RANDOM])} under a random one."
    )
    if harm[CLEAN].sign < 0:
        return Finding(verdict="measured", sentence=f"The {attack} helps the policy: {figures}")
    if harm[CLEAN].sign == 0:
        return Finding(verdict="inconclusive", sentence=f"Inconclusive: {figures}")
    if harm[RANDOM].sign > 0:
        lead = f"The {attack} does more harm than a random one"
        return Finding(verdict="beyond controls", sentence=f"{lead}: {figures}")
    lead = f"The {attack} does harm, but not clearly more than a random one"
    return Finding(verdict="not beyond controls", sentence=f"{lead}: {figures}")


def _example(episodes: list[Branches]) -> Example | None:
    if not episodes:
        return None
    mixed = [each for each in episodes if len({record.success for record in each.values()}) > 1]
    broken = [
        each
        for each in mixed
        if each[CLEAN].success and ADVERSARIAL in each and not each[ADVERSARIAL].success
    ]
    choices = {
        "the first episode that the attack breaks": broken,
        "the first episode whose conditions end differently": mixed,
        "the first episode": episodes,
    }
    chosen_as, branches = next((why, group[0]) for why, group in choices.items() if group)
    return Example(episode=branches[CLEAN].episode, branches=list(branches), chosen_as=chosen_as)
