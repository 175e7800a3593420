"""Records a demonstration's frames under white lamps, so that training can relight them."""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from afterglare.errors import InputError
from afterglare.perturbations.spotlight import MOVING_RANGES
from afterglare.rollout import Rollout
from afterglare.runs.folder import RunFolder
from afterglare.runs.records import Outcome
from afterglare.sim.light import Spotlight
from afterglare.sim.state import View
from afterglare.training.frames import LampLayers
from afterglare.training.recording import FRAMES, on_disk
from afterglare.world import Episode

# In the `settings` of a run that has them.
LAYERS = "layers"

_LAMPS_A_FRAME = 2
_KINDS = {"plain": np.uint8, "points": np.float16, "lamps": np.uint8}
_STANDS = f"{FRAMES}/stands"
# Points go this far past each end of a range and are pulled back, as harm peaks at the ends.
_OVERSHOOT = 0.1


def add_lamp_layers(outcome: Outcome, rollout: Rollout, view: View) -> Outcome:
    """Plays the episode of `outcome` again, and draws the layers of the frames that it has."""
    steps, rng = set(outcome.arrays[f"{FRAMES}/steps"].tolist()), rollout.episode.stream("stands")
    low, high = np.transpose([MOVING_RANGES[name] for name in ("x", "y", "height")])
    stands, layers = [], []

    def watch(step: int) -> None:
        if step in steps:
            spread = rng.uniform(-_OVERSHOOT, 1 + _OVERSHOOT, (_LAMPS_A_FRAME, 3)).clip(0, 1)
            stands.append(low + spread * (high - low))
            widest = MOVING_RANGES["cutoff"][1]
            lamps = [Spotlight(0, 0, 1, 1, z, widest, x, y) for x, y, z in stands[-1]]
            layers.append(cast(Any, rollout.sim).layers(view, lamps, sheets=False))

    rollout.play(rollout.start(), outcome.arrays[f"{FRAMES}/actions"], watch)
    outcome.arrays[_STANDS] = np.array(stands, np.float32)
    for camera in view.cameras:
        for name, kind in _KINDS.items():
            stack = np.array([getattr(each[camera], name) for each in layers], kind)
            outcome.arrays[f"{FRAMES}/{camera}/{name}"] = stack
    return outcome


def require_lamp_layers(folder: RunFolder) -> None:
    if not folder.manifest.settings.get(LAYERS):
        raise no_layers(folder.path)


def load_lamp_layers(folder: RunFolder, episodes: Sequence[Episode]) -> LampLayers:
    require_lamp_layers(folder)
    view = folder.manifest.setup.view
    stands = np.concatenate([folder.arrays(each, [_STANDS])[_STANDS] for each in episodes])

    def unpacked(camera: str, name: str) -> np.ndarray:
        key, lamps = f"{FRAMES}/{camera}/{name}", stands.shape[1:2] if name == "lamps" else ()
        stacks = (folder.arrays(each, [key])[key] for each in episodes)
        return on_disk(stacks, _KINDS[name], (len(stands), *lamps, view.size, view.size, 3))

    layers = {c: {name: unpacked(c, name) for name in _KINDS} for c in view.cameras}
    return LampLayers(layers, stands, view.auto_exposure)


def no_layers(data: object) -> InputError:
    return InputError(
        f"Rendered lamps need frames with their layers, and there are none in {data}. Give "
        "the --out of `afterglare collect --layers` as --data, or use --augment beams, which needs "
        "no depth."
    )
