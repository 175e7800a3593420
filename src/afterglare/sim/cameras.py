"""Draws a scene. The picture model is separate from the physics and never steps."""

import atexit
import functools
import importlib
import os
from collections.abc import Sequence
from typing import Any

import mujoco
import numpy as np

from afterglare import clock
from afterglare.sim import heap
from afterglare.sim.canary import Canary
from afterglare.sim.compiled import compiled
from afterglare.sim.culling import Culling
from afterglare.sim.gl import prepare_context
from afterglare.sim.layers import REACH, TEXELS, Layers, Sheet
from afterglare.sim.light import Spotlight, auto_exposed, beam
from afterglare.sim.paper import Paper
from afterglare.sim.scene_xml import picture_xml, split_textures
from afterglare.sim.state import Quality, Reading, View
from afterglare.sim.textures import upload

_MUJOCO_NAMES = {"agentview": "agentview", "wrist": "robot0_eye_in_hand"}
_MOST_GEOMS = 1000
_WIDEST_CUTOFF = 90
_CANARY_SIZE = 32
_BLANK_SHEETS = [
    Sheet(np.full((TEXELS, TEXELS, 3), shade, np.uint8), 2 * REACH) for shade in (0, 255)
]
_MESH_ARRAYS = [
    name
    for name in dir(mujoco.MjModel)
    if name.startswith(("bvh_", "mesh_poly", "mesh_vert", "mesh_normal", "mesh_face"))
    and not name.endswith(("adr", "num"))
]


@functools.cache
def _gl_context() -> Any:
    """One for the whole process, so that two scenes cannot draw into each other's."""
    prepare_context()
    context = importlib.import_module(f"mujoco.{os.environ['MUJOCO_GL']}").GLContext(64, 64)
    # Before the display closes: a later destructor would print a traceback.
    atexit.register(context.free)
    return context


class Cameras:
    @clock.spent(clock.SCENES)
    def __init__(
        self, full_xml: str, quality: Quality, fixture_bodies: list[int], workspace: np.ndarray
    ) -> None:
        bare_xml, texture_xmls = split_textures(picture_xml(full_xml, quality))
        scene, *textures = compiled([bare_xml], list(texture_xmls.values()))
        self._model = mujoco.MjModel.from_binary_path(str(scene))
        self._data = mujoco.MjData(self._model)
        self._culling = Culling(self._model, self._data)
        self._groups = self._model.geom_group.copy()
        self._fixture_bodies, self._workspace = fixture_bodies, workspace
        self._paper = Paper(self._model, self._data, workspace, fixture_bodies)
        self._scene = mujoco.MjvScene(self._model, maxgeom=_MOST_GEOMS)
        self._options = mujoco.MjvOption()
        self._options.geomgroup[0] = 0  # Collision shapes.
        self._camera = mujoco.MjvCamera()
        self._camera.type = mujoco.mjtCamera.mjCAMERA_FIXED
        _gl_context().make_current()
        self._context = mujoco.MjrContext(self._model, mujoco.mjtFontScale.mjFONTSCALE_50)
        for name in _MESH_ARRAYS:  # OpenGL has the meshes now, and nothing here collides.
            heap.discard(getattr(self._model, name))
        self._textures = self._context.texture.copy()
        upload(dict(zip(texture_xmls, textures, strict=True)), self._context)
        self.canary = Canary(functools.partial(self._draw_fixed, self._bare_scene()))

    def draw(
        self,
        view: View,
        reading: Reading,
        fixture_poses: np.ndarray,
        light: Spotlight | None,
        sheet: Sheet | None = None,
    ) -> dict[str, np.ndarray]:
        self._stage(view, reading, fixture_poses)
        return {camera: self._draw_one(camera, view, light, sheet) for camera in view.cameras}

    def layers(
        self,
        view: View,
        reading: Reading,
        fixture_poses: np.ndarray,
        lamps: Sequence[Spotlight],
        sheets: bool,
    ) -> dict[str, Layers]:
        self._stage(view, reading, fixture_poses)
        paper = _BLANK_SHEETS if sheets else []
        return {camera: self._layers_of(camera, view.size, lamps, paper) for camera in view.cameras}

    def close(self) -> None:
        _gl_context().make_current()
        self._context.texture[:] = self._textures
        self._context.free()

    def _pose(self) -> None:
        mujoco.mj_kinematics(self._model, self._data)
        mujoco.mj_comPos(self._model, self._data)
        mujoco.mj_camlight(self._model, self._data)

    def _bare_scene(self) -> Any:
        """The room without its meshes, which costs almost nothing to draw."""
        self._pose()
        self._camera.fixedcamid = self._model.camera(_MUJOCO_NAMES["agentview"]).id
        self._arrange(hidden=self._model.geom_type == mujoco.mjtGeom.mjGEOM_MESH)
        bare, self._scene = self._scene, mujoco.MjvScene(self._model, maxgeom=_MOST_GEOMS)
        return bare

    def _draw_fixed(self, scene: Any) -> np.ndarray:
        _gl_context().make_current()
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, self._context)
        present, self._scene = self._scene, scene
        try:
            return self._render(_CANARY_SIZE)
        finally:
            self._scene = present

    def _stage(self, view: View, reading: Reading, fixture_poses: np.ndarray) -> None:
        model, data = self._model, self._data
        model.body_pos[self._fixture_bodies] = fixture_poses[:, :3]
        model.body_quat[self._fixture_bodies] = fixture_poses[:, 3:]
        model.site_rgba[:] = reading.site_colours
        data.qpos[:] = reading.qpos
        self._pose()

        _gl_context().make_current()
        if view.size > min(self._context.offWidth, self._context.offHeight):
            mujoco.mjr_resizeOffscreen(view.size, view.size, self._context)
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, self._context)

    def _draw_one(
        self, camera: str, view: View, light: Spotlight | None, sheet: Sheet | None
    ) -> np.ndarray:
        picture = self._in_room_light(camera, view.size, sheet)
        if light:
            self._arrange([], sheet)  # What is out of view may still cast a shadow.
            depth = np.empty((view.size, view.size), np.float32)
            lit = self._under(light, view.size, depth)
            offsets = self._points(depth) - (self._workspace + light.position)
            strength = light.intensity * beam(offsets, light.direction, light.cutoff)
            picture = picture + lit * strength[..., None]
        if view.auto_exposure:
            picture = auto_exposed(picture)
        if picture.dtype != np.uint8:
            picture = np.rint(picture.clip(max=255)).astype(np.uint8)
        return picture[::-1].copy()

    def _layers_of(
        self, camera: str, size: int, lamps: Sequence[Spotlight], paper: Sequence[Sheet]
    ) -> Layers:
        sheets = np.array([self._in_room_light(camera, size, sheet) for sheet in paper], np.uint8)
        depth = np.empty((size, size), np.float32)
        plain = self._in_room_light(camera, size, None, depth)
        points, eye = self._points(depth), self._data.cam_xpos[self._camera.fixedcamid]
        # A ray that never falls meets the surface far out of reach.
        falls = (eye[2] - points[..., 2:]).clip(min=1e-3)
        surface = eye + (points - eye) * abs(eye[2] - self._paper.level) / falls - self._workspace
        self._arrange([])
        lit = np.reshape([self._under(lamp, size) for lamp in lamps], (-1, size, size, 3))
        bottom_up = Layers(
            plain,
            (points - self._workspace).astype(np.float32),
            lit.astype(np.uint8),
            surface[..., :2].clip(-10 * REACH, 10 * REACH).astype(np.float16),
            sheets.reshape(-1, size, size, 3),
        )
        return Layers(*(each[..., ::-1, :, :].copy() for each in bottom_up))

    def _in_room_light(
        self, camera: str, size: int, sheet: Sheet | None, depth: np.ndarray | None = None
    ) -> np.ndarray:
        self._camera.fixedcamid = self._model.camera(_MUJOCO_NAMES[camera]).id
        self._arrange(self._culling.unseen(self._camera.fixedcamid), sheet)
        return self.canary.vouched(lambda: self._render(size, depth))

    def _arrange(self, hidden: Any, sheet: Sheet | None = None) -> None:
        model, scene, everything = self._model, self._scene, mujoco.mjtCatBit.mjCAT_ALL
        model.geom_group[:] = self._groups
        model.geom_group[hidden] = 0
        mujoco.mjv_updateScene(
            model, self._data, self._options, None, self._camera, everything, scene
        )
        for geom in scene.geoms[: scene.ngeom]:
            # Unseen markers cost time and cast shadows: robosuite runs a 20 m rod through the hand.
            if geom.rgba[3] <= 0:
                geom.type = mujoco.mjtGeom.mjGEOM_NONE
        if sheet:
            self._paper.lay(sheet, scene, self._context)

    def _render(self, size: int, depth: np.ndarray | None = None) -> np.ndarray:
        viewport = mujoco.MjrRect(0, 0, size, size)
        mujoco.mjr_render(viewport, self._scene, self._context)
        bottom_up = np.empty((size, size, 3), np.uint8)
        mujoco.mjr_readPixels(bottom_up, depth, viewport, self._context)
        return bottom_up

    def _under(self, light: Spotlight, size: int, depth: np.ndarray | None = None) -> np.ndarray:
        """The scene under that light alone, with its shadows.

        MuJoCo lights vertices, not pixels, and caps each at 1: its own cone can miss a table top
        that has only corners, and cannot outshine the room. So it draws the light wide open, and
        the beam's shape and strength are applied at the point that each pixel sees.
        """
        scene, position = self._scene, self._workspace + light.position
        scene.nlight = 1  # The next frame's update brings the room's lights back.
        lamp = scene.lights[0]
        lamp.type, lamp.headlight, lamp.castshadow = mujoco.mjtLightType.mjLIGHT_SPOT, False, True
        lamp.pos, lamp.dir, lamp.attenuation = position, light.direction, (1, 0, 0)
        lamp.diffuse, lamp.ambient, lamp.specular = light.rgb, (0, 0, 0), (0, 0, 0)
        lamp.cutoff, lamp.exponent = _WIDEST_CUTOFF, 0
        self._context.shadowScale = light.cutoff / _WIDEST_CUTOFF
        scene.flags[mujoco.mjtRndFlag.mjRND_SKYBOX] = False
        lit = self.canary.vouched(lambda: self._render(size, depth))
        scene.flags[mujoco.mjtRndFlag.mjRND_SKYBOX] = True
        return lit

    def _points(self, depth: np.ndarray) -> np.ndarray:
        """Where in the world each pixel of a depth buffer lies."""
        camera, frustum = self._camera.fixedcamid, self._scene.camera[0]
        near, far = frustum.frustum_near, frustum.frustum_far
        distance = near / (1 - depth.astype(float) * (1 - near / far))
        across = ((np.arange(len(depth)) + 0.5) * 2 / len(depth) - 1) * frustum.frustum_top / near
        rays = np.stack([*np.meshgrid(across, across), -np.ones(depth.shape)], axis=-1)
        turned = rays @ self._data.cam_xmat[camera].reshape(3, 3).T
        return self._data.cam_xpos[camera] + distance[..., None] * turned
