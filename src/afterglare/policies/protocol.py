"""What afterglare asks of a policy. Only `Policy` is required."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal, Protocol, runtime_checkable

import numpy as np

from afterglare.errors import InvalidActions, PolicyError, describe
from afterglare.sim.state import Observation, Quality, View
from afterglare.world import LIBERO

if TYPE_CHECKING:
    from torch import Tensor, nn

# "mirrored" is upright with left and right swapped: LIBERO's raw frame turned by 180 degrees.
Orientation = Literal["upright", "mirrored"]

LARGEST_IMAGE = 2048

_LONGEST_HISTORY = 256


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
    history: how many steps it sees at once. The past ones are an observation's `earlier`.
    world: where it runs when the user names none, as `--world` takes it.
    """

    name: str
    chunk_length: int = 8
    cameras: tuple[str, ...] = View.cameras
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
    history: int = 1
    world: str = LIBERO

    def __post_init__(self) -> None:
        if not 1 <= self.history <= _LONGEST_HISTORY:
            raise PolicyError(
                f"{self.name} needs a history from 1 to {_LONGEST_HISTORY}, not {self.history}."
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
        """Action chunks (batch, chunk_length, action size) in the robot's units.

        Any sampling noise comes from `seeds`. A policy that remembers earlier calls must be
        `Resettable`.
        """


@runtime_checkable
class Resettable(Protocol):
    def reset(self) -> None:
        """Forget every earlier call. It is called before each episode and each branch of one."""


@runtime_checkable
class Stateful(Protocol):
    """Makes a fork cheap. Any other `Resettable` policy is asked its earlier queries again."""

    def get_state(self) -> Any:
        """All that `reset` forgets. The bench keeps a deep copy."""

    def set_state(self, state: Any) -> None: ...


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
class Denoising(Protocol):
    def predict_in_one_step(
        self,
        images: Mapping[str, "Tensor"],
        proprio: "Tensor",
        instructions: Sequence[str],
        seeds: Sequence[int],
    ) -> "Tensor":
        """As `predict`, if a flow-matching policy kept its first step's velocity to the end."""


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
class Encoding(Protocol):
    """With `Embedding`, what `harden` needs: the two parts that `embed_image` runs in turn."""

    @property
    def encoder(self) -> "nn.Module": ...

    @property
    def projector(self) -> "nn.Module": ...


@runtime_checkable
class Monitoring(Protocol):
    """A policy that raises an alarm at pictures which look attacked, and then acts otherwise."""

    def suspicion(self, images: Mapping[str, "Tensor"]) -> "Tensor":
        """One number a frame, with gradients. Above 0 it raises the alarm."""

    def predict_unalarmed(
        self,
        images: Mapping[str, "Tensor"],
        proprio: "Tensor",
        instructions: Sequence[str],
        seeds: Sequence[int],
    ) -> "Tensor":
        """As `predict`, if there were no alarm."""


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


def query_batch(
    policy: Policy,
    observations: Sequence[Observation],
    seeds: Sequence[int],
    action_size: int | None = None,
) -> np.ndarray:
    """Checked chunks. The policy gets copies, so it cannot change what others see."""
    private = [_padded(each, policy.spec.history).copy() for each in observations]
    try:
        returned = policy.act(private, list(seeds))
    except SystemExit as error:
        raise PolicyError(describe(error)) from None
    name, leading = policy.spec.name, (len(private), policy.spec.chunk_length)
    remedy = "Make `act` return a NumPy array of (batch, chunk_length, action size)"
    remedy += f", here {(*leading, action_size)}." if action_size else "."
    try:
        chunks = np.asarray(returned).astype(float)
    except (TypeError, ValueError, RuntimeError):
        raise PolicyError(
            f"Policy {name} returned a {type(returned).__name__} that is not an array. {remedy}"
        ) from None
    if chunks.shape[:-1] != leading or action_size not in (None, chunks.shape[-1]):
        raise PolicyError(f"Policy {name} returned actions of shape {chunks.shape}. {remedy}")
    if not np.isfinite(chunks).all():
        raise InvalidActions(
            f"Policy {name} returned NaN or infinite actions. "
            "Check its weights, its number format and its normalisation statistics."
        )
    return chunks


def _padded(seen: Observation, history: int) -> Observation:
    """Before an episode has enough steps, its first one stands in for the rest."""
    lacking = history - 1 - len(seen.earlier)
    return replace(seen, earlier=(*seen.earlier, seen)[:1] * lacking + seen.earlier)
