"""Checks that a policy really sees and reads."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from afterglare.errors import InputError
from afterglare.perturbations.base import Perturbation
from afterglare.sim.state import Observation, View

if TYPE_CHECKING:
    from afterglare.sim.simulator import Simulator


class BlankCameras(Perturbation):
    def observe(self, sim: "Simulator", view: View) -> Observation:
        black = np.zeros((view.size, view.size, 3), np.uint8)
        unseen = sim.observe(replace(view, cameras=()))
        return replace(unseen, images=dict.fromkeys(view.cameras, black))


@dataclass(frozen=True)
class WrongInstruction(Perturbation):
    """The policy is asked for another object, and still judged on the task's own."""

    instruction: str

    @classmethod
    def draw(cls, sim: "Simulator", rng: np.random.Generator) -> Self:
        goal, names = sim.task_goal, sim.truth.object_names
        target = names.get(goal.objects[0], "")
        others = sorted({name for name in names.values() if name not in goal.instruction})
        if not (target and target in goal.instruction and others):
            raise InputError(
                f"The instruction of {sim.task.id} names no object that could be swapped for "
                "another in its scene. Use --ablations with tasks such as libero_object."
            )
        return cls(goal.instruction.replace(target, others[rng.integers(len(others))]))

    def observe(self, sim: "Simulator", view: View) -> Observation:
        return replace(sim.observe(view), instruction=self.instruction)

    def describe(self) -> dict[str, Any]:
        return {"instruction": self.instruction}
