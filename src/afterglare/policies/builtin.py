"""A small VLA for a laptop's CPU: a frozen pretrained encoder and a trained head."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from afterglare.policies.checkpoints import POLICY_FILE
from afterglare.policies.encoder import Encoder, load_encoder
from afterglare.policies.head import PADDING, Head
from afterglare.policies.protocol import PolicySpec
from afterglare.policies.tensors import as_tensors, straight_through
from afterglare.sim.state import Observation
from afterglare.storage import file_sha256


class BuiltinPolicy:
    def __init__(self, spec: PolicySpec, encoder: Encoder, head: Head) -> None:
        self.spec, self.encoder, self.projector, self._head = spec, encoder, head.projector, head
        self.backbone = nn.ModuleDict({"encoder": encoder, "projector": head.projector})

    @classmethod
    def load(cls, folder: Path, name: str) -> Self:
        head = Head.load(folder)
        described = head.config.model_dump(exclude={"vocabulary"})
        fingerprint = file_sha256(folder / POLICY_FILE)
        spec = PolicySpec(name, fingerprint=fingerprint, hardware="cpu", **described)
        return cls(spec, load_encoder(), head)

    @torch.inference_mode()
    def act(self, observations: Sequence[Observation], seeds: Sequence[int]) -> np.ndarray:
        return self.predict(*as_tensors(observations), seeds).numpy()

    def predict(
        self,
        images: Mapping[str, Tensor],
        proprio: Tensor,
        instructions: Sequence[str],
        seeds: Sequence[int],
    ) -> Tensor:
        stacked = torch.stack([images[camera] for camera in self.spec.cameras], dim=1)
        features = self.encoder(stacked.flatten(0, 1)).unflatten(0, stacked.shape[:2])
        chunks = self._head(features.flatten(1, 2), proprio, self._head.tokenise(instructions))
        # Bounded in value only: a flat gradient at the bounds would hide weaknesses from attacks.
        return straight_through(chunks.clamp(-1, 1), chunks)

    def embed_image(self, camera: str, images: Tensor) -> Tensor:
        return self.projector(self.encoder(images))

    def embed_words(self, instructions: Sequence[str]) -> tuple[Tensor, Tensor]:
        word_ids = self._head.tokenise(instructions)
        return self._head.words(word_ids), (word_ids != PADDING).float()
