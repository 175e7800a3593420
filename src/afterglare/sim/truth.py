"""What the simulator knows and a policy may not: for scripted experts and for measurement."""

import re
from typing import Any

import numpy as np

_LOST_BELOW_METRES = 0.15
_LOST_BEYOND_METRES = 0.6


class GroundTruth:
    """Valid after a step or a reset."""

    def __init__(self, env: Any) -> None:
        self._model, self._data = env.sim.model._model, env.sim.data._data
        self._bodies: dict[str, int] = env.obj_body_id
        self.workspace = np.array(env.workspace_offset)
        robot = env.robots[0]
        self._hand = robot.eef_site_id
        self._robot = self._model.body(robot.robot_model.root_body).id
        self._owner = self._model.body_rootid[self._model.geom_bodyid]
        self._fingers = [
            [self._model.geom(name).id for name in robot.gripper.important_geoms[finger]]
            for finger in ("left_finger", "right_finger")
        ]
        self.object_names: dict[str, str] = {
            key: re.sub(r"_\d+$", "", key).replace("_", " ") for key in env.objects_dict
        }

    def hand_pose(self) -> tuple[np.ndarray, np.ndarray]:
        """The position and rotation matrix of the point between the fingers."""
        data = self._data
        return data.site_xpos[self._hand].copy(), data.site_xmat[self._hand].reshape(3, 3).copy()

    def position(self, key: str) -> np.ndarray:
        return self._data.xpos[self._bodies[key]].copy()

    def bounds(self, key: str) -> tuple[np.ndarray, np.ndarray]:
        """The low and high corners of the box around an object's collision shapes."""
        model, data = self._model, self._data
        geoms = np.flatnonzero((self._owner == self._bodies[key]) & (model.geom_contype != 0))
        rotations = data.geom_xmat[geoms].reshape(-1, 3, 3)
        offsets, half_sizes = np.hsplit(model.geom_aabb[geoms], 2)
        centres = data.geom_xpos[geoms] + np.einsum("gij,gj->gi", rotations, offsets)
        reach = np.einsum("gij,gj->gi", np.abs(rotations), half_sizes)
        return (centres - reach).min(axis=0), (centres + reach).max(axis=0)

    def touches(self, objects: tuple[str, ...]) -> tuple[bool, bool]:
        """Whether the robot holds one of `objects`, and whether it touches anything else."""
        pairs = self._data.contact.geom
        pairs = np.vstack([pairs, pairs[:, ::-1]])
        own, other = pairs[self._owner[pairs[:, 0]] == self._robot].T
        touched = self._owner[other].tolist()
        wanted = {body for key, body in self._bodies.items() if _belongs(key, objects)}
        left, right = (
            {body for geom, body in zip(own.tolist(), touched, strict=True) if geom in finger}
            for finger in self._fingers
        )
        return bool(left & right & wanted), bool(set(touched) - wanted - {self._robot})

    def lost_objects(self) -> list[str]:
        """Objects that have fallen off the work surface or been pushed far from its centre."""
        offsets = {key: self.position(key) - self.workspace for key in self.object_names}
        return [
            key
            for key, (x, y, z) in offsets.items()
            if z < -_LOST_BELOW_METRES or max(abs(x), abs(y)) > _LOST_BEYOND_METRES
        ]


def _belongs(key: str, objects: tuple[str, ...]) -> bool:
    """A goal may name a region of an object, such as `wooden_cabinet_1_top_region`."""
    return any(name == key or name.startswith(f"{key}_") for name in objects)
