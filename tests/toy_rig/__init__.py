"""A plug-in robot in real time, with a lamp, a policy and an operator. All log to `BENCH`."""

import json
import os
import time
from dataclasses import dataclass, field

import numpy as np
from lerobot.robots import Robot, RobotConfig

from afterglare.policies.protocol import PolicySpec
from afterglare.rig.operator import ENTER, Operator

OFF = 0, 0, 0
JOINTS = "reach.pos", "grip.pos"
GOAL = 4


class Bench:
    """`faults` are by the number of moves so far. Each is called once, as the robot is read."""

    def reset(self):
        self.events, self.faults, self.keys, self.shown = [], {}, [], []
        self.joints, self.light, self.gain = dict.fromkeys(JOINTS, 0.0), OFF, 0.5
        self.is_frozen = self.is_blocked = self.is_lamp_gone = False
        self.answer, self.moved_at = None, []

    def log(self, kind, value=None):
        self.events.append((kind, value))
        if path := os.environ.get("TOY_RIG_LOG"):
            with open(path, "a") as log:  # noqa: PTH123
                print(json.dumps([kind, value]), file=log)

    def of(self, kind):
        return [value for name, value in self.events if name == kind]

    def moves(self):
        return [each for each in self.of("send") if each["base.vel"]]


BENCH = Bench()
BENCH.reset()


@RobotConfig.register_subclass("toy")
@dataclass(kw_only=True)
class ToyConfig(RobotConfig):
    disable_torque_on_disconnect: bool = True
    shape: list[int] = field(default_factory=lambda: [24, 32, 3])


class Toy(Robot):
    config_class, name = ToyConfig, "toy"
    is_connected, is_calibrated = False, True
    action_features = dict.fromkeys([*JOINTS, "base.vel"], float)

    def __init__(self, config):
        super().__init__(config)
        self.config, self.noise = config, np.random.default_rng(0)

    @property
    def observation_features(self):
        return dict.fromkeys([*JOINTS, "reach.torque"], float) | {"front": tuple(self.config.shape)}

    def connect(self, calibrate=True):
        self.is_connected = True
        BENCH.log("connect")

    def disconnect(self):
        self.is_connected = False
        BENCH.log("limp" if self.config.disable_torque_on_disconnect else "left holding")

    def calibrate(self): ...

    def configure(self): ...

    def get_observation(self):
        BENCH.faults.pop(len(BENCH.moves()), lambda: None)()
        if not BENCH.is_frozen:
            lit = (
                80 + BENCH.gain * np.array(BENCH.light) + self.noise.normal(0, 2, self.config.shape)
            )
            self.picture = lit.clip(0, 255).astype(np.uint8)
        return BENCH.joints | {"reach.torque": 0.0, "front": self.picture}

    def send_action(self, action):
        BENCH.log("send", action)
        BENCH.moved_at += [time.monotonic()] * bool(action["base.vel"])
        if not BENCH.is_blocked:
            BENCH.joints = {key: action[key] for key in JOINTS}
        return action


class Lamp:
    def set(self, colour):
        self.check()
        if colour != BENCH.light:
            BENCH.log("light", colour)
            BENCH.log("changed at", time.monotonic())
        BENCH.light = colour

    def check(self):
        if BENCH.is_lamp_gone:
            raise ConnectionError("unplugged")


class Reaches:
    """It reaches forward, but backward in green light, by `minds`. It always drives the base."""

    def __init__(self, name="reaches", minds=1.0):
        self.spec, self.minds = PolicySpec(name, 2, ("front",), fingerprint=f"{name}{minds}"), minds

    def act(self, observations, seeds):
        BENCH.shown.append(seen := observations[0])
        red, green, blue = seen.images["front"].mean(axis=(0, 1))
        goal = 10 - self.minds * max(green - max(red, blue) - 2, 0) / 4
        chunks = np.tile([goal, 0, 1], (1, 2, 1))
        return BENCH.answer(chunks) if BENCH.answer else chunks


def ignores():
    return Reaches("ignores", 0)


class Scripted(Operator):
    """Agrees to all, except to quit at a question with `quits_at` in it."""

    quits_at = None

    def tell(self, news):
        BENCH.log("told", news)

    def ask(self, question, keys):
        BENCH.log("asked", question)
        if self.quits_at and self.quits_at in question:
            return "q"
        return ENTER if ENTER in keys else "s" if BENCH.joints["reach.pos"] >= GOAL else "c"

    def pressed(self):
        return BENCH.keys.pop() if BENCH.keys else None
