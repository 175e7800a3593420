"""so101-nexus's simulated SO-101, with a lamp and an operator, for `rig --rehearse`."""

import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import so101_nexus as nexus
from so101_nexus.lerobot_adapter import SimCameraConfig, SimSOFollower, SimSOFollowerConfig
from so101_nexus.lerobot_adapter.synthetic_calibration import write_synthetic_calibration

from afterglare.rig.lamps import OFF, Colour
from afterglare.rig.operator import (
    DONE,
    ENTER,
    OUT_OF_TIME,
    SUCCESS,
    WRONG_COLOUR,
    Operator,
    Setting,
)
from afterglare.seeds import derive_seed
from afterglare.sim.gl import prepare_context

RATE, SECONDS, MAX_SPEED = 10, 3, 90
ONE_BALL = "colour-invariant"
TASKS = {
    ONE_BALL: ["touch the red ball"],
    "colour-dependent": ["touch the red ball", "touch the blue ball"],
}

_BALLS = "red", "blue"
_SIZE = 128, 96
# In metres. As in so101-nexus, the hand touches a ball within 3 cm of its surface.
_RADIUS, _TOUCHING = 0.02, 0.05
# The scene's overhead light is the lamp. At full power it is about twice the rest of the room.
_LAMP, _LAMP_POWER = 1, 1.5


class RehearsalRobot(SimSOFollower):
    def __init__(self) -> None:
        plain = nexus.RenderingQuality(msaa_samples=0, shadows=False, shadow_map_size=1)
        fixed_mount = {"pos_x_noise": 0, "pos_y_noise": 0, "pos_z_noise": 0}
        self._scene = nexus.TouchConfig(
            objects=[nexus.SphereObject(_RADIUS, color=each) for each in _BALLS],
            n_distractors=1,
            min_object_separation=0.08,
            spawn_center=(0.1, 0),
            spawn_min_radius=0.17,
            spawn_max_radius=0.23,
            spawn_angle_half_range_deg=55,
            robot_colors="black",
            terminate_on_success=False,
            physics=nexus.PhysicsConfig(control_period_s=1 / RATE),
            render=nexus.RenderConfig(quality=plain),
            observations=[
                nexus.JointPositions(),
                nexus.OverheadCamera(*_SIZE),
                nexus.WristCamera(*_SIZE, (80, 80), (-20, -20), **fixed_mount),
            ],
        )
        sources = {"top": "overhead_camera", "wrist": "wrist_camera"}
        cameras = {
            name: SimCameraConfig(source=source, width=_SIZE[0], height=_SIZE[1], fps=RATE)
            for name, source in sources.items()
        }
        with tempfile.TemporaryDirectory() as home:
            write_synthetic_calibration(Path(home), "rehearsal")
            scene = {"env_id": "MuJoCoTouch-v1", "env_kwargs": {"config": self._scene}}
            own = {"id": "rehearsal", "calibration_dir": Path(home), "cameras": cameras}
            super().__init__(SimSOFollowerConfig(**scene, **own))

    @property
    def simulation(self) -> Any:
        return self._env.unwrapped

    def connect(self, calibrate: bool = True) -> None:
        prepare_context()
        super().connect(calibrate)
        self.shine(OFF)

    def shine(self, colour: Colour) -> None:
        self.simulation.model.light_diffuse[_LAMP] = np.array(colour) / 255 * _LAMP_POWER

    def arrange(self, setting: Setting, seed: int) -> None:
        self.target = int(_BALLS[1] in setting.instruction.lower())
        self._scene.min_distractors = self._scene.max_distractors = int(setting.task != ONE_BALL)
        self._camera_frames.clear()
        layout = derive_seed("rehearsal", seed, setting.task, setting.layout)
        self._env.reset(seed=layout, options={"target_index": self.target})

    def ball(self, number: int) -> np.ndarray:
        return self.simulation.data.body(f"pick_slot_{number}").xpos

    def outcome(self) -> str | None:
        """The first ball that the hand reaches decides it."""
        hand = self.simulation.data.site(nexus.SO101_TCP_SITE_NAME).xpos
        away = [np.linalg.norm(self.ball(each) - hand) for each in range(len(_BALLS))]
        if min(away) > _TOUCHING:
            return None
        return SUCCESS if np.argmin(away) == self.target else WRONG_COLOUR


class RehearsalLamp:
    def __init__(self, robot: RehearsalRobot) -> None:
        self._robot = robot

    def set(self, colour: Colour) -> None:
        self._robot.shine(colour)


class RehearsalOperator(Operator):
    """Agrees to everything, and reads the outcome from the simulator."""

    def __init__(self, robot: RehearsalRobot, seed: int) -> None:
        self._robot, self._seed, self._is_watching = robot, seed, False
        self._outcome: str | None = None

    def ask(self, question: str, keys: Mapping[str, str]) -> str:
        self._is_watching = False
        return ENTER

    def tell(self, news: str) -> None:
        """A progress bar is enough."""

    def set_scene(self, setting: Setting, request: str) -> None:
        self._robot.arrange(setting, self._seed)
        self._is_watching = True

    def pressed(self) -> str | None:
        self._outcome = self._robot.outcome() if self._is_watching else None
        return DONE if self._outcome else None

    def judge(self) -> str:
        self._is_watching = False
        return self._outcome or OUT_OF_TIME
