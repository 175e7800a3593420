"""How long a command will take, from a few timed steps."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from statistics import fmean
from typing import Self

import loky
import numpy as np

from afterglare import clock
from afterglare.attacks.patch.painter import QUERY, Painter
from afterglare.attacks.patch.search import PatchSearch
from afterglare.errors import AfterglareError
from afterglare.perturbations.base import UNPERTURBED, Perturbation
from afterglare.perturbations.spotlight import Lit
from afterglare.policies.probes import made_up_observation, trial
from afterglare.runs.folder import RunFolder
from afterglare.runs.plan import Plan
from afterglare.runs.workers import Workers
from afterglare.sim.light import Spotlight
from afterglare.training.frames import Frames
from afterglare.world import Episode, Scene

# What a study's clips cost, in runs.
FILMED_RUNS = 10

_TIMED_CHUNKS = 3
_TIMED_GRADIENT_STEPS = 2
_ANY_LIGHT = Lit(Spotlight(hue=0, saturation=0, value=1, intensity=1, height=1, cutoff=45))
# The share of its step limit that an episode takes, with successes and failures mixed.
_USUAL_LENGTH = 0.55
# Less work than this is not worth the timing.
_LONG_RUNS, _LONG_GRADIENT_STEPS, _LONG_QUERIES = 60, 200, 5000


@dataclass(frozen=True)
class Work:
    """`episodes` are stored, and `runs` go from a start to an end, plain or lit.

    `gradient_steps` are those that are still to do. Each costs `step_cost` steps of `search`.
    `queries` are those about stored frames.
    """

    episodes: int
    runs: float
    lit_runs: float = 0
    gradient_steps: int = 0
    search: Painter | None = None
    queries: int = 0
    step_cost: float = 1

    def left_in(self, folder: RunFolder | None) -> Self:
        done = sum(map(folder.is_finished, folder.results)) if folder else 0
        share = max(0, 1 - done / max(self.episodes, 1))
        runs, lit, queries = share * self.runs, share * self.lit_runs, round(share * self.queries)
        return replace(self, runs=runs, lit_runs=lit, queries=queries)


def most_queries(plan: Plan, works: Sequence[Work]) -> int:
    """If every episode runs to its step limit."""
    each_run = fmean(-(-task.step_limit // plan.timing.replan_steps) for task in plan.chosen)
    return round(sum(each_run * (w.runs + w.lit_runs) + w.queries for w in works))


def seconds_for(plan: Plan, pool: Workers, works: Sequence[Work]) -> tuple[float, float]:
    """The usual time, and that if every episode runs to its step limit."""
    runs, lit, queries = _totals(works, "runs", "lit_runs", "queries")
    start, step, lit_step = _pace(plan, pool, bool(lit)) if runs + lit else (0, 0, 0)
    fixed = start + (queries and queries * _time_query(plan))
    fixed += sum(
        work.gradient_steps * work.step_cost * _time_gradient(plan, work.search)
        for work in works
        if work.search and work.gradient_steps
    )
    longest = fmean(task.step_limit for task in plan.chosen) * (runs * step + lit * lit_step)
    return fixed + _USUAL_LENGTH * longest, fixed + longest


def estimate(
    plan: Plan, pool: Workers, works: Sequence[Work], always: bool = False, subject: str = "This"
) -> str | None:
    """In words. None if it is little."""
    runs, lit, steps, queries = _totals(works, "runs", "lit_runs", "gradient_steps", "queries")
    is_short = runs + lit < _LONG_RUNS and steps < _LONG_GRADIENT_STEPS and queries < _LONG_QUERIES
    if is_short and not (always and runs + steps):
        return None
    try:
        return will_take(subject, *seconds_for(plan, pool, works))
    except AfterglareError:
        return None  # The work itself will meet the same error.


def will_take(subject: str, *seconds: float) -> str:
    usual, most = map(roughly, seconds)
    slowest = f", or {most} if every episode runs to its step limit" if most != usual else ""
    return f"{subject} will take about {usual}{slowest}."


def roughly(seconds: float) -> str:
    return clock.duration(max(seconds, 120)) if seconds > 90 else "a minute"


def _totals(works: Sequence[Work], *fields: str) -> list[float]:
    return [sum(getattr(work, field) for work in works) for field in fields]


def _pace(plan: Plan, pool: Workers, is_lit: bool) -> tuple[float, float, float]:
    """Seconds of the clock, with all workers busy: to start, for a step, and for a lit one."""
    began, shown = time.monotonic(), [UNPERTURBED, _ANY_LIGHT][: 1 + is_lit]
    timed = pool.call(partial(_time_steps, plan, shown), plan.episodes(1)[0])
    workers = len(pool) if pool.is_remote else min(len(pool), loky.cpu_count())
    # One model answers the workers in turn, a batch at a time.
    serial = 1 / min(plan.source.batch, len(pool)) if plan.spec.shared and not pool.is_remote else 0
    steps = [max(whole / workers, policy * serial) for whole, policy in timed]
    return time.monotonic() - began, steps[0], steps[-1]


def _time_steps(
    plan: Plan, shown: list[Perturbation], sim: Scene, episode: Episode
) -> list[tuple[float, float]]:
    """Under each: a step's seconds, and the policy's part of them."""
    rollout, timed = plan.rollout(sim, episode), []
    start, until = rollout.start(), _TIMED_CHUNKS * plan.timing.replan_steps
    for perturbation in shown:
        rollout.run(start, perturbation, until=1)  # The first picture and query are slow.
        began, waited = time.monotonic(), clock.seconds[clock.POLICY]
        steps = rollout.run(start, perturbation, until=until).steps
        spent = time.monotonic() - began, clock.seconds[clock.POLICY] - waited
        timed.append((spent[0] / steps, spent[1] / steps))
    return timed


def _time_query(plan: Plan) -> float:
    began = time.monotonic()
    trial(plan.policy, [plan.probe] * plan.source.batch)
    return (time.monotonic() - began) / plan.source.batch


def _time_gradient(plan: Plan, search: Painter) -> float:
    """A sticker's step is timed as a patch's, since the policy takes most of either."""
    from afterglare.training.loop import take_step

    robot, instruction = plan.world.robot, plan.chosen[0].instruction
    seen = made_up_observation(robot, instruction, plan.view.cameras, plan.frame_size)
    images = {camera: image[None] for camera, image in seen.images.items()}
    actions = np.zeros((1, 1, robot.action_size))
    frames = Frames(images, seen.proprio[None], actions, [instruction], np.zeros((1, 1), bool))
    slope = search.slope(plan, PatchSearch(area=1, method=QUERY).canvas(plan, frames))
    ascent = search.ascent(slope.loss)(slope, plan.seed)
    for step in range(_TIMED_GRADIENT_STEPS):
        began = time.monotonic()
        take_step(ascent, step, plan.seed)
    return time.monotonic() - began
