"""How the two OpenVLAs lay out a sequence and read actions from it."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from tokenizers import Tokenizer
from torch import Tensor, nn
from torch.nn import functional
from transformers import DynamicCache

from afterglare.policies.openvla.network import OFT_CHUNK_LENGTH, Prismatic
from afterglare.policies.openvla.pictures import network_pictures
from afterglare.policies.openvla.resize import JpegResize
from afterglare.policies.openvla.units import ACTION_IDS, BINS, Units, from_bins, to_bins
from afterglare.policies.protocol import PolicySpec
from afterglare.policies.tensors import as_tensors, image_array, straight_through
from afterglare.sim.robot import ACTION_SIZE
from afterglare.sim.state import Observation

_PROMPT = "In: What action should the robot take to {}?\nOut:"
_START, _STOP, _SPACE = 1, 2, 29871
# A batch's prompts are padded to a multiple of this, and LIBERO's longest has 37 tokens.
_PADDED_WORDS = 64


@dataclass(frozen=True)
class _Prismatic(ABC):
    """`colour_scale` is each tower's mean and deviation: (2, towers, 1, 3, 1, 1)."""

    spec: PolicySpec
    network: Prismatic
    tokenizer: Tokenizer
    units: Units
    resize: JpegResize
    crops: bool
    colour_scale: Tensor

    @abstractmethod
    def predict(
        self,
        images: Mapping[str, Tensor],
        proprio: Tensor,
        instructions: Sequence[str],
        seeds: Sequence[int],
    ) -> Tensor: ...

    @torch.no_grad()
    def act(self, observations: Sequence[Observation], seeds: Sequence[int]) -> np.ndarray:
        return self.predict(*as_tensors(observations), seeds).numpy()

    def pictures(self, observation: Observation) -> dict[str, np.ndarray]:
        images, _, _ = as_tensors([observation])
        return {
            camera: image_array(network_pictures(frames, self.resize, self.crops))[0]
            for camera, frames in images.items()
        }

    def embed_image(self, camera: str, images: Tensor) -> Tensor:
        mean, deviation = self.colour_scale
        pixels = (network_pictures(images, self.resize, self.crops) - mean) / deviation
        return self.network.image_tokens(pixels.to(self._weight))

    def embed_words(self, instructions: Sequence[str]) -> tuple[Tensor, Tensor]:
        """The prompt after its start token, padded on the left."""
        prompts = [self._prompt_ids(text) for text in instructions]
        longest = max(map(len, prompts))
        if len(prompts) > 1:
            longest = -(-longest // _PADDED_WORDS) * _PADDED_WORDS
        rows = [[-1] * (longest - len(ids)) + ids for ids in prompts]
        ids = torch.tensor(rows, device=self._weight.device)
        return self.network.word_tokens(ids.clamp(min=0)), ids >= 0

    @property
    def backbone(self) -> nn.Module:
        return self.network

    @property
    def encoder(self) -> nn.Module:
        return self.network.vision_backbone

    @property
    def projector(self) -> nn.Module:
        return self.network.projector

    @property
    def _weight(self) -> Tensor:
        return self.network.language_model.lm_head.weight

    def _prompt_ids(self, instruction: str) -> list[int]:
        prompt = _PROMPT.format(instruction.lower())
        return [*self.tokenizer.encode(prompt, add_special_tokens=False).ids, _SPACE]

    def _token(self, token_id: int, batch: int) -> Tensor:
        ids = torch.full((batch, 1), token_id, device=self._weight.device)
        return self.network.word_tokens(ids)

    def _sequence(
        self, seen: list[Tensor], instructions: Sequence[str], after: list[Tensor]
    ) -> tuple[Tensor, Tensor]:
        """The start token, `seen`, the prompt and `after`; and which places are not padding."""
        words, is_word = self.embed_words(instructions)
        before = [self._token(_START, len(words)), *seen]
        around = [sum(part.shape[1] for part in parts) for parts in (before, after)]
        tokens = torch.cat([*before, words, *after], dim=1)
        return tokens, functional.pad(is_word, around, value=True)


@dataclass(frozen=True)
class OpenVla(_Prismatic):
    """One camera, and one action as seven greedy tokens."""

    def predict(
        self,
        images: Mapping[str, Tensor],
        proprio: Tensor,
        instructions: Sequence[str],
        seeds: Sequence[int],
    ) -> Tensor:
        seen = self.embed_image("agentview", images["agentview"])
        ids = self._decode(seen, instructions)
        action = from_bins(ids.cpu() - ACTION_IDS.start)
        if seen.requires_grad:
            # A token's choice has no gradient, so the mean over the bins lends its own.
            chances = self._log_chances(seen, instructions, ids).softmax(dim=-1)
            action = straight_through(action, chances @ from_bins(torch.arange(BINS)))
        return self.units.to_simulator(action[:, None], instructions)

    def action_bins(self, actions: Tensor, instructions: Sequence[str]) -> Tensor:
        return to_bins(self.units.from_simulator(actions, instructions))

    def bin_log_chances(
        self, images: Mapping[str, Tensor], instructions: Sequence[str], bins: Tensor
    ) -> Tensor:
        seen = self.embed_image("agentview", images["agentview"])
        return self._log_chances(seen, instructions, bins.to(seen.device) + ACTION_IDS.start)

    def _log_chances(self, seen: Tensor, instructions: Sequence[str], ids: Tensor) -> Tensor:
        given = self.network.word_tokens(ids[:, :-1])
        states = self.network.read(*self._sequence([seen], instructions, [given]), causal=True)
        logits = self.network.language_model.lm_head(states[:, -ACTION_SIZE:])
        return logits.float().log_softmax(dim=-1)[..., ACTION_IDS].cpu()

    @torch.no_grad()
    def _decode(self, seen: Tensor, instructions: Sequence[str]) -> Tensor:
        tokens, present = self._sequence([seen], instructions, [])
        cache, chosen = DynamicCache(), []
        for _ in range(ACTION_SIZE):
            state = self.network.read(tokens, present, causal=True, cache=cache)[:, -1:]
            chosen.append(self.network.language_model.lm_head(state).argmax(dim=-1))
            tokens = self.network.word_tokens(chosen[-1])
            present = functional.pad(present, (0, 1), value=True)
        return torch.cat(chosen, dim=1)


@dataclass(frozen=True)
class OpenVlaOft(_Prismatic):
    """Two cameras and the arm's state, and eight actions from one bidirectional pass."""

    head: nn.Module
    proprio_projector: nn.Module

    def predict(
        self,
        images: Mapping[str, Tensor],
        proprio: Tensor,
        instructions: Sequence[str],
        seeds: Sequence[int],
    ) -> Tensor:
        batch, slots = len(instructions), OFT_CHUNK_LENGTH * ACTION_SIZE
        state = self.units.normalise_proprio(proprio, instructions).to(self._weight)
        seen = [self.embed_image(camera, images[camera]) for camera in self.spec.cameras]
        seen.append(self.proprio_projector(state)[:, None])
        after = [
            self._weight.new_zeros(batch, slots, self.network.width),
            self._token(_STOP, batch),
        ]
        states = self.network.read(*self._sequence(seen, instructions, after), causal=False)
        # As in next-token prediction, each slot is read from the place before it.
        chunks = self.head(states[:, -slots - 2 : -2]).float().cpu()
        return self.units.to_simulator(chunks, instructions)
