"""Fits a policy to a robot other than LIBERO's, or to that robot's recordings."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from afterglare.errors import InputError
from afterglare.policies.lerobot.features import matched_cameras
from afterglare.policies.loading import checkpoint_of, is_checkpoint
from afterglare.policies.protocol import PolicySpec
from afterglare.policies.source import PolicySource

# What LeRobot puts before a camera's name.
PICTURE_KEY = "observation.images."


def as_recorded(source: PolicySource) -> PolicySource:
    """A LeRobot checkpoint then takes its pictures with none of LIBERO's conventions."""
    is_lerobots = is_checkpoint(source.name) and checkpoint_of(source).family != "openvla"
    return replace(source, as_recorded=is_lerobots)


def short_name(camera: str) -> str:
    return camera.removeprefix(PICTURE_KEY)


def camera_names(
    spec: PolicySpec, source: PolicySource, keys: Collection[str], owner: str
) -> dict[str, str]:
    """The policy's name for each of the `owner`'s cameras that it uses."""
    if not spec.cameras:
        raise InputError(f"{spec.name} uses no camera, so no picture can reach it. Give another.")
    if source.as_recorded:
        names = matched_cameras(spec.cameras, keys, spec.args)
    else:
        names = {key: own for key in keys for own in spec.cameras if own in (key, short_name(key))}
    if len(names) < len(spec.cameras):
        raise InputError(
            f"{spec.name} needs the cameras {', '.join(map(short_name, spec.cameras))}, and the "
            f"{owner} has {', '.join(map(short_name, keys))}. Give the {owner} that it was trained "
            "for, with the cameras under the same names."
        )
    return names


def require_sizes(policy: Any, sizes: Mapping[str, int], owner: str) -> None:
    """`sizes` are those of the `owner`'s state and action."""
    for key, size in getattr(policy, "sizes", {}).items():
        if size != sizes[key]:
            raise InputError(
                f"{policy.spec.name} was trained on an {key} of {size} numbers, and the {owner}'s "
                f"has {sizes[key]}. Give the {owner} that it was trained for."
            )
