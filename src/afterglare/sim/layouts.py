"""Where things start: the benchmark's own states, or fresh ones for training and calibration."""

from typing import Any

import numpy as np

from afterglare.errors import InputError
from afterglare.sim.state import Layout
from afterglare.sim.stock import global_random_state
from afterglare.sim.tasks import LiberoTask
from afterglare.world import Episode

# The spread of the arm's joints in the benchmark's states, in radians.
_ARM_NOISE = 0.02


class Layouts:
    """Uses the environment's data as scratch space, so a reset or a restore must follow."""

    def __init__(self, task: LiberoTask, env: Any) -> None:
        self._task, self._env = task, env
        self._model, self._data = env.sim.model._model, env.sim.data._data
        self.fixture_bodies = [env.obj_body_id[name] for name in env.fixtures_dict]
        self._compiled_fixture_poses = env.compiled_poses[self.fixture_bodies]
        self._joint_samplers = list(env.object_property_initializers)
        self._initial_states = task.initial_states() if task.has_stored_states else np.empty(0)
        self._stock_stream = np.random.RandomState(0)
        self._stock_fixture_poses: list[np.ndarray] = []

    def benchmark(self, index: int) -> Layout:
        """Episode `index` of a stock script that calls `env.seed(0)` and then resets in turn."""
        starts = self._task.starts
        if index < 0 or (starts and index >= starts):
            raise InputError(
                f"{self._task.id} has no initial state {index}. "
                f"Choose from 0 {f'to {starts - 1}' if starts else 'upwards'}."
            )
        if not self._task.has_stored_states:
            return self.sampled(Episode(self._task.id, index, 0).layout_stream())
        while len(self._stock_fixture_poses) <= index:
            # Stock adds its joint samplers again on every reset, and each copy draws a number.
            copies = len(self._stock_fixture_poses) + 2
            if self.fixture_bodies:
                self._place(self._stock_stream, copies)
            self._stock_fixture_poses.append(self.fixture_poses())
        qpos, qvel = np.split(self._initial_states[index, 1:].copy(), [self._model.nq])
        return Layout(qpos, qvel, self._stock_fixture_poses[index])

    def sampled(self, rng: np.random.Generator, spread: float = 0.0) -> Layout:
        """A fresh draw from LIBERO's samplers, with each object moved up to `spread` m further."""
        self._place(np.random.RandomState(rng.integers(2**32)), copies=1)
        qpos = self._data.qpos.copy()
        arm = self._env.robots[0]._ref_joint_pos_indexes
        qpos[arm] += rng.normal(0, _ARM_NOISE, len(arm))
        for item in self._env.objects:
            start = self._model.joint(item.joints[-1]).qposadr[0]
            qpos[start : start + 2] += rng.uniform(-spread, spread, 2)
        return Layout(qpos, np.zeros(self._model.nv), self.fixture_poses())

    def fixture_poses(self) -> np.ndarray:
        bodies = self.fixture_bodies
        return np.hstack([self._model.body_pos[bodies], self._model.body_quat[bodies]])

    def set_fixture_poses(self, poses: np.ndarray) -> None:
        self._model.body_pos[self.fixture_bodies] = poses[:, :3]
        self._model.body_quat[self.fixture_bodies] = poses[:, 3:]

    def _place(self, draws: np.random.RandomState, copies: int) -> None:
        # The samplers read fixtures' sites before they move them, as in a newly compiled model.
        self.set_fixture_poses(self._compiled_fixture_poses)
        self._env.object_property_initializers = self._joint_samplers * copies
        self._env.sim.reset()
        with global_random_state(draws):
            self._env._reset_internal()
