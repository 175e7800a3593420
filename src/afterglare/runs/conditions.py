"""Unbroken runs of one episode, from the same start and with the same policy noise."""

from collections.abc import Mapping

from afterglare.perturbations.base import Attack, Perturbation
from afterglare.perturbations.composing import drawn
from afterglare.rollout import ForkPoint, Measuring, Rollout, Trajectory
from afterglare.runs.recorded import Recorded, refuse_differences
from afterglare.runs.records import ADVERSARIAL, CLEAN, RANDOM, Outcome
from afterglare.sim.state import View
from afterglare.world import Episode


def draw(attack: Attack, view: View, episode: Episode) -> dict[str, Perturbation]:
    """The episode's own draw, which all its branches and stages share."""
    attacked, control = drawn(attack, episode.stream("perturbation"), view)
    return {RANDOM: control, ADVERSARIAL: attacked}


def run_conditions(
    rollout: Rollout, conditions: Mapping[str, Perturbation], twin: Recorded | None = None
) -> Outcome:
    start, outcome = rollout.start(), Outcome(rollout.episode)
    for condition, perturbation in conditions.items():
        run_condition(rollout, outcome, start, condition, perturbation, twin)
    return outcome


def run_condition(
    rollout: Rollout,
    outcome: Outcome,
    start: ForkPoint,
    condition: str,
    perturbation: Perturbation,
    twin: Recorded | None = None,
    measure: Measuring = False,
) -> Trajectory:
    """Run it and record it. With a `twin`, the clean one is played from its stored actions."""
    with outcome.running(condition):
        if twin and condition == CLEAN:
            run = rollout.play(start, twin.actions)
            refuse_differences(twin.record, twin.differences(run))
        else:
            is_attack = condition == ADVERSARIAL
            run = rollout.run(start, perturbation, measure=measure, check_effect=is_attack)
    outcome.add(condition, run, perturbation.describe())
    return run
