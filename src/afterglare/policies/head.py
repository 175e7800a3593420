"""The trained part of the built-in policy, and its file."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Self

import torch
from pydantic import BaseModel
from torch import Tensor, nn
from torch.nn import functional

from afterglare.errors import InputError
from afterglare.policies.checkpoints import POLICY_FILE
from afterglare.policies.encoder import FEATURE_WIDTH, STRIDE
from afterglare.sim.robot import ACTION_SIZE
from afterglare.sim.state import Quality
from afterglare.storage import read_tensors, write_tensors

_POLICY_FORMAT = 1
PADDING, _UNKNOWN = 0, 1
_PROPRIO_SIZE = 8
_TOKEN_WIDTH = 96
_POOLED_WIDTH = 24
_HIDDEN_WIDTH = 512


class HeadConfig(BaseModel):
    vocabulary: list[str]
    cameras: tuple[str, ...]
    image_size: int
    quality: Quality
    chunk_length: int
    tasks: str
    auto_exposure: bool = False


def split_words(instruction: str) -> list[str]:
    return re.findall(r"\w+", instruction.lower())


class Head(nn.Module):
    """Words modulate the image tokens; an MLP turns those and proprioception into a chunk."""

    proprio_mean: Tensor
    proprio_scale: Tensor
    action_scale: Tensor

    def __init__(self, config: HeadConfig) -> None:
        super().__init__()
        self.config = config
        self._word_ids = {word: at for at, word in enumerate(config.vocabulary, _UNKNOWN + 1)}
        tokens = len(config.cameras) * (config.image_size // STRIDE) ** 2
        self.projector = nn.Sequential(
            nn.LayerNorm(FEATURE_WIDTH), nn.Linear(FEATURE_WIDTH, _TOKEN_WIDTH)
        )
        self.words = nn.Embedding(len(config.vocabulary) + 2, _TOKEN_WIDTH, padding_idx=PADDING)
        self.places = nn.Parameter(torch.zeros(tokens, _TOKEN_WIDTH))
        self.modulation = nn.Linear(_TOKEN_WIDTH, 2 * _TOKEN_WIDTH)
        self.pool = nn.Linear(_TOKEN_WIDTH, _POOLED_WIDTH)
        self.dropout = nn.Dropout(0.1)
        self.from_images = nn.Linear(tokens * _POOLED_WIDTH, _HIDDEN_WIDTH)
        self.from_proprio = nn.Linear(_PROPRIO_SIZE, _HIDDEN_WIDTH)
        self.from_words = nn.Linear(_TOKEN_WIDTH, _HIDDEN_WIDTH)
        self.blocks = nn.ModuleList(_mlp(_HIDDEN_WIDTH) for _ in range(3))
        self.to_actions = _mlp(config.chunk_length * ACTION_SIZE)
        self.register_buffer("proprio_mean", torch.zeros(_PROPRIO_SIZE))
        self.register_buffer("proprio_scale", torch.ones(_PROPRIO_SIZE))
        self.register_buffer("action_scale", torch.ones(ACTION_SIZE))

    def tokenise(self, instructions: Sequence[str]) -> Tensor:
        rows = [
            torch.tensor([self._word_ids.get(word, _UNKNOWN) for word in words] or [_UNKNOWN])
            for words in map(split_words, instructions)
        ]
        return nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=PADDING)

    def forward(self, features: Tensor, proprio: Tensor, word_ids: Tensor) -> Tensor:
        """`features` are the encoder's for every camera in turn: (batch, tokens, 256)."""
        sentence = functional.layer_norm(self.words(word_ids).sum(dim=1), (_TOKEN_WIDTH,))
        gain, shift = self.modulation(sentence)[:, None].chunk(2, dim=-1)
        tokens = functional.gelu((self.projector(features) + self.places) * (1 + gain) + shift)
        hidden = (
            self.from_images(self.dropout(self.pool(tokens).flatten(1)))
            + self.from_proprio((proprio - self.proprio_mean) / self.proprio_scale)
            + self.from_words(sentence)
        )
        for block in self.blocks:
            hidden = hidden + block(hidden)
        return self.to_actions(hidden).unflatten(1, (-1, ACTION_SIZE)) * self.action_scale

    def save(self, folder: Path) -> None:
        # Weights in half precision, as the file is then half the size and acts the same.
        weights = {name: weight.detach().half() for name, weight in self.named_parameters()}
        arrays = {name: tensor.numpy() for name, tensor in (self.state_dict() | weights).items()}
        write_tensors(
            folder / POLICY_FILE, "policy", _POLICY_FORMAT, arrays, self.config.model_dump()
        )

    @classmethod
    def load(cls, folder: Path) -> Self:
        path = folder / POLICY_FILE
        remedy = "Name the --out folder of a finished `afterglare train`."
        if not path.is_file():
            raise InputError(f"{folder} has no {POLICY_FILE}. {remedy}")
        try:
            arrays, config = read_tensors(path, "policy", _POLICY_FORMAT)
            head = cls(HeadConfig.model_validate(config))
            head.load_state_dict({name: torch.tensor(array) for name, array in arrays.items()})
        except (ValueError, RuntimeError):
            raise InputError(f"{path} is damaged or is not afterglare's. {remedy}") from None
        return head.eval().requires_grad_(False)


def _mlp(width: int) -> nn.Module:
    return nn.Sequential(nn.LayerNorm(_HIDDEN_WIDTH), nn.GELU(), nn.Linear(_HIDDEN_WIDTH, width))
