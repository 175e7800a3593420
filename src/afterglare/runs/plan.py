"""The options that every run shares, checked and resolved before any episode starts."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, get_args

from afterglare import clock
from afterglare.errors import InputError
from afterglare.policies.loading import (
    fingerprint,
    is_checkpoint,
    load_policy,
    worker_policy,
)
from afterglare.policies.probes import UNREPEATABLE, ignores_neighbours, made_up_observation, trial
from afterglare.policies.protocol import Policy, PolicySpec, Resettable
from afterglare.policies.source import PolicySource
from afterglare.rollout import BENCHMARK, BOUNDARY_STEPS, Episode, Rollout, Timing
from afterglare.runs.inference import DriversPolicy
from afterglare.sim.state import Quality, View
from afterglare.sim.tasks import INITIAL_STATES_PER_TASK, select_tasks

if TYPE_CHECKING:
    from afterglare.sim.simulator import Simulator

MOST_SAMPLED_EPISODES = 10_000


def require_between(option: str, value: float, least: float, most: float) -> None:
    if not least <= value <= most:
        raise InputError(f"{option} must be from {least} to {most}, not {value}.")


def plan_episodes(
    tasks: list[str], per_task: int, seed: int, layouts: str, stage: str = ""
) -> list[Episode]:
    """Task by task, so that a worker seldom changes scene."""
    if layouts == BENCHMARK and per_task > INITIAL_STATES_PER_TASK:
        raise InputError(
            f"LIBERO has {INITIAL_STATES_PER_TASK} initial states a task, and repeating one adds "
            f"no sample. Lower --episodes from {per_task} to {INITIAL_STATES_PER_TASK} or fewer."
        )
    require_between("The number of episodes", per_task, 1, MOST_SAMPLED_EPISODES)
    return [
        Episode(task, index, seed, layouts, stage) for task in tasks for index in range(per_task)
    ]


@dataclass(frozen=True)
class Plan:
    """Which policy runs on which tasks, and how. It goes with every episode."""

    source: PolicySource
    spec: PolicySpec
    tasks: list[str]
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
    ) -> Self:
        """Of a policy's own tasks, the colour ones run if `colour_tasks` or if it has no others."""
        chosen = None if tasks is None else select_tasks(tasks)
        require_between("--boundary-steps", boundary_steps, 1, 200)
        if quality not in (None, *get_args(Quality)):
            raise InputError(f"Unknown quality {quality!r}. Choose exact or draft.")
        source = PolicySource.of(policy)
        loaded = load_policy(source) if source.loaded is None else source.loaded
        source, spec = replace(source, loaded=loaded), loaded.spec
        if is_checkpoint(source.name):
            # A cluster's copy of it has another name, and the hub may move on meanwhile.
            source = replace(source, args={**source.args, **spec.args}, revision=spec.revision)
        if chosen is None:
            if spec.tasks is None:
                raise InputError(
                    f"{spec.name} has no tasks of its own. Pass --tasks libero_goal, say."
                )
            own = select_tasks(spec.tasks)
            chosen = [task for task in own if colour_tasks or not task.balls] or own
        if replan_steps is None:
            replan_steps = min(spec.chunk_length, boundary_steps)
        require_between("--replan-steps", replan_steps, 1, spec.chunk_length)
        spec = _tried(source, loaded, chosen[0].instruction)
        adapting = spec.auto_exposure if auto_exposure is None else auto_exposure
        view = View(tuple(spec.cameras), spec.image_size, quality or spec.quality, adapting)
        timing = Timing(boundary_steps, replan_steps)
        return cls(source, spec, [task.id for task in chosen], seed, view, timing)

    def episodes(self, per_task: int, layouts: str = BENCHMARK, stage: str = "") -> list[Episode]:
        return plan_episodes(self.tasks, per_task, self.seed, layouts, stage)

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
    def why_no_forks(self) -> str | None:
        """A fork resets the policy, which only the replay check can show to be harmless."""
        if self.spec.repeatable or not isinstance(self.policy, Resettable):
            return None
        return (
            f"A fork goes on from the middle of an episode, and {self.spec.name} has a memory that "
            "cannot be taken there. Take its noise from `seeds`, so that the replay check can test "
            "whether that memory matters."
        )

    def require_forks(self) -> None:
        if why := self.why_no_forks:
            raise InputError(why)

    def rollout(self, sim: "Simulator", episode: Episode) -> Rollout:
        return Rollout(sim, self.policy, episode, self.view, self.timing)

    def settings(self) -> dict[str, Any]:
        policy: dict[str, Any] = {"name": self.spec.name, "fingerprint": self.spec.fingerprint}
        if self.spec.shared:
            policy |= {"hardware": self.spec.hardware, "batch": self.source.batch}
        if self.spec.args:
            policy["args"] = dict(self.spec.args)
        if not self.spec.repeatable:
            policy["repeatable"] = False
        return {
            "policy": policy,
            "tasks": self.tasks,
            "seed": self.seed,
            "view": asdict(self.view),
            **asdict(self.timing),
        }


def _tried(source: PolicySource, policy: Policy, instruction: str) -> PolicySpec:
    """The policy's spec, with what trial observations show of it."""
    spec = policy.spec
    repeatable = spec.repeatable
    if spec.shared and isinstance(policy, Resettable):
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
        repeatable = repeatable and ignores_neighbours(policy, instruction, source.batch)
    elif spec.shared:
        trial(policy, [made_up_observation(instruction, spec.cameras, spec.image_size)])
    if source.adapter is not None:
        # The published score is the base policy's.
        spec = replace(
            spec, name=f"{spec.name}+{Path(source.adapter).resolve().name}", published={}
        )
    found = fingerprint(source, policy, instruction)
    return replace(
        spec, fingerprint=found, repeatable=repeatable and not found.startswith(UNREPEATABLE)
    )
