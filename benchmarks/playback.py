"""The benchmarks' policies."""

import os

import numpy as np

from afterglare.policies.protocol import PolicySpec
from afterglare.world import Episode

REQUEST_VARIABLE = "BENCHMARK_REQUEST"
CHUNK = 8


class Recorded:
    """The actions that simulator.py gives every tool. A query's seed says which chunk is due."""

    def __init__(self, size=256, quality="exact"):
        request = dict(np.load(os.environ[REQUEST_VARIABLE]))
        task = f"{request.pop('suite')}:{request.pop('index')}"
        del request["assets"]
        self.spec = PolicySpec(
            "recorded", CHUNK, image_size=size, quality=quality, tasks=task, fingerprint="recorded"
        )
        self._chunks = {
            Episode(task, index, 0).policy_seed(step): actions.take(
                range(step, step + CHUNK), axis=0, mode="clip"
            )
            for index, actions in enumerate(request.values())
            for step in range(0, len(actions), CHUNK)
        }

    def act(self, observations, seeds):
        return np.array([self._chunks[seed] for seed in seeds])


class Idle:
    """Shared, as a large model is, so its workers never import torch."""

    spec = PolicySpec("idle", CHUNK, fingerprint="idle", shared=True)

    def act(self, observations, seeds):
        return np.zeros((len(seeds), CHUNK, 7))
