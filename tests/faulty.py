"""Policies that break the contract, for `--policy faulty:Name`."""

import os
import signal
import time
from dataclasses import replace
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


class Drifts:
    """Each episode is its own, and costs little."""

    spec = PolicySpec("drifts", cameras=(), tasks="colour_invariant:0", fingerprint="none")

    def act(self, observations, seeds):
        return np.array([np.random.default_rng(seed).normal(0, 0.2, (8, 7)) for seed in seeds])


class GoesDark(Drifts):
    """Its worker's renderer draws black after `frames`, and never recovers."""

    spec = replace(Drifts.spec, cameras=("agentview",), image_size=32, quality="draft")
    calls, frames = 0, 3

    def act(self, observations, seeds):
        self.calls += 1
        if self.calls == self.frames and self.breaks():
            import mujoco

            mujoco.mjr_readPixels = lambda picture, *_: picture.fill(0)
        return super().act(observations, seeds)

    def breaks(self):
        return True


class GoesDarkOnce(GoesDark):
    def breaks(self):
        is_first = not Path("broke").exists()
        Path("broke").touch()
        return is_first


class SlowAlone(Drifts):
    """It dawdles while the file that $SLOW names is there. A batch of two episodes deletes that."""

    spec = replace(Drifts.spec, shared=True)

    def act(self, observations, seeds):
        if (slow := Path(os.environ.get("SLOW", "slow"))).exists():
            time.sleep(0.2)
            if len(set(seeds)) > 1:
                slow.unlink()
        return super().act(observations, seeds)


class Accidents(Drifts):
    """Its worker is killed, frozen and stuck, once each, in its second episode."""

    calls = 0

    def act(self, observations, seeds):
        self.calls += 1
        accidents = {
            "killed": lambda: os.kill(os.getpid(), signal.SIGKILL),
            "frozen": lambda: os.kill(os.getpid(), signal.SIGSTOP),
            "stuck": lambda: time.sleep(3600),
        }
        for name, accident in accidents.items():
            if self.calls == 30 and not Path(name).exists():
                Path(name).touch()
                accident()
        return super().act(observations, seeds)
