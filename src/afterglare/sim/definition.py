"""A user's task as one string, which is all that workers get and all that a run stores."""

import base64
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Self

import numpy as np

from afterglare.errors import InputError
from afterglare.sim.bddl import Problem, parse
from afterglare.sim.bddl_checks import check, state_width
from afterglare.sim.initial_states import check_states

_FORMAT = 1


@dataclass(frozen=True, eq=False)
class Definition:
    """`file` is a name without its folder, for messages alone."""

    file: str
    problem: Problem
    states: np.ndarray | None

    def encode(self) -> str:
        stored = {"format": _FORMAT, "file": self.file, "bddl": self.problem.text()}
        if self.states is not None:
            stored["states"] = base64.b64encode(self.states.astype("<f8").tobytes()).decode()
        return json.dumps(stored)

    @classmethod
    def decode(cls, text: str, task_id: str) -> Self:
        """It may come from a stranger's run, so it is checked as a file is."""
        with naming(f"The stored task {task_id}"):
            try:
                stored = json.loads(text)
                if stored["format"] != _FORMAT:
                    raise InputError(
                        f"Its format is not version {_FORMAT}. Upgrade afterglare to open it."
                    )
                problem, states = parse(stored["bddl"]), None
                check(problem)
                if "states" in stored:
                    numbers = np.frombuffer(base64.b64decode(stored["states"]), "<f8")
                    states = numbers.reshape(-1, state_width(problem))
                    check_states(states, state_width(problem), "its array of states")
                return cls("".join(filter(str.isprintable, stored["file"][:255])), problem, states)
            except (ValueError, KeyError, TypeError, RecursionError):
                raise InputError(
                    "Its definition is damaged. Run the study again from the task's file."
                ) from None


@contextmanager
def naming(source: object) -> Iterator[None]:
    """Puts the task's source before a refusal."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{source} cannot be used. {error}") from None
