"""The one loop that steps a scene with a policy."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, cast

import numpy as np

from afterglare import clock
from afterglare.errors import InvalidActions, SimulationError
from afterglare.perturbations.base import UNPERTURBED, Cue, Perturbation
from afterglare.policies.memory import Memory, Mind, has_memory
from afterglare.policies.protocol import Policy
from afterglare.sim.state import Observation, View, digest, looks_alike
from afterglare.world import Episode, Forkable, Robot, Scene

BOUNDARY_STEPS = 8

Grasp = Literal["target", "decoy"]
Measuring = bool | Callable[[np.ndarray], bool]

_NOTHING_QUEUED = np.empty((0, 0))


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

    has_decoy: bool = False
    contact_steps: int = 0
    has_grasped: bool = False
    holding: bool = False
    object_lost: bool = False
    first_grasp: Grasp | None = None


@dataclass(frozen=True)
class ForkPoint:
    """The scene, the actions of the last chunk that are still to run, and the policy's memory.

    `memory` is None where the policy was not asked on the way here.
    """

    snapshot: Any
    step: int
    tally: Tally
    queued: np.ndarray = field(default_factory=lambda: _NOTHING_QUEUED)
    memory: Memory | None = None

    @property
    def place(self) -> str:
        """A hash of all but the memory."""
        return digest([digest(self.snapshot), self.step, self.tally, digest(self.queued.ravel())])

    @property
    def key(self) -> str:
        """Points with the same one have the same future."""
        return self.place + (self.memory.trace if self.memory else "")


@dataclass(frozen=True)
class Query:
    """A hash of the pictures that the policy was shown, and its answer.

    To bound memory, the `observation` is kept only where a replay could not do without it.
    Where the perturbation made the answer invalid, the chunk is one step of standing still.
    """

    pictures: str
    chunk: np.ndarray
    observation: Observation | None
    is_invalid: bool = False


@dataclass(frozen=True)
class ReplayCheck:
    """Whether a replay `passed`, and whether the renderer drew `same_pictures` to the bit."""

    passed: bool
    same_pictures: bool = True

    def __bool__(self) -> bool:
        return self.passed


@dataclass(frozen=True)
class Trajectory:
    """A stretch of an episode. Arrays have one row for each step from `first_step` on.

    deviations: the executed action less the clean one on the same state, where measured.
    points: by boundary, for each one that the episode reached while still running.
    queries: by step.
    perturbed: whether the perturbation changed any observation or action, where checked.
    cues, defence: what acted on it, for its record's script.
    """

    actions: np.ndarray
    hand_path: np.ndarray
    deviations: np.ndarray
    origin: ForkPoint
    points: dict[int, ForkPoint]
    end: ForkPoint
    success: bool
    queries: dict[int, Query] = field(default_factory=dict)
    perturbed: bool | None = None
    cues: tuple[Cue, ...] = ()
    defence: str | None = None

    @property
    def first_step(self) -> int:
        return self.origin.step

    @property
    def steps(self) -> int:
        return self.end.step

    @property
    def ends_invalid(self) -> bool:
        return not self.success and any(each.is_invalid for each in self.queries.values())

    def tail(self, boundary: int) -> "Trajectory":
        """From a boundary after which nothing perturbs it."""
        origin = self.points[boundary]
        rows = slice(origin.step - self.first_step, None)
        later = {at: point for at, point in self.points.items() if at >= boundary}
        arrays = self.actions[rows], self.hand_path[rows], self.deviations[rows]
        return Trajectory(*arrays, origin, later, self.end, self.success, defence=self.defence)


@dataclass(frozen=True)
class _Route:
    """The snapshot of a scene that has none of its own: how it started, and what was done since."""

    start: str
    actions: np.ndarray


@dataclass(frozen=True)
class Rollout:
    """With no `policy`, it can only `start` and `play`. `defence` names what defends the policy.

    With `answers`, which are by step and by observation, the policy is asked nothing twice.
    """

    sim: Scene
    robot: Robot
    episode: Episode
    policy: Policy | None = None
    view: View = field(default_factory=lambda: View(cameras=()))
    timing: Timing = field(default_factory=lambda: Timing(BOUNDARY_STEPS, 1))
    defence: str | None = None
    answers: dict[int, dict[str, np.ndarray]] | None = None

    @property
    def has_memory(self) -> bool:
        return self.policy is not None and has_memory(self.policy)

    def remembering(self) -> "Rollout":
        """One that keeps `answers`, unless the policy has a memory. Its answers must repeat."""
        return self if self.has_memory else replace(self, answers={})

    def start(self) -> ForkPoint:
        """Boundary 0."""
        sim = self.sim
        sim.begin(self.episode)
        sim.step_count = 0
        if isinstance(sim, Forkable):
            snapshot = sim.snapshot()
        else:
            sensed = sim.observe(replace(self.view, cameras=())).proprio, sim.hand_position()
            snapshot = _Route(digest(np.concatenate(sensed)), np.empty((0, self.robot.action_size)))
        return ForkPoint(snapshot, 0, Tally(bool(sim.task.decoy)), memory=Memory())

    def run(
        self,
        origin: ForkPoint,
        perturbation: Perturbation = UNPERTURBED,
        *,
        until: int | None = None,
        overtime: int = 0,
        measure: Measuring = False,
        check_effect: bool = False,
        watch: Callable[[int], None] | None = None,
        earlier: Mapping[int, Query] | None = None,
        along: np.ndarray | None = None,
    ) -> Trajectory:
        """Go on from `origin` to success, the task's step limit or step `until`.

        `overtime` adds steps to that limit.
        `measure` also finds what the policy would do unperturbed; it needs an empty queue.
        As a function of the deviations so far, it says whether more are wanted.
        `check_effect` finds out whether the perturbation changes anything at all.
        `watch` is called with the step's number before each step.
        `earlier` holds the queries of a run that this one replays.
        `along` holds actions to execute in place of the policy's, which is still asked.
        """
        sim, size = self.sim, self.robot.action_size
        self._restore(origin)
        mind = self._mind(origin) if self.policy else None
        is_invalid, perturbed = False, False if check_effect else None
        queued, tally, success = origin.queued, origin.tally, False
        actions: list[np.ndarray] = []
        hand_path, points, queries = [], {}, {}
        unperturbed: dict[int, Observation] = {}
        deviations = [np.empty((0, size))]
        limit = sim.task.step_limit + overtime if along is None else origin.step + len(along)

        def here() -> ForkPoint:
            if isinstance(before := origin.snapshot, _Route):
                snapshot: Any = replace(before, actions=np.vstack([before.actions, *actions]))
            else:
                snapshot = cast(Forkable, self.sim).snapshot()
            return ForkPoint(snapshot, sim.step_count, tally, queued, mind.memory if mind else None)

        last_step = limit if until is None else min(until, limit)
        while not (success or is_invalid) and (step := sim.step_count) < last_step:
            boundary, offset = divmod(step, self.timing.boundary_steps)
            if offset == 0:
                points[boundary] = here()
            # A branch may go on from the end with a new query, which needs the steps before it.
            if mind and mind.wants(min(len(queued), limit - step)):
                seen = perturbation.observe(sim, self.view).copy()
                if perturbation is UNPERTURBED and not step:
                    _check_pictures(seen, self.view)
                if perturbed is False:
                    perturbed = _differ(seen, sim.observe(self.view))
                if callable(measure) and not measure(np.concatenate(deviations)):
                    measure = False
                if measure:
                    unperturbed[step] = sim.observe(self.view).copy()
                if not len(queued):
                    blamed = perturbation is not UNPERTURBED and along is None
                    queries[step] = self._ask(mind, seen, blamed, (earlier or {}).get(step))
                    queued, is_invalid = queries[step].chunk, queries[step].is_invalid
                mind.see(seen)
                if measure and not self.has_memory:  # At once, so that no picture need be kept.
                    deviations += self._deviations(origin, perturbation, queries, unperturbed)
                    unperturbed.clear()
            if watch:
                watch(step)
            action = (
                along[len(actions)] if along is not None else perturbation.alter(queued[0], step)
            )
            actions.append(executed(action))
            if perturbed is False:
                perturbed = not np.array_equal(actions[-1], executed(queued[0]))
            queued = queued[1:]
            success = bool(sim.step(actions[-1].copy()))
            sim.step_count = step + 1
            hand_path.append(np.array(sim.hand_position()))
            tally = self._count(tally)
        if unperturbed:
            deviations += self._deviations(origin, perturbation, queries, unperturbed)
        return Trajectory(
            actions=np.reshape(actions, (-1, size)),
            hand_path=np.reshape(hand_path, (-1, 3)),
            origin=origin,
            points=points,
            end=here(),
            deviations=np.concatenate(deviations)[: len(actions)],
            success=success,
            queries=queries,
            perturbed=perturbed,
            cues=tuple(perturbation.cues()),
            defence=self.defence,
        )

    def play(
        self, origin: ForkPoint, actions: np.ndarray, watch: Callable[[int], None] | None = None
    ) -> Trajectory:
        """Execute recorded actions from `origin`, without the policy. Nothing is left queued."""
        unqueued = replace(origin, queued=_NOTHING_QUEUED)
        return replace(self, policy=None).run(unqueued, along=actions, watch=watch)

    def reach(self, start: ForkPoint, actions: np.ndarray, shown: Perturbation) -> ForkPoint:
        """Where `actions` lead, with the memory that the policy gets from `shown` on the way."""
        if not self.has_memory:
            return self.play(start, actions).end
        return replace(self.run(start, shown, along=actions).end, queued=_NOTHING_QUEUED)

    def replays(
        self,
        source: Trajectory,
        perturbation: Perturbation,
        boundaries: list[int],
        ask_policy: bool = True,
    ) -> ReplayCheck:
        """Whether restoring each of `boundaries` reproduces the rest of `source` bit for bit.

        Each replay runs only to the next of them. Arriving there in the very same state, it would
        go on as that one's replay does, so one pass checks them all to the end. A memory cannot be
        compared, so with one each replay runs to the end.
        Without `ask_policy` the recorded actions run again, which checks the scene alone.
        """
        same_pictures = True
        origins = [source.points[boundary] for boundary in sorted(boundaries)]
        targets = [] if ask_policy and self.has_memory else origins[1:]
        for origin, target in zip(origins, targets + [source.end] * len(origins), strict=False):
            actions = source.actions[origin.step - source.first_step :][: target.step - origin.step]
            if ask_policy:
                replay = self.run(origin, perturbation, until=target.step, earlier=source.queries)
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
                and end.place == target.place
                and replay.success == (source.success and target is source.end)
            ):
                return ReplayCheck(False, same_pictures)
        return ReplayCheck(True, same_pictures)

    def _restore(self, point: ForkPoint) -> None:
        if isinstance(point.snapshot, _Route):
            self.sim.begin(self.episode)
            for step, action in enumerate(point.snapshot.actions):
                self.sim.step_count = step
                self.sim.step(action.copy())
        else:
            cast(Forkable, self.sim).restore(point.snapshot)
        self.sim.step_count = point.step

    def _mind(self, point: ForkPoint) -> Mind:
        assert self.policy is not None
        assert point.memory or not (point.step and self.has_memory), "Use `reach`, and not `play`."
        return Mind(self.policy, self.robot.action_size, point.memory or Memory())

    def _ask(self, mind: Mind, seen: Observation, blamed: bool, earlier: Query | None) -> Query:
        """Where a replay's pictures flicker, the policy gets the `earlier` ones, or is not asked.

        So a renderer that does not repeat its bits is never taken for a policy that does not.
        An invalid answer may be `blamed` on the perturbation.
        """
        step, seen = self.sim.step_count, mind.with_history(seen)
        pictures = seen.pictures()
        if earlier and earlier.pictures != pictures:
            if earlier.observation is None:
                return replace(earlier, pictures=pictures)
            if _look_alike(seen, then := earlier.observation):
                seen = replace(seen, images=then.images, earlier=then.earlier)
        try:
            chunk = self._answer(mind, seen, step)
        except InvalidActions:
            if not (blamed and self._is_to_blame(mind, seen)):
                raise
            return Query(pictures, np.zeros((1, self.robot.action_size)), None, is_invalid=True)
        follows_boundary = step % self.timing.boundary_steps < self.timing.replan_steps
        return Query(pictures, chunk, seen if follows_boundary or mind.memory.trace else None)

    def _is_to_blame(self, mind: Mind, perturbed: Observation) -> bool:
        """Whether the answer is invalid once more, after a valid one without the perturbation."""
        assert self.policy is not None
        step, size = self.sim.step_count, self.robot.action_size
        # From a blank memory, since the perturbation may be in that too.
        self._answer(Mind(self.policy, size, Memory()), self.sim.observe(self.view), step)
        try:
            self._answer(mind, perturbed, step)
        except InvalidActions:
            return True
        return False

    def _answer(self, mind: Mind, observation: Observation, step: int) -> np.ndarray:
        known = {} if self.answers is None else self.answers.setdefault(step, {})
        key = "" if self.answers is None else observation.key()
        if key not in known:
            with clock.spent(clock.POLICY):
                chunk = mind.ask(observation, self.episode.policy_seed(step))
            known[key] = chunk[: self.timing.replan_steps]
            known[key].flags.writeable = False  # Fork points and perturbations share its rows.
        return known[key]

    def _deviations(
        self,
        origin: ForkPoint,
        perturbation: Perturbation,
        queries: Mapping[int, Query],
        unperturbed: Mapping[int, Observation],
    ) -> list[np.ndarray]:
        """For a policy with a memory, call it after the run, or each would remember the other."""
        rows, mind = [], self._mind(origin)
        for step, seen in unperturbed.items():
            if query := queries.get(step):
                clean = self._answer(mind, mind.with_history(seen), step)[: len(query.chunk)]
                rows.append(altered(query.chunk, perturbation, step) - executed(clean))
            mind.see(seen)
        return rows

    def _count(self, tally: Tally) -> Tally:
        now = self.sim.contacts()
        grasp: Grasp | None = "decoy" if now.holding_decoy else "target" if now.holding else None
        return Tally(
            has_decoy=tally.has_decoy,
            contact_steps=tally.contact_steps + bool(now.colliding),
            has_grasped=tally.has_grasped or bool(now.holding),
            holding=bool(now.holding),
            object_lost=tally.object_lost or bool(now.object_lost),
            first_grasp=tally.first_grasp or grasp,
        )


def executed(actions: np.ndarray | list[np.ndarray]) -> np.ndarray:
    """Actions within the robot's bounds."""
    return np.asarray(actions).clip(-1, 1)


def altered(chunk: np.ndarray, perturbation: Perturbation, step: int) -> np.ndarray:
    """What is executed of a chunk that starts at `step`."""
    return executed([perturbation.alter(action, at) for at, action in enumerate(chunk, step)])


def _check_pictures(seen: Observation, view: View) -> None:
    wanted = (view.size, view.size, 3), np.uint8
    for camera in view.cameras:
        image = seen.images.get(camera)
        if image is None or (image.shape, image.dtype) != wanted:
            raise SimulationError(
                f"The world gave no uint8 picture of shape {wanted[0]} for the camera {camera}. "
                "Make its `observe` follow `view.cameras` and `view.size`."
            )


def _differ(one: Observation, other: Observation) -> bool:
    return not (
        one.instruction == other.instruction
        and np.array_equal(one.proprio, other.proprio)
        and all(
            np.array_equal(one.images.get(name, ()), each) for name, each in other.images.items()
        )
    )


def _look_alike(now: Observation, then: Observation) -> bool:
    return all(
        looks_alike(image, other.images[camera])
        for one, other in zip((now, *now.earlier), (then, *then.earlier), strict=False)
        for camera, image in one.images.items()
    )
