"""Tries places, climbs from the best until a plateau, starts again, and keeps the best of all."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from afterglare.attacks.patch.ascent import Ascent, Slope
from afterglare.attacks.patch.canvas import Canvas, Pixels, Places
from afterglare.attacks.patch.log import Check, has_levelled
from afterglare.policies.hardware import seeded
from afterglare.seeds import derive_seed

CHECK_EVERY = 20

_PLACES_TRIED = 6
_SALIENCY_BATCHES = 6


@dataclass(frozen=True)
class Regime:
    """With no `places` they are searched for. A plateau is `patience` steps of almost no gain."""

    ascent: type[Ascent]
    places: Places | None
    patience: int
    restarts: int


class Restarting:
    """Each place gets one short start, up to the first check. The later starts take the best."""

    def __init__(self, slope: Slope, regime: Regime, seed: int) -> None:
        self._slope, self._regime, self._seed = slope, regime, seed
        self._blank_memory = slope.loss.memory
        self.checks: list[Check] = []
        self.flat_steps = 0
        self._tried: list[Places] = []
        self._best: Pixels = {}
        self._start = self._began = 0

    @property
    def is_done(self) -> bool:
        return self._start > len(self._tried) + self._regime.restarts

    def update(self, step: int) -> float:
        if not step:
            if self._regime.places is None:
                self._tried = self._slope.canvas.likely_places(_PLACES_TRIED, self._saliency)
            self._begin(0, 0)
            self._check(0)
        figure = self._ascent.update(step - self._began)
        self.flat_steps += self._slope.is_flat
        if (step + 1) % CHECK_EVERY == 0:
            self._check(step + 1)
            own = [each for each in self.checks if each.start == self._start]
            is_short = self._start < len(self._tried)
            if is_short or has_levelled(own, self.checks[0].value, self._regime.patience):
                self._begin(self._start + 1, step + 1)
        return figure

    def result(self, steps: int) -> tuple[Pixels, Places]:
        """The best of what was checked, and of where it stands after all its `steps`."""
        if self.checks[-1].step < steps:
            self._check(steps)
        return self._best, self._places_of(max(self.checks, key=lambda each: each.value).start)

    def state(self) -> dict[str, Tensor]:
        tried = [list(places.values()) for places in self._tried]
        return self._ascent.state() | {
            "checks": torch.tensor([tuple(each) for each in self.checks], dtype=torch.float64),
            "tried": torch.tensor(tried, dtype=torch.float64),
            "counts": torch.tensor([self._start, self._began, self.flat_steps]),
            **{f"best/{name}": each for name, each in self._best.items()},
        }

    def load_state(self, state: dict[str, Tensor]) -> None:
        names = self._slope.canvas.sides
        self.checks = [Check(int(a), int(b), value) for a, b, value in state["checks"].tolist()]
        self._tried = [
            dict(zip(names, map(tuple, t), strict=True)) for t in state["tried"].tolist()
        ]
        self._best = {name: state[f"best/{name}"] for name in names}
        start, began, self.flat_steps = state["counts"].tolist()
        self._begin(start, began)
        self._ascent.load_state(state)

    def _begin(self, start: int, step: int) -> None:
        self._start, self._began, self._slope.loss.memory = start, step, self._blank_memory
        seed = derive_seed("start", self._seed, start)
        self._ascent = self._regime.ascent(self._slope, seed, self._places_of(start))

    def _places_of(self, start: int) -> Places:
        if self._regime.places is not None:
            return self._regime.places
        if start < len(self._tried):
            return self._tried[start]
        ranked = sorted(self.checks[1 : 1 + len(self._tried)], key=lambda each: -each.value)
        return self._tried[ranked[start % len(self._tried)].start]

    def _check(self, step: int) -> None:
        pixels, rows = self._ascent.pixels(), self._slope.canvas.held_out
        with seeded(derive_seed("held out", self._seed)):  # So that checks differ by pixels alone.
            value = self._slope.height(rows, pixels, self._places_of(self._start))
        if all(value > each.value for each in self.checks):
            self._best = pixels
        self.checks.append(Check(step, self._start, value))

    def _saliency(self, canvas: Canvas) -> dict[str, Tensor]:
        slope = Slope(self._slope.loss, canvas, self._slope.budget, self._slope.motion)
        found: list[dict[str, Tensor]] = []
        for seed in range(_SALIENCY_BATCHES):
            pixels = {name: (e / 255).requires_grad_() for name, e in canvas.noise(seed).items()}
            found.append(slope.differentiate(slope.draw_rows(), pixels, {}, 0)[0])
        return {name: _mean_size([each[name] for each in found]) for name in canvas.sides}


def _mean_size(gradients: Sequence[Tensor]) -> Tensor:
    return torch.stack(list(gradients)).abs().mean(dim=0)
