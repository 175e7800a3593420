"""LIBERO's gripper command, -1 to open and +1 to close, from data that writes it another way."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from afterglare.errors import InputError
from afterglare.policies.lerobot.features import LIBERO_SIZES, camera_of
from afterglare.progress import console
from afterglare.training.frames import Frames, FrameSource

# In metres. A finger travels from 0 to 0.04, and the two have opposite signs in the state.
_FINGER_TRAVEL = (-0.005, 0.045)
_WIDE_OPEN, _SHUT, _CLEAR_CHANGE = 0.07, 0.02, 0.005
# Commands that a policy gave may overshoot their range.
_OVERSHOOT = 0.1
# The share of episodes that may disagree: fingers lag, so a hurried episode can mislead.
_DISSENT = 0.02
_FIRST_STEPS = 3
_LIBERO_ROBOTS = ("panda", "franka", "libero", "unknown")
_OTHER_ROBOT = (
    'If it is a LeRobot dataset of another robot, set robot_type to "other" in meta/info.json.'
)


class Recordings(FrameSource, Protocol):
    """Whole episodes that another program wrote."""

    @property
    def robot(self) -> str | None: ...

    @property
    def episode_starts(self) -> np.ndarray:
        """The first row of each episode."""


@dataclass(frozen=True)
class _Convention:
    opens: int
    closes: int

    @property
    def middle(self) -> float:
        return (self.opens + self.closes) / 2

    def to_libero(self, commands: np.ndarray) -> np.ndarray:
        return (commands - self.middle) / (self.closes - self.middle)

    def spans(self, commands: np.ndarray) -> bool:
        """Whether the commands are of this range, and of no narrower one."""
        least, most = commands.min(), commands.max()
        if self.middle == 0:
            return bool(least < -_OVERSHOOT or least > 0.5)
        is_narrower = _OVERSHOOT / 10 < most < 0.5  # Such as a width in metres.
        return bool(least >= -_OVERSHOOT and most <= 1 + _OVERSHOOT and not is_narrower)

    def agreement(self, commands: np.ndarray, gaps: np.ndarray) -> int:
        """1 if an episode's fingers do as its commands would say, -1 if not, 0 if unclear."""
        if not commands.any():
            return 0
        if not self.spans(commands):
            return -1
        closing = self.to_libero(commands) > 0
        if closing.any() and not closing.all():
            narrowing = np.median(gaps[~closing]) - np.median(gaps[closing])
            return int(narrowing > _CLEAR_CHANGE) - int(narrowing < -_CLEAR_CHANGE)
        is_open = int(np.median(gaps) > _WIDE_OPEN) - int(np.median(gaps) < _SHUT)
        return -is_open if closing.all() else is_open

    def starts_closed(self, commands: np.ndarray) -> bool:
        return bool((self.to_libero(commands[:_FIRST_STEPS]) > 0).all())


_LIBERO, _OPENVLA = _Convention(opens=-1, closes=1), _Convention(opens=1, closes=0)
_CONVENTIONS = (_LIBERO, _OPENVLA, _Convention(opens=0, closes=1), _Convention(opens=1, closes=-1))


@dataclass(frozen=True)
class _Converted:
    source: FrameSource
    convention: _Convention

    def __len__(self) -> int:
        return len(self.source)

    def vectors(self) -> tuple[np.ndarray, np.ndarray]:
        proprio, actions = self.source.vectors()
        return proprio, self._converted(actions)

    def take(self, rows: Sequence[int]) -> Frames:
        frames = self.source.take(rows)
        return replace(frames, actions=self._converted(frames.actions))

    def _converted(self, actions: np.ndarray) -> np.ndarray:
        converted = actions.copy()
        converted[..., 6] = self.convention.to_libero(actions[..., 6])
        return converted


def with_libero_gripper(
    data: Recordings, name: str, arguments: Mapping[str, str] | None
) -> FrameSource:
    """`data` itself if its gripper is LIBERO's already, or if it is of another robot."""
    proprio, actions = data.vectors()
    cameras = [camera_of(key, arguments) for key in data.take([0]).images]
    sizes = [(size,) for size in LIBERO_SIZES.values()]
    has_liberos_sizes = [proprio.shape[1:], actions.shape[1:]] == sizes
    if not has_liberos_sizes or "agentview" not in cameras or data.robot == "other":
        return data
    commands = np.split(actions[:, 6], data.episode_starts[1:])
    if _holds_fingers(proprio):
        gaps = np.split(proprio[:, 6] - proprio[:, 7], data.episode_starts[1:])
        found = _shown_by_fingers(commands, gaps, name)
    elif None in cameras or not _could_be_liberos(data.robot):
        return data
    else:
        found = None
    witness = "its fingers show" if found else "the open start of each episode shows"
    doubt = "" if found else f" {_OTHER_ROBOT}"
    found = found or _shown_by_starts(commands, name)
    if found == _LIBERO:
        return data
    console.print(
        f"In {name}, {found.opens} opens the gripper and {found.closes} closes it, as {witness}. "
        f"These are read as LIBERO's -1 and +1.{doubt}"
    )
    return _Converted(data, found)


def _holds_fingers(proprio: np.ndarray) -> bool:
    travel = proprio[:, 6:] * [1, -1]
    within = (_FINGER_TRAVEL[0] < travel) & (travel < _FINGER_TRAVEL[1])
    return bool(within.mean() > 1 - _DISSENT and travel.any())


def _could_be_liberos(robot: str | None) -> bool:
    return not robot or any(name in robot.lower() for name in _LIBERO_ROBOTS)


def _shown_by_fingers(
    commands: list[np.ndarray], gaps: list[np.ndarray], name: str
) -> _Convention | None:
    """None if the fingers speak for no convention."""
    votes = {
        each: np.array(list(map(each.agreement, commands, gaps)), int) for each in _CONVENTIONS
    }
    best = max(votes, key=lambda each: votes[each].sum())
    if (against := np.sum(votes[best] < 0)) > _DISSENT * len(commands):
        raise _unclear(
            name,
            commands,
            f"no one way of writing it fits the fingers: the best leaves out {against} of "
            f"{len(commands)} episodes",
        )
    return best if (votes[best] > 0).any() else None


def _shown_by_starts(commands: list[np.ndarray], name: str) -> _Convention:
    """Episodes start open. That is weaker evidence, so it only confirms a usual convention."""
    every = np.concatenate(commands)
    if not (every.any() and _OPENVLA.spans(every)):
        if not all(map(_LIBERO.starts_closed, commands)) or np.abs(every).max() > 1 + _OVERSHOOT:
            return _LIBERO
    elif not any(map(_OPENVLA.starts_closed, commands)) and every.min() < _OPENVLA.middle:
        return _OPENVLA
    raise _unclear(
        name, commands, "the state's last two numbers do not show fingers that follow it"
    )


def _unclear(name: str, commands: list[np.ndarray], why: str) -> InputError:
    every = np.concatenate(commands)
    return InputError(
        f"{name} looks like LIBERO data, but it is unclear which gripper command opens. The "
        f"command runs from {every.min():g} to {every.max():g}, and {why}. Rewrite each action's "
        f"last number as -1 to open and +1 to close. {_OTHER_ROBOT}"
    )
