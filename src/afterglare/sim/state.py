"""The values that cross the simulator's border. Importing them does not load MuJoCo."""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields, is_dataclass
from typing import Literal

import numpy as np

from afterglare.sim.robot import CAMERAS

Quality = Literal["exact", "draft"]

# A GPU's multisampling moves a few pixels by a level, and a spotlight multiplies that.
_FLICKER_LEVELS = 2


@dataclass(frozen=True)
class View:
    """Which pictures to draw. `auto_exposure` includes white balance."""

    cameras: tuple[str, ...] = CAMERAS
    size: int = 256
    quality: Quality = "exact"
    auto_exposure: bool = False


@dataclass(frozen=True)
class Observation:
    """All that a policy may know.

    images: upright uint8 RGB, (size, size, 3), by camera.
    proprio: in LIBERO, hand position (3, m), hand axis-angle (3, rad), finger positions (2, m).
    earlier: those of the steps before, oldest first, for a policy whose spec has a `history`.
    """

    images: Mapping[str, np.ndarray]
    proprio: np.ndarray
    instruction: str
    earlier: tuple["Observation", ...] = ()

    def copy(self) -> "Observation":
        images = {camera: np.array(image, order="C") for camera, image in self.images.items()}
        earlier = tuple(each.copy() for each in self.earlier)
        return Observation(images, np.array(self.proprio), self.instruction, earlier)

    def key(self) -> str:
        """A hash of its pictures, its state and its instruction."""
        return digest([self.pictures(), digest(self.proprio), self.instruction])

    def pictures(self) -> str:
        """A hash of them, the earlier ones included."""
        return digest([digest(x) for each in (self, *self.earlier) for x in each.images.values()])


@dataclass(frozen=True)
class Goal:
    """What the policy is told, the BDDL predicates that judge it, and the objects involved."""

    instruction: str
    predicates: tuple[tuple[str, ...], ...]
    objects: tuple[str, ...]

    def about(self, other: str, names: Mapping[str, str]) -> "Goal":
        """Putting an object in a basket, with `other` as that object. `names` are as spoken."""
        (target, basket), ((relation, _, region),) = self.objects, self.predicates
        instruction = self.instruction.replace(names[target], names[other])
        return Goal(instruction, ((relation, other, region),), (other, basket))


@dataclass(frozen=True)
class Layout:
    """Where everything starts. Fixture poses are (fixtures, 7): position, then quaternion."""

    qpos: np.ndarray
    qvel: np.ndarray
    fixture_poses: np.ndarray


@dataclass(frozen=True)
class Reading:
    """What the sensors caught. robosuite reads them before a step ends, so this is state too."""

    proprio: np.ndarray
    qpos: np.ndarray
    site_colours: np.ndarray


@dataclass(frozen=True)
class Snapshot:
    """Everything that decides an episode's future, given the same actions."""

    task: str
    goal: Goal
    physics: np.ndarray
    warm_start: np.ndarray
    gripper_command: np.ndarray
    goal_orientation: np.ndarray
    fixture_poses: np.ndarray
    site_colours: np.ndarray
    reading: Reading
    step: int


def looks_alike(one: np.ndarray, other: np.ndarray) -> bool:
    """Whether two pictures differ by no more than two draws of one state may."""
    return one.shape == other.shape and np.abs(one.astype(int) - other).mean() < _FLICKER_LEVELS


def digest(value: object) -> str:
    """A short hash of arrays and dataclasses of arrays. Equal hashes mean equal bits."""
    if is_dataclass(value):
        return digest_parts(getattr(value, field.name) for field in fields(value))
    if isinstance(value, np.ndarray):
        return _hashed(repr(value.shape).encode() + value.tobytes())
    return _hashed(repr(value).encode())


def digest_parts(parts: Iterable[object]) -> str:
    return _hashed("".join(map(digest, parts)).encode())


def _hashed(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
