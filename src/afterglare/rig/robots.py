"""From LeRobot's own options for a robot to that robot."""

import importlib
import pkgutil
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import draccus
import lerobot.cameras
import lerobot.robots
import yaml
from lerobot.configs.parser import load_plugin
from lerobot.robots import Robot, RobotConfig, make_robot_from_config
from lerobot.utils.import_utils import register_third_party_plugins

from afterglare.errors import InputError, describe
from afterglare.rig.arm import SIMULATED
from afterglare.sim.gl import prepare_context, select_renderer

_PLUGIN = "discover_packages_path"


def make_robot(kind: str, arguments: Mapping[str, Any]) -> Robot:
    """`arguments` are those that LeRobot's commands take after `--robot.`. Nothing is connected."""
    arguments = {name.lstrip("-").removeprefix("robot."): each for name, each in arguments.items()}
    if kind in SIMULATED:
        select_renderer()
        prepare_context()
    _register_types()
    try:
        if plugin := arguments.pop(_PLUGIN, None):
            load_plugin(plugin)
        if kind not in (known := RobotConfig.get_known_choices()):
            raise InputError(
                f"Unknown --robot {kind!r}. Choose from {', '.join(sorted(known))}, or name a "
                f"plug-in's package with --robot-arg {_PLUGIN}=PACKAGE."
            )
        options: dict[str, Any] = {"type": kind}
        for name, value in arguments.items():
            *groups, last = name.split(".")
            inner = options
            for group in groups:
                inner = inner.setdefault(group, {})
            inner[last] = yaml.safe_load(value) if isinstance(value, str) else value
        return make_robot_from_config(draccus.decode(RobotConfig, options))
    except InputError:
        raise
    except Exception as error:  # Each driver and the parser have errors of their own.
        causes = "; ".join(describe(each) for each in (error, error.__cause__) if each)
        raise InputError(
            f"LeRobot could not make the robot {kind} ({causes}). Check --robot-arg, which takes "
            "the robot's options of `lerobot-record`, such as port=/dev/ttyACM0."
        ) from error


def _register_types() -> None:
    """A type is known once its module has been imported."""
    for package in (lerobot.cameras, lerobot.robots):
        for module in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
            with suppress(ImportError):  # A driver whose own library is not installed.
                importlib.import_module(module.name)
    register_third_party_plugins()
