"""Policies of which one copy answers every worker."""

import os
from dataclasses import replace

import numpy as np
from toy import Driver

from afterglare.policies.protocol import PolicySpec

CALLS = []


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
