"""What afterglare asks of a defence, and how a function of one picture becomes one."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

import numpy as np

from afterglare.errors import InputError, PolicyError
from afterglare.plugins import Plugins, plain_name
from afterglare.policies.protocol import Policy, PolicySpec
from afterglare.sim.state import Observation

if TYPE_CHECKING:
    from torch import Tensor

DEFENCES = Plugins("defence", "afterglare.defences", "--defence-arg")

# The optional members of a policy that take no picture.
_UNFILTERED = "reset", "get_state", "set_state", "embed_words", "action_bins", "backbone"
# Those whose first argument holds the pictures, as tensors by camera.
_FILTERED = "predict", "predict_in_one_step", "bin_log_chances", "loss"


@runtime_checkable
class Defence(Protocol):
    def defend(self, policy: Policy) -> Policy:
        """The defended policy. Every process that runs the policy calls this once."""


@dataclass(frozen=True)
class PictureFilter:
    """Passes every picture through `function`, from uint8 RGB to the same."""

    function: Callable[[np.ndarray], np.ndarray]

    def defend(self, policy: Policy) -> Policy:
        return _Filtered(policy, self.function)


def load_defence(name: str, args: Mapping[str, Any]) -> Defence:
    """A factory's defence, or a function of one picture, which takes `args` after that."""
    found = DEFENCES.find(name)
    if _takes_a_picture(found, args):
        return PictureFilter(partial(found, **DEFENCES.keywords(name, found, args, skipped=1)))
    defence = DEFENCES.make(name, args)
    if isinstance(defence, Defence):
        return defence
    if callable(defence):
        return PictureFilter(defence)
    raise InputError(
        f"{name} is no defence. Give a function of one uint8 RGB picture, or a class with "
        "`defend(policy)`."
    )


def defended(policy: Policy, name: str, args: Mapping[str, Any]) -> Policy:
    made = load_defence(name, args).defend(policy)
    if not (isinstance(made, Policy) and isinstance(made.spec, PolicySpec)):
        raise PolicyError(
            f"The `defend` of {name} returned a {type(made).__name__}, which is not a policy. "
            "Return one with `spec` and `act`."
        )
    # Otherwise the policy inside would carry one episode's memory into the next.
    if hasattr(policy, "reset") and not hasattr(made, "reset"):
        raise PolicyError(
            f"{policy.spec.name} has a memory, and what {name} makes of it has no `reset`. Give it "
            "one that calls the policy's."
        )
    return made


def _takes_a_picture(found: Any, args: Mapping[str, Any]) -> bool:
    if isinstance(found, type) or not callable(found):
        return False
    try:
        first = next(iter(inspect.signature(found).parameters.values()), None)
    except ValueError:  # A compiled function, which no factory is.
        return True
    is_given = first and plain_name(first.name) in map(plain_name, args)
    return bool(first and first.default is first.empty and not is_given)


class _Filtered:
    """Has just the optional members that its policy has. Gradients pass straight through."""

    def __init__(self, policy: Any, function: Callable[[np.ndarray], np.ndarray]) -> None:
        self.spec, self._policy, self._function = policy.spec, policy, function
        members = {name: getattr(policy, name) for name in _UNFILTERED if hasattr(policy, name)}
        for name in _FILTERED:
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
        from torch.nn import functional

        from afterglare.policies.tensors import image_array, image_tensor, straight_through

        exact = image_tensor(np.stack([self._picture(each) for each in image_array(images)]))
        if exact.shape != images.shape:
            images = functional.interpolate(images, exact.shape[-2:], mode="bilinear")
        return straight_through(exact, images)
