"""Records a demonstration's frames under white lamps, so that training can relight them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from afterglare.errors import InputError
from afterglare.perturbations.spotlight import MOVING_RANGES
from afterglare.rollout import Rollout
from afterglare.runs.folder import RunFolder
from afterglare.runs.records import Outcome
from afterglare.sim.layers import Layers
from afterglare.sim.light import Spotlight
from afterglare.sim.state import View
from afterglare.training.frames import LampLayers
from afterglare.training.recording import FRAMES, demonstrated_branches, on_disk, stored_rows
from afterglare.world import Episode

# In the `settings` of a run that has them.
LAYERS = "layers"

_LAMPS_A_FRAME = 2
_KINDS = {"plain": np.uint8, "points": np.float16, "lamps": np.uint8}
# Points go this far past each end of a range and are pulled back, as harm peaks at the ends.
_OVERSHOOT = 0.1


class LampRecorder:
    """Draws the scene as it stands, each time under lamps at new places."""

    def __init__(self, sim: Any, view: View, rng: np.random.Generator) -> None:
        self._sim, self._view, self._rng = sim, view, rng
        self._stands: list[np.ndarray] = []
        self._layers: list[dict[str, Layers]] = []

    def record(self) -> None:
        low, high = np.transpose([MOVING_RANGES[name] for name in ("x", "y", "height")])
        spread = self._rng.uniform(-_OVERSHOOT, 1 + _OVERSHOOT, (_LAMPS_A_FRAME, 3)).clip(0, 1)
        self._stands.append(low + spread * (high - low))
        widest = MOVING_RANGES["cutoff"][1]
        lamps = [Spotlight(0, 0, 1, 1, z, widest, x, y) for x, y, z in self._stands[-1]]
        self._layers.append(self._sim.layers(self._view, lamps, sheets=False))

    def arrays(self, part: str) -> dict[str, np.ndarray]:
        return {f"{part}/stands": np.array(self._stands, np.float32)} | {
            f"{part}/{camera}/{name}": np.array(
                [getattr(each[camera], name) for each in self._layers], kind
            )
            for camera in self._view.cameras
            for name, kind in _KINDS.items()
        }


def add_lamp_layers(outcome: Outcome, rollout: Rollout, view: View) -> None:
    """Plays the episode of `outcome` again, and draws the layers of the frames that it has."""
    steps = set(outcome.arrays[f"{FRAMES}/steps"].tolist())
    lamps = LampRecorder(rollout.sim, view, rollout.episode.stream("stands"))

    def watch(step: int) -> None:
        if step in steps:
            lamps.record()

    rollout.play(rollout.start(), outcome.arrays[f"{FRAMES}/actions"], watch)
    outcome.arrays |= lamps.arrays(FRAMES)


def require_lamp_layers(folder: RunFolder) -> None:
    if not folder.manifest.settings.get(LAYERS):
        raise no_layers(folder.path)


def load_lamp_layers(folder: RunFolder, episodes: Sequence[Episode]) -> LampLayers:
    require_lamp_layers(folder)
    view = folder.manifest.setup.view
    branches = demonstrated_branches(folder, episodes)
    stands = np.concatenate([stored_rows(folder, *each, "stands") for each in branches])

    def unpacked(camera: str, name: str) -> np.ndarray:
        lamps = stands.shape[1:2] if name == "lamps" else ()
        stacks = (stored_rows(folder, *each, f"{camera}/{name}") for each in branches)
        return on_disk(stacks, _KINDS[name], (len(stands), *lamps, view.size, view.size, 3))

    layers = {c: {name: unpacked(c, name) for name in _KINDS} for c in view.cameras}
    return LampLayers(layers, stands, view.auto_exposure)


def no_layers(data: object) -> InputError:
    return InputError(
        f"Rendered lamps need frames with their layers, and there are none in {data}. Give "
        "the --out of `afterglare collect --layers` as --data, or use --augment beams, which needs "
        "no depth."
    )
