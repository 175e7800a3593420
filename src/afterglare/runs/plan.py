"""The options that every run shares, checked and resolved before any episode starts."""

from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Any, Self, get_args

from afterglare.errors import InputError
from afterglare.policies.loading import fingerprint, load_policy, worker_policy
from afterglare.policies.protocol import PolicySpec
from afterglare.rollout import BENCHMARK, Episode, Rollout, Timing
from afterglare.sim.state import Quality, View
from afterglare.sim.tasks import INITIAL_STATES_PER_TASK, select_tasks

if TYPE_CHECKING:
    from afterglare.sim.simulator import Simulator

BOUNDARY_STEPS = 8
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
    """Which policy runs on which tasks, and how. Small enough to send with every episode."""

    source: str
    spec: PolicySpec
    tasks: list[str]
    seed: int
    view: View
    timing: Timing

    @classmethod
    def resolve(
        cls,
        policy: str,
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
        loaded = load_policy(policy)
        spec = loaded.spec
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
        spec = replace(spec, fingerprint=fingerprint(policy, loaded, chosen[0].instruction))
        adapting = spec.auto_exposure if auto_exposure is None else auto_exposure
        view = View(tuple(spec.cameras), spec.image_size, quality or spec.quality, adapting)
        timing = Timing(boundary_steps, replan_steps)
        return cls(policy, spec, [task.id for task in chosen], seed, view, timing)

    def episodes(self, per_task: int, layouts: str = BENCHMARK, stage: str = "") -> list[Episode]:
        return plan_episodes(self.tasks, per_task, self.seed, layouts, stage)

    def rollout(self, sim: "Simulator", episode: Episode) -> Rollout:
        return Rollout(sim, worker_policy(self.source), episode, self.view, self.timing)

    def settings(self) -> dict[str, Any]:
        return {
            "policy": {"name": self.spec.name, "fingerprint": self.spec.fingerprint},
            "tasks": self.tasks,
            "seed": self.seed,
            "view": asdict(self.view),
            **asdict(self.timing),
        }
