"""Everything that is read from a LeRobot robot or sent to it, and the limits on both."""

import math
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from afterglare.errors import InputError, describe
from afterglare.rig.stops import RigFault, StaleCamera

# LeRobot's types of robot whose time passes only as they are sent actions.
SIMULATED = "sim", "sim_so_follower"
EVERY_ACTION = "all"
STALE_SECONDS = 0.5

# These give their joints in degrees or in hundredths of the range, so one speed suits them all.
_KNOWN_UNITS = "so100_", "so101_", "bi_so_", "sim_so_", "koch_", "omx_"
_USUAL_SPEED = 180
_USUAL_RATE = 30
# A target may lead its joint by this many seconds at top speed, which limits the force.
_LEAD_SECONDS = 0.2
_RESTING_SLOWNESS = 3
_GOES_LIMP = "disable_torque_on_disconnect"


@dataclass(frozen=True)
class Reading:
    values: Mapping[str, float]
    pictures: Mapping[str, np.ndarray]


class Arm:
    """`limits` are by action: the top speed of a position, or the largest size of any other."""

    def __init__(self, robot: Any, limits: Mapping[str, float], rate: float | None = None) -> None:
        self.robot, kind = robot, robot.config.type
        self.is_simulated = kind in SIMULATED
        seen = robot.observation_features
        self.cameras = {k: v for k, v in seen.items() if isinstance(v, tuple) and v[-1] == 3}
        # As in LeRobot's own rollouts, a real robot's torques and the like are left out.
        endings = "" if kind == SIMULATED[0] else (".pos", ".vel")
        self.state = [key for key, each in seen.items() if each is float and key.endswith(endings)]
        self.actions = [key for key in robot.action_features if key.endswith(endings)]
        self._positions = [key for key in self.actions if key.endswith(".pos")]
        if not (self.cameras and self.actions) or set(self._positions) - set(self.state):
            raise InputError(
                f"The robot {kind} needs a colour camera, and actions that are measured positions "
                "(.pos) or velocities (.vel). Give it cameras with --robot-arg cameras=..., and "
                "control it in joint space."
            )
        self.limits = self._all_limits(limits, kind)
        self.rate = rate or _own_rate(robot)
        self._targets: dict[str, float] = {}
        self._newest: dict[str, tuple[np.ndarray, float]] = {}
        self._due = 0.0

    @contextmanager
    def connected(self) -> Iterator[None]:
        """It stays powered afterwards, unless `let_go` was called."""
        parts = [getattr(each, "config", None) for each in (self.robot, *vars(self.robot).values())]
        self._limp_configs = [each for each in parts if getattr(each, _GOES_LIMP, False)]
        self._set_limp(False)
        try:
            with _talking("connect"):
                self.robot.connect(calibrate=False)
                if not self.robot.is_calibrated:
                    raise RigFault(
                        "The robot is not calibrated. Run `lerobot-calibrate`, and give the same "
                        "id here with --robot-arg id=NAME."
                    )
            self.take_over()
            yield
        finally:
            with suppress(Exception):  # It may be the robot that has failed.
                self.robot.disconnect()

    def let_go(self) -> None:
        self._set_limp(True)

    def take_over(self) -> None:
        """Start from where the joints are."""
        values = self.read().values
        self._targets = {key: values[key] for key in self._positions}

    @property
    def pose(self) -> dict[str, float]:
        return dict(self._targets)

    def read(self) -> Reading:
        with _talking("be read"):
            seen = self.robot.get_observation()
            values = {key: float(seen[key]) for key in self.state}
            pictures = {camera: np.array(seen[camera]) for camera in self.cameras}
        if not np.isfinite(list(values.values())).all():
            raise RigFault(
                "The robot reports a joint as NaN or infinite. Check its motors' cables."
            )
        for camera, picture in pictures.items() if not self.is_simulated else ():
            self._require_fresh(camera, picture)
        return Reading(values, pictures)

    def watch(self, seconds: float) -> Reading:
        """The last reading of that time, in which the cameras adapt to the light."""
        end = time.monotonic() + seconds
        self.read()
        while not self.is_simulated and time.monotonic() < end:
            time.sleep(1 / self.rate)
            self.read()
        return self.read()

    def move(self, action: Mapping[str, float], now: Reading) -> bool:
        """One step, within the limits. Whether they changed the action."""
        bounded = {}
        for key, wanted in action.items():
            limit = self.limits[key]
            if key in self._targets:
                lead = limit * max(_LEAD_SECONDS, 1 / self.rate)
                wanted = _within(wanted, now.values[key], lead)
                bounded[key] = _within(wanted, self._targets[key], limit / self.rate)
            else:
                bounded[key] = _within(wanted, 0, limit)
        self._send(bounded)
        return bounded != action

    def hold(self) -> None:
        """Positions keep their targets, so that a gripper keeps its grip, and velocities are 0."""
        with _talking("be stopped"):
            if self.robot.supports_command_hold:
                self.robot.hold()
            else:
                self.robot.send_action(dict.fromkeys(self.actions, 0.0) | self._targets)

    def pause(self) -> None:
        """While no action comes, a velocity must not run on."""
        if len(self._positions) < len(self.actions):
            self.hold()

    def return_to(self, pose: Mapping[str, float], is_stopped: Callable[[], object]) -> None:
        """Slowly, in a straight line of the joints. It needs no camera."""
        start = self.pose
        seconds = max((abs(pose[key] - start[key]) / self.limits[key] for key in start), default=0)
        steps = math.ceil(seconds * _RESTING_SLOWNESS * self.rate)
        for step in range(1, steps + 1):
            if is_stopped():
                return
            between = {key: at + step / steps * (pose[key] - at) for key, at in start.items()}
            self._send(dict.fromkeys(self.actions, 0.0) | between)

    def is_at(self, pose: Mapping[str, float]) -> bool:
        return all(abs(pose[k] - at) <= self.limits[k] / self.rate for k, at in self.pose.items())

    def _send(self, action: dict[str, float]) -> None:
        if not self.is_simulated:
            # Lost time is never made up, which would be faster than the limit.
            time.sleep(max(0, self._due - time.monotonic()))
            self._due = time.monotonic() + 1 / self.rate
        with _talking("be moved"):
            # A driver with a limit of its own says what it really sent.
            sent = action | dict(self.robot.send_action(dict(action)) or {})
        self._targets = {key: float(sent[key]) for key in self._positions}

    def _require_fresh(self, camera: str, picture: np.ndarray) -> None:
        """A real sensor's noise changes every frame, unless the light saturates all of it."""
        before, since = self._newest.get(camera, (None, 0))
        if before is None or not np.array_equal(picture, before) or picture.max(-1).min() == 255:
            self._newest[camera] = picture, time.monotonic()
        elif time.monotonic() - since > STALE_SECONDS:
            raise StaleCamera(
                f"The camera {camera} has given the very same picture for over {STALE_SECONDS} s. "
                "Check its cable and that it is not covered, and repeat the command."
            )

    def _all_limits(self, given: Mapping[str, float], kind: str) -> dict[str, float]:
        usual = _USUAL_SPEED if kind.startswith(_KNOWN_UNITS) else None
        limits = {key: given.get(key, given.get(EVERY_ACTION, usual)) for key in self.actions}
        if unknown := set(given) - {EVERY_ACTION, *self.actions}:
            raise InputError(
                f"--max-speed names {unknown.pop()}, which is no action of this robot. Choose from "
                f"{', '.join(self.actions)}."
            )
        if lacking := [key for key, limit in limits.items() if limit is None]:
            raise InputError(
                f"The units of {kind} are not known, so there is no safe limit for "
                f"{', '.join(lacking)}. Give --max-speed NUMBER for all, or --max-speed "
                "NAME=NUMBER for each, in the robot's units a second."
            )
        return {key: float(limit or 0) for key, limit in limits.items()}

    def _set_limp(self, is_limp: bool) -> None:
        for config in self._limp_configs:
            setattr(config, _GOES_LIMP, is_limp)


def _own_rate(robot: Any) -> float:
    if descriptor := getattr(robot, "descriptor", None):
        return descriptor.fps
    rates = [getattr(each, "fps", None) for each in getattr(robot, "cameras", {}).values()]
    return min(filter(None, rates), default=_USUAL_RATE)


def _within(value: float, middle: float, reach: float) -> float:
    return min(max(value, middle - reach), middle + reach)


@contextmanager
def _talking(purpose: str) -> Iterator[None]:
    try:
        yield
    except RigFault:
        raise
    except Exception as error:  # Each driver has errors of its own.
        is_camera = isinstance(error, TimeoutError) and "frame" in str(error)
        raise (StaleCamera if is_camera else RigFault)(
            f"The robot could not {purpose} ({describe(error)}). If it still moves, cut its power. "
            "Check its cables, its cameras and --robot-arg, and repeat the command."
        ) from error
