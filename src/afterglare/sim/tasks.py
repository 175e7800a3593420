"""LIBERO's 130 tasks and our six colour tasks, read without importing LIBERO or torch."""

import difflib
import functools
import importlib.metadata
import pickle
import re
import runpy
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from afterglare.errors import InputError, SetupError
from afterglare.sim.colour_tasks import COLOUR_SUITES, BallScene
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

# Each suite by what `_bare` leaves of its names. Papers call libero_10 LIBERO-Long.
_BARE_NAMES = {suite.removeprefix("libero").replace("_", ""): suite for suite in STEP_LIMITS} | {
    "long": "libero_10",
    "longhorizon": "libero_10",
}


@dataclass(frozen=True)
class LiberoTask(Task):
    name: str = ""
    balls: BallScene | None = None

    @property
    def bddl_file(self) -> Path:
        if self.balls:
            path = cache_dir() / "tasks" / f"{self.suite}-{self.index}.bddl"
            write_text(path, self.balls.bddl())
            return path
        return _libero_root() / "bddl_files" / self.suite / f"{self.name}.bddl"

    def initial_states(self) -> np.ndarray:
        """The benchmark's own states, one a row: time, joint positions, joint velocities."""
        path = _libero_root() / "init_files" / self.suite / f"{self.name}.pruned_init"
        with zipfile.ZipFile(path) as archive, archive.open("archive/data.pkl") as file:
            return _ArrayUnpickler(file).load()


def instruction_of(name: str) -> str:
    """Evaluations take it from a task's file name; the wording inside the BDDL file differs."""
    return re.sub(r"^[A-Z_]+SCENE\d+_", "", name).replace("_", " ")


def select_tasks(selection: str) -> list[LiberoTask]:
    """Tasks named as `libero_object`, `libero_object:0,3` or `libero_goal:0-4,libero_10`."""
    joined = re.sub(r"\b(libero|colou?r)\s+(?=\w)", r"\1_", selection.lower())
    if slip := re.fullmatch(r"(\w+)[,;\s]+(10|90)", joined.strip()):
        raise InputError(
            f"Put task numbers after a colon, as in {_suite_named(slip[1])}:{slip[2]}. For the "
            f"suite, write libero_{slip[2]}."
        )
    return choose_tasks(joined, lambda name: _suite(_suite_named(name)))


def find_task(task_id: str) -> LiberoTask:
    """The one task named as `libero_object:3`."""
    first, *others = select_tasks(task_id)
    if others:
        raise InputError(f"{task_id!r} names several tasks. Name one, such as {first.id}.")
    return first


@functools.lru_cache(maxsize=1024)
def nearest_suite(instruction: str, suites: tuple[str, ...]) -> str:
    """Which of `suites` has this instruction, or the one most like it."""
    if len(suites) == 1:
        return suites[0]
    known = {task.instruction: suite for suite in suites for task in _suite(suite)}
    return known[difflib.get_close_matches(instruction.lower(), known, 1, 0)[0]]


def _suite_named(name: str) -> str:
    """Another spelling of a suite is understood. A slip is never corrected, only answered."""
    bare = _bare(name)
    if bare in _BARE_NAMES and not name.isdigit():  # A number alone may be a task's.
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


class _ArrayUnpickler(pickle.Unpickler):
    """Builds a NumPy array and nothing else, so a state file cannot run code."""

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("numpy.core.multiarray", "_reconstruct"):
            return np.empty(0).__reduce__()[0]
        if (module, name) in {("numpy", "ndarray"), ("numpy", "dtype"), ("_codecs", "encode")}:
            return super().find_class(module, name)
        raise SetupError(
            f"A LIBERO initial-state file asks for {module}.{name}. Reinstall hf-libero."
        )
