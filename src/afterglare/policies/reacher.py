"""Small networks that make a simulated SO-101 touch a ball, for `rig --rehearse`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from afterglare.policies.protocol import PolicySpec
from afterglare.policies.tensors import as_tensors
from afterglare.sim.state import Observation
from afterglare.storage import file_sha256, read_tensors, refuse_pointers, write_tensors
from afterglare.world import RIG

CAMERAS, CHUNK_LENGTH = ("top", "wrist"), 4

_FOLDER = Path(__file__).with_name("shipped") / "so101"
_KIND, _FORMAT = "reacher", 1
_JOINTS, _POINTS, _WIDTH = 6, 8, 128
# In degrees: how far the joints range, and how far they move in a chunk.
_RANGE, _STRIDE = 50, 10


class Reacher(nn.Module):
    """Each camera finds a few points, chosen by the instruction, and they give the next motion."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.eyes = nn.ModuleDict({camera: _eye() for camera in CAMERAS})
        self.head = nn.Sequential(
            nn.Linear(2 * _POINTS * len(CAMERAS) + _JOINTS, _WIDTH),
            nn.GELU(),
            nn.Linear(_WIDTH, _WIDTH),
            nn.GELU(),
            nn.Linear(_WIDTH, CHUNK_LENGTH * _JOINTS),
        )
        self.spec = PolicySpec(name, CHUNK_LENGTH, CAMERAS, world=RIG)

    @torch.no_grad()
    def act(self, observations: Sequence[Observation], seeds: Sequence[int]) -> np.ndarray:
        return self.predict(*as_tensors(observations), seeds).numpy()

    def predict(
        self,
        images: Mapping[str, Tensor],
        proprio: Tensor,
        instructions: Sequence[str],
        seeds: Sequence[int],
    ) -> Tensor:
        wanted = [int("blue" in each.lower()) for each in instructions]
        found = [proprio / _RANGE]
        for camera, eye in self.eyes.items():
            maps = eye(4 * images[camera] - 2).unflatten(1, (2, -1))[range(len(wanted)), wanted]
            weights = maps.flatten(2).softmax(dim=-1).view_as(maps)
            for along in (weights.sum(dim=2), weights.sum(dim=3)):
                found.append(along @ torch.linspace(-3, 3, along.shape[-1]))
        moves = self.head(torch.cat(found, dim=1)).unflatten(1, (CHUNK_LENGTH, _JOINTS))
        return proprio[:, None] + _STRIDE * moves

    def save(self, path: Path) -> None:
        weights = {name: each.numpy() for name, each in self.state_dict().items()}
        write_tensors(path, _KIND, _FORMAT, weights, {})


def _eye() -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(3, 16, 4, stride=4),
        nn.GELU(),
        nn.Conv2d(16, 24, 3, padding=1),
        nn.GELU(),
        nn.Conv2d(24, 2 * _POINTS, 1),
    )


def _shipped(augment: str) -> Reacher:
    refuse_pointers([path := _FOLDER / f"{augment}.safetensors"])
    policy, weights = Reacher(f"so101-{augment}"), read_tensors(path, _KIND, _FORMAT)[0]
    policy.load_state_dict({name: torch.tensor(each) for name, each in weights.items()})
    policy.spec = replace(policy.spec, fingerprint=file_sha256(path)[:16])
    return policy.requires_grad_(False)


def baseline() -> Reacher:
    return _shipped("baseline")


def naive() -> Reacher:
    return _shipped("naive")


def chromaguard() -> Reacher:
    return _shipped("chromaguard")
