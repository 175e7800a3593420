"""How a LeRobot policy's or dataset's features line up with LIBERO's."""

from collections.abc import Iterable
from typing import Any

from afterglare.errors import InputError

STATE, ACTION, TASK = "observation.state", "action", "task"
IMAGE_KEYS = {"agentview": "observation.images.image", "wrist": "observation.images.image2"}
LIBERO_SIZES = {STATE: 8, ACTION: 7}
# The flow-matching policies: each one's backbone, and the method that prepares its images.
FLOW_POLICIES = {
    "smolvla": ("vlm_with_expert", "prepare_images"),
    "pi0": ("paligemma_with_expert", "_preprocess_images"),
    "pi05": ("paligemma_with_expert", "_preprocess_images"),
}

_CAMERA_NAMES = {
    **dict.fromkeys(("image", "agentview", "agentview_image"), "agentview"),
    **dict.fromkeys(("image2", "wrist", "wrist_image", "robot0_eye_in_hand_image"), "wrist"),
}


def camera_of(key: str) -> str | None:
    return _CAMERA_NAMES.get(key.rpartition(".")[2])


def libero_cameras(keys: Iterable[str], owner: str, remedy: str) -> dict[str, str]:
    """The key of each LIBERO camera. Raises InputError if one of `keys` is none of them."""
    cameras: dict[str, str] = {}
    for key in keys:
        camera = camera_of(key)
        if camera is None or camera in cameras:
            raise InputError(
                f"{owner} has a camera {key} that LIBERO lacks: it gives "
                f"{' and, on the wrist, '.join(IMAGE_KEYS.values())}. {remedy}"
            )
        cameras[camera] = key
    return cameras


def find_step(pipeline: Any, attribute: str) -> Any:
    return next((step for step in pipeline.steps if hasattr(step, attribute)), None)


def camera_keys(config: Any, preprocessor: Any) -> list[str]:
    """The images that the policy was trained on, as its dataset named them."""
    renames = getattr(find_step(preprocessor, "rename_map"), "rename_map", {})
    declared = [key for key in config.image_features if "empty_camera" not in key]
    # With a rename map, a base model's further cameras stay declared and were never fed.
    return [key for key, inner in renames.items() if inner in declared] or declared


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
            sizes[key] = max(
                (value.size for value in step.stats.get(key, {}).values()), default=None
            )
    return sizes
