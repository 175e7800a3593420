"""Turns an action into motor commands as robosuite's OSC_POSE and Panda gripper do."""

from typing import Any, NamedTuple

import mujoco
import numpy as np
from robosuite.utils.control_utils import set_goal_orientation

from afterglare.sim.torques import gripper_commands, write_motors

SUBSTEPS = 25

_METRES_PER_UNIT = 0.05
_RADIANS_PER_UNIT = 0.5
_GRIPPER_SPEED = 0.01


class ArmState(NamedTuple):
    position: np.ndarray
    orientation: np.ndarray
    jacobian: np.ndarray
    mass: np.ndarray
    posture: np.ndarray
    velocity: np.ndarray


class Controller:
    """`gripper_command` and `goal_orientation` are all that it carries from step to step."""

    def __init__(self, robot: Any, model: Any, data: Any) -> None:
        self._model, self._data = model, data
        self._site = robot.eef_site_id
        joints, dofs = _span(robot._ref_joint_pos_indexes), _span(robot._ref_joint_vel_indexes)
        self._motors = data.ctrl[_span(robot._ref_joint_actuator_indexes)]
        self._finger_motors = data.ctrl[_span(robot._ref_joint_gripper_actuator_indexes)]
        self._torque_limits = np.array(robot.torque_limits)
        low, high = model.actuator_ctrlrange[robot._ref_joint_gripper_actuator_indexes].T
        self._finger_middle, self._finger_reach = 0.5 * (high + low), 0.5 * (high - low)
        self._home_posture = np.array(robot.init_qpos)
        self._jacobian = np.zeros((6, model.nv))
        self._moving, self._turning = self._jacobian[:3], self._jacobian[3:]
        self._mass = np.zeros((model.nv, model.nv))
        self._gravity = data.qfrc_bias[dofs]
        self._arm = ArmState(
            data.site_xpos[self._site],
            data.site_xmat[self._site].reshape(3, 3),
            self._jacobian[:, dofs],
            self._mass[dofs, dofs],
            data.qpos[joints],
            data.qvel[dofs],
        )

        data.qpos[joints], data.qvel[:] = self._home_posture, 0
        mujoco.mj_forward(model, data)
        self.measure()
        # Laid out as the views are, so that one compiled function serves both.
        self.home = ArmState(*(part.copy() for part in self._arm))._replace(
            jacobian=self._jacobian.copy()[:, dofs], mass=self._mass.copy()[dofs, dofs]
        )
        self.reset()

    def reset(self) -> None:
        self.gripper_command = np.zeros(2)
        self.goal_orientation = self.home.orientation

    def measure(self) -> ArmState:
        """The arm now, as views that the next substep overwrites."""
        mujoco.mj_jacSite(self._model, self._data, self._moving, self._turning, self._site)
        mujoco.mj_fullM(self._model, self._mass, self._data.qM)
        return self._arm

    def aim(self, action: np.ndarray, arm: ArmState) -> None:
        """Set the goals of one control step."""
        motion = np.clip(action[:6], -1, 1)
        self._goal_position = arm.position + _METRES_PER_UNIT * motion[:3]
        if motion[3:].any():
            # robosuite's own function, because it rounds the rotation to float32.
            turn = _RADIANS_PER_UNIT * motion[3:]
            self.goal_orientation = set_goal_orientation(turn, arm.orientation)
        move = np.array([-_GRIPPER_SPEED, _GRIPPER_SPEED]) * np.sign(action[6])
        commands = gripper_commands(self.gripper_command, move, SUBSTEPS)
        self._finger_goals = self._finger_middle + self._finger_reach * commands
        self.gripper_command = commands[-1]

    def drive(self, arm: ArmState, substep: int) -> None:
        """Write the motor commands of one substep."""
        write_motors(
            self._goal_position,
            self.goal_orientation,
            *arm,
            self._home_posture,
            self._gravity,
            self._torque_limits,
            self._motors,
        )
        self._finger_motors[:] = self._finger_goals[substep]


def _span(indices: list[int]) -> slice:
    return slice(indices[0], indices[-1] + 1)
