"""Policies that break the contract, for `--policy faulty:Name`."""

import os
from pathlib import Path

import numpy as np

from afterglare.policies.protocol import PolicySpec


class Idle:
    spec = PolicySpec("idle", cameras=(), tasks="libero_object:0", fingerprint="none")

    def act(self, observations, seeds):
        return np.zeros((1, 8, 7))


class FromFile:
    spec = PolicySpec("from file", cameras=(), tasks="libero_object:0")

    def act(self, observations, seeds):
        return np.full((1, 8, 7), float(Path("weights.txt").read_text()))


class NotANumber(Idle):
    def act(self, observations, seeds):
        return np.full((1, 8, 7), np.nan)


class WrongShape(Idle):
    def act(self, observations, seeds):
        return np.zeros((8, 7))


class Dies(Idle):
    def act(self, observations, seeds):
        os._exit(1)


class FailsOnce(Idle):
    def act(self, observations, seeds):
        if not Path("failed").exists():
            Path("failed").touch()
            raise MemoryError("the GPU is full")
        return super().act(observations, seeds)
