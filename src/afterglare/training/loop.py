"""The resumable loop behind every optimisation."""

import time
from collections import deque
from pathlib import Path
from typing import Protocol

import numpy as np
import torch

from afterglare import clock
from afterglare.errors import InputError
from afterglare.policies.hardware import seeded, within_memory
from afterglare.progress import progress_bar
from afterglare.seeds import derive_seed
from afterglare.storage import read_tensors, write_tensors

PROGRESS_FILE = "checkpoint.safetensors"

# The seconds of this process's latest steps, for an estimate.
latest_steps = deque[float](maxlen=100)

_PROGRESS_FORMAT = 1
_SAVE_EVERY_SECONDS = 20
_SMALLER = (
    "It does not hold the model with even one frame at a time. Stop whatever else uses it, and the "
    "same command resumes. Or start again with --dtype bfloat16."
)


class Optimisation(Protocol):
    def update(self, step: int) -> float:
        """Take one step, drawing only from torch's global generator, and return a figure to log."""

    def state(self) -> dict[str, torch.Tensor]: ...

    def load_state(self, state: dict[str, torch.Tensor]) -> None: ...


def optimise(work: Optimisation, steps: int, seed: int, folder: Path, label: str) -> list[float]:
    """Run `work` to `steps`, from the progress in `folder`. Returns each step's figure.

    It stops early if `work` has an `is_done` that is true.
    """
    path, log = folder / PROGRESS_FILE, []
    if path.exists():
        try:
            arrays, _ = read_tensors(path, "checkpoint", _PROGRESS_FORMAT)
        except ValueError:
            raise InputError(f"{path} is damaged. Delete it to start again.") from None
        log = arrays.pop("log").tolist()
        if len(log) > steps:
            raise InputError(
                f"{folder} has already run {len(log)} steps. Ask for more, or use another --out."
            )
        work.load_state({name: torch.tensor(array) for name, array in arrays.items()})
    due = time.monotonic() + _SAVE_EVERY_SECONDS
    with progress_bar(label, steps, len(log)) as advance:
        for step in range(len(log), steps):
            if _is_done(work):
                break
            log.append(take_step(work, step, seed))
            if len(log) == steps or _is_done(work) or time.monotonic() > due:
                began = time.monotonic()
                arrays = {name: _stored(value) for name, value in work.state().items()}
                write_tensors(
                    path, "checkpoint", _PROGRESS_FORMAT, arrays | {"log": np.array(log)}, {}
                )
                # A large model's state takes long to write, so it is written less often.
                due = began + _SAVE_EVERY_SECONDS * max(1, time.monotonic() - began)
            advance()
    return log


def take_step(work: Optimisation, step: int, seed: int) -> float:
    """Each step is seeded by its number, so a resumed run equals an unbroken one."""
    step_seed, began = derive_seed("step", seed, step), time.monotonic()
    with seeded(step_seed), within_memory(_SMALLER), clock.spent(clock.GRADIENTS):
        figure = work.update(step)
    latest_steps.append(time.monotonic() - began)
    return figure


class Learner:
    """An optimisation whose whole state is some weights and their optimiser's."""

    _learning: dict[str, torch.Tensor]
    _optimiser: torch.optim.Optimizer

    def state(self) -> dict[str, torch.Tensor]:
        return self._learning | moments(self._optimiser)

    def load_state(self, state: dict[str, torch.Tensor]) -> None:
        for name, weight in self._learning.items():
            weight.data.copy_(state[name])
        load_moments(self._optimiser, state)


def moments(optimiser: torch.optim.Optimizer) -> dict[str, torch.Tensor]:
    return {
        f"adam/{index}/{name}": value
        for index, entry in optimiser.state_dict()["state"].items()
        for name, value in entry.items()
    }


def load_moments(optimiser: torch.optim.Optimizer, state: dict[str, torch.Tensor]) -> None:
    restored = optimiser.state_dict()
    for key, value in state.items():
        if key.startswith("adam/"):
            _, index, name = key.split("/")
            restored["state"].setdefault(int(index), {})[name] = value
    optimiser.load_state_dict(restored)


def _is_done(work: Optimisation) -> bool:
    return getattr(work, "is_done", False)


def _stored(value: torch.Tensor) -> np.ndarray:
    """NumPy has no bfloat16, and float32 holds each of its values."""
    return (value.float() if value.dtype == torch.bfloat16 else value).detach().cpu().numpy()
