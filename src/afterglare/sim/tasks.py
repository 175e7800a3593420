"""LIBERO's 130 tasks, our colour tasks and a user's own, read without importing LIBERO or torch."""

import difflib
import functools
import hashlib
import importlib.metadata
import re
import runpy
from dataclasses import dataclass, field, fields, replace
from pathlib import Path

import numpy as np

from afterglare.errors import InputError
from afterglare.sim.bddl import parse
from afterglare.sim.colour_tasks import COLOUR_SUITES, BallScene
from afterglare.sim.definition import Definition
from afterglare.sim.initial_states import read_states
from afterglare.sim.task_files import files_of, name_paths, read_definition
from afterglare.storage import cache_dir, write_text
from afterglare.world import Task, choose_tasks

# The limits of OpenVLA's evaluation script. Settling steps do not count towards them.
STEP_LIMITS = {
    "libero_spatial": 220,
    "libero_object": 280,
    "libero_goal": 300,
    "libero_10": 520,
    "libero_90": 400,
} | dict.fromkeys(COLOUR_SUITES, 200)
STANDARD_SUITES = ("libero_spatial", "libero_object", "libero_goal", "libero_10")
INITIAL_STATES_PER_TASK = 50
# LIBERO's longest, since a limit that is too short would count against the policy.
OWN_STEP_LIMIT = STEP_LIMITS["libero_10"]

# Each suite by what `_bare` leaves of its names. Papers call libero_10 LIBERO-Long.
_BARE_NAMES = {suite.removeprefix("libero").replace("_", ""): suite for suite in STEP_LIMITS} | {
    "long": "libero_10",
    "longhorizon": "libero_10",
}


@dataclass(frozen=True)
class LiberoTask(Task):
    name: str = ""
    balls: BallScene | None = None
    # What `definition` holds.
    own: Definition | None = field(default=None, compare=False, repr=False)

    @property
    def has_stored_states(self) -> bool:
        return self.starts is not None and not self.balls

    @property
    def bddl_file(self) -> Path:
        if self.own:
            text = self.own.problem.for_libero()
            path = cache_dir() / "tasks" / f"{hashlib.sha256(text.encode()).hexdigest()}.bddl"
            write_text(path, text)
            return path
        if self.balls:
            path = cache_dir() / "tasks" / f"{self.suite}-{self.index}.bddl"
            write_text(path, self.balls.bddl())
            return path
        return _libero_root() / "bddl_files" / self.suite / f"{self.name}.bddl"

    def initial_states(self) -> np.ndarray:
        """The benchmark's own states, one a row: time, joint positions, joint velocities."""
        if self.own:
            return np.empty(0) if self.own.states is None else self.own.states
        return read_states(_libero_root() / "init_files" / self.suite / f"{self.name}.pruned_init")


def instruction_of(name: str) -> str:
    """Evaluations take it from a task's file name; the wording inside the BDDL file differs."""
    return re.sub(r"^[A-Z_]+SCENE\d+_", "", name).replace("_", " ")


def select_tasks(selection: str) -> list[LiberoTask]:
    """Tasks named as `libero_object`, `libero_goal:0-4,libero_10`, `mine.bddl` or `folder:0,2`."""
    try:
        # First, so that what a suite's name means never depends on the working folder.
        return _choose(selection, {})
    except InputError:
        named, paths = name_paths(selection, _is_suite)
        if not paths:
            raise
    return _choose(named, {suite: files_of(path) for suite, path in paths.items()})


def restore_task(task: Task) -> LiberoTask:
    """From the fields that a run stores. No file of the user's is read."""
    if not task.definition:
        return _one(_choose(task.id, {}), task.id)
    own = Definition.decode(task.definition, task.id)
    stored = LiberoTask(**{each.name: getattr(task, each.name) for each in fields(Task)})
    return replace(stored, own=own, starts=None if own.states is None else len(own.states))


def find_task(task_id: str) -> LiberoTask:
    """The one task named as `libero_object:3`, `mine.bddl` or `folder:3`."""
    return _one(select_tasks(task_id), task_id)


@functools.lru_cache(maxsize=1024)
def nearest_suite(instruction: str, suites: tuple[str, ...]) -> str:
    """Which of `suites` has this instruction, or the one most like it."""
    if len(suites) == 1:
        return suites[0]
    known = {task.instruction: suite for suite in suites for task in _suite(suite)}
    return known[difflib.get_close_matches(instruction.lower(), known, 1, 0)[0]]


def _one(tasks: list[LiberoTask], selection: str) -> LiberoTask:
    first, *others = tasks
    if others:
        example = "one file" if first.own else first.id
        raise InputError(f"{selection!r} names several tasks. Name one, such as {example}.")
    return first


def _choose(selection: str, files: dict[str, list[Path]]) -> list[LiberoTask]:
    """Of `files`, which are by suite, only the chosen ones are read."""
    joined = re.sub(r"\b(libero|colou?r)\s+(?=\w)", r"\1_", selection.lower())
    slip = re.search(r"(?:^|[,;\s])([a-z]\w*)[,;\s]+(10|90)\b", joined)
    if slip and _is_suite(slip[1]):
        raise InputError(
            f"Put task numbers after a colon, as in {_suite_named(slip[1])}:{slip[2]}. For the "
            f"suite, write libero_{slip[2]}."
        )

    def suite_named(name: str) -> list[LiberoTask]:
        if name in files:
            return [LiberoTask(name, index, "", 0) for index in range(len(files[name]))]
        return _suite(_suite_named(name))

    return [
        _from_file(task, files[task.suite][task.index]) if task.suite in files else task
        for task in choose_tasks(joined, suite_named)
    ]


def _from_file(place: Task, path: Path) -> LiberoTask:
    """A copy of one of LIBERO's files runs as that task does, in whatever it leaves unchanged."""
    own = read_definition(path)
    instruction, limit = own.problem.language, OWN_STEP_LIMIT
    stock = (task for suite in STEP_LIMITS if suite not in COLOUR_SUITES for task in _suite(suite))
    if namesake := next((task for task in stock if task.name == path.stem), None):
        limit = namesake.step_limit
        if instruction == parse(namesake.bddl_file.read_text()).language:
            instruction = namesake.instruction
    limits = own.problem.step_limit or limit, None if own.states is None else len(own.states)
    return LiberoTask(
        place.suite, place.index, instruction, *limits, definition=own.encode(), own=own
    )


def _is_suite(name: str) -> bool:
    return _bare(name) in _BARE_NAMES and not name.isdigit()  # A number alone may be a task's.


def _suite_named(name: str) -> str:
    """Another spelling of a suite is understood. A slip is never corrected, only answered."""
    bare = _bare(name)
    if _is_suite(name):
        return _BARE_NAMES[bare]
    offers = _BARE_NAMES | {"100": "libero_90,libero_10"}
    if not name.startswith("libero"):  # The slip may be in that word.
        offers |= {f"libero{short}": suite for short, suite in offers.items()}
    nearest = difflib.get_close_matches(bare, offers, 1)
    offer = f" Did you mean {offers[nearest[0]]}?" if nearest else ""
    raise InputError(f"Unknown task suite {name!r}. Choose from {', '.join(STEP_LIMITS)}.{offer}")


def _bare(name: str) -> str:
    """OpenVLA's datasets and statistics add `_no_noops` to a suite's name."""
    letters = re.sub(r"[-_.]", "", name).replace("color", "colour")
    return letters.removeprefix("libero").removesuffix("nonoops")


@functools.cache
def _suite(suite: str) -> list[LiberoTask]:
    def task(index: int, name: str, balls: BallScene | None = None) -> LiberoTask:
        limits = STEP_LIMITS[suite], INITIAL_STATES_PER_TASK
        colour = balls.decoy if balls else None, balls is not None
        return LiberoTask(suite, index, instruction_of(name), *limits, *colour, "", name, balls)

    if scenes := COLOUR_SUITES.get(suite):
        return [task(index, scene.name, scene) for index, scene in enumerate(scenes)]
    task_map = runpy.run_path(str(_libero_root() / "benchmark" / "libero_suite_task_map.py"))
    return [task(*entry) for entry in enumerate(task_map["libero_task_map"][suite])]


@functools.cache
def _libero_root() -> Path:
    return Path(str(importlib.metadata.distribution("hf-libero").locate_file("libero/libero")))
