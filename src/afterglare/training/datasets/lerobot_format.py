"""LeRobot datasets of format v3, read and written by LeRobot."""

import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path

import datasets
import numpy as np
import torch
from lerobot.datasets import LeRobotDataset, LeRobotDatasetMetadata

from afterglare.policies.lerobot.features import ACTION, IMAGE_KEYS, LIBERO_SIZES, STATE, TASK
from afterglare.policies.tensors import image_array
from afterglare.sim.robot import PANDA
from afterglare.sim.state import View
from afterglare.storage import replacing_folder
from afterglare.training.datasets.lerobot_columns import Columns, names_of
from afterglare.training.frames import Frames

# No hub id can be this, so LeRobot cannot fill a gap in a folder with a stranger's files.
NOT_ON_THE_HUB = "a local folder"


class LeRobotFrames:
    """Of any robot. Images have LeRobot's keys, and keep the way round that the dataset has."""

    def __init__(self, source: Path | str, chunk_length: int) -> None:
        place = (NOT_ON_THE_HUB, source) if isinstance(source, Path) else (source, None)
        about = LeRobotDatasetMetadata(*place)
        pictures = [key for key in about.camera_keys if key not in about.depth_keys]
        self._columns = Columns.among(about.features, pictures, str(source))
        ahead = [step / about.fps for step in range(chunk_length)]
        self._dataset = LeRobotDataset(
            *place, delta_timestamps={self._columns.action: ahead}, video_backend="pyav"
        )
        self.robot: str | None = about.robot_type
        self.joints = names_of(about.features[self._columns.action])

    def __len__(self) -> int:
        return len(self._dataset)

    @property
    def episode_starts(self) -> np.ndarray:
        (episode,) = self._whole("episode_index")
        return np.flatnonzero(np.diff(episode, prepend=-1))

    def vectors(self) -> tuple[np.ndarray, np.ndarray]:
        proprio, actions = self._whole(self._columns.state, self._columns.action)
        return proprio, actions

    def take(self, rows: Sequence[int]) -> Frames:
        items, columns = [self._dataset[row] for row in rows], self._columns

        def stacked(column: str) -> torch.Tensor:
            return torch.stack([item[column] for item in items])

        return Frames(
            {key: image_array(stacked(column)) for key, column in columns.cameras.items()},
            stacked(columns.state).numpy(),
            stacked(columns.action).numpy(),
            [item[TASK] for item in items],
            stacked(f"{columns.action}_is_pad").numpy(),
        )

    def _whole(self, *columns: str) -> list[np.ndarray]:
        table = self._dataset.select_columns(list(columns)).with_format("numpy")[:]
        return [table[column] for column in columns]


def write_dataset(episodes: Iterable[Frames], view: View, folder: Path) -> None:
    """Episodes with a frame for every step, keyed and turned as LeRobot's LIBERO datasets are."""
    picture = {
        "dtype": "image",  # Video would lose colour, which is what is under test.
        "shape": (view.size, view.size, 3),
        "names": ["height", "width", "channel"],
    }
    features = {IMAGE_KEYS[camera]: picture for camera in view.cameras} | {
        key: {"dtype": "float32", "shape": (size,), "names": None}
        for key, size in LIBERO_SIZES.items()
    }
    datasets.disable_progress_bars()
    with replacing_folder(folder) as scratch:
        dataset = LeRobotDataset.create(
            NOT_ON_THE_HUB,
            PANDA.rate,
            features,
            scratch,
            "panda",
            use_videos=False,
            video_backend="pyav",
        )
        for frames in episodes:
            for row, instruction in enumerate(frames.instructions):
                pictures = {
                    IMAGE_KEYS[camera]: np.array(stack[row, :, ::-1])
                    for camera, stack in frames.images.items()
                }
                state, action = frames.proprio[row], frames.actions[row, 0]
                numbers = {STATE: state.astype(np.float32), ACTION: action.astype(np.float32)}
                dataset.add_frame(pictures | numbers | {TASK: instruction})
            dataset.save_episode()
        dataset.finalize()
        shutil.rmtree(scratch / "images", ignore_errors=True)  # Now embedded in the data files.
