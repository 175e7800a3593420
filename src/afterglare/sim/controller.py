"""Turns an action into motor commands as robosuite's OSC_POSE and Panda gripper do."""

from typing import Any, NamedTuple

import mujoco
import numpy as np
from robosuite.utils.control_utils import set_goal_orientation

from afterglare.sim.torques import arm_torques

_METRES_PER_UNIT = 0.05
_RADIANS_PER_UNIT = 0.5
_GRIPPER_SPEED = 0.01


class ArmState(NamedTuple):
    position: np.ndarray
    orientation: np.ndarray
    jacobian: np.ndarray
    mass: np.ndarray
    posture_error: np.ndarray
    velocity: np.ndarray


class Controller:
    """`gripper_command` and `goal_orientation` are all that it carries from step to step."""

    def __init__(self, robot: Any, model: Any, data: Any) -> None:
        self._model, self._data = model, data
        self._site = robot.eef_site_id
        self._joints = _span(robot._ref_joint_pos_indexes)
        self._dofs = _span(robot._ref_joint_vel_indexes)
        self._motors = data.ctrl[_span(robot._ref_joint_actuator_indexes)]
        self._finger_motors = data.ctrl[_span(robot._ref_joint_gripper_actuator_indexes)]
        self._weakest, self._strongest = robot.torque_limits
        low, high = model.actuator_ctrlrange[robot._ref_joint_gripper_actuator_indexes].T
        self._finger_middle, self._finger_reach = 0.5 * (high + low), 0.5 * (high - low)
        self._home_posture = np.array(robot.init_qpos)
        self._jacobian = np.zeros((6, model.nv))
        self._mass = np.zeros((model.nv, model.nv))

        data.qpos[self._joints], data.qvel[:] = self._home_posture, 0
        mujoco.mj_forward(model, data)
        self.home = ArmState(*(part.copy() for part in self.measure()))
        self.reset()

    def reset(self) -> None:
        self.gripper_command = np.zeros(2)
        self.goal_orientation = self.home.orientation

    def measure(self) -> ArmState:
        """The arm now, as views that the next substep overwrites."""
        model, data = self._model, self._data
        mujoco.mj_jacSite(model, data, self._jacobian[:3], self._jacobian[3:], self._site)
        mujoco.mj_fullM(model, self._mass, data.qM)
        return ArmState(
            data.site_xpos[self._site],
            data.site_xmat[self._site].reshape(3, 3),
            self._jacobian[:, self._dofs].copy(),
            self._mass[self._dofs, self._dofs].copy(),
            self._home_posture - data.qpos[self._joints],
            data.qvel[self._dofs],
        )

    def aim(self, action: np.ndarray, arm: ArmState) -> None:
        """Set the goals of one control step."""
        motion = np.clip(action[:6], -1, 1)
        self._goal_position = arm.position + _METRES_PER_UNIT * motion[:3]
        if motion[3:].any():
            # robosuite's own function, because it rounds the rotation to float32.
            turn = _RADIANS_PER_UNIT * motion[3:]
            self.goal_orientation = set_goal_orientation(turn, arm.orientation)
        self._gripper_move = np.array([-_GRIPPER_SPEED, _GRIPPER_SPEED]) * np.sign(action[6])

    def drive(self, arm: ArmState) -> None:
        """Write the motor commands of one substep."""
        torques = arm_torques(self._goal_position, self.goal_orientation, *arm)
        torques += self._data.qfrc_bias[self._dofs]
        np.minimum(np.maximum(torques, self._weakest), self._strongest, out=self._motors)
        self.gripper_command = np.minimum(
            np.maximum(self.gripper_command + self._gripper_move, -1), 1
        )
        self._finger_motors[:] = self._finger_middle + self._finger_reach * self.gripper_command


def _span(indices: list[int]) -> slice:
    return slice(indices[0], indices[-1] + 1)
