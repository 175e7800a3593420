"""All that a study knows of a perturbation."""

from typing import TYPE_CHECKING, Any, ClassVar, Protocol, runtime_checkable

import numpy as np

from afterglare.sim.state import Observation, View

if TYPE_CHECKING:
    from afterglare.sim.simulator import Simulator


class Perturbation:
    """Changes nothing; subclasses override what they change.

    A perturbation leaves no trace in the simulator, so going on without it switches it off.
    """

    def observe(self, sim: "Simulator", view: View) -> Observation:
        return sim.observe(view)

    def alter(self, action: np.ndarray, step: int) -> np.ndarray:
        """The action to execute in place of the policy's, before the action bounds apply.

        It may be asked twice for a step, and must not change `action` in place.
        """
        return action

    def describe(self) -> dict[str, Any]:
        """What was drawn for this episode, for its record."""
        return {}


UNPERTURBED = Perturbation()


@runtime_checkable
class Attack(Protocol):
    """A perturbation before the choices that are made once in each episode."""

    kind: ClassVar[str]

    def draw(self, rng: np.random.Generator, view: View) -> tuple[Perturbation, Perturbation]:
        """The attack for one episode, and its matched random control."""

    def identify(self, view: View) -> dict[str, Any]:
        """What a run records of the attack. Raises InputError if it cannot work on `view`."""
