"""LIBERO's demonstration files, as released and as OpenVLA regenerates them."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from afterglare.errors import InputError, describe
from afterglare.sim.tasks import instruction_of
from afterglare.training.frames import Frames, chunks_from

_PICTURES = {"agentview": "obs/agentview_rgb", "wrist": "obs/eye_in_hand_rgb"}


@dataclass(frozen=True)
class _Demonstration:
    """`actions[t]` follows frame t."""

    file: Path
    group: str
    instruction: str
    upside_down: bool
    picture_shape: tuple[int, ...]
    proprio: np.ndarray
    actions: np.ndarray


class Hdf5Frames:
    robot = "panda"

    def __init__(self, files: Sequence[Path], chunk_length: int) -> None:
        self._chunk_length = chunk_length
        self._demonstrations = [each for file in files for each in _read_index(file)]
        self._starts = np.cumsum([0, *(len(each.actions) for each in self._demonstrations)])
        if not len(self):
            raise InputError(f"{files[0]} holds no frames. Give files with demonstrations in them.")
        if len(shapes := {each.picture_shape for each in self._demonstrations}) > 1:
            raise InputError(
                f"The files mix pictures of shapes {sorted(shapes)}. Give files of one size."
            )

    def __len__(self) -> int:
        return int(self._starts[-1])

    @property
    def episode_starts(self) -> np.ndarray:
        return np.unique(self._starts)[:-1]  # A demonstration may have no frames.

    def vectors(self) -> tuple[np.ndarray, np.ndarray]:
        proprio = np.concatenate([each.proprio for each in self._demonstrations])
        return proprio, np.concatenate([each.actions for each in self._demonstrations])

    def take(self, rows: Sequence[int]) -> Frames:
        images: dict[str, list[np.ndarray]] = {camera: [] for camera in _PICTURES}
        proprio, chunks, instructions = [], [], []
        for row in rows:
            index = int(np.searchsorted(self._starts, row, side="right")) - 1
            shown, step = self._demonstrations[index], row - self._starts[index]
            with _opened(shown.file) as data:
                for camera, name in _PICTURES.items():
                    image = data[shown.group][name][step]
                    images[camera].append(image[::-1] if shown.upside_down else image)
            proprio.append(shown.proprio[step])
            chunks.append(chunks_from(shown.actions, np.array([step]), self._chunk_length))
            instructions.append(shown.instruction)
        actions, beyond_end = map(np.concatenate, zip(*chunks, strict=True))
        stacks = {camera: np.stack(frames) for camera, frames in images.items()}
        return Frames(stacks, np.stack(proprio), actions, instructions, beyond_end)


def _read_index(file: Path) -> list[_Demonstration]:
    with _opened(file) as data:
        # Only the released files have attributes. Their frame t was taken after action t.
        is_released = "problem_info" in data.attrs
        instruction = instruction_of(file.stem.removesuffix("_demo"))
        if is_released and not file.stem.endswith("_demo"):
            instruction = json.loads(data.attrs["problem_info"])["language_instruction"].strip('"')
        upside_down = data.attrs.get("macros_image_convention", "opengl") == "opengl"
        found = []
        for name, demo in data.items():
            actions = demo["actions"][int(is_released) :]
            proprio = np.hstack([demo["obs/ee_states"], demo["obs/gripper_states"]])[: len(actions)]
            (shape,) = {demo[picture].shape[1:] for picture in _PICTURES.values()}
            if not (np.isfinite(actions).all() and np.isfinite(proprio).all()):
                raise ValueError(f"{name} has numbers that are not finite")
            found.append(
                _Demonstration(file, name, instruction, upside_down, shape, proprio, actions)
            )
        return found


@contextmanager
def _opened(file: Path) -> Iterator[Any]:
    try:
        with h5py.File(file, "r") as opened:
            yield opened["data"]
    except (OSError, KeyError, ValueError, IndexError) as error:
        raise InputError(
            f"{file} is not a whole LIBERO demonstration file ({describe(error)[:200]}). "
            "Download it again, or move it out of the folder."
        ) from error
