"""Checks that this machine's MuJoCo gives LIBERO as the public checkpoints knew it."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from afterglare.sim.state import View, digest

if TYPE_CHECKING:
    from afterglare.sim.simulator import Simulator

PICTURE_TASK = "libero_object:0"
SETTLING_TASK = "libero_spatial:5"

# Measured on stock LIBERO with MuJoCo 3.3.2, at the first boundary of initial state 0.
# tests/test_stock.py holds them to it.
STOCK_MEAN_COLOUR = (144.93, 138.69, 132.47)
STOCK_BOWL_POSITION = (-0.21142, 0.20216, 0.93440)

_GREY_LEVELS_ALLOWED = 3
_METRES_ALLOWED = 0.001
_REINSTALL = "Install the versions in requirements.lock."


@dataclass(frozen=True)
class Check:
    name: str
    passed: bool
    detail: str


def check_picture(sim: "Simulator") -> Check:
    sim.reset(sim.layouts.benchmark(0))
    image = sim.observe(View(("agentview",))).images["agentview"]
    off = np.abs(image.mean(axis=(0, 1)) - STOCK_MEAN_COLOUR).max()
    detail = f"the mean colour is {off:.2f}/255 from the one that checkpoints were trained on"
    return _judged("Picture", off <= _GREY_LEVELS_ALLOWED, detail, "Try MUJOCO_GL=osmesa.")


def check_settling(sim: "Simulator") -> Check:
    sim.reset(sim.layouts.benchmark(0))
    off = np.linalg.norm(sim.truth.position("akita_black_bowl_1") - STOCK_BOWL_POSITION)
    detail = f"the bowl on the ramekin settles {1000 * off:.2f} mm from its place in stock LIBERO"
    return _judged("Physics", off <= _METRES_ALLOWED, detail, _REINSTALL)


def check_restore(sim: "Simulator") -> Check:
    actions = np.random.default_rng(0).uniform(-1, 1, (40, 7))
    sim.reset(sim.layouts.benchmark(0))
    for action in actions[:20]:
        sim.step(action)
    fork = sim.snapshot()

    def future() -> tuple[str, ...]:
        for action in actions[20:]:
            sim.step(action)
        images = sim.observe(View(size=96, quality="draft")).images.values()
        return digest(sim.snapshot()), *map(digest, images)

    original = future()
    sim.reset(sim.layouts.benchmark(1))
    sim.restore(fork)
    same = future() == original
    detail = (
        f"a restored episode {'repeats' if same else 'does not repeat'} its states and pictures"
    )
    return _judged("Restore", same, f"{detail} bit for bit", "Try MUJOCO_GL=osmesa.")


def _judged(name: str, passed: bool | np.bool_, detail: str, remedy: str) -> Check:
    return Check(name, bool(passed), detail if passed else f"{detail}. {remedy}")
