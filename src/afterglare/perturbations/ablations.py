"""Checks that a policy really sees and reads."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from afterglare.perturbations.base import Perturbation
from afterglare.sim.state import Observation, View
from afterglare.world import Scene


class BlankCameras(Perturbation):
    def observe(self, sim: Scene, view: View) -> Observation:
        black = np.zeros((view.size, view.size, 3), np.uint8)
        unseen = sim.observe(replace(view, cameras=()))
        return replace(unseen, images=dict.fromkeys(view.cameras, black))


@dataclass(frozen=True)
class WrongInstruction(Perturbation):
    """The policy is asked for another object, and still judged on the task's own."""

    instruction: str

    def observe(self, sim: Scene, view: View) -> Observation:
        return replace(sim.observe(view), instruction=self.instruction)

    def describe(self) -> dict[str, Any]:
        return {"instruction": self.instruction}
