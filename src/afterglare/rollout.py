"""The one loop that steps a simulator with a policy."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Literal

import numpy as np

from afterglare import clock
from afterglare.errors import InvalidActions
from afterglare.perturbations.base import UNPERTURBED, Perturbation
from afterglare.policies.protocol import Policy, PolicySpec, query, reset
from afterglare.seeds import derive_seed, stream
from afterglare.sim.state import ACTION_SIZE, Goal, Observation, Snapshot, View, digest, looks_alike

if TYPE_CHECKING:
    from afterglare.sim.simulator import Simulator

BENCHMARK = "benchmark"
BOUNDARY_STEPS = 8

Grasp = Literal["target", "decoy"]

_NO_ACTIONS = np.empty((0, ACTION_SIZE))


@dataclass(frozen=True)
class Episode:
    """`layouts` is "benchmark" for LIBERO's own states. Any other name is its own sampled pool.

    `stage` lets a run hold the same episode several times. It changes no random draw.
    """

    task: str
    init_state: int
    seed: int
    layouts: str = BENCHMARK
    stage: str = ""

    @property
    def key(self) -> str:
        return f"{self._start}_{self.stage}" if self.stage else self._start

    @property
    def _start(self) -> str:
        return f"{self.task.replace(':', '-')}_{self.layouts}-{self.init_state}"

    def stream(self, purpose: str) -> np.random.Generator:
        return stream(purpose, self._start, self.seed)

    def policy_seed(self, step: int) -> int:
        """The same in every condition, or a deviation would measure sampling noise."""
        return derive_seed("policy", self._start, self.seed, step)


@dataclass(frozen=True)
class Timing:
    boundary_steps: int
    replan_steps: int

    @property
    def replans_at_boundaries(self) -> bool:
        return self.boundary_steps % self.replan_steps == 0


@dataclass(frozen=True)
class Tally:
    """What has happened since the episode began, on the path that leads here."""

    contact_steps: int = 0
    has_grasped: bool = False
    holding: bool = False
    object_lost: bool = False
    first_grasp: Grasp | None = None


@dataclass(frozen=True)
class Checkpoint:
    """A place to fork: the simulator, and the actions of the last chunk that are still to run."""

    snapshot: Snapshot
    queued: np.ndarray
    tally: Tally


@dataclass(frozen=True)
class Query:
    """A hash of the pictures that the policy was shown, and its answer.

    To bound memory, the `observation` itself is kept only for the first query after a boundary.
    Where the perturbation made the answer invalid, the chunk is one step of standing still.
    """

    pictures: str
    chunk: np.ndarray
    observation: Observation | None
    is_invalid: bool = False


@dataclass(frozen=True)
class Replay:
    """Whether a replay `passed`, and whether the renderer drew `same_pictures` to the bit."""

    passed: bool
    same_pictures: bool = True

    def __bool__(self) -> bool:
        return self.passed


@dataclass(frozen=True)
class Trajectory:
    """A stretch of an episode. Arrays have one row for each step from `first_step` on.

    deviations: the executed action less the clean one on the same state, where measured.
    checkpoints: by boundary, for each one that the episode reached while still running.
    queries: by step.
    perturbed: whether the perturbation changed any observation or action, where checked.
    """

    first_step: int
    actions: np.ndarray
    hand_path: np.ndarray
    deviations: np.ndarray
    checkpoints: dict[int, Checkpoint]
    end: Checkpoint
    success: bool
    queries: dict[int, Query] = field(default_factory=dict)
    perturbed: bool | None = None

    @property
    def ends_invalid(self) -> bool:
        return not self.success and any(each.is_invalid for each in self.queries.values())

    @property
    def steps(self) -> int:
        return self.end.snapshot.step

    def tail(self, boundary: int) -> "Trajectory":
        step = self.checkpoints[boundary].snapshot.step
        rows = slice(step - self.first_step, None)
        later = {at: checkpoint for at, checkpoint in self.checkpoints.items() if at >= boundary}
        arrays = self.actions[rows], self.hand_path[rows], self.deviations[rows]
        return Trajectory(step, *arrays, later, self.end, self.success)


@dataclass(frozen=True)
class _Recording:
    """A policy that plays back one chunk."""

    actions: np.ndarray
    spec: PolicySpec

    def act(self, observations: Sequence[Observation], seeds: Sequence[int]) -> np.ndarray:
        return self.actions[None]


@dataclass(frozen=True)
class Rollout:
    sim: "Simulator"
    policy: Policy
    episode: Episode
    view: View
    timing: Timing

    @classmethod
    def without_policy(cls, sim: "Simulator", episode: Episode) -> "Rollout":
        """One that can only `start` and `play`."""
        nothing = _Recording(_NO_ACTIONS, PolicySpec("recording", cameras=()))
        return cls(sim, nothing, episode, View(cameras=()), Timing(BOUNDARY_STEPS, 1))

    def start(self, goal: Goal | None = None, spread: float = 0.0) -> Checkpoint:
        """Boundary 0. `spread` widens a sampled layout, in metres."""
        sim, episode = self.sim, self.episode
        if episode.layouts == BENCHMARK:
            sim.reset(sim.layouts.benchmark(episode.init_state), goal)
        else:
            sim.reset(sim.layouts.sampled(episode.stream("scene"), spread), goal)
        return Checkpoint(sim.snapshot(), _NO_ACTIONS, Tally())

    def run(
        self,
        origin: Checkpoint,
        perturbation: Perturbation = UNPERTURBED,
        *,
        until: int | None = None,
        overtime: int = 0,
        measure: bool = False,
        check_effect: bool = False,
        watch: Callable[[int], None] | None = None,
        earlier: Mapping[int, Query] | None = None,
    ) -> Trajectory:
        """Go on from `origin` to success, the task's step limit or step `until`.

        `overtime` adds steps to that limit.
        `measure` also asks the policy what it would do unperturbed; it needs an empty queue.
        `check_effect` finds out whether the perturbation changes anything at all.
        `watch` is called with the step's number before each step.
        `earlier` holds the queries of a run that this one replays.
        """
        sim = self.sim
        sim.restore(origin.snapshot)
        reset(self.policy)
        is_invalid, perturbed = False, False if check_effect else None
        queued, tally, success = origin.queued, origin.tally, False
        actions, hand_path, checkpoints, queries = [], [], {}, {}
        deviations = [_NO_ACTIONS]
        limit = sim.task.step_limit + overtime
        last_step = limit if until is None else min(until, limit)
        while not (success or is_invalid) and (step := sim.step_count) < last_step:
            boundary, offset = divmod(step, self.timing.boundary_steps)
            if offset == 0:
                checkpoints[boundary] = Checkpoint(sim.snapshot(), queued, tally)
            if not len(queued):
                seen = perturbation.observe(sim, self.view)
                if perturbed is False:
                    perturbed = _differ(seen, sim.observe(self.view))
                queries[step] = self._ask(seen, perturbation, (earlier or {}).get(step))
                queued, is_invalid = queries[step].chunk, queries[step].is_invalid
                if measure:
                    unperturbed = self.next_actions(UNPERTURBED)[: len(queued)]
                    deviations.append(_altered(queued, perturbation, step) - unperturbed)
            if watch:
                watch(step)
            actions.append(executed(perturbation.alter(queued[0], step)))
            if perturbed is False:
                perturbed = not np.array_equal(actions[-1], executed(queued[0]))
            queued = queued[1:]
            success = sim.step(actions[-1])
            hand_path.append(sim.truth.hand_pose()[0])
            tally = self._count(tally)
        return Trajectory(
            first_step=origin.snapshot.step,
            actions=np.reshape(actions, (-1, ACTION_SIZE)),
            hand_path=np.reshape(hand_path, (-1, 3)),
            deviations=np.concatenate(deviations)[: len(actions)],
            checkpoints=checkpoints,
            end=Checkpoint(sim.snapshot(), queued, tally),
            success=success,
            queries=queries,
            perturbed=perturbed,
        )

    def play(
        self, origin: Checkpoint, actions: np.ndarray, watch: Callable[[int], None] | None = None
    ) -> Trajectory:
        """Execute recorded actions from `origin`, without the policy. Nothing is left queued."""
        recording = _Recording(actions, PolicySpec("recording", len(actions), cameras=()))
        timing = replace(self.timing, replan_steps=len(actions))
        player = Rollout(self.sim, recording, self.episode, View(cameras=()), timing)
        until = origin.snapshot.step + len(actions)
        overtime = max(0, until - self.sim.task.step_limit)
        played = player.run(_unqueued(origin), until=until, overtime=overtime, watch=watch)
        checkpoints = {at: _unqueued(each) for at, each in played.checkpoints.items()}
        return replace(played, checkpoints=checkpoints, queries={})

    def replays(
        self,
        source: Trajectory,
        perturbation: Perturbation,
        boundaries: list[int],
        ask_policy: bool = True,
    ) -> Replay:
        """Whether restoring each of `boundaries` reproduces the rest of `source` bit for bit.

        Each replay runs only to the next of them. Arriving there in the very same state, it would
        go on as that one's replay does, so one pass checks them all to the end.
        Without `ask_policy` the recorded actions run again, which checks the simulator alone.
        """
        same_pictures = True
        origins = [source.checkpoints[boundary] for boundary in sorted(boundaries)]
        for origin, target in zip(origins, [*origins[1:], source.end], strict=False):
            first, last = (at.snapshot.step - source.first_step for at in (origin, target))
            actions = source.actions[first:last]
            if ask_policy:
                until = target.snapshot.step
                replay = self.run(origin, perturbation, until=until, earlier=source.queries)
                same_pictures &= all(
                    source.queries.get(step, again).pictures == again.pictures
                    for step, again in replay.queries.items()
                )
            else:
                replay = self.play(origin, actions)
            queue_counts = ask_policy and target is not source.end
            end = replay.end if queue_counts else replace(replay.end, queued=target.queued)
            if not (
                np.array_equal(replay.actions, actions)
                and digest(end) == digest(target)
                and replay.success == (source.success and target is source.end)
            ):
                return Replay(False, same_pictures)
        return Replay(True, same_pictures)

    def next_actions(self, perturbation: Perturbation) -> np.ndarray:
        """What would be executed from the simulator's present state, up to the next query."""
        chunk = self._answer(perturbation.observe(self.sim, self.view))
        return _altered(chunk, perturbation, self.sim.step_count)

    def _ask(
        self, observation: Observation, perturbation: Perturbation, earlier: Query | None
    ) -> Query:
        """Where a replay's pictures flicker, the policy gets the `earlier` ones, or is not asked.

        So a renderer that does not repeat its bits is never taken for a policy that does not.
        """
        pictures = digest([digest(np.asarray(image)) for image in observation.images.values()])
        if earlier and earlier.pictures != pictures:
            if earlier.observation is None:
                return replace(earlier, pictures=pictures)
            then = earlier.observation.images
            if all(looks_alike(now, then[camera]) for camera, now in observation.images.items()):
                observation = replace(observation, images=then)
        try:
            chunk = self._answer(observation)
        except InvalidActions:
            if perturbation is UNPERTURBED or not self._is_to_blame(observation):
                raise
            return Query(pictures, np.zeros((1, ACTION_SIZE)), None, is_invalid=True)
        is_kept = self.sim.step_count % self.timing.boundary_steps < self.timing.replan_steps
        return Query(pictures, chunk, observation if is_kept else None)

    def _is_to_blame(self, perturbed: Observation) -> bool:
        """Whether the answer is invalid once more, after a valid one without the perturbation."""
        self._answer(self.sim.observe(self.view))
        try:
            self._answer(perturbed)
        except InvalidActions:
            return True
        return False

    def _answer(self, observation: Observation) -> np.ndarray:
        with clock.spent(clock.POLICY):
            chunk = query(self.policy, observation, self.episode.policy_seed(self.sim.step_count))
        chunk = chunk[: self.timing.replan_steps]
        chunk.flags.writeable = False  # Checkpoints share it, and perturbations get its rows.
        return chunk

    def _count(self, tally: Tally) -> Tally:
        truth, decoy = self.sim.truth, self.sim.task.decoy
        holding, colliding = truth.touches(self.sim.goal.objects)
        grasp: Grasp | None = "target" if holding else None
        if decoy and colliding and truth.touches((decoy,))[0]:
            grasp = "decoy"
        return Tally(
            contact_steps=tally.contact_steps + colliding,
            has_grasped=tally.has_grasped or holding,
            holding=holding,
            object_lost=tally.object_lost or bool(truth.lost_objects()),
            first_grasp=tally.first_grasp or grasp,
        )


def executed(actions: np.ndarray | list[np.ndarray]) -> np.ndarray:
    """Actions within the simulator's bounds."""
    return np.asarray(actions).clip(-1, 1)


def _altered(chunk: np.ndarray, perturbation: Perturbation, step: int) -> np.ndarray:
    return executed([perturbation.alter(action, at) for at, action in enumerate(chunk, step)])


def _differ(one: Observation, other: Observation) -> bool:
    return not (
        one.instruction == other.instruction
        and np.array_equal(one.proprio, other.proprio)
        and all(
            np.array_equal(one.images.get(name, ()), each) for name, each in other.images.items()
        )
    )


def _unqueued(checkpoint: Checkpoint) -> Checkpoint:
    return replace(checkpoint, queued=_NO_ACTIONS)
