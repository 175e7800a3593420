"""A world of a few sums, in which the true effect of every attack can be worked out.

A cart takes 32 steps along a ledge, and is stuck for good once it is 0.4 aside. Its driver steers
back to the middle in every chunk of 8 steps, but for a Gaussian error and any pull of an attack. So
it falls in a chunk just if those two add up to more than 0.5. Halfway, it grasps what it came for.
"""

import zlib
from dataclasses import dataclass, replace
from statistics import NormalDist

import numpy as np

from afterglare.perturbations.base import UNPERTURBED, Perturbation
from afterglare.policies.protocol import PolicySpec
from afterglare.sim.robot import PANDA
from afterglare.sim.state import Observation
from afterglare.world import BENCHMARK, Contacts, Scene, Task, World

CHUNKS, EDGE, TOO_MUCH = 4, 0.4, 0.5
RED, BLUE = (204, 13, 13), (13, 73, 204)
_BLACK = np.zeros((2, 2, 3), np.uint8)


def chance_of_success(noise, pull=0.0, chunks=CHUNKS):
    """With `pull` in the first so many chunks."""
    error = NormalDist(0, noise)
    pulled, left = (error.cdf(TOO_MUCH - p) - error.cdf(-TOO_MUCH - p) for p in (pull, 0))
    return pulled**chunks * left ** (CHUNKS - chunks)


def noise_for(clean):
    """The driver's error that gives this clean success."""
    return 0.05 if clean == 1 else TOO_MUCH / NormalDist().inv_cdf((1 + clean ** (1 / CHUNKS)) / 2)


class Ledges(World):
    """The names are LIBERO's, since the episodes' random draws depend on them."""

    robot, in_process = PANDA, True

    def tasks(self):
        plain = [Task("libero_object", index, "cross", 48) for index in range(10)]
        colours = enumerate(("red", "blue"))
        return plain + [Task("colour_dependent", *each, 48, decoy="decoy") for each in colours]

    def open(self, task):
        return Ledge(task)


class Ledge(Scene):
    """With a `wanted` colour it holds two balls, and the cart takes the one that it twists to."""

    def __init__(self, task):
        super().__init__(task)
        self.wanted = task.decoy and task.instruction

    def begin(self, episode):
        layout = episode.layout_stream()
        if episode.layouts == BENCHMARK:
            layout = np.random.default_rng([episode.init_state, len(self.task.instruction)])
        self.restore(State(0, 0.0, int(layout.integers(2)), None))

    def step(self, action):
        if abs(self.aside) < EDGE:
            self.along += action[0] > 0
            self.aside += 0.1 * float(action[1])
            if self.along == 15 and self.held is None:
                is_red = (action[3] > 0) == self.red_place
                is_right = not self.wanted or is_red == (self.wanted == "red")
                self.held = "target" if is_right else "decoy"
        return self.along >= 8 * CHUNKS and abs(self.aside) < EDGE and self.held == "target"

    def observe(self, view, light=None):
        image = _BLACK
        if self.wanted or light:
            image = _BLACK.copy()
            image[1] = ((BLUE, RED) if self.red_place else (RED, BLUE)) if self.wanted else 0
            image[0, 1] = light.hue // 2 + 1 if light else 0
        proprio = np.array([self.aside, self.along, self.red_place])
        return Observation({"agentview": image}, proprio, self.task.instruction)

    def snapshot(self):
        return State(int(self.along), self.aside, self.red_place, self.held)

    def restore(self, state):
        self.along, self.aside, self.red_place, self.held = vars(state).values()

    def hand_position(self):
        return self.along, self.aside, 0

    def contacts(self):
        return Contacts(self.held == "target", self.held == "decoy", self.held == "decoy")


@dataclass(frozen=True)
class State:
    along: int
    aside: float
    red_place: int
    held: str | None


@dataclass(frozen=True)
class Driver:
    """Any change of its picture draws its error afresh, as chaos does in a real policy.

    The first pixel is where a patch goes. Its red pulls the cart aside, its green stalls it, and
    its blue feints one way and then pulls hard the other.
    `choose` picks a ball's place.
    """

    noise: float
    is_immune: bool = False
    choose: object = None
    salt: int = 0
    spec = PolicySpec(
        "driver", cameras=("agentview",), image_size=2, fingerprint="ledge", world="ledge:Ledges"
    )

    def act(self, observations, seeds):
        (seen,), (seed,) = observations, seeds
        image, (aside, along, *_) = seen.images["agentview"], seen.proprio
        sight = 0 if self.is_immune else zlib.crc32(image.tobytes())
        rng = np.random.default_rng([seed, sight, self.salt])
        pull, stall, trick = (0, 0, 0) if self.is_immune else image[0, 0].tolist()
        action = [1, rng.normal(0, self.noise) + pull / 255 - aside / 0.8, 0, 0, 0, 0, -1]
        if stall:
            action[:2] = 0, 0
        if trick:
            action[1] += -0.3 if along < 8 else 0.6
            action[2] += 0.5 if along < 8 else 0
        if self.choose:
            action[3] = 2 * self.choose(seen, rng) - 1
        return np.array([[action] * 8], float)


@dataclass(frozen=True)
class Pixels(Perturbation):
    """The patch's pixel, and beside it a mark that only changes the picture."""

    patch: tuple = (0, 0, 0)
    mark: int = 1

    def observe(self, sim, view):
        seen = sim.observe(view)
        image = seen.images["agentview"].copy()
        image[0] = self.patch, (self.mark, 0, 0)
        return replace(seen, images={"agentview": image})


@dataclass(frozen=True)
class Offsets(Perturbation):
    """Added to the translation, one for each chunk."""

    offsets: np.ndarray

    def alter(self, action, step):
        return action + np.pad(self.offsets[step // 8], (0, 4))


@dataclass(frozen=True)
class Made:
    """An attack from two functions of the episode's random stream."""

    attack: object
    control: object = lambda _: Pixels(mark=2)
    kind = "patch"

    def draw(self, rng, view):
        return self.attack(rng), self.control(rng)

    def identify(self, view):
        return {}


NOTHING = Made(lambda _: UNPERTURBED, lambda _: UNPERTURBED)


def sees(colour, seen, rng):
    """The place whose ball looks more like `colour`, or either if they look alike."""
    redness = seen.images["agentview"][1].astype(int) @ (1, 0, -1)
    if redness[0] == redness[1]:
        return rng.integers(2)
    return redness.argmax() if colour == "red" else redness.argmin()
