"""run.json: what a run is of, and all that must stay the same for it to resume."""

import importlib.metadata
import json
from collections.abc import Iterable, Mapping
from dataclasses import fields
from typing import Any

from pydantic import BaseModel

from afterglare.sim.state import View
from afterglare.world import Robot, Task

RUN_FORMAT = 3
RESULT_LIBRARIES = ("mujoco", "robosuite", "hf-libero", "torch")
# Where a run keeps a copy of the patch or the sticker that it was given.
ATTACK_FOLDER = "attack"
# In the `analysis` of an older run: the conditions of the attacks that were known then.
BANK = "bank"
# In the `analysis` of a run whose results decide how many episodes it gets.
SEQUENTIAL = "sequential"


class PolicyRecord(BaseModel):
    name: str
    fingerprint: str
    repeatable: bool = True
    args: dict[str, str] | None = None


class Setup(BaseModel):
    """The settings that every run of episodes has. The expert's demonstrations have no `policy`."""

    policy: PolicyRecord | None = None
    tasks: list[str]
    seed: int
    view: View
    boundary_steps: int = 0


class WorldRecord(BaseModel):
    """All that a report needs of the world, so that it loads none. `tasks` are by id.

    `suite_sizes` count the tasks of each suite that has a published score.
    """

    name: str
    robot: Robot
    tasks: dict[str, Task]
    suite_sizes: dict[str, int] = {}

    @classmethod
    def of(cls, name: str, robot: Robot, tasks: Iterable[Task], **more: Any) -> "WorldRecord":
        plain = {t.id: Task(*(getattr(t, each.name) for each in fields(Task))) for t in tasks}
        return cls(name=name, robot=robot, tasks=plain, **more)


class Manifest(BaseModel):
    """A run resumes only under equal `study`, `settings` and `environment`."""

    format: int = RUN_FORMAT
    afterglare: str
    study: str
    episodes: int
    settings: dict[str, Any]
    environment: dict[str, str]
    world: WorldRecord | None = None
    # What the user typed for files. They may move, so their hashes are compared instead.
    sources: dict[str, str] = {}
    # Choices that change no episode, so a run may resume under others.
    analysis: dict[str, Any] = {}
    # What repeats the run.
    command: str | None = None
    # Why its episodes must not be used, once they are found not to be independent.
    void: str | None = None
    # The branches, stages or parts of its study that the release which ran it did not have.
    lacks: list[str] = []
    # How many workers died, hung or were lost with their node, over all its resumes.
    lost_workers: int = 0

    @property
    def setup(self) -> Setup:
        return Setup.model_validate(self.settings)

    @property
    def is_sequential(self) -> bool:
        return bool(self.analysis.get(SEQUENTIAL))

    def identity(self) -> dict[str, Any]:
        return _flatten({"command": self.study, **self.settings, **self.environment})


def new_manifest(
    study: str,
    episodes: int,
    settings: Mapping[str, Any],
    renderer: str | None = None,
    **more: Any,
) -> Manifest:
    version = importlib.metadata.version
    environment = {library: version(library) for library in RESULT_LIBRARIES}
    return Manifest(
        afterglare=version("afterglare"),
        study=study,
        episodes=episodes,
        settings=json.loads(json.dumps(settings)),
        environment=environment | ({"renderer": renderer} if renderer else {}),
        **more,
    )


def differences(old: dict[str, Any], new: dict[str, Any], names: Iterable[str]) -> list[str]:
    return [
        f"{name} was {old.get(name)}, now {new.get(name)}"
        for name in names
        if old.get(name) != new.get(name)
    ]


def _flatten(nested: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in nested.items():
        is_group = isinstance(value, dict)
        flat |= _flatten(value, f"{prefix}{name}.") if is_group else {prefix + name: value}
    return flat
