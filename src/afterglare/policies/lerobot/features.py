"""How a LeRobot policy's or dataset's features line up with LIBERO's."""

import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np

from afterglare.errors import InputError
from afterglare.sim.robot import CAMERAS

STATE, ACTION, TASK = "observation.state", "action", "task"
IMAGE_KEYS = {"agentview": "observation.images.image", "wrist": "observation.images.image2"}
LIBERO_SIZES = {STATE: 8, ACTION: 7}
# The flow-matching policies: each one's backbone, and the method that prepares its images.
FLOW_POLICIES = {
    "smolvla": ("vlm_with_expert", "prepare_images"),
    "pi0": ("paligemma_with_expert", "_preprocess_images"),
    "pi05": ("paligemma_with_expert", "_preprocess_images"),
}
UNUSED = "unused"
# The policy arguments that say which of a checkpoint's pictures is which.
CAMERA_ARGUMENTS = (*CAMERAS, UNUSED)

# What is left of a camera's name without `_FILLER`. LIBERO also has a front and a side view, so
# those names are not taken for the agent's.
_CAMERA_NAMES = {
    **dict.fromkeys(("", "agent", "agentview", "main", "primary", "base", "full"), "agentview"),
    **dict.fromkeys(("image2", "wrist", "leftwrist", "wristleft", "eyeinhand", "hand"), "wrist"),
}
_FILLER = {"observation", "images", "image", "img", "rgb", "cam", "camera", "view", "robot0", "0"}
_SMALLEST_SIDE = 16


def camera_of(key: str, arguments: Mapping[str, str] | None = None) -> str | None:
    """LIBERO's camera for a picture's key, or `UNUSED`. Policy `arguments` come before its name."""
    for camera, name in _named(arguments or {}):
        if _is_called(key, name):
            return camera
    words = re.split(r"[\W_]+", re.split(r"[./]", key.lower())[-1])
    if words in (["cam", "0"], ["camera", "0"], ["image", "0"]):
        return None  # A number alone does not say where a camera is.
    return _CAMERA_NAMES.get("".join(word for word in words if word not in _FILLER))


def libero_cameras(
    keys: Iterable[str], owner: str, remedy: str, arguments: Mapping[str, str] | None = None
) -> dict[str, str]:
    """The key of each LIBERO camera. Raises InputError if one of `keys` is none of them."""
    cameras: dict[str, str] = {}
    for key in keys:
        camera = camera_of(key, arguments)
        if camera is None or camera in cameras:
            raise InputError(
                f"{owner} has a camera {key} that LIBERO lacks: it gives "
                f"{' and, on the wrist, '.join(IMAGE_KEYS.values())}. {remedy}"
            )
        if camera != UNUSED:
            cameras[camera] = key
    return cameras


def matched_cameras(
    keys: Iterable[str], recorded: Collection[str], arguments: Mapping[str, str]
) -> dict[str, str]:
    """Each of a policy's `keys`, by the data's name for that camera. Empty if one is missing."""
    names = {camera_of(name) or name: name for name in recorded}
    found = {
        key if key in recorded else names.get(camera): key
        for key in keys
        if (camera := camera_of(key, arguments) or key) != UNUSED
    }
    return {} if None in found else {name: key for name, key in found.items() if name}


def require_named(keys: Collection[str], arguments: Mapping[str, str], owner: str) -> None:
    """Each name in `arguments` must be of one of `keys`, and no key may be named twice."""
    left = list(keys)
    for camera, name in _named(arguments):
        fitting = [key for key in left if _is_called(key, name)]
        if len(fitting) != 1:
            raise InputError(
                f"--policy-arg {camera}={name} names no further camera of {owner}. "
                f"Name each of these once at most: {', '.join(keys)}."
            )
        left.remove(fitting[0])


def _named(arguments: Mapping[str, str]) -> list[tuple[str, str]]:
    lists = {camera: arguments.get(camera, "").split(",") for camera in CAMERA_ARGUMENTS}
    return [(camera, name.strip()) for camera in lists for name in lists[camera] if name.strip()]


def _is_called(key: str, name: str) -> bool:
    return f".{key.lower()}".endswith(f".{name.lower()}")


def find_step(pipeline: Any, attribute: str) -> Any:
    return next((step for step in pipeline.steps if hasattr(step, attribute)), None)


def camera_shapes(config: Any, preprocessor: Any) -> dict[str, tuple[int, ...]]:
    """The images that the policy was trained on, as its dataset named them."""
    renames = getattr(find_step(preprocessor, "rename_map"), "rename_map", {})
    features = config.image_features.items()
    declared = {key: tuple(each.shape) for key, each in features if "empty_camera" not in key}
    # With a rename map, a base model's further cameras stay declared and were never fed.
    return {key: declared[inner] for key, inner in renames.items() if inner in declared} or declared


def picture_side(shape: tuple[int, ...], owner: str) -> int:
    """LeRobot puts the colours first, last or between, by how the dataset named its axes."""
    if len(shape) != 3 or min(shape) != 3 or sorted(shape)[1] < _SMALLEST_SIDE:
        raise InputError(
            f"{owner} declares pictures of shape {list(shape)}, and LIBERO's are RGB. In its "
            "config.json, give each camera the shape that it was trained on, such as [3, 256, 256]."
        )
    return max(shape)


def trained_sizes(config: Any, preprocessor: Any, postprocessor: Any) -> dict[str, int | None]:
    """The length of the state and the action; None for one whose statistics are missing.

    Statistics are the better witness: a fine-tuned config may keep its base model's shapes.
    """
    sizes: dict[str, int | None] = {}
    features = config.input_features | config.output_features
    for key, pipeline in ((STATE, preprocessor), (ACTION, postprocessor)):
        if key not in features:
            continue
        step = find_step(pipeline, "norm_map")
        sizes[key] = features[key].shape[0]
        if step and step.norm_map.get(features[key].type, "IDENTITY") != "IDENTITY":
            stored = step.stats.get(key, {}).items()
            shapes = [np.shape(np.atleast_1d(each)) for name, each in stored if name != "count"]
            sizes[key] = max((shape[-1] for shape in shapes), default=None)
    return sizes
