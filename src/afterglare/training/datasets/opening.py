"""From what the user typed after `--data` to frames."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from afterglare.errors import InputError
from afterglare.extras import require_extra
from afterglare.policies.checkpoints import HUB_ID
from afterglare.runs.folder import RunFolder
from afterglare.runs.results import gather
from afterglare.sim.expert_draws import DEMONSTRATION
from afterglare.sim.state import digest
from afterglare.storage import refuse_pointers
from afterglare.training.datasets.gripper import Recordings, with_libero_gripper
from afterglare.training.frames import Frames, FrameSource
from afterglare.training.lamp_recording import load_lamp_layers, no_layers
from afterglare.training.recording import FRAMES, load_branches, load_frames, stored_rows
from afterglare.world import Episode

_HDF5_SUFFIXES = (".hdf5", ".h5")
_LARGE_FILES = ("*.parquet", "*.mp4")
_LEROBOT_FILES = ("meta/info.json", "meta_data/info.json")


def open_data(
    data: Path | str,
    chunk_length: int,
    arguments: Mapping[str, str] | None = None,
    *,
    layers: bool = False,
) -> FrameSource:
    """`arguments` are the policy's, which may name the data's cameras.

    With `layers`, the frames can be relit.
    """
    path = Path(data).expanduser()
    if (path / "run.json").exists():
        return demonstrated_frames(*successful_demonstrations(path), chunk_length, layers)
    if layers:
        raise no_layers(data)
    return with_libero_gripper(_recordings(data, path, chunk_length), str(data), arguments)


class Episodes(NamedTuple):
    """The rows of each episode among the `frames`, and the names of an action's numbers."""

    frames: FrameSource
    rows: list[range]
    joints: list[str]


def open_episodes(
    data: Path | str, chunk_length: int, libero_arguments: Mapping[str, str] | None = None
) -> Episodes:
    """The gripper's command is converted only for a policy of LIBERO, whose arguments are given."""
    path = Path(data).expanduser()
    joints: list[str] = []
    frames: FrameSource
    if (path / "run.json").exists():
        source, episodes = successful_demonstrations(path)
        episodes.sort(key=lambda each: (each.task, each.init_state))
        frames = load_branches(source, [(each, FRAMES) for each in episodes], chunk_length)
        counts = [len(stored_rows(source, each, FRAMES, "steps")) for each in episodes]
        starts = np.cumsum([0, *counts[:-1]])
    else:
        frames = recorded = _recordings(data, path, chunk_length)
        starts, joints = recorded.episode_starts, getattr(recorded, "joints", joints)
        if libero_arguments is not None:
            frames = with_libero_gripper(recorded, str(data), libero_arguments)
    size = frames.take([0]).actions.shape[-1]
    joints = joints if len(joints) == size else [f"action {at}" for at in range(size)]
    rows = [range(*each) for each in pairwise([*starts.tolist(), len(frames)])]
    return Episodes(frames, rows, joints)


def first_frame(data: Path | str) -> Frames:
    """Of a `collect` folder, only one episode is unpacked for it."""
    if not ((path := Path(data).expanduser()) / "run.json").exists():
        return _recordings(data, path, 1).take([0])
    source, episodes = successful_demonstrations(path)
    return load_branches(source, [(episodes[0], FRAMES)], 1).take([0])


def _recordings(data: Path | str, path: Path, chunk_length: int) -> Recordings:
    is_lerobots = any((path / name).exists() for name in _LEROBOT_FILES)
    is_on_hub = not path.exists() and path.suffix.lower() not in _HDF5_SUFFIXES
    if is_lerobots or (is_on_hub and HUB_ID.fullmatch(str(data))):
        require_extra("lerobot", f"The dataset {data}")
        from afterglare.training.datasets.lerobot_versions import open_lerobot

        refuse_pointers(file for kind in _LARGE_FILES for file in path.rglob(kind))
        return open_lerobot(path if path.exists() else str(data), chunk_length)
    found = [path] if path.is_file() else sorted([*path.glob("[!.]*"), *path.glob("*/[!.]*")])
    if files := [file for file in found if file.suffix.lower() in _HDF5_SUFFIXES]:
        from afterglare.training.datasets.hdf5_format import Hdf5Frames

        refuse_pointers(files)
        return Hdf5Frames(files, chunk_length)
    raise InputError(
        f"{data} holds no demonstrations. Give the --out of `afterglare collect`, a LeRobot "
        "dataset's folder or hub id, or LIBERO's .hdf5 files or their folder."
    )


def successful_demonstrations(data: Path) -> tuple[RunFolder, list[Episode]]:
    source = RunFolder(data)
    if source.manifest.study != "collect":
        raise InputError(f"{data} holds no demonstrations. Name the --out of `afterglare collect`.")
    results = gather(source, DEMONSTRATION)
    episodes = [key for key, branches in results.finished.items() if branches["frames"].success]
    if len(results.finished) < results.planned or not episodes:
        raise InputError(
            f"{data} has {len(results.finished)} of its {results.planned} episodes, and "
            f"{len(episodes)} succeeded. Run `afterglare collect` again to finish or extend it."
        )
    return source, episodes


def demonstrated_frames(
    source: RunFolder, episodes: list[Episode], chunk_length: int, layers: bool
) -> Frames:
    lamps = load_lamp_layers(source, episodes) if layers else None
    return replace(load_frames(source, episodes, chunk_length), layers=lamps)


def data_fingerprint(frames: FrameSource) -> str:
    """Of every state and action, and one frame: the pictures may be a hundred gigabytes."""
    return digest([*map(digest, frames.vectors()), *map(digest, frames.take([0]).images.values())])
