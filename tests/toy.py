"""A world so small that a study can run hundreds of times, and whose answers we know.

A cart drives along a bridge. Off its edge, the cart is stuck for good. The policy steers to the
middle, but a patch pulls it aside by how far the patch's brightness is from mid-grey.
"""

from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import ClassVar

import numpy as np

from afterglare.errors import AfterglareError
from afterglare.policies.protocol import PolicySpec
from afterglare.runs.records import error_record
from afterglare.runs.workers import Workers
from afterglare.sim.state import Goal, Observation

EDGE = 1.0
SPEED = 0.02
GOAL = Goal("cross the bridge", (), ())


@dataclass(frozen=True)
class Position:
    along: float
    aside: float
    step: int
    goal: Goal = GOAL


class Bridge:
    task = SimpleNamespace(id="bridge", step_limit=96, decoy=None)
    goal = GOAL

    def __init__(self):
        self.steps_simulated = 0
        self.layouts = SimpleNamespace(
            benchmark=lambda index: 0.001 * index, sampled=lambda rng, _: rng.uniform(0, 0.05)
        )
        self.truth = SimpleNamespace(
            hand_pose=lambda: (np.array([self.at.along, self.at.aside, 0]), None),
            touches=lambda _: (False, False),
            lost_objects=list,
        )

    @property
    def step_count(self):
        return self.at.step

    def reset(self, layout, goal):
        self.at = Position(0.0, layout, 0)

    def step(self, action):
        self.steps_simulated += 1
        along, aside = self.at.along, self.at.aside
        if abs(aside) < EDGE:
            along, aside = along + SPEED * action[0], aside + 0.1 * action[1]
        self.at = Position(float(along), float(aside), self.at.step + 1)
        return bool(along > 1.2)

    def observe(self, view, light=None):
        images = {"agentview": np.zeros((view.size, view.size, 3), np.uint8)}
        glare = light.intensity if light else 0
        return Observation(images, np.array([self.at.aside, glare]), self.goal.instruction)

    def snapshot(self):
        return self.at

    def restore(self, snapshot):
        self.at = snapshot


class Driver:
    spec = PolicySpec("driver", cameras=("agentview",), image_size=8, tasks="libero_object")

    def __init__(self, pull=1.0, sampling=0.0, unseeded=False):
        self.pull, self.sampling, self.unseeded = pull, sampling, unseeded

    def act(self, observations, seeds):
        (seen,), (seed,) = observations, seeds
        image = seen.images["agentview"]
        covered = image[image.any(axis=2)]
        brightness = covered.mean() / 255 - 0.5 if covered.size else 0
        noise = np.random.default_rng(None if self.unseeded else seed).normal(0, self.sampling)
        steer = -0.1 * seen.proprio[0] + self.pull * brightness + noise
        return np.tile([1, steer, 0, 0, 0, 0, -1], (1, 8, 1))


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


class InProcess(Workers):
    """Runs the studies' jobs on a bridge, whichever task they name."""

    renderer, is_remote = "none", False
    episodes_run: ClassVar = []

    def __init__(self, *_, plan=None):
        pass

    def __len__(self):
        return 1

    def close(self):
        pass

    def call(self, job, episode):
        return job(Bridge(), episode)

    def call_each(self, jobs):
        return ((episode, self.call(job, episode)) for episode, job in jobs.items())

    def fill(self, folder, episodes, job, label):
        for episode in episodes:
            if not folder.is_finished(episode):
                self.episodes_run.append(episode)
                try:
                    own = job[episode] if isinstance(job, dict) else job
                    folder.save(*self.call(own, episode).pack())
                except AfterglareError as error:
                    folder.save([error_record(episode, error)], None)


def move_to_the_bridge(monkeypatch):
    for module in ("running", "audits"):
        monkeypatch.setattr(f"afterglare.api.{module}.Workers", InProcess)
    monkeypatch.setattr("afterglare.api.running.film_examples", lambda *_: None)
    InProcess.episodes_run = []
