"""Fits the built-in policy's head to demonstrations: L1 on action chunks, encoder frozen."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from afterglare.policies.encoder import Encoder, load_encoder
from afterglare.policies.hardware import seeded
from afterglare.policies.head import Head, HeadConfig, split_words
from afterglare.progress import progress_bar
from afterglare.runs.folder import RunFolder
from afterglare.seeds import derive_seed
from afterglare.sim.expert_draws import CHUNK_LENGTH
from afterglare.storage import replacing
from afterglare.training.augmenting import Augmenting
from afterglare.training.evolution import Evolution
from afterglare.training.frames import Frames
from afterglare.training.loop import load_moments, moments
from afterglare.training.recording import load_frames
from afterglare.training.relighting import worst_of
from afterglare.world import Episode

_EPISODES_A_SHARD = 25
_ENCODER_BATCH = 16
_LEARNING_RATE = 1.5e-3
_WARM_UP_STEPS = 200
_WEIGHT_DECAY = 0.05
_PROPRIO_NOISE = 0.03
_LEAST_PROPRIO_SCALE = 0.01
_LEAST_ACTION_SCALE = 0.1


# From the encoder's features of a batch to the head's loss on each of its frames.
Losses = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Examples:
    """`features` gives the encoder's for some rows, at a step. It changes `state` in place."""

    features: Callable[[Tensor, int, Losses], Tensor]
    proprio: Tensor
    actions: Tensor
    instructions: list[str]
    state: Mapping[str, Tensor] = field(default_factory=dict)


def redrawn_examples(frames: Frames, augmenting: Augmenting, steps: int, half: bool) -> Examples:
    """Every step encodes its frames anew, each under a fresh draw. `half` is for bfloat16."""
    encoder, evolution = load_encoder(), Evolution(len(frames))

    def features(rows: Tensor, step: int, losses: Losses) -> Tensor:
        taken = frames.take(rows.tolist())
        genes = evolution.breed(len(rows)) if augmenting.evolves else None

        def draw(seed: int) -> dict[str, Tensor]:
            images = augmenting.pictures(taken, seed, genes=genes).values()
            with torch.autocast("cpu", enabled=half):
                return {"features": torch.cat(list(map(encoder, images)), dim=1).float()}

        given = draw, lambda drawn: losses(drawn["features"]), int(torch.randint(2**62, ()))
        found = worst_of(augmenting.tries(step, steps), *given)["features"]
        if genes is not None:
            with torch.no_grad():
                evolution.select(rows, genes, losses(found))
        return found

    proprio, actions = (torch.tensor(each).float() for each in (frames.proprio, frames.actions))
    state = evolution.state if augmenting.evolves else {}
    return Examples(features, proprio, actions, frames.instructions, state)


def encode_examples(
    data: RunFolder, episodes: list[Episode], augmenting: Augmenting, seed: int, cache: Path
) -> Examples:
    """Pass every frame through the frozen encoder once, so that each gets one draw.

    Shards in `cache` make that resumable.
    """
    encoder = load_encoder()
    starts = range(0, len(episodes), _EPISODES_A_SHARD)
    shards, proprio, actions, instructions = [], [], [], []
    with progress_bar("Encoding frames", len(starts)) as advance:
        for start in starts:
            frames = load_frames(data, episodes[start : start + _EPISODES_A_SHARD], CHUNK_LENGTH)
            shards.append(cache / f"{start}.npy")
            if not shards[-1].exists():
                encoded = _encode(encoder, frames, augmenting, derive_seed("jitter", seed, start))
                with replacing(shards[-1]) as scratch:
                    np.save(scratch, encoded.numpy())
            proprio.append(frames.proprio)
            actions.append(frames.actions)
            instructions += frames.instructions
            advance()
    features = np.concatenate([np.load(shard, mmap_mode="r") for shard in shards])
    return Examples(
        lambda rows, *_: torch.from_numpy(features)[rows].float(),
        torch.tensor(np.concatenate(proprio)).float(),
        torch.tensor(np.concatenate(actions)).float(),
        instructions,
    )


def _encode(encoder: Encoder, frames: Frames, augmenting: Augmenting, seed: int) -> Tensor:
    batches = []
    for start in range(0, len(frames.proprio), _ENCODER_BATCH):
        taken = frames.take(range(len(frames))[start : start + _ENCODER_BATCH])
        images = augmenting.pictures(taken, derive_seed(seed, start))
        batches.append(torch.cat([encoder(stack) for stack in images.values()], dim=1).half())
    return torch.cat(batches)


def new_head(data: RunFolder, examples: Examples, seed: int) -> Head:
    setup = data.manifest.setup
    words = {word for text in set(examples.instructions) for word in split_words(text)}
    config = HeadConfig(
        vocabulary=sorted(words),
        cameras=setup.view.cameras,
        image_size=setup.view.size,
        quality=setup.view.quality,
        chunk_length=CHUNK_LENGTH,
        tasks=",".join(setup.tasks),
        auto_exposure=setup.view.auto_exposure,
    )
    with seeded(derive_seed("weights", seed)):
        head = Head(config)
    head.proprio_mean = examples.proprio.mean(dim=0)
    head.proprio_scale = examples.proprio.std(dim=0).clamp(min=_LEAST_PROPRIO_SCALE)
    head.action_scale = examples.actions.std(dim=(0, 1)).clamp(min=_LEAST_ACTION_SCALE)
    return head


class Imitation:
    def __init__(self, head: Head, examples: Examples, steps: int, batch_size: int) -> None:
        self._head, self._examples, self._steps = head.train(), examples, steps
        self._batch_size = batch_size
        self._word_ids = head.tokenise(examples.instructions)
        # The layer after it can learn any gain, and without this gradient a step is much quicker.
        head.projector[0].requires_grad_(False)
        self._optimiser = torch.optim.AdamW(
            head.parameters(), weight_decay=_WEIGHT_DECAY, fused=True
        )

    def update(self, step: int) -> float:
        head, examples = self._head, self._examples
        warmth = min(1, (step + 1) / _WARM_UP_STEPS)
        decay = 0.5 * (1 + math.cos(math.pi * step / self._steps))
        self._optimiser.param_groups[0]["lr"] = _LEARNING_RATE * warmth * decay
        rows = torch.randint(len(examples.actions), (self._batch_size,))
        proprio = examples.proprio[rows]
        proprio = proprio + _PROPRIO_NOISE * head.proprio_scale * torch.randn_like(proprio)

        def errors(features: Tensor) -> Tensor:
            predicted = head(features, proprio, self._word_ids[rows])
            return ((predicted - examples.actions[rows]) / head.action_scale).abs()

        loss = errors(examples.features(rows, step, lambda f: errors(f).mean(dim=(1, 2)))).mean()
        self._optimiser.zero_grad()
        loss.backward()
        self._optimiser.step()
        return loss.item()

    def state(self) -> dict[str, Tensor]:
        return {**self._head.state_dict(), **moments(self._optimiser), **self._examples.state}

    def load_state(self, state: dict[str, Tensor]) -> None:
        self._head.load_state_dict({name: state[name] for name in self._head.state_dict()})
        load_moments(self._optimiser, state)
        for name, kept in self._examples.state.items():
            kept.copy_(state[name])
