"""Frames with their action chunks, as training and patch searches take them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np


@dataclass(frozen=True)
class LampLayers:
    """What relights frames. Each frame was drawn under white lamps of its own.

    by_camera: the `plain`, `points` and `lamps` of `sim.layers.Layers`, with one row a frame.
    stands: where those lamps hung, (frames, lamps, 3).
    """

    by_camera: dict[str, dict[str, np.ndarray]]
    stands: np.ndarray
    auto_exposure: bool

    def take(self, rows: list[int]) -> "LampLayers":
        taken = {
            camera: {name: np.asarray(stack[rows]) for name, stack in layers.items()}
            for camera, layers in self.by_camera.items()
        }
        return LampLayers(taken, self.stands[rows], self.auto_exposure)


@dataclass(frozen=True)
class Frames:
    """One row a frame.

    images: uint8. Under a camera's name they are upright; under a LeRobot key, as stored.
    actions: those executed from the frame on, (frames, chunk_length, action size).
    beyond_end: where a chunk runs past its episode's end, and repeats the last action.
    """

    images: dict[str, np.ndarray]
    proprio: np.ndarray
    actions: np.ndarray
    instructions: list[str]
    beyond_end: np.ndarray
    layers: LampLayers | None = None

    def __len__(self) -> int:
        return len(self.proprio)

    def vectors(self) -> tuple[np.ndarray, np.ndarray]:
        return self.proprio, self.actions[:, 0]

    def take(self, rows: Sequence[int]) -> "Frames":
        rows = list(rows)
        return Frames(
            {camera: np.asarray(stack[rows]) for camera, stack in self.images.items()},
            self.proprio[rows],
            self.actions[rows],
            [self.instructions[row] for row in rows],
            self.beyond_end[rows],
            self.layers and self.layers.take(rows),
        )


class FrameSource(Protocol):
    """Frames whose pictures stay on disk until they are taken."""

    def __len__(self) -> int: ...

    def vectors(self) -> tuple[np.ndarray, np.ndarray]:
        """Every frame's state, and its first action."""

    def take(self, rows: Sequence[int]) -> Frames: ...


@dataclass(frozen=True)
class Repictured:
    """The `source`, with its pictures by camera put through `change`."""

    source: FrameSource
    change: Callable[[dict[str, np.ndarray]], dict[str, np.ndarray]]

    def __len__(self) -> int:
        return len(self.source)

    def vectors(self) -> tuple[np.ndarray, np.ndarray]:
        return self.source.vectors()

    def take(self, rows: Sequence[int]) -> Frames:
        frames = self.source.take(rows)
        return replace(frames, images=self.change(frames.images))


def resized(source: FrameSource, resize: Callable[[np.ndarray], np.ndarray] | None) -> FrameSource:
    """A policy's own frames, after its early `resize` if it has one."""
    one = resize or np.asarray
    return Repictured(source, lambda images: {c: np.stack([*map(one, images[c])]) for c in images})


def chunks_from(
    actions: np.ndarray, steps: np.ndarray, length: int
) -> tuple[np.ndarray, np.ndarray]:
    """The `actions` and `beyond_end` of an episode's frames at `steps`."""
    rows = steps[:, None] + np.arange(length)
    return actions.take(rows, axis=0, mode="clip"), rows >= len(actions)
