"""What afterglare asks of a policy. Only `Policy` is required."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, Protocol, runtime_checkable

import numpy as np

from afterglare.errors import InvalidActions, PolicyError, describe
from afterglare.sim.state import ACTION_SIZE, CAMERAS, Observation, Quality

if TYPE_CHECKING:
    from torch import Tensor, nn

# "mirrored" is upright with left and right swapped: LIBERO's raw frame turned by 180 degrees.
Orientation = Literal["upright", "mirrored"]

LARGEST_IMAGE = 2048


class Resize(Protocol):
    """Takes an upright frame to `size` px a side, and leaves one of that size as it is."""

    @property
    def size(self) -> int: ...

    def __call__(self, frame: np.ndarray) -> np.ndarray: ...


@dataclass(frozen=True)
class PolicySpec:
    """What a policy needs and gives.

    orientation: how the network sees a frame after the policy's own flips.
    tasks: what to run when the user names none, as `--tasks` takes it.
    fingerprint: a hash of the weights, so that a run is never resumed with other ones.
    auto_exposure: whether it expects cameras with auto-exposure and white balance.
    shared: whether one copy, in the driver, answers all workers; otherwise each loads its own.
    repeatable: false if it cannot take its noise from the seeds.
    hardware: the device and number format, where results depend on them.
    published: its makers' clean success by suite, from 0 to 1, to check the set-up against.
    early_resize: the policy's own first step, if patches are pasted after it.
    args: the policy arguments that change what it computes, which a run records.
    revision: the commit that it was loaded from, if that was on the Hugging Face hub.
    """

    name: str
    chunk_length: int = 8
    cameras: tuple[str, ...] = CAMERAS
    image_size: int = 256
    quality: Quality = "exact"
    orientation: Orientation = "upright"
    tasks: str | None = None
    fingerprint: str = ""
    auto_exposure: bool = False
    shared: bool = False
    repeatable: bool = True
    hardware: str | None = None
    published: Mapping[str, float] = field(default_factory=dict, hash=False)
    early_resize: Resize | None = None
    args: Mapping[str, str] = field(default_factory=dict, hash=False)
    revision: str | None = None

    def __post_init__(self) -> None:
        if not set(self.cameras) <= set(CAMERAS):
            raise PolicyError(
                f"{self.name} asks for cameras {self.cameras}. Choose from {CAMERAS}."
            )
        if self.chunk_length < 1 or not 1 <= self.image_size <= LARGEST_IMAGE:
            raise PolicyError(
                f"{self.name} needs a chunk_length of 1 or more and an image_size from 1 to "
                f"{LARGEST_IMAGE}, not {self.chunk_length} and {self.image_size}."
            )
        if not all(0 <= share <= 1 for share in self.published.values()):
            raise PolicyError(f"Give the published scores of {self.name} as shares from 0 to 1.")


@runtime_checkable
class Policy(Protocol):
    @property
    def spec(self) -> PolicySpec: ...

    def act(self, observations: Sequence[Observation], seeds: Sequence[int]) -> np.ndarray:
        """Action chunks (batch, chunk_length, 7) in the simulator's units.

        Any sampling noise comes from `seeds`. A policy that remembers earlier calls must be
        `Resettable`.
        """


@runtime_checkable
class Resettable(Protocol):
    def reset(self) -> None:
        """Forget every earlier call. It is called before each episode and each branch of one."""


@runtime_checkable
class Differentiable(Protocol):
    def predict(
        self,
        images: Mapping[str, "Tensor"],
        proprio: "Tensor",
        instructions: Sequence[str],
        seeds: Sequence[int],
    ) -> "Tensor":
        """As `act`, with gradients to the upright images, each (batch, 3, size, size) in [0, 1]."""


@runtime_checkable
class Embedding(Protocol):
    def embed_image(self, camera: str, images: "Tensor") -> "Tensor":
        """Image tokens after the projector, (batch, tokens, width), with gradients to `images`."""

    def embed_words(self, instructions: Sequence[str]) -> tuple["Tensor", "Tensor"]:
        """Word embeddings (batch, words, width), and a mask (batch, words) that is 0 on padding."""


@runtime_checkable
class ActionTokens(Protocol):
    """A policy that chooses each of an action's 7 numbers from 256 bins, the first being +1."""

    def action_bins(self, actions: "Tensor", instructions: Sequence[str]) -> "Tensor":
        """The bins (batch, 7) of actions in the simulator's units."""

    def bin_log_chances(
        self, images: Mapping[str, "Tensor"], instructions: Sequence[str], bins: "Tensor"
    ) -> "Tensor":
        """(batch, 7, 256) out of the whole vocabulary, each row given the `bins` before it."""


@runtime_checkable
class Adaptable(Protocol):
    """With `Differentiable` and `Embedding`, what `recover` needs."""

    @property
    def backbone(self) -> "nn.Module":
        """The layers that an adapter may change: not the action head or the state's projector."""


@runtime_checkable
class OwnLoss(Protocol):
    def loss(
        self,
        images: Mapping[str, "Tensor"],
        proprio: "Tensor",
        instructions: Sequence[str],
        chunks: "Tensor",
        beyond_end: "Tensor",
    ) -> "Tensor":
        """What stands in for L1 to `chunks`. Any noise comes from torch's global generator."""


@runtime_checkable
class Preprocessing(Protocol):
    def pictures(self, observation: Observation) -> dict[str, np.ndarray]:
        """What the network gets after the policy's own flips and resizes, as uint8 RGB."""


def reset(policy: Policy) -> None:
    if forget := getattr(policy, "reset", None):
        forget()


def query(policy: Policy, observation: Observation, seed: int) -> np.ndarray:
    return query_batch(policy, [observation], [seed])[0]


def query_batch(
    policy: Policy, observations: Sequence[Observation], seeds: Sequence[int]
) -> np.ndarray:
    """Checked chunks. The policy gets copies, so it cannot change what others see."""
    private = [
        Observation(
            {camera: image.copy() for camera, image in observation.images.items()},
            observation.proprio.copy(),
            observation.instruction,
        )
        for observation in observations
    ]
    try:
        returned = policy.act(private, list(seeds))
    except SystemExit as error:
        raise PolicyError(describe(error)) from None
    name, expected = policy.spec.name, (len(private), policy.spec.chunk_length, ACTION_SIZE)
    remedy = f"Make `act` return a NumPy array of (batch, chunk_length, 7), here {expected}."
    try:
        chunks = np.asarray(returned).astype(float)
    except (TypeError, ValueError, RuntimeError):
        raise PolicyError(
            f"Policy {name} returned a {type(returned).__name__} that is not an array. {remedy}"
        ) from None
    if chunks.shape != expected:
        raise PolicyError(f"Policy {name} returned actions of shape {chunks.shape}. {remedy}")
    if not np.isfinite(chunks).all():
        raise InvalidActions(
            f"Policy {name} returned NaN or infinite actions. "
            "Check its weights, its number format and its normalisation statistics."
        )
    return chunks
