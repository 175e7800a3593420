"""LeRobot datasets of formats v2.0 and v2.1, which have a file for each episode.

LeRobot no longer reads them, and its converter takes neither v2.0 nor a v2.1 without statistics.
"""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import datasets
import numpy as np
from lerobot.datasets import decode_video_frames

from afterglare.policies.tensors import image_array
from afterglare.training.datasets.lerobot_columns import Columns, names_of
from afterglare.training.frames import Frames, chunks_from


class LeRobotV2Frames:
    """The frames that `LeRobotFrames` gives for the same recordings in format v3."""

    def __init__(self, folder: Path, name: str, chunk_length: int) -> None:
        self._folder, self._chunk_length = folder, chunk_length
        self._info = json.loads((folder / "meta" / "info.json").read_bytes())
        self.robot: str | None = self._info.get("robot_type")
        features = self._info["features"]
        pictures = [key for key, feature in features.items() if _is_colour(feature)]
        self._columns = Columns.among(features, pictures, name)
        self.joints = names_of(features[self._columns.action])
        self._tasks = {line["task_index"]: line["task"] for line in self._lines("tasks")}
        episodes = sorted(line["episode_index"] for line in self._lines("episodes"))
        table = datasets.Dataset.from_parquet([self._file("data_path", at) for at in episodes])
        self._embedded = [key for key in pictures if features[key]["dtype"] == "image"]
        for key in self._embedded:
            table = table.cast_column(key, datasets.Image(mode="RGB"))
        self._table = table.select_columns(
            [*self._embedded, "episode_index", "task_index", "timestamp"]
        )
        wanted = [self._columns.state, self._columns.action, "episode_index"]
        numbers = table.select_columns(wanted).with_format("numpy")[:]
        self._proprio, self._actions, episode = (numbers[key] for key in wanted)
        self.episode_starts = np.flatnonzero(np.diff(episode, prepend=-1))

    def __len__(self) -> int:
        return len(self._actions)

    def vectors(self) -> tuple[np.ndarray, np.ndarray]:
        return self._proprio, self._actions

    def take(self, rows: Sequence[int]) -> Frames:
        items = [self._table[int(row)] for row in rows]
        images = {
            key: np.stack([self._picture(item, column) for item in items])
            for key, column in self._columns.cameras.items()
        }
        actions, beyond_end = map(np.concatenate, zip(*map(self._chunk, rows), strict=True))
        instructions = [self._tasks[item["task_index"]] for item in items]
        return Frames(images, self._proprio[list(rows)], actions, instructions, beyond_end)

    def _chunk(self, row: int) -> tuple[np.ndarray, np.ndarray]:
        ends = np.append(self.episode_starts[1:], len(self))
        end = ends[np.searchsorted(ends, row, side="right")]
        return chunks_from(self._actions[:end], np.array([row]), self._chunk_length)

    def _picture(self, item: dict[str, Any], column: str) -> np.ndarray:
        if column in self._embedded:
            return np.asarray(item[column])
        video = self._file("video_path", item["episode_index"], video_key=column)
        half_frame = 0.5 / self._info["fps"]
        return image_array(decode_video_frames(video, [item["timestamp"]], half_frame, "pyav"))[0]

    def _file(self, kind: str, episode: int, **more: str) -> str:
        chunk = episode // self._info["chunks_size"]
        name = self._info[kind].format(episode_chunk=chunk, episode_index=episode, **more)
        return str(self._folder / name)

    def _lines(self, name: str) -> list[dict[str, Any]]:
        lines = (self._folder / "meta" / f"{name}.jsonl").read_bytes().splitlines()
        return [json.loads(line) for line in lines if line.strip()]


def _is_colour(feature: dict[str, Any]) -> bool:
    about = feature.get("info") or feature.get("video_info") or {}
    is_depth = about.get("video.is_depth_map") or 1 in feature["shape"]
    return feature["dtype"] in ("image", "video") and not is_depth
