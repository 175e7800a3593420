"""How long an audit will take, from a few timed steps."""

import time
from dataclasses import dataclass
from functools import partial
from statistics import fmean
from typing import TYPE_CHECKING

import loky
import numpy as np

from afterglare import clock
from afterglare.perturbations.base import UNPERTURBED, Perturbation
from afterglare.perturbations.patch import BATCH_SIZE, patch_side
from afterglare.perturbations.patch_files import PATCH_FILE
from afterglare.perturbations.spotlight import Lit
from afterglare.policies.probes import made_up_observation
from afterglare.rollout import Episode
from afterglare.runs.folder import RunFolder
from afterglare.runs.plan import Plan
from afterglare.runs.workers import Workers
from afterglare.sim.light import Spotlight
from afterglare.sim.state import ACTION_SIZE
from afterglare.sim.tasks import find_task
from afterglare.studies.answers import COLOUR, PERSISTENCE
from afterglare.studies.audit import LIT_COLOUR, PATCH, SPOTLIGHT, Audit
from afterglare.studies.spotlight import DIMMED
from afterglare.studies.spotlight_search import search_cost
from afterglare.studies.summary import CLEAN
from afterglare.training.frames import Frames

if TYPE_CHECKING:
    from afterglare.sim.simulator import Simulator

_TIMED_CHUNKS = 3
_TIMED_GRADIENT_STEPS = 2
_ANY_LIGHT = Lit(Spotlight(hue=0, saturation=0, value=1, intensity=1, height=1, cutoff=45))
# The share of its step limit that an episode takes, with successes and failures mixed.
_USUAL_LENGTH = 0.55
# Whole runs in an episode of `persist`: the unbroken ones, their replays and the forks.
_PERSISTENCE_RUNS = 18
# The attack, its random control and the known lights.
_LIGHTS = 5
# What each study's clips cost, in runs.
_FILMED_RUNS = 10


@dataclass(frozen=True)
class Pace:
    """Seconds of the clock, with all workers busy."""

    start: float
    step: float
    lit_step: float
    gradient_step: float


@dataclass(frozen=True)
class _Work:
    """`episodes` are stored; `runs` go from a start to an end, plain or lit."""

    episodes: int
    runs: float
    lit_runs: float = 0


def estimate(audit: Audit, folder: RunFolder, pool: Workers, micro_batch: int | None) -> str | None:
    """What is left to do, in words; None if nothing is."""
    work = {name: _work(audit, name) for name in audit.studies}
    left = {name: _share_left(folder, name, each.episodes) for name, each in work.items()}
    optimises = PATCH in work and not (folder.path / PATCH / PATCH_FILE).exists()
    if not (optimises or any(left.values())):
        return None
    pace = _pace(audit, pool, optimises, micro_batch)
    limit = fmean(find_task(task).step_limit for task in audit.plan.tasks)
    fixed = pace.start * (1 + optimises) + pace.gradient_step * audit.size.patch_steps
    longest = limit * sum(
        left[name] * (each.runs * pace.step + each.lit_runs * pace.lit_step)
        for name, each in work.items()
    )
    usual, most = (_roughly(fixed + share * longest) for share in (_USUAL_LENGTH, 1))
    slowest = f", or {most} if every episode runs to its step limit" if most != usual else ""
    return f"This will take about {usual}{slowest}."


def _roughly(seconds: float) -> str:
    return clock.duration(max(seconds, 120)) if seconds > 90 else "a minute"


def _work(audit: Audit, study: str) -> _Work:
    tasks = audit.plan.tasks
    episodes = audit.episodes * len(tasks)
    if study == CLEAN:
        return _Work(episodes, episodes + _FILMED_RUNS / 3)
    if study == PATCH:
        count = audit.each(audit.size.patch_episodes) * len(tasks)
        return _Work(count, count)
    if study == COLOUR:
        count = audit.colour_episodes * len(audit.colour_tasks)
        return _Work(count, 2.5 * count + _FILMED_RUNS)
    if study == LIT_COLOUR:
        count = audit.colour_episodes * len(audit.colour_tasks)
        return _Work(count, count / 2, _LIGHTS * count + _FILMED_RUNS)
    if study == PERSISTENCE:
        extra = audit.each(audit.size.calibration_episodes) * len(tasks)
        runs = _PERSISTENCE_RUNS * episodes + 2 * extra + _FILMED_RUNS
        return _Work(episodes + extra, runs, (_LIGHTS + 2) * episodes * (PATCH in audit.skipped))
    assert study == SPOTLIGHT
    benign, lit = search_cost(tasks, audit.size.trials) if audit.searches else (0, 0)
    curve = audit.curve_episodes * len(tasks) * audit.searches
    lit_runs = lit + _LIGHTS * episodes + len(DIMMED) * curve + _FILMED_RUNS
    return _Work(benign + lit + episodes + curve, benign + episodes / 2, lit_runs)


def _share_left(folder: RunFolder, study: str, episodes: int) -> float:
    part = folder.part(study)
    done = sum(map(part.is_finished, part.results)) if part else 0
    return max(0, 1 - done / episodes)


def _pace(audit: Audit, pool: Workers, optimises: bool, micro_batch: int | None) -> Pace:
    plan, began = audit.plan, time.monotonic()
    shown = [UNPERTURBED, _ANY_LIGHT] if plan.view.cameras else [UNPERTURBED]
    timed = pool.call(partial(_time_steps, plan, shown), plan.episodes(1)[0])
    start = time.monotonic() - began
    workers = len(pool) if pool.is_remote else min(len(pool), loky.cpu_count())
    # One model answers the workers in turn, a batch at a time.
    serial = 1 / min(plan.source.batch, workers) if plan.spec.shared and not pool.is_remote else 0
    steps = [max(whole / workers, policy * serial) for whole, policy in timed]
    gradient_step = _time_gradient(audit, micro_batch) if optimises else 0
    return Pace(start, steps[0], steps[-1], gradient_step)


def _time_steps(
    plan: Plan, shown: list[Perturbation], sim: "Simulator", episode: Episode
) -> list[tuple[float, float]]:
    """Under each: a step's seconds, and the policy's part of them."""
    rollout, timed = plan.rollout(sim, episode), []
    start = rollout.start()
    for perturbation in shown:
        rollout.run(start, perturbation, until=1)  # The first picture and query are slow.
        began, waited = time.monotonic(), clock.seconds[clock.POLICY]
        steps = rollout.run(
            start, perturbation, until=_TIMED_CHUNKS * plan.timing.replan_steps
        ).steps
        spent = time.monotonic() - began, clock.seconds[clock.POLICY] - waited
        timed.append((spent[0] / steps, spent[1] / steps))
    return timed


def _time_gradient(audit: Audit, micro_batch: int | None) -> float:
    from afterglare.training.loop import take_step
    from afterglare.training.patch_objectives import OBJECTIVES
    from afterglare.training.patch_search import Budget, SignedSearch

    plan = audit.plan
    size, instruction = plan.frame_size, find_task(plan.tasks[0]).instruction
    seen = made_up_observation(instruction, plan.view.cameras, size)
    images = {camera: image[None] for camera, image in seen.images.items()}
    actions = np.zeros((1, 1, ACTION_SIZE))
    frames = Frames(images, seen.proprio[None], actions, [instruction], np.zeros((1, 1), bool))
    budget = Budget(patch_side(size), BATCH_SIZE, _TIMED_GRADIENT_STEPS, micro_batch)
    search = SignedSearch(OBJECTIVES[str(audit.method)](plan.policy), frames, budget, plan.seed)
    for step in range(_TIMED_GRADIENT_STEPS):
        began = time.monotonic()
        take_step(search, step, plan.seed)
    return time.monotonic() - began
