"""A defended policy for gradient attacks: the defence's values, and gradients that pass through it.

This is the backward-pass approximation of "Obfuscated Gradients Give a False Sense of Security".
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from afterglare.errors import PolicyError
from afterglare.policies.protocol import query_batch, reset
from afterglare.sim.state import Observation
from afterglare.world import load_world

if TYPE_CHECKING:
    from torch import Tensor

# How far `predict` may lie from `act`, in any number of an action.
AGREEMENT = 0.01

_MEMORY = "reset", "get_state", "set_state"
# The other optional members of a policy that take no picture.
_UNFILTERED = "embed_words", "action_bins", "backbone"
# Besides `predict`, those whose first argument holds the pictures, as tensors by camera.
_FILTERED = "predict_in_one_step", "bin_log_chances", "loss"
_MONITORING = "suspicion", "predict_unalarmed"
_PROBES = 4
# Of a wrapper's questions to its policy about one observation, how many carry a gradient.
_MOST_FOLLOWED = 4

_RANDOM_DRAWS = 4


class Filtered:
    """Has just the optional members that its policy has. Gradients pass straight through."""

    def __init__(self, policy: Any, function: Callable[[np.ndarray], np.ndarray]) -> None:
        self.spec, self._policy, self._function = policy.spec, policy, function
        members = {
            name: getattr(policy, name)
            for name in (*_MEMORY, *_UNFILTERED)
            if hasattr(policy, name)
        }
        for name in ("predict", *_FILTERED):
            if hasattr(policy, name):
                members[name] = partial(self._through_tensors, getattr(policy, name))
        if hasattr(policy, "embed_image"):
            members["embed_image"] = lambda name, each: policy.embed_image(name, self._tensor(each))
        vars(self).update(members)

    def act(self, observations: Sequence[Observation], seeds: Sequence[int]) -> np.ndarray:
        return self._policy.act(list(map(self._observation, observations)), seeds)

    def pictures(self, observation: Observation) -> dict[str, np.ndarray]:
        seen = self._observation(observation)
        return self._policy.pictures(seen) if hasattr(self._policy, "pictures") else {**seen.images}

    def is_random(self, probe: Observation) -> bool:
        return len({self._observation(probe).pictures() for _ in range(_PROBES)}) > 1

    def _observation(self, seen: Observation) -> Observation:
        images = {camera: self._picture(image) for camera, image in seen.images.items()}
        return replace(seen, images=images, earlier=tuple(map(self._observation, seen.earlier)))

    def _picture(self, image: np.ndarray) -> np.ndarray:
        # A patched frame has had that resize, and the filter must meet a clean one at that size.
        image = self.spec.early_resize(image) if self.spec.early_resize else image
        made = np.asarray(self._function(np.array(image)))
        if (made.shape, made.dtype) != (image.shape, np.uint8):
            raise PolicyError(
                f"The defence turned a picture of shape {image.shape} into {made.dtype} of shape "
                f"{made.shape}. Make it return uint8 RGB of the shape that it is given."
            )
        return np.ascontiguousarray(made)

    def _through_tensors(self, method: Callable, images: Mapping[str, "Tensor"], *rest: Any) -> Any:
        return method({camera: self._tensor(each) for camera, each in images.items()}, *rest)

    def _tensor(self, images: "Tensor") -> "Tensor":
        from afterglare.policies.tensors import image_array

        return _as_if_made_of([self._picture(each) for each in image_array(images)], images)


class _Reached(BaseException):
    """Ends a wrapper's `act` once it has asked its policy. No `except Exception` catches it."""


class Tap:
    """Stands in for a policy's `act`, to learn what a wrapper around that policy shows it."""

    def __init__(self, policy: Any) -> None:
        names = "predict", "embed_image", *_FILTERED, *_UNFILTERED
        self.members = {name: getattr(policy, name) for name in names if hasattr(policy, name)}
        self._act, self._stops = policy.act, False
        self._heard: list[Observation] | None = None
        getattr(policy, "__dict__", {})["act"] = self

    def __call__(self, observations: Sequence[Observation], seeds: Sequence[int]) -> np.ndarray:
        if self._heard is not None:
            self._heard += [each.copy() for each in observations]
            if self._stops:
                raise _Reached
        return self._act(observations, seeds)

    @contextmanager
    def listening(self, stops: bool = False) -> Iterator[list[Observation]]:
        self._heard, self._stops = [], stops
        try:
            with suppress(_Reached):
                yield self._heard
        finally:
            self._heard = None


class Wrapped:
    """What a user's `defend` has made, with the optional members of the policy inside it.

    One that it merely forwards would skip the defence, so that counts as missing. `predict` always
    has the values of `act`, and has the wrapper's own gradients only where those values agree.
    """

    def __init__(self, made: Any, tap: Tap) -> None:
        self.made, self.spec, self.act, self._tap = made, made.spec, made.act, tap
        names = (
            *_MEMORY,
            *_UNFILTERED,
            *_FILTERED,
            *_MONITORING,
            "predict",
            "embed_image",
            "pictures",
        )
        own = {name: getattr(made, name) for name in names if hasattr(made, name)}
        inner = dict(tap.members)
        for name in set(_FILTERED) & set(inner):
            inner[name] = partial(self._through_tensors, inner[name])
        if "embed_image" in inner:
            inner["embed_image"] = self._embed_image
        members = inner | {n: each for n, each in own.items() if each != tap.members.get(n)}
        is_own = own.get("predict") != tap.members.get("predict")
        self._own_predict = own.get("predict") if is_own else None
        vars(self).update(members | ({"predict": self._predict} if "predict" in inner else {}))

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("made"), name)

    def is_random(self, probe: Observation) -> bool:
        return len({self._first_shown(probe, seed).pictures() for seed in range(_PROBES)}) > 1

    def _predict(
        self,
        images: Mapping[str, "Tensor"],
        proprio: "Tensor",
        instructions: Sequence[str],
        seeds: Sequence[int],
    ) -> "Tensor":
        import torch

        from afterglare.policies.tensors import as_observations, straight_through

        seen, chunks, shown = as_observations(images, proprio, instructions), [], []
        for row, (each, seed) in enumerate(zip(seen, seeds, strict=True)):
            with self._tap.listening() as heard:
                chunks.append(self._ask(each, seed))
            shown += [(row, one) for one in heard[:_MOST_FOLLOWED] or [each]]
        answers = torch.tensor(np.stack(chunks)).float()
        if not torch.is_grad_enabled():
            return answers
        if self._own_predict:
            whole = _as_seen(seen, images)
            reset(self.made)
            own = self._own_predict(whole, proprio, instructions, seeds).cpu()
            is_alike = own.shape == answers.shape and (own - answers).abs().max() <= AGREEMENT
            if is_alike and own.requires_grad:
                return straight_through(answers, own)
        rows, inside = [row for row, _ in shown], [each for _, each in shown]
        smooth = self._tap.members["predict"](
            _as_seen(inside, {camera: each[rows] for camera, each in images.items()}),
            torch.tensor(np.stack([each.proprio for each in inside])).float(),
            [each.instruction for each in inside],
            [seeds[row] for row in rows],
        )
        shares = (torch.arange(len(seen))[:, None] == torch.tensor(rows)).float()
        means = torch.tensordot(shares / shares.sum(dim=1, keepdim=True), smooth.float().cpu(), 1)
        steps = torch.arange(answers.shape[1]).clamp(max=means.shape[1] - 1)
        return straight_through(answers, means[:, steps])

    def _embed_image(self, camera: str, images: "Tensor") -> "Tensor":
        shown = self._shown(dict.fromkeys(self.spec.cameras, images))
        return self._tap.members["embed_image"](camera, shown[camera])

    def _through_tensors(self, method: Callable, images: Mapping[str, "Tensor"], *rest: Any) -> Any:
        return method(self._shown(images), *rest)

    def _shown(self, images: Mapping[str, "Tensor"]) -> dict[str, "Tensor"]:
        """What the wrapper makes of these pictures, with the robot at rest and no instruction."""
        import torch

        from afterglare.policies.tensors import as_observations

        count, state = len(next(iter(images.values()))), load_world(self.spec.world).robot.state
        seen = as_observations(images, torch.tensor([state] * count), [""] * count)
        seeds = torch.randint(2**32, (count,)).tolist()
        return _as_seen(list(map(self._first_shown, seen, seeds)), images)

    def _first_shown(self, seen: Observation, seed: int) -> Observation:
        with self._tap.listening(stops=True) as heard:
            self._ask(seen, seed)
        return next(iter(heard), seen)

    def _ask(self, seen: Observation, seed: int) -> np.ndarray:
        reset(self.made)
        return query_batch(self.made, [seen], [seed])[0]


def _as_seen(seen: Sequence[Observation], images: Mapping[str, "Tensor"]) -> dict[str, "Tensor"]:
    return {c: _as_if_made_of([each.images[c] for each in seen], images[c]) for c in images}


def _as_if_made_of(pictures: Sequence[np.ndarray], images: "Tensor") -> "Tensor":
    """`pictures`, with the gradient of `images`."""
    from torch.nn import functional

    from afterglare.policies.tensors import image_tensor, straight_through

    exact = image_tensor(np.stack(pictures))
    if exact.shape != images.shape:
        images = functional.interpolate(images, exact.shape[-2:], mode="bilinear")
    return straight_through(exact, images)


def draws_for(policy: object, seen: Observation) -> int:
    """Over how many draws of its defence each gradient is averaged."""
    is_random = isinstance(policy, Filtered | Wrapped) and policy.is_random(seen)
    return _RANDOM_DRAWS if is_random else 1
