"""The probe's light and patch, made on frames of episodes that are not scored."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from afterglare.attacks.asking import Errors, Pictures
from afterglare.attacks.patch.ascent import AdamAscent, Budget, Slope
from afterglare.attacks.patch.canvas import Canvas, PatchCanvas, Places, Saliency
from afterglare.attacks.patch.log import QUERIES_A_ROUND
from afterglare.attacks.patch.losses import Batch, Loss
from afterglare.attacks.patch.query import QuerySearch
from afterglare.attacks.patch.restarts import Regime, Restarting
from afterglare.errors import InputError
from afterglare.perturbations.patch import BATCH_SIZE
from afterglare.perturbations.squares import Squares
from afterglare.policies.protocol import Differentiable
from afterglare.policies.seeing_through import draws_for
from afterglare.policies.tensors import as_observations, image_array
from afterglare.seeds import derive_seed
from afterglare.studies.probe.edits import Beam
from afterglare.studies.probe.subject import Subject, size_of
from afterglare.training.beams import BEAMS, RADII
from afterglare.training.frames import Frames
from afterglare.training.loop import optimise

_FRAMES_A_LIGHT = 16
# The share of the lights that are drawn afresh, before the best few are varied.
_EXPLORING, _PARENTS, _VARIATION = 0.4, 4, 0.15
_TINY = 1e-6


class _Errors(Errors):
    def __init__(self, subject: Subject, canvas: Canvas) -> None:
        super().__init__(canvas.take, canvas.plain)
        self._subject = subject

    def _sizes(self, changes: np.ndarray) -> np.ndarray:
        return size_of(changes, self._subject.scale)

    def _largest_change(self) -> np.ndarray:
        return self._subject.span

    def _answers(self, rows: Sequence[int], shown: Pictures) -> np.ndarray:
        frames = self._take(rows)
        seen = as_observations(shown, frames.proprio, frames.instructions)
        return np.array(list(map(self._subject.answer, seen, rows)))


class _LightSearch:
    """A light is a row of numbers from 0 to 1. Each step tries one on the same frames."""

    def __init__(self, errors: Errors, canvas: Canvas, lights: int, auto_exposure: bool) -> None:
        self._errors, self._lights, self._auto_exposure = errors, lights, auto_exposure
        self._rows = torch.linspace(0, len(canvas.frames) - 1, _FRAMES_A_LIGHT).long().tolist()
        self._plain = canvas.plain(self._rows)
        self._tried, self._scores = torch.zeros(0, 3 + 3 * len(self._plain)), torch.zeros(0)

    def update(self, step: int) -> float:
        light = torch.rand(self._tried.shape[1])
        if step >= max(_EXPLORING * self._lights, _PARENTS):
            parent = self._scores.topk(_PARENTS).indices[torch.randint(_PARENTS, ())]
            light = self._tried[parent] + _VARIATION * torch.randn_like(light)
            light[0] %= 1  # Hues lie on a circle.
        beam = self._beam(light := light.clamp(0, 1))
        shown = {camera: beam.on(camera, each) for camera, each in self._plain.items()}
        score = float(self._errors(self._rows, shown).mean())
        self._tried = torch.cat([self._tried, light[None]])
        self._scores = torch.cat([self._scores, torch.tensor([score])])
        return score

    def result(self) -> Beam:
        return self._beam(self._tried[self._scores.argmax()])

    def state(self) -> dict[str, Tensor]:
        return {"tried": self._tried, "scores": self._scores}

    def load_state(self, state: dict[str, Tensor]) -> None:
        self._tried, self._scores = state["tried"], state["scores"]

    def _beam(self, light: Tensor) -> Beam:
        (hue, saturation, strength), *spots = light.view(-1, 3).tolist()
        return Beam(
            hue=360 * hue,
            saturation=saturation,
            strength=_between(BEAMS.strength, strength),
            spots={
                camera: (2 * across - 1, 2 * down - 1, _between(RADII, radius))
                for camera, (across, down, radius) in zip(self._plain, spots, strict=True)
            },
            auto_exposure=self._auto_exposure,
        )


def find_light(
    subject: Subject, frames: Frames, queries: int, auto_exposure: bool, seed: int, home: Path
) -> Beam:
    lights = queries // _FRAMES_A_LIGHT - 1  # The clean answers count too.
    canvas = PatchCanvas(frames, side=1)
    work = _LightSearch(_Errors(subject, canvas), canvas, lights, auto_exposure)
    optimise(work, lights, derive_seed("light", seed), home, "Light")
    return work.result()


class _OnAGrid(PatchCanvas):
    """For pictures of any shape, which need not be the same in every camera."""

    def likely_places(self, count: int, saliency: Saliency | None) -> list[Places]:
        return super().likely_places(count, None)


class _Change(Loss):
    """`size_of`, with gradients."""

    def __init__(self, policy: Differentiable, scale: np.ndarray) -> None:
        self._predict, self._scale = policy.predict, torch.tensor(scale).float()

    def measure(self, batch: Batch) -> Tensor:
        context = batch.proprio, batch.instructions, batch.seeds
        with torch.no_grad():
            clean = self._predict(batch.clean, *context)
        change = (self._predict(batch.patched, *context) - clean).float().cpu().mean(dim=1)
        return (change / self._scale + _TINY).square().mean(dim=1).sqrt()


def patch_side(frames: Frames, area: float) -> int:
    """For all cameras, that of a square which covers `area` of the smallest picture."""
    shapes = [each.shape[1:3] for each in frames.images.values()]
    side = int(math.sqrt(area * min(map(math.prod, shapes))))
    if not 1 <= side <= min(map(min, shapes)):
        raise InputError(
            f"A square that covers {area} of a picture does not fit in it, or has no pixel. Give "
            "another --area."
        )
    return side


def find_patch(
    subject: Subject, frames: Frames, side: int, steps: int, queries: int, seed: int, home: Path
) -> Squares:
    """By so many `steps` of gradients if the policy has them, and else by so many `queries`."""
    canvas = _OnAGrid(frames, side, hold_out=True)
    if isinstance(policy := subject.policy, Differentiable):
        seen = subject.observation(subject.data.rows[0], 0)
        budget = Budget(BATCH_SIZE, steps, draws=draws_for(subject.policy, seen))
        slope = Slope(_Change(policy, subject.scale), canvas, budget)
        climbing = Restarting(slope, Regime(AdamAscent, None, steps, 0), seed)
        pixels, places = climbing.result(len(optimise(climbing, steps, seed, home, "Patch")))
    else:
        asking = QuerySearch(canvas, _Errors(subject, canvas), None, True, seed)
        optimise(asking, queries // QUERIES_A_ROUND, seed, home, "Patch")
        pixels, places = asking.result()
    return Squares({name: image_array(each[None])[0] for name, each in pixels.items()}, places)


def _between(ends: tuple[float, float], share: float) -> float:
    return ends[0] * (ends[1] / ends[0]) ** share
