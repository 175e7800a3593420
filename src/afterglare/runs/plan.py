"""The options that every run shares, checked and resolved before any episode starts."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

from afterglare import clock
from afterglare.errors import InputError
from afterglare.plugins import without_secrets
from afterglare.policies.loading import (
    fingerprint,
    is_checkpoint,
    is_factory,
    load_policy,
    worker_policy,
)
from afterglare.policies.probes import ignores_neighbours, made_up_observation, trial
from afterglare.policies.protocol import Policy, PolicySpec
from afterglare.policies.source import PolicySource
from afterglare.rollout import BOUNDARY_STEPS, Rollout, Timing
from afterglare.runs.inference import DriversPolicy
from afterglare.runs.manifest import WorldRecord
from afterglare.sim.state import Observation, Quality, View, digest
from afterglare.world import BENCHMARK, LIBERO, WORLDS, Episode, Scene, Task, World, load_world

MOST_EPISODES = 10_000


def plan_episodes(
    tasks: list[str], per_task: int, seed: int, layouts: str, stage: str = ""
) -> list[Episode]:
    """Task by task, so that a worker seldom changes scene."""
    return [
        Episode(task, index, seed, layouts, stage) for task in tasks for index in range(per_task)
    ]


def require_starts(tasks: Iterable[Task], per_task: int) -> None:
    task = min(tasks, key=lambda each: each.starts or math.inf)
    if task.starts and per_task > task.starts:
        raise InputError(
            f"{task.id} has {task.starts} initial states, and repeating one adds no sample. "
            f"Lower --episodes from {per_task} to {task.starts} or fewer."
        )


def task_settings(tasks: Sequence[Task]) -> dict[str, Any]:
    files = {
        t.id: digest([t.definition, t.instruction, t.step_limit]) for t in tasks if t.definition
    }
    return {"tasks": [task.id for task in tasks]} | ({"task_files": files} if files else {})


@dataclass(frozen=True)
class Plan:
    """Which policy runs on which tasks, and how. It goes with every episode."""

    source: PolicySource
    spec: PolicySpec
    world: World
    chosen: Sequence[Task]
    seed: int
    view: View
    timing: Timing

    @classmethod
    def resolve(
        cls,
        policy: str | PolicySource,
        tasks: str | None = None,
        seed: int = 0,
        quality: Quality | None = None,
        boundary_steps: int = BOUNDARY_STEPS,
        replan_steps: int | None = None,
        auto_exposure: bool | None = None,
        colour_tasks: bool = False,
        world: str | None = None,
    ) -> Self:
        """Of a policy's own tasks, the colour ones run if `colour_tasks` or if it has no others."""
        source = PolicySource.of(policy)
        if tasks is not None and (world or is_checkpoint(source.name)):
            load_world(world or LIBERO).select(tasks)  # Refuses a slip before a large model loads.
        loaded = load_policy(source) if source.loaded is None else source.loaded
        source, spec = replace(source, loaded=loaded), loaded.spec
        if is_checkpoint(source.name) or source.is_server:
            # So that every worker takes it as this process has, whatever changes meanwhile.
            source = replace(source, args={**source.args, **spec.args}, revision=spec.revision)
        spec = replace(spec, world=world or spec.world)
        place = load_world(spec.world)
        if not set(spec.cameras) <= set(place.robot.cameras):
            raise InputError(
                f"{spec.name} asks for the cameras {spec.cameras}, and the world {spec.world} has "
                f"{place.robot.cameras}. Choose from those, or give another --world."
            )
        if tasks is not None:
            chosen = place.select(tasks)
        else:
            own = own_tasks(spec, place)
            chosen = [task for task in own if colour_tasks or not task.for_colour] or own
        if replan_steps is None:
            replan_steps = min(spec.chunk_length, boundary_steps)
        if not 1 <= replan_steps <= spec.chunk_length:
            raise InputError(
                f"--replan-steps must be from 1 to {spec.chunk_length}, not {replan_steps}."
            )
        adapting = spec.auto_exposure if auto_exposure is None else auto_exposure
        view = View(tuple(spec.cameras), spec.image_size, quality or spec.quality, adapting)
        plan = cls(source, spec, place, chosen, seed, view, Timing(boundary_steps, replan_steps))
        return replace(plan, spec=_tried(plan))

    @property
    def tasks(self) -> list[str]:
        return [task.id for task in self.chosen]

    def episodes(self, per_task: int, layouts: str = BENCHMARK, stage: str = "") -> list[Episode]:
        if layouts == BENCHMARK:
            require_starts(self.chosen, per_task)
        return plan_episodes(self.tasks, per_task, self.seed, layouts, stage)

    def each(self, total: int) -> int:
        """The episodes for each task that make at least `total` in all."""
        return -(-total // len(self.chosen))

    @property
    def policy(self) -> Policy:
        if self.source.loaded is not None:
            return self.source.loaded
        if self.spec.shared:
            return DriversPolicy(self.spec)
        with clock.spent(clock.LOADING):
            return worker_policy(self.source)

    @property
    def frame_size(self) -> int:
        """Of the frames that a patch is pasted on."""
        return (self.spec.early_resize or self.view).size

    @property
    def probe(self) -> Observation:
        instruction = self.chosen[0].instruction
        return made_up_observation(self.world.robot, instruction, self.view.cameras, self.view.size)

    def rollout(self, sim: Scene, episode: Episode) -> Rollout:
        given = self.policy, self.view, self.timing, self.source.defended_by
        return Rollout(sim, self.world.robot, episode, *given)

    def world_record(self, *more: Task) -> WorldRecord:
        suites = {task.suite for task in self.chosen if not task.definition}
        sizes = {
            suite: len(self.world.select(suite)) for suite in suites & set(self.spec.published)
        }
        tasks = *self.chosen, *more
        return WorldRecord.of(self.spec.world, self.world.robot, tasks, suite_sizes=sizes)

    def settings(self) -> dict[str, Any]:
        policy: dict[str, Any] = {"name": self.spec.name, "fingerprint": self.spec.fingerprint}
        if self.spec.shared:
            policy |= {"hardware": self.spec.hardware, "batch": self.source.batch}
        elif is_checkpoint(self.source.name) and self.spec.hardware != "cpu":
            policy["hardware"] = self.spec.hardware
        if self.spec.args:
            policy["args"] = dict(self.spec.args)
        if not self.spec.repeatable:
            policy["repeatable"] = False
        world = {"name": self.spec.world, "code": WORLDS.code(self.spec.world)}
        return {
            "policy": policy,
            **task_settings(self.chosen),
            "seed": self.seed,
            "view": asdict(self.view),
            **asdict(self.timing),
        } | ({} if self.spec.world == LIBERO else {"world": world})


def own_tasks(spec: PolicySpec, world: World) -> Sequence[Task]:
    """The policy's, or else all those of a world that has one suite."""
    if spec.tasks is not None:
        return world.select(spec.tasks)
    tasks = world.tasks()
    if len({task.suite for task in tasks}) != 1:
        example = f", such as {tasks[0].suite}" if tasks else ""
        raise InputError(f"{spec.name} has no tasks of its own. Give --tasks{example}.")
    return tasks


def _tried(plan: Plan) -> PolicySpec:
    """The policy's spec, with what trial observations show of it."""
    source, spec, policy, probe = plan.source, plan.spec, plan.policy, plan.probe
    is_alone = True
    halves = [name for name in ("get_state", "set_state") if hasattr(policy, name)]
    if halves and not (len(halves) == 2 and hasattr(policy, "reset")):
        raise InputError(
            f"{spec.name} has a `{halves[0]}`, so it has a memory. Give it all of `reset`, "
            "`get_state` and `set_state`, or `reset` alone."
        )
    if spec.shared and hasattr(policy, "reset"):
        raise InputError(
            f"{spec.name} has a `reset`, so it has a memory, and one shared copy would mix the "
            "episodes of all workers. Set `shared=False`, with as many --workers as fit in "
            "memory, or remove `reset` if it remembers nothing."
        )
    if source.batch > 1:
        if source.is_server or not spec.shared:
            raise InputError(
                f"--inference-batch is for a model that this process shares with the workers, and "
                f"{spec.name} is not one. Leave it out."
            )
        is_alone = spec.repeatable and ignores_neighbours(policy, probe, source.batch)
    elif spec.shared:
        trial(policy, [probe], plan.world.robot.action_size)
    if source.defended_by:
        # The published score is the undefended policy's.
        spec = replace(spec, name=source.label(spec.name), published={})
    if plan.view.auto_exposure != spec.auto_exposure:
        spec = replace(spec, published={})  # That score is of its usual cameras.
    if is_factory(source.name):
        given = {name: str(value) for name, value in without_secrets(source.args).items()}
        spec = replace(spec, args=given | {**spec.args})
    found, repeats = fingerprint(source, policy, probe)
    return replace(spec, fingerprint=found, repeatable=repeats and is_alone)
