"""Write your own perturbation, and ask whether its damage outlasts it."""

from dataclasses import dataclass, replace

from afterglare import api
from afterglare.perturbations.base import Perturbation


@dataclass(frozen=True)
class Band(Perturbation):
    """Blacks out a third of the wrist picture. Override `alter` to change actions instead."""

    top: float

    def observe(self, sim, view):
        seen = sim.observe(view)
        image, top = seen.images["wrist"].copy(), round(self.top * view.size)
        image[top : top + view.size // 3] = 0
        return replace(seen, images={**seen.images, "wrist": image})


@dataclass(frozen=True)
class Smudge:
    kind = "smudge"

    top: float

    def draw(self, rng, view):
        """For one episode: the attack, and its matched random control."""
        return Band(self.top), Band(rng.uniform(0, 2 / 3))

    def identify(self, view):
        return {"top": self.top}


summary = api.persist(
    attack=Smudge(top=0.4),
    tasks="colour_dependent:0",
    episodes=1,  # A finding takes a few dozen.
    onset=0,
    durations=[5],
    out="runs/smudge",
)
print(summary.finding.sentence)
print(api.episodes("runs/smudge")[["branch", "first_step", "steps", "success"]])
