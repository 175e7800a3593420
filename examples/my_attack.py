"""An attack with its own search: a white stripe, at the place where it does most harm.

afterglare eval --attack my_attack:WorstStripe --attack-arg width=0.2 --search-budget 80
"""

from dataclasses import asdict, dataclass, replace

from afterglare.perturbations.base import Perturbation


@dataclass(frozen=True)
class Stripe(Perturbation):
    """It is its own attack. As a dataclass of plain values, it is stored for replays."""

    kind = "stripe"

    left: float
    width: float

    def observe(self, sim, view):
        seen = sim.observe(view).copy()
        for image in seen.images.values():
            image[:, round(self.left * view.size) :][:, : round(self.width * view.size)] = 255
        return seen

    def draw(self, rng, view):
        """For one episode: the attack, and its matched random control."""
        return self, replace(self, left=rng.uniform(0, 1 - self.width))

    def identify(self, view):
        return asdict(self)


@dataclass(frozen=True)
class WorstStripe:
    kind = "stripe"

    width: float = 0.1
    trials: int = 8

    def identify(self, view):
        return asdict(self)

    def search(self, ground):
        """The ground's layouts are not those that the result is scored on."""
        scores = {}
        while len(scores) < self.trials and ground.left >= len(ground.plan.tasks):
            stripe = Stripe(ground.rng.uniform(0, 1 - self.width), self.width)
            scores[stripe] = ground.score(stripe)
        return min(scores, key=lambda each: (scores[each].success, -scores[each].deviation_cm))
