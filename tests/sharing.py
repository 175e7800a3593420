"""Policies of which one copy answers every worker."""

import os
from dataclasses import replace

import numpy as np
from toy import Driver

from afterglare.policies.protocol import PolicySpec

CALLS, CLOCK = [], [0.0]


class Drifter:
    spec = PolicySpec("drifter", cameras=(), tasks="colour_invariant:0", shared=True)

    def act(self, observations, seeds):
        CALLS.append((os.getpid(), len(observations)))
        if any(seen.instruction == "poison" for seen in observations):
            raise ValueError("poisoned")
        return np.array(
            [
                np.random.default_rng(seed).normal(0.1 * seen.proprio[0], 0.2, (8, 7))
                for seen, seed in zip(observations, seeds, strict=True)
            ]
        )


class Nosy(Drifter):
    """As a network whose padding depends on the batch's longest instruction."""

    def act(self, observations, seeds):
        longest = max(len(seen.instruction) for seen in observations)
        return super().act(observations, seeds) + 1e-9 * longest


def famous():
    driver = Driver()
    driver.spec = replace(driver.spec, published={"bridge": 0.98})
    return driver


def famous_but_miswired():
    driver = famous()
    driver.act = lambda *given: -Driver().act(*given)
    return driver


class Slow(Drifter):
    """By `CLOCK`, a call takes as long for up to `free` observations, and longer for more."""

    def __init__(self, free=4, first_only=False):
        self.free, self.first_only = free, first_only

    def act(self, observations, seeds):
        CLOCK[0] += max(1, len(seeds) / self.free)
        heeded = observations[:1] * len(seeds) if self.first_only else observations
        lengths = np.array([len(each.instruction) for each in heeded])
        return super().act(heeded, seeds) + 1e-3 * lengths[:, None, None]
