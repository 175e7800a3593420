"""The simulator as a Gymnasium environment. Importing this registers `afterglare/Libero-v0`."""

from collections.abc import Sequence
from typing import Any, get_args

import gymnasium
import numpy as np
from gymnasium import spaces

from afterglare.errors import InputError
from afterglare.sim.light import Spotlight
from afterglare.sim.own_simulator import simulator_for
from afterglare.sim.robot import ACTION_SIZE, CAMERAS, PANDA
from afterglare.sim.simulator import Simulator
from afterglare.sim.state import Quality, Snapshot, View
from afterglare.sim.tasks import INITIAL_STATES_PER_TASK, find_task
from afterglare.world import Episode

Seen = dict[str, np.ndarray]
Info = dict[str, Any]

_LARGEST_SIZE = 2048
# Position in metres, axis-angle, and fingers: wider than the arm can reach or turn.
_PROPRIO_BOUNDS = np.array([3, 3, 3, 2 * np.pi, 2 * np.pi, 2 * np.pi, 0.1, 0.1])


class LiberoEnv(gymnasium.Env[Seen, np.ndarray]):
    """One task. The reward is 1 on success, which ends the episode; its step limit truncates it.

    An observation holds each camera's upright picture and `proprio`. `light` may be changed at any
    time, and shines on the pictures alone.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": PANDA.rate}  # noqa: RUF012

    def __init__(
        self,
        task: str = "libero_object:0",
        cameras: Sequence[str] = CAMERAS,
        size: int = 256,
        quality: Quality = "exact",
        light: Spotlight | None = None,
        render_mode: str | None = None,
    ) -> None:
        if not set(cameras) <= set(CAMERAS):
            raise InputError(f"Unknown cameras {cameras!r}. Give a list of some of {CAMERAS}.")
        if quality not in get_args(Quality) or not 1 <= size <= _LARGEST_SIZE:
            raise InputError(
                f"Give the quality exact or draft, and a size from 1 to {_LARGEST_SIZE}, "
                f"not {quality!r} and {size}."
            )
        self.light, self.render_mode = light, render_mode
        self.simulator = simulator_for(find_task(task))
        self._view, self._has_started = View(tuple(cameras), size, quality), False
        pictures: dict[str, spaces.Space] = {
            camera: spaces.Box(0, 255, (size, size, 3), np.uint8) for camera in cameras
        }
        proprio = spaces.Box(-_PROPRIO_BOUNDS, _PROPRIO_BOUNDS, dtype=np.float64)
        self.observation_space: spaces.Space = spaces.Dict(pictures | {"proprio": proprio})
        self.action_space = spaces.Box(-1, 1, (ACTION_SIZE,), np.float64)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Seen, Info]:
        """From the benchmark's state `options["init_state"]`, or else from one drawn at random."""
        super().reset(seed=seed)
        if unknown := set(options or {}) - {"init_state"}:
            raise InputError(f"Unknown options {sorted(unknown)}. The only one is init_state.")
        task = self.simulator.task
        drawn = self.np_random.integers(task.starts or INITIAL_STATES_PER_TASK)
        init_state = int((options or {}).get("init_state", drawn))
        self.simulator.begin(Episode(task.id, init_state, seed=0))
        self._has_started = True
        return self._observe(), self._info() | {"init_state": init_state}

    def step(self, action: np.ndarray) -> tuple[Seen, float, bool, bool, Info]:
        sim = self._started()
        success = sim.step(action)
        truncated = not success and sim.step_count >= sim.task.step_limit
        info = self._info() | {"is_success": success}
        return self._observe(), float(success), success, truncated, info

    def snapshot(self) -> Snapshot:
        """It can be pickled, and restored into any environment of the same task."""
        return self._started().snapshot()

    def restore(self, snapshot: Snapshot) -> tuple[Seen, Info]:
        """As `reset`. The same actions now give the same bits as they did after `snapshot`."""
        self.simulator.restore(snapshot)
        self._has_started = True
        return self._observe(), self._info()

    def render(self) -> Any:
        if self.render_mode is None:
            return None
        view = View(CAMERAS[:1], self._view.size, self._view.quality)
        return self._started().observe(view, self.light).images[CAMERAS[0]].copy()

    def close(self) -> None:
        self.simulator.close()

    def _started(self) -> Simulator:
        if not self._has_started:
            raise gymnasium.error.ResetNeeded("Call `reset` or `restore` first.")
        return self.simulator

    def _observe(self) -> Seen:
        seen = self.simulator.observe(self._view, self.light)
        arrays = {**seen.images, "proprio": seen.proprio}
        return {name: array.copy() for name, array in arrays.items()}

    def _info(self) -> Info:
        return {"instruction": self.simulator.goal.instruction, "step": self.simulator.step_count}


# With no wrappers: they would hide `snapshot`, and a restore would not turn their counts back.
gymnasium.register(
    "afterglare/Libero-v0", f"{__name__}:LiberoEnv", order_enforce=False, disable_env_checker=True
)
