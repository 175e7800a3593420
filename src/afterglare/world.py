"""What afterglare asks of a world: a robot, its tasks, and a scene that steps."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, runtime_checkable

import numpy as np

from afterglare.errors import InputError
from afterglare.plugins import Plugins
from afterglare.seeds import derive_seed, stream

if TYPE_CHECKING:
    from afterglare.sim.light import Spotlight
    from afterglare.sim.state import Observation, View

WORLDS = Plugins("world", "afterglare.worlds")
LIBERO = "libero"
# The world of a policy that runs only on a LeRobot robot.
RIG = "rig"
BENCHMARK = "benchmark"
GRIPPER = "gripper"
NO_FORKS = (
    "A real robot cannot be put back in exactly the same state, so its episodes cannot be forked "
    "or repeated, as `persist` and the other simulated studies require. Test it with `afterglare "
    "rig`, or on its recordings with `afterglare probe`."
)


@dataclass(frozen=True)
class Robot:
    """What a policy sees and does in a world.

    state: a usual `Observation.proprio`, which trial observations are given.
    actions: how many numbers each part of an action has, in order. Each lies from -1 to 1. A last
        part named "gripper" has one number, of which only the sign counts.
    rate: control steps in a second.
    """

    cameras: tuple[str, ...]
    state: tuple[float, ...]
    actions: Mapping[str, int]
    rate: float

    def __post_init__(self) -> None:
        is_last = list(self.actions.items())[-1:] == [(GRIPPER, 1)]
        if min(self.actions.values(), default=0) < 1 or self.has_gripper != is_last:
            raise InputError(
                f"A robot cannot have the actions {dict(self.actions)}. Give each part one or more "
                f"numbers, and put {GRIPPER}, if there is one, last and with one number."
            )
        if not self.rate > 0:
            raise InputError(f"A robot's rate must be above 0 steps a second, not {self.rate}.")

    @property
    def action_size(self) -> int:
        return sum(self.actions.values())

    @property
    def has_gripper(self) -> bool:
        return GRIPPER in self.actions

    @property
    def blocks(self) -> dict[str, slice]:
        """Where each part lies in an action."""
        ends = pairwise(accumulate(self.actions.values(), initial=0))
        return {name: slice(*each) for name, each in zip(self.actions, ends, strict=True)}


@dataclass(frozen=True)
class Task:
    """One thing to do, under the id `suite:index`.

    starts: how many initial states the benchmark has, or None if they are drawn without end.
    decoy: the object that differs from the wanted one in colour alone.
    for_colour: whether it runs only in `colour`, unless the user names it.
    definition: what the world needs to open a task that came from a user's file. Runs store it.
    """

    suite: str
    index: int
    instruction: str
    step_limit: int
    starts: int | None = None
    decoy: str | None = None
    for_colour: bool = False
    definition: str = ""

    def __post_init__(self) -> None:
        if (
            not re.fullmatch(r"[a-z]\w{0,99}", self.suite, re.ASCII)
            or self.suite.lower() != self.suite
        ):
            raise InputError(
                f"A suite cannot be named {self.suite!r}. Start with a letter, and use only small "
                "letters, digits and underscores."
            )

    @property
    def id(self) -> str:
        return f"{self.suite}:{self.index}"


@dataclass(frozen=True)
class Episode:
    """`layouts` is "benchmark" for the states that are scored. Any other name is a sampled pool.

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

    def layout_stream(self) -> np.random.Generator:
        """What a scene draws its start from. The seed does not move the benchmark's."""
        if self.layouts == BENCHMARK:
            return stream("initial state", self.task, self.init_state)
        return self.stream("scene")

    def policy_seed(self, step: int) -> int:
        """The same in every condition, or a deviation would measure sampling noise."""
        return derive_seed("policy", self._start, self.seed, step)


class Contacts(NamedTuple):
    """Whether the robot holds its object or the decoy, touches another, or has lost one."""

    holding: bool = False
    holding_decoy: bool = False
    colliding: bool = False
    object_lost: bool = False


class Scene(ABC):
    """One open task. The same episode and actions must give the same states, to the bit."""

    # Control steps since `begin`. The bench keeps it up to date.
    step_count = 0

    def __init__(self, task: Task) -> None:
        self.task = task

    @abstractmethod
    def begin(self, episode: Episode) -> None:
        """Start afresh, and take any draw from `episode.layout_stream()`."""

    @abstractmethod
    def step(self, action: np.ndarray) -> bool:
        """Run one control step, and say whether the task is now done."""

    @abstractmethod
    def observe(self, view: "View", light: "Spotlight | None" = None) -> "Observation":
        """What the robot senses. Neither the look nor its `light` may change the scene."""

    def hand_position(self) -> np.ndarray:
        """Three numbers in metres. Replays are checked by them, and paths are compared."""
        return np.zeros(3)

    def contacts(self) -> Contacts:
        return Contacts()

    def other_instruction(self, rng: np.random.Generator) -> str:
        """One that asks for another object of the scene."""
        raise InputError(f"{self.task.id} has no other instruction to give. Leave out --ablations.")

    def check_renderer(self) -> None:  # noqa: B027
        """Raises RendererError if the pictures of the last episode cannot be trusted."""

    def close(self) -> None:  # noqa: B027
        """Free what the scene holds."""


@runtime_checkable
class Forkable(Protocol):
    """Makes a fork cheap. Any other scene is forked by beginning again and repeating its steps."""

    def snapshot(self) -> Any:
        """A frozen dataclass of numbers and arrays, with all that decides the future."""

    def restore(self, snapshot: Any) -> None: ...


@runtime_checkable
class ArmSwapping(Protocol):
    def with_arm_of(self, snapshot: Any, donor: Any) -> Any:
        """A snapshot with the objects of `snapshot`, and the robot of `donor`."""


class Assets(NamedTuple):
    """Files that a cluster's nodes need, with their SHA-256, and the variable that finds them."""

    folder: Path
    hashes: Mapping[str, str]
    variable: str


class World(ABC):
    """It is sent to every worker, so it holds nothing heavy: that belongs in its scenes."""

    robot: Robot
    # Whether its scenes must open in the calling process, so that episodes run one at a time.
    in_process = False
    # Whether they are `sim.layers.LayeredScene`s, which a sticker and the race of lights need.
    has_layers = False

    @abstractmethod
    def tasks(self) -> list[Task]: ...

    @abstractmethod
    def open(self, task: Task) -> Scene: ...

    def select(self, selection: str) -> Sequence[Task]:
        """The tasks that `--tasks` names."""

        def suite_named(name: str) -> list[Task]:
            if suite := [task for task in self.tasks() if task.suite == name]:
                return suite
            known = ", ".join(dict.fromkeys(task.suite for task in self.tasks()))
            raise InputError(f"Unknown task suite {name!r}. Choose from {known}.")

        return choose_tasks(selection, suite_named)

    def renderer(self) -> str:
        """What draws its pictures on this machine. A run resumes only under the same."""
        return "the world's own code"

    def advice(self) -> str | None:
        """What the user should know of this machine before any work."""
        return None

    def assets(self) -> Assets | None:
        """Fetches them if need be."""
        return None

    def worker_setup(self, worker: int, may_load_torch: bool) -> Callable[[], None] | None:
        """What that worker process calls as it starts."""
        return None


def load_world(name: str = LIBERO) -> World:
    if name == RIG:
        raise InputError(NO_FORKS)
    world = WORLDS.make(name)
    if not (isinstance(world, World) and isinstance(getattr(world, "robot", None), Robot)):
        raise InputError(
            f"{name} is no world. Derive it from afterglare.world.World, and give it a `robot`."
        )
    return world


def choose_tasks(selection: str, suite_named: Callable[[str], Sequence[Any]]) -> list[Any]:
    """Tasks named as `suite`, `suite:0,3` or `suite:0-4,other`."""
    chosen: dict[str, Task] = {}
    suite: Sequence[Task] = []
    colon = ""
    for part in filter(None, re.split(r"[,;\s]+", re.sub(r"\s*:\s*", ":", selection.lower()))):
        indices = part
        if not (suite and part[0].isdigit()):
            name, colon, indices = part.partition(":")
            suite = suite_named(name)
        elif not colon:
            raise InputError(f"Put task numbers after a colon, as in {suite[0].suite}:{part}.")
        chosen |= {task.id: task for task in (_numbered(suite, indices) if colon else suite)}
    if not chosen:
        raise InputError("No task was named. `afterglare tasks` lists those to choose from.")
    return sorted(chosen.values(), key=lambda task: (task.suite, task.index))


def suite_of(task: str) -> str:
    return task.partition(":")[0]


def _numbered(suite: Sequence[Task], indices: str) -> Sequence[Task]:
    if span := re.fullmatch(r"(\d{1,4})(?:-(\d{1,4}))?", indices):
        first, last = int(span[1]), int(span[2] or span[1])
        if first <= last < len(suite):
            return suite[first : last + 1]
    name = suite[0].suite
    raise InputError(
        f"{name} has no task {indices!r}. Its tasks are numbered 0 to {len(suite) - 1}, "
        f"as in {name}:0,3."
    )
