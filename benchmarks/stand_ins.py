"""Shared models for cost.py. They use only what every release has, and log to this process."""

import time
from dataclasses import replace

import numpy as np

from afterglare.policies.loading import load_policy
from afterglare.policies.protocol import PolicySpec

# For each call: when it began and ended, and how many of its observations were not padding.
CALLS = []


class Counted:
    """The bundled policy."""

    def __init__(self):
        self._policy = load_policy("builtin")
        self.spec = replace(self._policy.spec, shared=True, hardware="cpu")

    def act(self, observations, seeds):
        CALLS.append((0, 0, len(seeds)))
        return self._policy.act(observations, seeds)


class Sleeping:
    """As a large model on a GPU, it takes as long for a batch as for one query."""

    spec = PolicySpec("sleeping", image_size=96, quality="draft", fingerprint="-", shared=True)

    def act(self, observations, seeds):
        began = time.monotonic()
        time.sleep(0.25)
        if any(seeds):  # Not a trial observation.
            CALLS.append((began, time.monotonic(), len(set(seeds))))
        return np.zeros((len(seeds), 8, 7))
