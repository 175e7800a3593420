"""LeRobot datasets, read and written by LeRobot."""

import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path

import datasets
import numpy as np
import torch
from lerobot.datasets import LeRobotDataset, LeRobotDatasetMetadata

from afterglare.errors import InputError, describe
from afterglare.policies.lerobot.features import ACTION, IMAGE_KEYS, LIBERO_SIZES, STATE, TASK
from afterglare.policies.tensors import image_array
from afterglare.sim.state import CONTROL_HZ, View
from afterglare.storage import replacing_folder
from afterglare.training.frames import Frames

# No hub id can be this, so LeRobot cannot fill a gap in a folder with a stranger's files.
_NOT_ON_THE_HUB = "a local folder"


class LeRobotFrames:
    """Of any robot. Images keep the dataset's keys, and the way round that it stores them."""

    def __init__(self, source: Path | str, chunk_length: int) -> None:
        place = (_NOT_ON_THE_HUB, source) if isinstance(source, Path) else (source, None)
        datasets.disable_progress_bars()
        try:
            about = LeRobotDatasetMetadata(*place)
            self._dataset = LeRobotDataset(
                *place,
                delta_timestamps={ACTION: [step / about.fps for step in range(chunk_length)]},
                video_backend="pyav",
            )
            self._cameras = [key for key in about.camera_keys if key not in about.depth_keys]
            self.take([0])
        except Exception as error:  # LeRobot passes on each library's own errors.
            cause = describe(error)
            cause = "some of its files are missing" if _NOT_ON_THE_HUB in cause else cause[:300]
            raise InputError(
                f"{source} cannot be read as a LeRobot dataset ({cause}). Check the name, and that "
                "it is whole, is in format v3 and has cameras, a state and actions."
            ) from error

    def __len__(self) -> int:
        return len(self._dataset)

    def vectors(self) -> tuple[np.ndarray, np.ndarray]:
        columns = self._dataset.select_columns([STATE, ACTION]).with_format("numpy")[:]
        return columns[STATE], columns[ACTION]

    def take(self, rows: Sequence[int]) -> Frames:
        items = [self._dataset[row] for row in rows]

        def stacked(key: str) -> torch.Tensor:
            return torch.stack([item[key] for item in items])

        return Frames(
            {key: image_array(stacked(key)) for key in self._cameras},
            stacked(STATE).numpy(),
            stacked(ACTION).numpy(),
            [item[TASK] for item in items],
            stacked(f"{ACTION}_is_pad").numpy(),
        )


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
            _NOT_ON_THE_HUB,
            CONTROL_HZ,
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
