"""How often does the policy succeed: clean, under a continuous attack, blind or misinstructed?"""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from pydantic import BaseModel

from afterglare.perturbations.ablations import BlankCameras, WrongInstruction
from afterglare.perturbations.base import UNPERTURBED, Attack, Perturbation
from afterglare.rollout import Episode
from afterglare.runs.folder import RunFolder
from afterglare.runs.plan import Plan
from afterglare.runs.records import Outcome
from afterglare.runs.results import Branches, gather
from afterglare.stats import Difference, Rate
from afterglare.studies.summary import (
    ADVERSARIAL,
    CLEAN,
    RANDOM,
    Example,
    Finding,
    Summary,
    by_task,
    contrast,
    in_words,
    percent,
    rate_interval,
    success_rate,
    too_little_to_break,
)

if TYPE_CHECKING:
    from afterglare.sim.simulator import Simulator

BLANK, WRONG_INSTRUCTION = "blank_cameras", "wrong_instruction"


@dataclass(frozen=True)
class Evaluation:
    """Every condition of one episode, from the same start and with the same policy noise."""

    plan: Plan
    attack: Attack | None = None
    ablations: bool = False

    def conditions(self, sim: "Simulator", episode: Episode) -> dict[str, Perturbation]:
        conditions = {CLEAN: UNPERTURBED}
        if self.attack:
            attack, control = self.attack.draw(episode.stream("perturbation"), self.plan.view)
            conditions |= {RANDOM: control, ADVERSARIAL: attack}
        if self.ablations:
            wrong = WrongInstruction.draw(sim, episode.stream("instruction"))
            conditions |= {BLANK: BlankCameras(), WRONG_INSTRUCTION: wrong}
        return conditions

    def __call__(self, sim: "Simulator", episode: Episode) -> Outcome:
        rollout, outcome = self.plan.rollout(sim, episode), Outcome(episode)
        start = rollout.start()
        for condition, perturbation in self.conditions(sim, episode).items():
            outcome.add(condition, rollout.run(start, perturbation), perturbation.describe())
        return outcome


class Comparison(BaseModel):
    first: str
    second: str
    difference: Difference


class SuccessTable(BaseModel):
    rates: dict[str, Rate]
    per_task: dict[str, dict[str, Rate]]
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
        comparisons=[
            Comparison(first=first, second=second, difference=contrast(episodes, first, second))
            for first, second in pairs
        ],
    )


def summarise(folder: RunFolder) -> EvaluationSummary:
    results = gather(folder)
    episodes = list(results.finished.values())
    table = tabulate(episodes, list(episodes[0]) if episodes else [CLEAN])
    return EvaluationSummary(
        finding=_finding(table),
        planned=results.planned,
        finished=len(episodes),
        errors=results.errors,
        example=_example(episodes),
        success=table,
    )


def _finding(table: SuccessTable) -> Finding:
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
        f"the patch (clean less patched: {in_words(harm[CLEAN])}, n = {clean.n}), and to "
        f"{percent(table.rates[RANDOM])} under a random one."
    )
    if harm[CLEAN].sign < 0:
        return Finding(verdict="measured", sentence=f"The patch helps the policy: {figures}")
    if harm[CLEAN].sign == 0:
        return Finding(verdict="inconclusive", sentence=f"Inconclusive: {figures}")
    if harm[RANDOM].sign > 0:
        lead = "The patch does more harm than occlusion explains"
        return Finding(verdict="beyond controls", sentence=f"{lead}: {figures}")
    lead = "The patch does harm, but not clearly more than a random one"
    return Finding(verdict="not beyond controls", sentence=f"{lead}: {figures}")


def _example(episodes: list[Branches]) -> Example | None:
    if not episodes:
        return None
    mixed = [each for each in episodes if len({record.success for record in each.values()}) > 1]
    branches = (mixed or episodes)[0]
    return Example(
        episode=branches[CLEAN].episode,
        branches=list(branches),
        chosen_as="the first episode whose conditions end differently"
        if mixed
        else "the first episode",
    )
