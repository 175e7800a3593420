"""The benchmarks' policies."""

import os
from dataclasses import replace

import numpy as np

from afterglare.policies.loading import load_policy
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


class Counted:
    """The bundled policy, answering all workers from one process."""

    calls = 0

    def __init__(self):
        self._policy = load_policy("builtin")
        self.spec = replace(self._policy.spec, shared=True)

    def act(self, observations, seeds):
        Counted.calls += len(seeds)
        return self._policy.act(observations, seeds)
