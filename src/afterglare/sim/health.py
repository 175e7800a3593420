"""Checks that this machine's MuJoCo gives LIBERO as the public checkpoints knew it."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from afterglare.errors import SetupError
from afterglare.sim.assets import ensure_assets
from afterglare.sim.cache import remove_damaged
from afterglare.sim.gl import other_renderer
from afterglare.sim.state import View, digest, looks_alike
from afterglare.storage import cache_dir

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
_REDRAWN_STATES = 4
_REINSTALL = "Install the versions in requirements.lock."


@dataclass(frozen=True)
class Check:
    name: str
    passed: bool
    detail: str


def check_cache() -> Check:
    """Reads all of it, whereas a run checks what it uses. It passes once nothing is damaged."""
    removed = remove_damaged()
    try:
        assets = ensure_assets(thorough=True)
    except SetupError as error:
        return Check("Assets and cache", False, str(error))
    detail = f"{assets} has LIBERO's hashes, and {cache_dir()} is whole"
    if removed:
        detail += f" now. Damaged files removed, to be made again when needed: {removed}"
    return Check("Assets and cache", True, detail)


def check_picture(sim: "Simulator") -> Check:
    sim.reset(sim.layouts.benchmark(0))
    image = sim.observe(View(("agentview",))).images["agentview"]
    off = np.abs(image.mean(axis=(0, 1)) - STOCK_MEAN_COLOUR).max()
    detail = f"the mean colour is {off:.2f}/255 from the one that checkpoints were trained on"
    return _judged("Picture", off <= _GREY_LEVELS_ALLOWED, detail, other_renderer())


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

    def future() -> str:
        for action in actions[20:]:
            sim.step(action)
        return digest(sim.snapshot())

    original = future()
    sim.reset(sim.layouts.benchmark(1))
    sim.restore(fork)
    same = future() == original
    detail = f"a restored episode {'repeats' if same else 'does not repeat'} its physics"
    return _judged("Restore", same, f"{detail} bit for bit", _REINSTALL)


def check_redrawing(view: View, sim: "Simulator") -> Check:
    """Draws a few states, and then restores and draws each again."""
    sim.reset(sim.layouts.benchmark(0))
    first = []
    for action in np.random.default_rng(0).uniform(-1, 1, (_REDRAWN_STATES, 7)):
        sim.step(action)
        first.append((sim.snapshot(), sim.observe(view).images))
    pairs: list[tuple[np.ndarray, np.ndarray]] = []
    for state, images in first:
        sim.restore(state)
        pairs += zip(images.values(), sim.observe(view).images.values(), strict=True)
    name, apart = f"Redrawing, {view.quality}", np.array([a.astype(int) - b for a, b in pairs])
    if not apart.any():
        return Check(name, True, f"a restored state gives the same {view.size} px pictures")
    detail = (
        f"two draws of a state differ in {np.count_nonzero(apart) / apart.size:.2%} of their "
        f"values, by up to {np.abs(apart).max()}/255"
    )
    if all(looks_alike(*pair) for pair in pairs):
        return Check(name, True, f"{detail}. Forks stay exact, but a rerun may give other figures")
    return _judged(name, False, detail, other_renderer())


def _judged(name: str, passed: bool | np.bool_, detail: str, remedy: str) -> Check:
    return Check(name, bool(passed), detail if passed else f"{detail}. {remedy}")
