"""Is this still the policy that ran these episodes, and has no episode left a trace in it?

The policy is asked again along a stored branch, whose own actions move the robot.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import scipy

from afterglare.perturbations.base import Attack, Perturbation
from afterglare.rollout import Rollout, altered
from afterglare.runs.folder import RunFolder
from afterglare.runs.plan import Plan
from afterglare.runs.recorded import Recorded, refuse_differences
from afterglare.runs.records import Record
from afterglare.runs.reruns import Reruns
from afterglare.runs.workers import Workers
from afterglare.world import BENCHMARK, Episode, Scene

# To tell the policy's own noise from a change: at first, and if that leaves a suspicion.
_PASSES = 3, 11
_SUSPICIOUS = 0.1
# Hardware may move the last bits of an action.
_TOLERANCE = 1e-3
# A lone answer is this many times further from the others than they are from each other.
_ASIDE = 3
_FALSE_ALARMS = 1e-4


def acts_as_stored(
    plan: Plan, pool: Workers, folder: RunFolder, attacks: Sequence[Attack] = ()
) -> bool:
    """Of the first branch in `folder`, which a fresh policy ran, and of the last."""
    reruns = Reruns(folder, attacks, plan.spec)
    records = [r for each in folder.results.values() for r in each if _can_be_asked(r, plan)]
    scored = [each for each in reversed(records) if each.layouts == BENCHMARK]
    branches: list[tuple[Recorded, Perturbation]] = []
    for choices in (records, scored):
        for record in choices:
            if shown := reruns.shown(record):
                if not (branches and branches[0][0].record is record):
                    branches.append((Recorded.read(folder, record), shown))
                break

    def ask(times: int) -> list[np.ndarray]:
        # Jobs go by episode, so each branch gets a stage to itself.
        jobs = {
            replace(stored.record.episode, stage=str(at)): partial(_job, plan, stored, shown, times)
            for at, (stored, shown) in enumerate(branches)
        }
        return [passes for _, passes in pool.call_each(jobs)]

    return are_alike(ask, plan)


def ask_again(rollout: Rollout, stored: Recorded, shown: Perturbation, times: int) -> np.ndarray:
    """The stored actions, and the policy's in each pass: (1 + times, steps, action size).

    One pass is enough if it agrees.
    """
    passes = [stored.actions]
    while len(passes) <= times and not (len(passes) == 2 and _agree(*passes)):
        again = rollout.run(rollout.start(), shown, along=stored.actions)
        refuse_differences(stored.record, stored.differences(again))
        chunks = [altered(query.chunk, shown, step) for step, query in again.queries.items()]
        passes.append(np.concatenate(chunks)[: len(stored.actions)])
    return np.array(passes)


def are_alike(ask: Callable[[int], Sequence[np.ndarray]], plan: Plan) -> bool:
    """Whether noise explains how the passes differ. `ask` is `ask_again` for some branches."""
    for times in _PASSES:
        differing = [passes for passes in ask(times) if len(passes) > 2]
        lone = sum((_lone_answers(each, plan) for each in differing), np.zeros(1 + times, int))
        # Under noise alone, a lone answer is as likely to be any pass's, the stored one included.
        chance = len(lone) * scipy.stats.binom.sf(lone.max() - 1, lone.sum(), 1 / len(lone))
        # With no noise one difference is enough, but a rare flicker takes many passes to show.
        is_steady = plan.spec.repeatable and any(_agree(each[2:], each[2]) for each in differing)
        if chance < _FALSE_ALARMS or (chance >= _SUSPICIOUS and not is_steady):
            break
    return bool(chance >= _FALSE_ALARMS) and not is_steady


def _lone_answers(passes: np.ndarray, plan: Plan) -> np.ndarray:
    """For each pass, at how many queries it stands apart from all the others."""
    lone, steps = np.zeros(len(passes), int), plan.timing.replan_steps
    for start in range(0, passes.shape[1], steps):
        answers = passes[:, start : start + steps].reshape(len(passes), -1)
        apart = np.abs(answers[:, None] - answers).max(axis=2)
        for at, row in enumerate(apart):
            spread = np.delete(np.delete(apart, at, 0), at, 1).max()
            lone[at] += np.delete(row, at).min() > max(_ASIDE * spread, _TOLERANCE)
    return lone


def _job(
    plan: Plan, stored: Recorded, shown: Perturbation, times: int, sim: Scene, _: Episode
) -> np.ndarray:
    return ask_again(plan.rollout(sim, stored.record.episode), stored, shown, times)


def _can_be_asked(record: Record, plan: Plan) -> bool:
    """Whether this very policy ran all of it."""
    is_whole = record.script.parent is None and record.ending not in ("invalid action", "error")
    return is_whole and record.script.defence in (None, plan.source.defended_by)


def _agree(one: np.ndarray, other: np.ndarray) -> bool:
    return bool(np.abs(one - other).max() <= _TOLERANCE)
