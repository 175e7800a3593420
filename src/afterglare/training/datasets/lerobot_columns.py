"""Which of a LeRobot dataset's columns hold the state, the actions and the pictures."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from itertools import chain
from typing import Any, Self

from afterglare.errors import InputError
from afterglare.policies.lerobot.features import ACTION, STATE

_OBSERVATION = r"(obs(ervations?)?[./_])?"
_SPELLINGS = {
    STATE: rf"{_OBSERVATION}(states?|robot_states?|proprio(ception)?)",
    ACTION: r"actions?",
}
_BEFORE_CAMERA_NAME = rf"^{_OBSERVATION}((images?|videos?|pixels|rgb)[./])?"


@dataclass(frozen=True)
class Columns:
    """cameras: each column of pictures, by the key that a LeRobot policy would have for it."""

    state: str
    action: str
    cameras: dict[str, str]

    @classmethod
    def among(cls, names: Collection[str], pictures: Iterable[str], owner: str) -> Self:
        cameras: dict[str, str] = {}
        for name in pictures:
            if (first := cameras.setdefault(_camera_key(name), name)) != name:
                raise InputError(
                    f"{owner} has both {first} and {name}, which name one camera. Remove one."
                )
        if not cameras:
            raise InputError(
                f"{owner} has no pictures among its columns ({', '.join(names)}). "
                "Give a dataset with a colour camera."
            )
        return cls(_column(STATE, names, owner), _column(ACTION, names, owner), cameras)


def names_of(feature: Mapping[str, Any]) -> list[str]:
    """Those of a column's numbers. Older datasets group them, as in {"motors": [...]}."""
    names: Any = feature.get("names") or []
    if isinstance(names, dict) and all(isinstance(each, list) for each in names.values()):
        names = chain.from_iterable(names.values())
    return list(map(str, names))


def _column(usual: str, names: Collection[str], owner: str) -> str:
    if usual in names:
        return usual
    found = [name for name in names if re.fullmatch(_SPELLINGS[usual], name, re.IGNORECASE)]
    if len(found) != 1:
        raise InputError(
            f"{owner} has no column {usual}, and {'several' if found else 'none'} of its columns "
            f"could stand for it ({', '.join(found or names)}). Give the right one that name."
        )
    return found[0]


def _camera_key(name: str) -> str:
    # The second is LeRobot's own key for a robot's only camera.
    if name.startswith("observation.images.") or name == "observation.image":
        return name
    return f"observation.images.{re.sub(_BEFORE_CAMERA_NAME, '', name)}"
