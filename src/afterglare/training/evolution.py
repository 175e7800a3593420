"""Lights that evolve against the policy while it learns. They cost no further pictures.

A search ends at lights that are rare among random draws, so even the worst of four seldom is one.
"""

import torch
from torch import Tensor

# Enough for a beam in each of 15 cameras.
_GENES = 512
_POOL, _BRED_SHARE, _MUTATION = 256, 0.6, 0.06
_ONE_KEPT_IN = 16
_BELOW_ONE = 1 - 1e-6


class Evolution:
    """A light's genes are the numbers from 0 to 1 that `Draws` would have drawn for it.

    All that is random comes from torch's global generator.
    """

    def __init__(self, frames: int) -> None:
        self.state = {
            "lights": torch.full((_POOL, _GENES), torch.nan),
            "usual_losses": torch.full((frames,), torch.nan),
        }

    def breed(self, count: int) -> Tensor:
        """Genes for so many frames. Most are those of a harmful light, slightly changed."""
        parents = self.state["lights"][torch.randint(_POOL, (count,))]
        children = (parents + _MUTATION * torch.randn_like(parents)).clamp(0, _BELOW_ONE)
        is_bred = (torch.rand(count, 1) < _BRED_SHARE) & ~parents.isnan()
        return children.where(is_bred, torch.rand_like(children))

    def select(self, rows: Tensor, genes: Tensor, losses: Tensor) -> None:
        """Keep the lights that most raised the loss of their frame, which `rows` number.

        Some frames are hard in any light, so a loss counts by how far it lies above its usual one.
        """
        lights, usual = self.state["lights"], self.state["usual_losses"]
        before = usual[rows].where(~usual[rows].isnan(), losses)
        kept = (losses - before).topk(min(-(-len(rows) // _ONE_KEPT_IN), _POOL)).indices
        lights.copy_(torch.cat([genes[kept], lights[: -len(kept)]]))
        usual[rows] = (before + losses) / 2
