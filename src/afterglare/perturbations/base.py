"""All that a study knows of a perturbation."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, is_dataclass
from typing import Any, ClassVar, Protocol, runtime_checkable

import numpy as np

from afterglare.plugins import Plugins
from afterglare.sim.state import Observation, View
from afterglare.world import Scene

PERTURBATIONS = Plugins("perturbation", "afterglare.perturbations")


@dataclass(frozen=True)
class Cue:
    """A stored perturbation, which acts from step `start` up to `stop` or to the branch's end.

    `kind` names its class. Without `settings`, it cannot be made again.
    """

    kind: str
    settings: dict[str, Any] | None = None
    start: int = 0
    stop: int | None = None


class Perturbation:
    """Changes nothing; subclasses override what they change.

    A perturbation leaves no trace in the scene, so going on without it switches it off. One that
    is a dataclass of plain values is stored in the records, and replays make it again from those.
    """

    def observe(self, sim: Scene, view: View) -> Observation:
        return sim.observe(view)

    def alter(self, action: np.ndarray, step: int) -> np.ndarray:
        """The action to execute in place of the policy's, before the action bounds apply.

        It may be asked twice for a step, and must not change `action` in place.
        """
        return action

    def describe(self) -> dict[str, Any]:
        """What was drawn for this episode, for its record."""
        return {}

    def cues(self) -> list[Cue]:
        if type(self) is Perturbation:
            return []
        kind = PERTURBATIONS.name_of(type(self))
        is_found = PERTURBATIONS.find_stored(kind) is type(self)
        return [Cue(kind=kind, settings=_plain_settings(self) if is_found else None)]


UNPERTURBED = Perturbation()


@runtime_checkable
class Attack(Protocol):
    """A perturbation before the choices that are made once in each episode."""

    kind: ClassVar[str]

    def draw(self, rng: np.random.Generator, view: View) -> tuple[Perturbation, Perturbation]:
        """The attack for one episode, and its matched random control."""

    def identify(self, view: View) -> dict[str, Any]:
        """What a run records of the attack. Raises InputError if it cannot work on `view`."""


def from_settings(kind: Any, settings: dict[str, Any]) -> Perturbation:
    return _adapter(kind).validate_python(settings) if is_dataclass(kind) else kind()


def _plain_settings(perturbation: Perturbation) -> dict[str, Any] | None:
    """None unless they give back an equal perturbation."""
    kind: Any = type(perturbation)
    try:
        settings: dict[str, Any] = {}
        if is_dataclass(kind):
            settings = _adapter(kind).dump_python(perturbation, mode="json", warnings="error")
        return settings if vars(from_settings(kind, settings)) == vars(perturbation) else None
    except Exception:  # A user's class can fail at this in any way.
        return None


def _new_adapter(kind: Any) -> Any:
    from pydantic import TypeAdapter  # Not above: the GPU checks run without it.

    return TypeAdapter(kind)


_adapter: Callable[[Any], Any] = functools.cache(_new_adapter)
