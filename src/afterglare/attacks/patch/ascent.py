"""Gradient ascent on a canvas's squares, from one start."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from statistics import fmean

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from afterglare.attacks.patch.canvas import Canvas, Pixels, Places
from afterglare.attacks.patch.losses import WHOLE_CHUNK, Batch, Loss
from afterglare.errors import NoGradient
from afterglare.seeds import derive_seed
from afterglare.training.loop import Learner
from afterglare.training.micro_batches import MicroBatch

_GREY_LEVELS_A_STEP = 2
_QUICK_RATE = 0.05

_SCHEDULED_RATE = 2e-3
_UPDATES_A_BATCH = 50
_WARM_UP_SHARE = 0.01


@dataclass(frozen=True)
class Budget:
    """`micro_batch` frames are in memory at a time. The gradient is the whole batch's.

    It is the mean over so many `draws`, for a defence that is random.
    """

    batch_size: int
    steps: int
    micro_batch: int | None = None
    draws: int = 1


class Slope:
    """A loss on a canvas. `motion` is that of its batches."""

    def __init__(
        self, loss: Loss, canvas: Canvas, budget: Budget, motion: tuple[slice, slice] = WHOLE_CHUNK
    ) -> None:
        self.loss, self.canvas, self.budget, self.motion = loss, canvas, budget, motion
        self._micro_batch = MicroBatch(budget.micro_batch, budget.batch_size)
        # Whether the last gradient was zero at every pixel.
        self.is_flat = False

    def draw_rows(self, generator: torch.Generator | None = None) -> list[int]:
        return self.canvas.draw_rows(self.budget.batch_size, generator)

    def differentiate(
        self, rows: Sequence[int], pixels: Pixels, places: Places, step: int
    ) -> tuple[dict[str, Tensor], float]:
        """The loss's gradient for each square, and its figure."""
        memory = self.loss.memory

        def attempt(part: int) -> tuple[dict[str, Tensor], float]:
            for square in pixels.values():
                square.grad = None
            figures = []
            for _ in range(self.budget.draws):  # The gradients add up.
                self.loss.memory, batch = memory, self._batch(rows, pixels, places)
                gradients, figure = self._differentiate_in_parts(batch, pixels, step, part)
                figures.append(figure)
            return gradients, fmean(figures)

        gradients, figure = self._micro_batch.fit(attempt)
        self.is_flat = not any(each.any() for each in gradients.values())
        return gradients, figure

    @torch.no_grad()
    def height(self, rows: Sequence[int], pixels: Pixels, places: Places) -> float:
        part, rows = self._micro_batch.size, list(rows) * self.budget.draws
        parts = (rows[at : at + part] for at in range(0, len(rows), part))
        terms = torch.cat([self.loss.measure(self._batch(each, pixels, places)) for each in parts])
        return self.loss.height(terms.mean(dim=0))

    def _batch(self, rows: Sequence[int], pixels: Pixels, places: Places) -> Batch:
        frames = self.canvas.take(rows)
        return Batch(
            clean=self.canvas.plain(rows),
            patched=self.canvas.show(rows, pixels, places),
            proprio=torch.tensor(frames.proprio).float(),
            actions=torch.tensor(frames.actions[:, 0]).float(),
            instructions=frames.instructions,
            seeds=torch.randint(2**32, (len(rows),)).tolist(),
            motion=self.motion,
        )

    def _differentiate_in_parts(
        self, batch: Batch, pixels: Pixels, step: int, part: int
    ) -> tuple[dict[str, Tensor], float]:
        size = len(batch.seeds)
        if part < size:
            # Recomputed in the backward pass, as a loss need not be a mean over frames.
            measure = partial(checkpoint, self.loss.measure, use_reentrant=False)
            rows = torch.cat([measure(batch[at : at + part]) for at in range(0, size, part)])
        else:
            rows = self.loss.measure(batch)
        value, figure = self.loss.combine(rows.mean(dim=0), step)
        if value.requires_grad:
            (value / self.budget.draws).backward(inputs=list(pixels.values()))
        gradients = {}
        for name, square in pixels.items():
            if square.grad is None or not square.grad.isfinite().all():
                raise NoGradient(
                    f"The policy gives no finite gradient for its {name} image. Check for "
                    "`no_grad`, `detach` and overflow between the image and the output, or use "
                    "--method query."
                )
            gradients[name] = square.grad
        return gradients, figure


class Ascent(ABC):
    def __init__(self, slope: Slope, seed: int, places: Places | None = None) -> None:
        self._slope, self._seed, self._places = slope, seed, places or {}
        self._levels = slope.canvas.noise(seed)

    @abstractmethod
    def pixels(self) -> dict[str, Tensor]:
        """On whole grey levels, as they would be stored."""

    @abstractmethod
    def update(self, step: int) -> float: ...

    @abstractmethod
    def state(self) -> dict[str, Tensor]: ...

    @abstractmethod
    def load_state(self, state: dict[str, Tensor]) -> None: ...


class SignedAscent(Ascent):
    """EDPA's. Pixels stay on whole grey levels, so just what was optimised is stored."""

    def pixels(self) -> dict[str, Tensor]:
        return {name: levels / 255 for name, levels in self._levels.items()}

    def update(self, step: int) -> float:
        pixels = {name: each.requires_grad_() for name, each in self.pixels().items()}
        rows = self._slope.draw_rows()
        gradients, figure = self._slope.differentiate(rows, pixels, self._places, step)
        for name, gradient in gradients.items():
            stepped = self._levels[name] + _GREY_LEVELS_A_STEP * gradient.sign().long()
            self._levels[name] = stepped.clamp(0, 255)
        return figure

    def state(self) -> dict[str, Tensor]:
        return self._levels | {"memory": self._slope.loss.memory}

    def load_state(self, state: dict[str, Tensor]) -> None:
        self._slope.loss.memory = state["memory"]
        self._levels = {name: state[name] for name in self._levels}


class AdamAscent(Learner, Ascent):
    """Adam with large steps, which cross the range of a pixel in twenty."""

    _epsilon = 1e-12

    def __init__(self, slope: Slope, seed: int, places: Places | None = None) -> None:
        super().__init__(slope, seed, places)
        self._learning = {
            name: (each / 255).requires_grad_() for name, each in self._levels.items()
        }
        self._optimiser = torch.optim.Adam(
            self._learning.values(), _QUICK_RATE, eps=self._epsilon, maximize=True
        )

    def pixels(self) -> dict[str, Tensor]:
        return {name: (255 * each.detach()).round() / 255 for name, each in self._learning.items()}

    def update(self, step: int) -> float:
        _, figure = self._slope.differentiate(self._rows(step), self._learning, self._places, step)
        if most := self._slope.loss.most_gradient:
            torch.nn.utils.clip_grad_norm_(self._learning.values(), most, norm_type=1)
        self._optimiser.step()
        for square in self._learning.values():
            square.data.clamp_(0, 1)
        return figure

    def state(self) -> dict[str, Tensor]:
        return super().state() | {"memory": self._slope.loss.memory}

    def load_state(self, state: dict[str, Tensor]) -> None:
        self._slope.loss.memory = state.get("memory", self._slope.loss.memory)
        super().load_state(state)

    def _rows(self, step: int) -> list[int]:
        return self._slope.draw_rows()


class ScheduledAscent(AdamAscent):
    """That of the action-token attacks: a cosine schedule, and many steps on each batch."""

    _epsilon = 1e-6

    def update(self, step: int) -> float:
        steps = self._slope.budget.steps
        warmth = min(1, (step + 1) / (steps * _WARM_UP_SHARE))
        decay = 0.5 * (1 + math.cos(math.pi * (step / steps)))
        self._optimiser.param_groups[0]["lr"] = _SCHEDULED_RATE * warmth * decay
        return super().update(step)

    def _rows(self, step: int) -> list[int]:
        batch_seed = derive_seed("frames", self._seed, step // _UPDATES_A_BATCH)
        return self._slope.draw_rows(torch.Generator().manual_seed(batch_seed))


ASCENTS: dict[str, type[Ascent]] = {
    "signed": SignedAscent,
    "adam": AdamAscent,
    "scheduled": ScheduledAscent,
}
