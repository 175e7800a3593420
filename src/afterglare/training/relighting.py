"""Rendered lamps for a training loop, on frames that were recorded with their layers."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from afterglare.errors import InputError
from afterglare.perturbations.spotlight import MOVING_RANGES
from afterglare.policies.hardware import seeded
from afterglare.seeds import derive_seed
from afterglare.sim.light import beam_within
from afterglare.training.frames import Frames
from afterglare.training.lamp_draws import Draws
from afterglare.training.lamp_recording import no_layers
from afterglare.training.layered import developed


@dataclass(frozen=True)
class Relighting:
    """Each sample but those of the share `unlit` gets a lamp of the audit's threat model.

    It hangs at one of the places whose shadows its frame has stored.
    """

    unlit: float = 0.2

    def __post_init__(self) -> None:
        if not 0 <= self.unlit <= 1:
            raise InputError(f"The share `unlit` must be from 0 to 1, not {self.unlit}.")

    def __call__(self, frames: Frames, seed: int, genes: Tensor | None = None) -> dict[str, Tensor]:
        """Upright pictures (batch, 3, size, size) from 0 to 1, by camera."""
        if (layers := frames.layers) is None:
            raise no_layers("this data")
        draws, rows = Draws(len(frames), seed, genes), np.arange(len(frames))
        chosen = draws.uniform(0, layers.stands.shape[1]).long().numpy()
        position = torch.tensor(layers.stands[rows, chosen])
        aim = [draws.uniform(*MOVING_RANGES[name]) for name in ("aim_x", "aim_y")]
        towards = torch.stack([*aim, torch.zeros(len(frames))], dim=1) - position
        direction = (towards / towards.norm(dim=1, keepdim=True))[:, None, None]
        cutoff = draws.width(*MOVING_RANGES["cutoff"])[:, None, None]
        intensity = draws.leaning(*MOVING_RANGES["intensity"]) * ~draws.chance(self.unlit)
        power = (intensity[:, None] * draws.colour())[:, None, None]
        images = {}
        for camera, stored in layers.by_camera.items():
            offsets = torch.tensor(stored["points"]).float() - position[:, None, None]
            strength = beam_within(offsets, direction, cutoff.deg2rad().cos())[..., None]
            added = torch.tensor(stored["lamps"][rows, chosen]) * power * strength
            images[camera] = developed(torch.tensor(stored["plain"]) + added, layers.auto_exposure)
        return images


def worst_of(
    tries: int,
    draw: Callable[[int], Mapping[str, Tensor]],
    loss: Callable[[Mapping[str, Tensor]], Tensor],
    seed: int,
) -> dict[str, Tensor]:
    """For each sample, that of so many draws on which its `loss` is highest.

    `draw` is given a seed, and `loss` gives one number a sample. It meets the same random numbers
    for every draw, so that a policy's own noise picks none of them.
    """
    drawn = [draw(derive_seed(seed, number) if number else seed) for number in range(tries)]
    if tries == 1:
        return dict(drawn[0])
    losses = []
    for each in drawn:
        with torch.no_grad(), seeded(seed):
            losses.append(loss(each).float().cpu())
    worst = torch.stack(losses).argmax(dim=0)
    rows = torch.arange(len(worst))
    return {name: torch.stack([each[name] for each in drawn])[worst, rows] for name in drawn[0]}


RELIT = Relighting()
