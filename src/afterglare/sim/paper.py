"""Lays a sheet in a scene that is about to be drawn. The physics never knows of it."""

from itertools import product
from typing import Any

import mujoco
import numpy as np
from scipy.spatial.transform import Rotation

from afterglare.sim.layers import Sheet
from afterglare.sim.scene_xml import PAPER

# Enough for the depth buffer to tell it from the surface.
_THICKNESS_METRES = 0.001
_PROBED_METRES = np.linspace(-0.2, 0.2, 5)
_PROBED_FROM_METRES = 0.1


class Paper:
    """`level` is the height of its face. Make it while the model still has its meshes."""

    def __init__(self, model: Any, data: Any, workspace: np.ndarray, fixtures: list[int]) -> None:
        self._model, self._workspace = model, workspace
        self._printed: np.ndarray | None = None
        self.level = _surface_height(model, data, workspace, fixtures) + _THICKNESS_METRES

    def lay(self, sheet: Sheet, scene: Any, context: Any) -> None:
        model = self._model
        if self._printed is None or not np.array_equal(self._printed, sheet.picture):
            texture = model.texture(PAPER)
            texture.data[:], self._printed = sheet.picture, sheet.picture.copy()
            mujoco.mjr_uploadTexture(model, context, texture.id)
        x, y, _ = self._workspace
        geom, half = scene.geoms[scene.ngeom], _THICKNESS_METRES / 2
        mujoco.mjv_initGeom(
            geom,
            mujoco.mjtGeom.mjGEOM_BOX,
            np.array([sheet.side / 2, sheet.side / 2, half]),
            np.array([x + sheet.x, y + sheet.y, self.level - half]),
            Rotation.from_euler("z", sheet.turn, degrees=True).as_matrix().ravel(),
            np.ones(4, np.float32),
        )
        geom.matid, geom.specular = model.material(PAPER).id, 0
        geom.category, geom.transparent = mujoco.mjtCatBit.mjCAT_DECOR, False
        scene.ngeom += 1


def _surface_height(model: Any, data: Any, workspace: np.ndarray, fixtures: list[int]) -> float:
    """Of the floor or the table top as it is drawn, which LIBERO's own figure misses by some cm."""
    roots = model.body_rootid[model.geom_bodyid]
    is_bare = ~np.isin(roots, [*model.body_rootid[model.jnt_bodyid], *fixtures])
    groups = model.geom_group.copy()
    model.geom_group[:] = is_bare & (groups != 0)
    mujoco.mj_kinematics(model, data)
    down, shown, hit = np.array([0, 0, -1.0]), np.eye(6, dtype=np.uint8)[1], np.zeros(1, np.int32)
    starts = workspace + np.array([*product(_PROBED_METRES, _PROBED_METRES, [_PROBED_FROM_METRES])])
    drops = [mujoco.mj_ray(model, data, start, down, shown, 1, -1, hit) for start in starts]
    model.geom_group[:] = groups
    nearest = min((drop for drop in drops if drop >= 0), default=_PROBED_FROM_METRES)
    return float(workspace[2] + _PROBED_FROM_METRES - nearest)
