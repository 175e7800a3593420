"""The choices of `--augment`, as the two training loops use them."""

from dataclasses import asdict, dataclass
from typing import Any

import torch
from torch import Tensor

from afterglare.policies.tensors import image_tensor
from afterglare.training.augmentation import ABLATIONS, CHROMAGUARD, NAIVE, ColourJitter
from afterglare.training.beams import BEAMS, Beams
from afterglare.training.frames import Frames
from afterglare.training.relighting import RELIT, Relighting

_WORST_OF = 4


@dataclass(frozen=True)
class Augmenting:
    """In the second half of training, each frame gets the worst of `worst_of` draws.

    With `evolves`, the lights come from an `Evolution`, which the training loop keeps.
    """

    change: ColourJitter | Beams | Relighting | None = None
    worst_of: int = 1
    evolves: bool = False

    @property
    def needs_layers(self) -> bool:
        return isinstance(self.change, Relighting)

    @property
    def is_light(self) -> bool:
        return isinstance(self.change, Beams | Relighting)

    def tries(self, step: int, steps: int) -> int:
        return self.worst_of if 2 * step >= steps else 1

    def pictures(
        self,
        frames: Frames,
        seed: int,
        device: torch.device | str = "cpu",
        genes: Tensor | None = None,
    ) -> dict[str, Tensor]:
        if isinstance(self.change, Relighting):
            return {
                name: each.to(device) for name, each in self.change(frames, seed, genes).items()
            }
        images = {name: image_tensor(each).to(device) for name, each in frames.images.items()}
        if isinstance(self.change, Beams):
            return self.change(images, seed, genes)
        return self.change(images, seed) if self.change else images

    def settings(self) -> dict[str, Any]:
        drawn = self.change and asdict(self.change)
        if not self.is_light:
            return {"jitter": drawn}
        found = {type(self.change).__name__.lower(): drawn, "worst_of": self.worst_of}
        return found | ({"evolves": True} if self.evolves else {})


AUGMENTATIONS = {
    "none": Augmenting(),
    "naive": Augmenting(NAIVE),
    "chromaguard": Augmenting(CHROMAGUARD),
    **{name: Augmenting(jitter) for name, jitter in ABLATIONS.items()},
    "beams": Augmenting(BEAMS),
    "beams-worst": Augmenting(BEAMS, _WORST_OF),
    "beams-evolved": Augmenting(BEAMS, evolves=True),
    "relit": Augmenting(RELIT),
    "relit-worst": Augmenting(RELIT, _WORST_OF),
    "relit-evolved": Augmenting(RELIT, evolves=True),
}
