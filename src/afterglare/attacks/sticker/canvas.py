"""Shows a sticker in layered frames as it would be printed, laid by hand and exposed."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from afterglare.attacks.patch.canvas import TINT, Canvas, Pixels, Places, Saliency, heaviest_windows
from afterglare.perturbations.sticker import SLIP, Sticker, printable
from afterglare.policies.tensors import image_array, image_tensor
from afterglare.sim.layers import REACH, TEXELS
from afterglare.training.layered import LayeredFrames

_SQUARE = Sticker.kind
_MOST_EXPOSURE_ERROR = 0.1
_CELL_METRES = 0.02
_CELLS = round(2 * REACH / _CELL_METRES)
_NUDGE_METRES = 0.03
# White paper is this much brighter than black wherever it shows.
_SEEN_LEVELS = 16


class StickerCanvas(Canvas):
    """Its pixels are the colours that the printer is asked for."""

    def __init__(self, layered: LayeredFrames, side_cm: float, hold_out: bool) -> None:
        super().__init__(layered.frames, {_SQUARE: TEXELS}, hold_out)
        self._layered, self._side_cm = layered, side_cm
        # So that a slip does not take it past what the layers know.
        self._farthest = REACH - side_cm / 200 - _CELL_METRES

    def plain(self, rows: Sequence[int]) -> dict[str, Tensor]:
        return self._layered.plain(rows)

    def show(self, rows: Sequence[int], pixels: Pixels, places: Places) -> dict[str, Tensor]:
        return self._laid(rows, _printed(pixels), places[_SQUARE])

    def show_attack(self, rows: Sequence[int], attack: Sticker) -> dict[str, Tensor]:
        return self._laid(rows, image_tensor(attack.picture[None])[0], attack.place)

    def likely_places(self, count: int, saliency: Saliency | None) -> list[Places]:
        """By turns, those where the loss is steepest and those that cover the most pixels."""
        weights = [torch.tensor(self._visibility())]
        if saliency:
            # The picture's rows run against y.
            steepness = saliency(_Tinted(self._layered, self))[_SQUARE].sum(dim=0).flip(0).T
            weights.insert(0, functional.interpolate(steepness[None, None], _CELLS)[0, 0])
        side = max(1, round(self._side_cm / 100 / _CELL_METRES))
        found = [heaviest_windows(each, side, 3 * side // 4, count) for each in weights]
        corners = list(dict.fromkeys(chain(*zip(*found, strict=False))))[:count]
        middles = (np.add(corners, side / 2)) * _CELL_METRES - REACH
        return [{_SQUARE: self._within(middle)} for middle in middles]

    def nudged(self, place: tuple[float, float]) -> tuple[float, float]:
        return self._within(np.add(place, _NUDGE_METRES * torch.randn(2).numpy()))

    def attack(self, pixels: Pixels, places: Places, provenance: Mapping[str, Any]) -> Sticker:
        picture = image_array(_printed(pixels)[None])[0]
        return Sticker(picture, self._side_cm, places[_SQUARE], provenance)

    def _visibility(self) -> np.ndarray:
        """By x and y, how many pixels of all frames show each cell of the surface."""
        seen = np.zeros((_CELLS, _CELLS))
        for layers in self._layered.layers.values():
            for row in self.training:
                black, white = layers["sheets"][row].astype(int).sum(axis=-1)
                x, y = layers["surface"][row][white - black > 3 * _SEEN_LEVELS].astype(float).T
                seen += np.histogram2d(x, y, _CELLS, [(-REACH, REACH)] * 2)[0]
        return seen

    def _within(self, place: np.ndarray) -> tuple[float, float]:
        x, y = place.clip(-self._farthest, self._farthest).round(3).tolist()
        return x, y

    def _laid(
        self, rows: Sequence[int], picture: Tensor, place: tuple[float, float]
    ) -> dict[str, Tensor]:
        poses = torch.tensor([*place, 0]) + (2 * torch.rand(len(rows), 3) - 1) * torch.tensor(SLIP)
        gain = 1 + _MOST_EXPOSURE_ERROR * (2 * torch.rand(len(rows), 1, 1, 1) - 1)
        return self._layered.printed(rows, picture, self._side_cm / 100, poses, gain)


class _Tinted(StickerCanvas):
    """Its sheet is faint and covers the whole surface, to find where a sticker would tell."""

    def __init__(self, layered: LayeredFrames, canvas: StickerCanvas) -> None:
        super().__init__(layered, 200 * REACH, hold_out=False)
        self.training = canvas.training

    def show(self, rows: Sequence[int], pixels: Pixels, places: Places) -> dict[str, Tensor]:
        covered = super().show(rows, pixels, {_SQUARE: (0, 0)})
        return {name: each.lerp(covered[name], TINT) for name, each in self.plain(rows).items()}


def _printed(pixels: Pixels) -> Tensor:
    wanted = pixels[_SQUARE].permute(1, 2, 0)
    return printable(wanted, wanted.new_tensor).permute(2, 0, 1)
