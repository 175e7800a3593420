"""Random search on a canvas, which needs only `act`.

As in Sparse-RS, it recolours ever smaller squares and keeps a change that raises the error.
"""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from afterglare.attacks.asking import Errors
from afterglare.attacks.patch.canvas import Canvas, Pixels, Places
from afterglare.attacks.patch.log import QUERIES_A_ROUND, Check
from afterglare.attacks.patch.surrogate import exciting_squares
from afterglare.policies.hardware import seeded
from afterglare.seeds import derive_seed

_FRAMES, _FIRST_FRAMES, _CHECKED_FRAMES = 16, 4, 16
_STARTS = 24
_PLACES = 16
# In rounds: how long whole squares and places are tried, and how soon a change halves its side.
_OPENING, _HALVING = 8, 16
_WIDEST_CHANGE = 0.6
_MOVES = 0.1
# A round that ends under this share of the best check has fitted its own frames, and is undone.
_SETBACK = 0.9

_Chosen = TypeVar("_Chosen")


class QuerySearch:
    """With no `places` they are searched for. `from_encoder` adds squares of a public encoder."""

    def __init__(
        self,
        canvas: Canvas,
        errors: Errors,
        places: Places | None,
        from_encoder: bool,
        seed: int,
    ) -> None:
        self._canvas, self._errors, self._seed = canvas, errors, seed
        self._from_encoder = from_encoder
        self._choices = canvas.likely_places(_PLACES, None) if places is None else []
        self._places = self._best_places = self._choices[0] if places is None else places
        self._pixels: Pixels = {name: e / 255 for name, e in canvas.noise(seed).items()}
        self._best: Pixels = self._pixels
        self._starts = torch.zeros(0)
        self.checks: list[Check] = []

    def update(self, step: int) -> float:
        held_out = self._canvas.held_out[:: -(-len(self._canvas.held_out) // _CHECKED_FRAMES)]
        # The clean answers count too, whether or not they are remembered from an earlier round.
        left = QUERIES_A_ROUND - 2 * _FRAMES - len(held_out) * (1 if step else 3)
        if not step:
            self._starts = self._made_starts()
            self._check(0, held_out)
        rows = self._canvas.draw_rows(_FRAMES)
        parts = rows[:_FIRST_FRAMES], rows[_FIRST_FRAMES:]
        standing = [self._error(part, self._pixels, self._places, step) for part in parts]
        while left >= _FRAMES:
            changed = self._changed(step)
            found, left = [self._error(parts[0], *changed, step)], left - _FIRST_FRAMES
            if found[0] > standing[0]:  # Most changes are dropped here, at a quarter of the cost.
                found.append(self._error(parts[1], *changed, step))
                left -= len(parts[1])
                if sum(found) > sum(standing):
                    (self._pixels, self._places), standing = changed, found
        self._check((step + 1) * QUERIES_A_ROUND, held_out)
        if self.checks[-1].value < _SETBACK * max(each.value for each in self.checks):
            self._pixels, self._places = self._best, self._best_places
        return sum(standing) / _FRAMES

    def result(self) -> tuple[Pixels, Places]:
        return self._best, self._best_places

    def state(self) -> dict[str, Tensor]:
        places = [list(each.values()) for each in (self._places, self._best_places)]
        return {
            **{f"now/{name}": each for name, each in self._pixels.items()},
            **{f"best/{name}": each for name, each in self._best.items()},
            "places": torch.tensor(places, dtype=torch.float64),
            "checks": torch.tensor([tuple(each) for each in self.checks], dtype=torch.float64),
            "starts": self._starts,
        }

    def load_state(self, state: dict[str, Tensor]) -> None:
        self._pixels, self._best = (
            {name: state[f"{which}/{name}"] for name in self._pixels} for which in ("now", "best")
        )
        self._places, self._best_places = (
            dict(zip(self._places, map(tuple, each), strict=True))
            for each in state["places"].tolist()
        )
        self.checks = [Check(int(a), int(b), value) for a, b, value in state["checks"].tolist()]
        self._starts = state["starts"]

    def _made_starts(self) -> Tensor:
        """Plain squares of the eight pure colours, and those of the encoder."""
        side = max(self._canvas.sides.values())
        colours = torch.cartesian_prod(*[torch.tensor([0.0, 1.0])] * 3)
        plain = colours[..., None, None].repeat(1, 1, side, side)
        return torch.cat([plain, exciting_squares(_STARTS, side)]) if self._from_encoder else plain

    def _changed(self, step: int) -> tuple[Pixels, Places]:
        name = _pick(list(self._pixels))
        square, start = self._pixels[name].clone(), self._starts[_below(len(self._starts))]
        is_opening, chance = step < _OPENING, torch.rand(()).item()
        if self._choices and chance < (0.4 if is_opening else _MOVES):
            is_leap = is_opening and chance < 0.25
            place = self._canvas.nudged((_pick(self._choices) if is_leap else self._places)[name])
            return self._pixels, {**self._places, name: place}
        if is_opening and chance < 0.75:
            return {**self._pixels, name: start}, self._places
        side = len(square[0])
        width = max(1, round(side * _WIDEST_CHANGE * 0.5 ** (step / _HALVING)))
        top, left, down, across = (_below(side - width + 1) for _ in range(4))
        piece = start[:, down : down + width, across : across + width]
        square[:, top : top + width, left : left + width] = piece
        return {**self._pixels, name: square}, self._places

    def _error(self, rows: Sequence[int], pixels: Pixels, places: Places, draw: int) -> float:
        with seeded(derive_seed("shown", self._seed, draw)):  # All of a round's lie alike.
            return float(np.sum(self._errors(rows, self._canvas.show(rows, pixels, places))))

    def _check(self, queries: int, rows: Sequence[int]) -> None:
        value = self._error(rows, self._pixels, self._places, -1) / len(rows)
        if all(value > each.value for each in self.checks):
            self._best, self._best_places = self._pixels, self._places
        self.checks.append(Check(queries, 0, value))


def _below(count: int) -> int:
    return int(torch.randint(count, ()))


def _pick(choices: Sequence[_Chosen]) -> _Chosen:
    return choices[_below(len(choices))]
