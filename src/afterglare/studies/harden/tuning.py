"""Teaches an encoder to give a patched picture the features that it first gave the clean one.

From "Model-agnostic Adversarial Attack and Defense for Vision-Language-Action Models".
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from afterglare.attacks.patch.ascent import SignedAscent, Slope
from afterglare.defences.encoder import encoder_weights
from afterglare.errors import PolicyError
from afterglare.seeds import derive_seed
from afterglare.training.loop import Learner
from afterglare.training.micro_batches import MicroBatch

STEPS_A_PATCH = 1000

_PATCH = "patch/"


class EncoderTuning(Learner):
    """A step moves the patches against the encoder as it now is, and then the encoder."""

    def __init__(self, policy: Any, slope: Slope, learning_rate: float, seed: int) -> None:
        self._policy, self._slope, self._seed = policy, slope, seed
        self._learning = {n: each.requires_grad_() for n, each in encoder_weights(policy).items()}
        self._frozen = {name: each.detach().clone() for name, each in self._learning.items()}
        self._optimiser = torch.optim.AdamW(self._learning.values(), learning_rate)
        self._micro_batch = MicroBatch(slope.budget.micro_batch, slope.budget.batch_size)
        self._patches = SignedAscent(slope, seed)

    def update(self, step: int) -> float:
        if step % STEPS_A_PATCH == 0:
            self._patches = SignedAscent(self._slope, derive_seed("patch", self._seed, step))
        self._patches.update(step)
        rows, canvas = self._slope.draw_rows(), self._slope.canvas
        across, down = torch.rand(2).tolist()
        patched = canvas.show(
            rows, self._patches.pixels(), dict.fromkeys(canvas.sides, (across, down))
        )
        total = self._micro_batch.fit(partial(self._differentiate, canvas.plain(rows), patched))
        if not torch.tensor(total).isfinite():
            raise PolicyError(f"The loss is not finite at step {step}. Lower --learning-rate.")
        self._optimiser.step()
        return total

    def state(self) -> dict[str, Tensor]:
        return super().state() | {_PATCH + name: e for name, e in self._patches.state().items()}

    def load_state(self, state: dict[str, Tensor]) -> None:
        super().load_state(state)
        self._patches.load_state({n.removeprefix(_PATCH): each for n, each in state.items()})

    def _differentiate(
        self, clean: Mapping[str, Tensor], patched: Mapping[str, Tensor], at_once: int
    ) -> float:
        self._optimiser.zero_grad()
        total = 0.0
        for camera, whole in clean.items():
            for plain, attacked in zip(
                whole.split(at_once), patched[camera].split(at_once), strict=True
            ):
                with self._as_at_first():
                    wanted = self._features(camera, plain)
                for shown in (plain, attacked):
                    error = functional.mse_loss(self._features(camera, shown), wanted)
                    share = error * len(plain) / len(whole) / len(clean)
                    share.backward(inputs=list(self._learning.values()))
                    total += share.item()
        return total

    def _features(self, camera: str, images: Tensor) -> Tensor:
        """What the projector is given."""
        taken: list[Sequence[Tensor]] = []
        with self._policy.projector.register_forward_pre_hook(lambda _, given: taken.append(given)):
            self._policy.embed_image(camera, images)
        return taken[0][0].float()

    @contextmanager
    def _as_at_first(self) -> Iterator[None]:
        def swap() -> None:
            for name, weight in self._learning.items():
                weight.data, self._frozen[name] = self._frozen[name], weight.data

        swap()
        try:
            with torch.no_grad():
                yield
        finally:
            swap()
