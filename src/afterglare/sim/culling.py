"""Which meshes a camera cannot see. Software GL pays for every triangle, on screen or not."""

from typing import Any

import mujoco
import numpy as np

_MARGIN_METRES = 0.002


class Culling:
    def __init__(self, model: Any, data: Any) -> None:
        self._model, self._data = model, data
        shown, kinds = model.geom_group != 0, model.geom_type
        self._meshes = np.flatnonzero(shown & (kinds == mujoco.mjtGeom.mjGEOM_MESH))
        is_flat = np.isin(kinds, [mujoco.mjtGeom.mjGEOM_PLANE, mujoco.mjtGeom.mjGEOM_BOX])
        shines = (model.geom_matid >= 0) & (model.mat_reflectance[model.geom_matid] > 0)
        self._mirrors = np.flatnonzero(shown & is_flat & shines)

    def unseen(self, camera: int) -> np.ndarray:
        """The geoms whose box is outside a square picture, and so is its image in any mirror."""
        model, data = self._model, self._data
        axes = data.geom_xmat[self._meshes].reshape(-1, 3, 3)
        offsets, half_sizes = np.hsplit(model.geom_aabb[self._meshes], 2)
        centres = data.geom_xpos[self._meshes] + np.einsum("gij,gj->gi", axes, offsets)

        def outside(eye: np.ndarray, outwards: np.ndarray) -> np.ndarray:
            reach = np.einsum("gpj,gj->gp", np.abs(outwards @ axes), half_sizes)
            return ((centres - eye) @ outwards.T > reach + _MARGIN_METRES).any(axis=1)

        half_angle = np.radians(model.cam_fovy[camera]) / 2
        c, s = np.cos(half_angle), np.sin(half_angle)
        # The normals of the view's four sides. A camera looks along its own -z.
        sides = np.array([[c, 0, s], [-c, 0, s], [0, c, s], [0, -c, s]])
        eye, outwards = data.cam_xpos[camera], sides @ data.cam_xmat[camera].reshape(3, 3).T
        unseen = outside(eye, outwards)
        for mirror in self._mirrors:
            up = data.geom_xmat[mirror, 2::3]
            is_box = model.geom_type[mirror] == mujoco.mjtGeom.mjGEOM_BOX
            height = (eye - data.geom_xpos[mirror]) @ up - is_box * model.geom_size[mirror, 2]
            unseen &= outside(eye - 2 * height * up, outwards - 2 * np.outer(outwards @ up, up))
        return self._meshes[unseen]
