"""An attack that appears in mid-episode."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from afterglare.perturbations.base import Perturbation
from afterglare.sim.state import Observation, View

if TYPE_CHECKING:
    from afterglare.sim.simulator import Simulator


@dataclass(frozen=True)
class Appearing(Perturbation):
    """What the cameras show of `attack`, from `step` on."""

    attack: Perturbation
    step: int

    def observe(self, sim: "Simulator", view: View) -> Observation:
        return self.attack.observe(sim, view) if sim.step_count >= self.step else sim.observe(view)
