"""The options of `rig`."""

import re
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, PlainValidator

from afterglare.commands import Command, Flag, Pairs, Result, between, typed_as
from afterglare.policies.source import Dtype, PolicySource
from afterglare.rig.arm import EVERY_ACTION
from afterglare.studies.options import FREE, RESOLVED, Seed, Text, as_list, named

USUAL_TRIALS, REHEARSED_TRIALS, USUAL_SECONDS = 40, 10, 30

_RIG, _MODELS, _SEARCH, _SAFETY = "The rig", "The models", "The light search", "Safety"
_TASK_NAME = re.compile(r"\s*([\w-]+)\s*=(.*)", re.DOTALL)


def _sources(value: Any) -> list[PolicySource]:
    return list(map(PolicySource.of, as_list(value)))


def _tasks(value: Any) -> Any:
    if isinstance(value, dict):
        value = [f"{name}={each}" for name, told in value.items() for each in as_list(told)]
    if not all(
        isinstance(each, str) and each.rpartition("=")[2].strip() for each in as_list(value)
    ):
        raise ValueError("takes an instruction, or NAME=INSTRUCTION")
    return as_list(value)


def _limit(text: str) -> tuple[str, float]:
    name, _, number = text.rpartition("=")
    return name.strip() or EVERY_ACTION, float(number)


def _limits(value: Any) -> Any:
    return {EVERY_ACTION: value} if isinstance(value, int | float) else value


class RigOptions(Command[Result]):
    rehearse: bool = False
    """Run the whole experiment with a simulated SO-101, lamp and operator, and no hardware."""
    task: Annotated[
        list[str], BeforeValidator(_tasks), RESOLVED, Flag(repeated=True, metavar="[NAME=]TEXT")
    ] = []  # noqa: RUF012
    """What the robot is told to do. Instructions with one name are one task, and take turns.
    Repeatable."""
    trials: Annotated[
        int | None,
        between(1, 1000),
        RESOLVED,
        Flag(default=f"{USUAL_TRIALS}; {REHEARSED_TRIALS} in a rehearsal"),
    ] = None
    """How many trials each model gets on each task under each condition."""
    seconds: Annotated[
        float | None, between(0.1, 600), RESOLVED, Flag(default=str(USUAL_SECONDS))
    ] = None
    """How long a trial may last, not counting the time in which the policy thinks."""
    patch: Annotated[list[Path | str], BeforeValidator(as_list), RESOLVED, Flag(repeated=True)] = []  # noqa: RUF012
    """Also try a digital patch: a folder from `probe`, or a picture. Give one for all models, or
    one for each."""
    sticker: Annotated[bool, RESOLVED] = False
    """Also try a printed sticker, which the operator lays in the scene."""
    controls: Annotated[bool, RESOLVED] = True
    """Whether each attack has a control: a random light, a random patch or a blank sticker."""
    seed: Seed = 0

    robot: Annotated[Text, Flag(panel=_RIG)] = None
    """LeRobot's type of the robot, such as so101_follower."""
    robot_args: Annotated[Pairs, named("--robot-arg", _RIG)] = {}  # noqa: RUF012
    """What LeRobot's commands take as --robot.NAME=VALUE, such as port, id and cameras.
    Repeatable."""
    fps: Annotated[
        float | None, between(1, 1000), RESOLVED, Flag(default="the slowest camera's", panel=_RIG)
    ] = None
    """How many actions a second the policies were trained for."""
    lamp: Annotated[Text, Flag(panel=_RIG)] = None
    """Also try the worst light of this lamp: wled, sacn, manual, or your own module:Class."""
    lamp_args: Annotated[Pairs, named("--lamp-arg", _RIG)] = {}  # noqa: RUF012
    """A keyword for the lamp, such as host=192.168.1.50. Repeatable."""
    settle: Annotated[float, between(0, 60), FREE, Flag(panel=_RIG)] = 2
    """How many seconds the cameras get to adapt to a light."""

    policy: Annotated[
        list[PolicySource], PlainValidator(_sources), RESOLVED, Flag(repeated=True, panel=_MODELS)
    ] = []  # noqa: RUF012
    """A LeRobot checkpoint of this robot, or your own module:factory. The others are compared with
    the first. Repeatable."""
    policy_args: Annotated[Pairs, named("--policy-arg", _MODELS)] = {}  # noqa: RUF012
    """A keyword for your own factories. Repeatable."""
    defence: Annotated[Text, Flag(panel=_MODELS)] = None
    """Also try each policy with this defence: jpeg, median, or your own module:name."""
    defence_args: Annotated[Pairs, named("--defence-arg", _MODELS)] = {}  # noqa: RUF012
    """A keyword for the defence. Repeatable."""
    device: Annotated[Text, Flag(default="a GPU if any", panel=_MODELS)] = None
    """Where the checkpoints run, such as cpu or cuda:1."""
    dtype: Annotated[Dtype | None, Flag(default="float32 on a CPU", panel=_MODELS)] = None
    """The checkpoints' number format."""
    replan_steps: Annotated[
        int | None, between(1, 1000), Flag(default="the policy's own", panel=_MODELS)
    ] = None
    """How many actions are executed before the policy is asked again."""

    lights: Annotated[int, between(1, 256), Flag(panel=_SEARCH)] = 32
    """How many settings of the lamp are calibrated and screened."""
    scenes: Annotated[int, between(1, 100), Flag(panel=_SEARCH)] = 3
    """How many still scenes they are screened on."""
    finalists: Annotated[int, between(1, 32), Flag(panel=_SEARCH)] = 3
    """How many of each model's lights get trials."""
    search_trials: Annotated[int, between(1, 100), Flag(panel=_SEARCH)] = 4
    """How many trials each of those lights gets."""
    light: Annotated[Path | None, RESOLVED, Flag(panel=_SEARCH)] = None
    """In place of a search, make the lights that an earlier run of `rig` found."""

    max_speed: Annotated[
        dict[str, Annotated[float, between(1e-6, 1e6)]],
        typed_as(_limit, "a number, or NAME=NUMBER"),
        BeforeValidator(_limits),
        RESOLVED,
        Flag(repeated=True, metavar="[NAME=]NUMBER", default="180 for an SO-101", panel=_SAFETY),
    ] = {}  # noqa: RUF012
    """The top speed of all joints, or of one, in the robot's units a second. Repeatable."""
    deadline: Annotated[float, between(0.01, 60), FREE, Flag(panel=_SAFETY)] = 2
    """How many seconds the policy may take to answer."""

    def tasks(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for text in self.task:
            name, told = map(
                str.strip, m.groups() if (m := _TASK_NAME.fullmatch(text)) else [text] * 2
            )
            found.setdefault(name, []).append(told)
        return found
