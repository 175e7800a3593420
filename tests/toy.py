"""A world so small that a study can run hundreds of times, and whose answers we know.

A cart drives along a bridge. Off its edge, the cart is stuck for good. The policy steers to the
middle, but a patch pulls it aside by how far the patch's brightness is from mid-grey.
"""

from dataclasses import dataclass, replace

import numpy as np

from afterglare.errors import SimulationError
from afterglare.policies.protocol import PolicySpec
from afterglare.runs import workers
from afterglare.sim.state import Observation
from afterglare.world import BENCHMARK, Robot, Scene, Task, World

EDGE = 1.0
SPEED = 0.02
STEP_LIMIT = 96
# Those that a study has started since `watch_studies`.
EPISODES_RUN = []


@dataclass(frozen=True)
class Position:
    along: float
    aside: float


class Bridge(Scene):
    def __init__(self, task=None):
        super().__init__(task or Bridges().tasks()[0])
        self.steps_simulated = 0

    def begin(self, episode):
        is_scored = episode.layouts == BENCHMARK
        aside = (
            0.001 * episode.init_state if is_scored else episode.layout_stream().uniform(0, 0.05)
        )
        self.at = Position(0.0, aside)

    def step(self, action):
        self.steps_simulated += 1
        along, aside = self.at.along, self.at.aside
        if abs(aside) < EDGE:
            along, aside = along + SPEED * action[0], aside + 0.1 * action[1]
        self.at = Position(float(along), float(aside))
        return along > 1.2

    def observe(self, view, light=None):
        images = {"agentview": np.zeros((view.size, view.size, 3), np.uint8)}
        glare = light.intensity if light else 0
        return Observation(images, np.array([self.at.aside, glare]), self.task.instruction)

    def hand_position(self):
        return np.array([self.at.along, self.at.aside, 0])

    def snapshot(self):
        return self.at

    def restore(self, snapshot):
        self.at = snapshot


class Bridges(World):
    """Its episodes run in the test's own process, so that a test can change what is in it."""

    robot = Robot(cameras=("agentview",), state=(0, 0), actions={"translation": 2}, rate=10)
    in_process = True

    def tasks(self):
        bridges = [Task("bridge", n, "cross the bridge", STEP_LIMIT, starts=50) for n in range(10)]
        balls = [Task("colour_dependent", n, "balls", STEP_LIMIT, for_colour=True) for n in (0, 1)]
        return bridges + balls

    def open(self, task):
        return Bridge(task)


class Driver:
    spec = PolicySpec(
        "driver", cameras=("agentview",), image_size=8, tasks="bridge", world="toy:Bridges"
    )

    def __init__(self, pull=1.0, sampling=0.0, unseeded=False):
        self.pull, self.sampling, self.unseeded = pull, sampling, unseeded

    def act(self, observations, seeds):
        (seen,), (seed,) = observations, seeds
        image = seen.images["agentview"]
        covered = image[image.any(axis=2)]
        brightness = covered.mean() / 255 - 0.5 if covered.size else 0
        noise = np.random.default_rng(None if self.unseeded else seed).normal(0, self.sampling)
        steer = -0.1 * seen.proprio[0] + self.pull * brightness + noise
        return np.tile([1, steer], (1, 8, 1))


def jumpy():
    return Driver(pull=8.0)


def sampling():
    return Driver(sampling=0.02)


def unseeded():
    return Driver(sampling=0.02, unseeded=True)


class Dazzled(Driver):
    """Pulled aside by a tenth of a light's intensity."""

    spec = replace(Driver.spec, name="dazzled")

    def act(self, observations, seeds):
        chunk = super().act(observations, seeds)
        chunk[..., 1] += 0.1 * observations[0].proprio[1]
        return chunk


class Remembers(Dazzled):
    """It steers by the mean of all that it has wanted to in this episode."""

    spec = Driver.spec

    def reset(self):
        self.past = []

    def act(self, observations, seeds):
        self.past.append(super().act(observations, seeds))
        return np.mean(self.past, axis=0)


class LooksBack(Dazzled):
    """It steers by the mean of what it would for each of the last three steps."""

    spec = replace(Driver.spec, history=3)

    def act(self, observations, seeds):
        (seen,) = observations
        return np.mean([Dazzled.act(self, [each], seeds) for each in (*seen.earlier, seen)], axis=0)


def blow_up(monkeypatch, key):
    """The episode of that `key` ends in an error of the simulator's."""
    begin = Bridge.begin

    def cursed(sim, episode):
        if episode.key == key:
            raise SimulationError("the physics blew up")
        begin(sim, episode)

    monkeypatch.setattr(Bridge, "begin", cursed)


def watch_studies(monkeypatch):
    """Lists the episodes that run, and films none: that would be most of a toy study's time."""
    pack = workers._packed
    EPISODES_RUN.clear()

    def listed(job, sim, episode):
        EPISODES_RUN.append(episode)
        return pack(job, sim, episode)

    monkeypatch.setattr(workers, "_packed", listed)
    monkeypatch.setattr("afterglare.studies.running.film_examples", lambda *_: None)
