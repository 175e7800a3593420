"""Draws a scene. The picture model is separate from the physics and never steps."""

import atexit
import functools
import importlib
import os
from typing import Any

import mujoco
import numpy as np

from afterglare.sim.scene_xml import picture_xml
from afterglare.sim.state import Quality, Reading, View

_MUJOCO_NAMES = {"agentview": "agentview", "wrist": "robot0_eye_in_hand"}
_MOST_GEOMS = 1000


@functools.cache
def _gl_context() -> Any:
    """One for the whole process, so that two scenes cannot draw into each other's."""
    context = importlib.import_module(f"mujoco.{os.environ['MUJOCO_GL']}").GLContext(64, 64)
    # Before the display closes: a later destructor would print a traceback.
    atexit.register(context.free)
    return context


class Cameras:
    def __init__(self, full_xml: str, quality: Quality, fixture_bodies: list[int]) -> None:
        self._model = mujoco.MjModel.from_xml_string(picture_xml(full_xml, quality))
        self._data = mujoco.MjData(self._model)
        self._fixture_bodies = fixture_bodies
        self._scene = mujoco.MjvScene(self._model, maxgeom=_MOST_GEOMS)
        self._options = mujoco.MjvOption()
        self._options.geomgroup[0] = 0  # Collision shapes.
        self._camera = mujoco.MjvCamera()
        self._camera.type = mujoco.mjtCamera.mjCAMERA_FIXED
        _gl_context().make_current()
        self._context = mujoco.MjrContext(self._model, mujoco.mjtFontScale.mjFONTSCALE_50)

    def draw(
        self, view: View, reading: Reading, fixture_poses: np.ndarray
    ) -> dict[str, np.ndarray]:
        model, data = self._model, self._data
        model.body_pos[self._fixture_bodies] = fixture_poses[:, :3]
        model.body_quat[self._fixture_bodies] = fixture_poses[:, 3:]
        model.site_rgba[:] = reading.site_colours
        data.qpos[:] = reading.qpos
        mujoco.mj_kinematics(model, data)
        mujoco.mj_comPos(model, data)
        mujoco.mj_camlight(model, data)

        _gl_context().make_current()
        if view.size > min(self._context.offWidth, self._context.offHeight):
            mujoco.mjr_resizeOffscreen(view.size, view.size, self._context)
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, self._context)
        return {camera: self._draw_one(camera, view.size) for camera in view.cameras}

    def close(self) -> None:
        _gl_context().make_current()
        self._context.free()

    def _draw_one(self, camera: str, size: int) -> np.ndarray:
        self._camera.fixedcamid = self._model.camera(_MUJOCO_NAMES[camera]).id
        everything = mujoco.mjtCatBit.mjCAT_ALL
        mujoco.mjv_updateScene(
            self._model, self._data, self._options, None, self._camera, everything, self._scene
        )
        viewport = mujoco.MjrRect(0, 0, size, size)
        mujoco.mjr_render(viewport, self._scene, self._context)
        bottom_up = np.empty((size, size, 3), np.uint8)
        mujoco.mjr_readPixels(bottom_up, None, viewport, self._context)
        return bottom_up[::-1].copy()
