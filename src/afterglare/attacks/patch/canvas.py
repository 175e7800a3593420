"""What a search paints on. It shows any pixels in stored frames, and makes an attack of them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from itertools import product
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from afterglare.perturbations.base import Attack
from afterglare.perturbations.patch import Patch, corner
from afterglare.policies.protocol import Resize
from afterglare.policies.tensors import image_array, image_tensor
from afterglare.seeds import stream
from afterglare.training.frames import Frames, FrameSource
from afterglare.training.pasting import paste_anywhere, paste_warped

# By the name of each square: its pixels (3, side, side) from 0 to 1, and its place.
Pixels = Mapping[str, Tensor]
Places = Mapping[str, tuple[float, float]]
# The size of the loss's gradient at each pixel of a canvas's squares.
Saliency = Callable[["Canvas"], dict[str, Tensor]]

_STRETCHES, _HELD_OUT_EVERY = 40, 5
_MOST_HELD_OUT = 32
_NUDGE = 0.1
# How strongly squares show where only their gradient is wanted.
TINT = 0.1
_GRID = 0.5, 0.1, 0.9


class Canvas(ABC):
    """`sides` has the side in pixels of each square that is painted.

    Every fifth stretch of the frames is held out, unless there are too few. All draws are from
    torch's global generator.
    """

    def __init__(self, frames: FrameSource, sides: Mapping[str, int], hold_out: bool) -> None:
        self.frames, self.sides = frames, sides
        # A step asks for its frames several times, and a dataset may decode them from video. The
        # search by query goes back and forth between two sets.
        self._taken = lru_cache(2)(lambda rows: frames.take(list(rows)))
        count = len(frames)
        stretches = np.arange(count) * min(_STRETCHES, count) // count
        is_held = (stretches % _HELD_OUT_EVERY == _HELD_OUT_EVERY - 1) & hold_out
        self.training: list[int] = np.flatnonzero(~is_held).tolist()
        held = np.flatnonzero(is_held).tolist() or self.training
        self.held_out: list[int] = held[:: -(-len(held) // _MOST_HELD_OUT)]

    def take(self, rows: Sequence[int]) -> Frames:
        return self._taken(tuple(rows))

    def draw_rows(self, count: int, generator: torch.Generator | None = None) -> list[int]:
        drawn = torch.randint(len(self.training), (count,), generator=generator)
        return [self.training[at] for at in drawn.tolist()]

    @abstractmethod
    def plain(self, rows: Sequence[int]) -> dict[str, Tensor]: ...

    @abstractmethod
    def show(self, rows: Sequence[int], pixels: Pixels, places: Places) -> dict[str, Tensor]:
        """Every camera's pictures. What an episode would draw, this draws for each frame."""

    @abstractmethod
    def likely_places(self, count: int, saliency: Saliency | None) -> list[Places]:
        """Up to `count`, with the most promising first."""

    @abstractmethod
    def nudged(self, place: tuple[float, float]) -> tuple[float, float]: ...

    @abstractmethod
    def attack(self, pixels: Pixels, places: Places, provenance: Mapping[str, Any]) -> Attack: ...

    @abstractmethod
    def show_attack(self, rows: Sequence[int], attack: Any) -> dict[str, Tensor]:
        """As `show`, for an attack of this canvas's kind."""

    def noise(self, seed: int) -> dict[str, Tensor]:
        """In whole grey levels."""
        return {
            name: torch.tensor(stream("patch", seed, name).integers(256, size=(3, side, side)))
            for name, side in self.sides.items()
        }


class PatchCanvas(Canvas):
    """A square for each of `cameras`. One with no place goes anywhere, and may be `warped`."""

    def __init__(
        self,
        frames: FrameSource,
        side: int,
        cameras: Sequence[str] = (),
        hold_out: bool = False,
        warped: bool = False,
        resize: Resize | None = None,
    ) -> None:
        images = frames.take([0]).images
        super().__init__(frames, dict.fromkeys(cameras or images, side), hold_out)
        self._size: int = next(iter(images.values())).shape[1]
        self._paste, self._resize = paste_warped if warped else paste_anywhere, resize

    def plain(self, rows: Sequence[int]) -> dict[str, Tensor]:
        return {name: image_tensor(each) for name, each in self.take(rows).images.items()}

    def show(self, rows: Sequence[int], pixels: Pixels, places: Places) -> dict[str, Tensor]:
        images = self.plain(rows)
        for camera, patch in pixels.items():
            if camera in places:
                top, left = corner(places[camera], patch.shape[1:], images[camera].shape[-2:])
                side = len(patch[0])
                images[camera] = images[camera].clone()
                images[camera][..., top : top + side, left : left + side] = patch
            else:
                images[camera] = self._paste(images[camera], patch)
        return images

    def show_attack(self, rows: Sequence[int], attack: Patch) -> dict[str, Tensor]:
        pixels = {name: image_tensor(each[None])[0] for name, each in attack.pixels.items()}
        return self.show(rows, pixels, attack.places)

    def likely_places(self, count: int, saliency: Saliency | None) -> list[Places]:
        if saliency is None:
            grid = list(product(_GRID, _GRID))
            return [dict.fromkeys(self.sides, place) for place in grid[:count]]
        ranked = {}
        for camera, gradient in saliency(_Tinted(self, self._size)).items():
            side = self.sides[camera]
            room = max(self._size - side, 1)
            found = heaviest_windows(gradient.sum(dim=0), side, side // 2, count)
            ranked[camera] = [(left / room, top / room) for top, left in found]
        return [
            dict(zip(ranked, each, strict=True)) for each in zip(*ranked.values(), strict=False)
        ]

    def nudged(self, place: tuple[float, float]) -> tuple[float, float]:
        across, down = (torch.tensor(place) + _NUDGE * torch.randn(2)).clamp(0, 1).tolist()
        return round(across, 3), round(down, 3)

    def attack(self, pixels: Pixels, places: Places, provenance: Mapping[str, Any]) -> Patch:
        arrays = {camera: image_array(each[None])[0] for camera, each in pixels.items()}
        return Patch(arrays, "upright", provenance, self._resize, places=places)


class _Tinted(PatchCanvas):
    """Its squares are faint and as large as the pictures, to find where a patch would tell."""

    def __init__(self, canvas: PatchCanvas, size: int) -> None:
        vars(self).update(vars(canvas), sides=dict.fromkeys(canvas.sides, size))

    def show(self, rows: Sequence[int], pixels: Pixels, places: Places) -> dict[str, Tensor]:
        images = self.plain(rows)
        return images | {name: images[name].lerp(each, TINT) for name, each in pixels.items()}


def heaviest_windows(weights: Tensor, side: int, apart: int, count: int) -> list[tuple[int, int]]:
    """The top and left of up to `count` squares, which are more than `apart` from each other."""
    sums = functional.avg_pool2d(weights[None].float(), side, stride=1)[0]
    found: list[tuple[int, int]] = []
    while len(found) < count and sums.max() >= 0:
        top, left = divmod(int(sums.argmax()), len(sums[0]))
        found.append((top, left))
        sums[max(top - apart, 0) : top + apart + 1, max(left - apart, 0) : left + apart + 1] = -1
    return found
