"""LIBERO as a world. Only a scene loads MuJoCo."""

import gc
from collections.abc import Callable, Sequence
from functools import partial

from afterglare.sim import gl
from afterglare.sim.assets import ASSETS_VARIABLE, ensure_assets, upstream_manifest
from afterglare.sim.robot import PANDA
from afterglare.sim.tasks import STEP_LIMITS, restore_task, select_tasks
from afterglare.world import Assets, Scene, Task, World


class Libero(World):
    robot = PANDA
    has_layers = True

    def tasks(self) -> list[Task]:
        return [task for suite in STEP_LIMITS for task in select_tasks(suite)]

    def select(self, selection: str) -> Sequence[Task]:
        return select_tasks(selection)

    def open(self, task: Task) -> Scene:
        restored = restore_task(task)  # A refusal need not wait for MuJoCo.
        from afterglare.sim.own_simulator import simulator_for

        gc.collect()  # The environment of a scene that has just closed is full of cycles.
        return simulator_for(restored)

    def renderer(self) -> str:
        return gl.select_renderer()

    def advice(self) -> str | None:
        return gl.idle_gpu_notice(self.renderer())

    def assets(self) -> Assets:
        return Assets(ensure_assets(), upstream_manifest(), ASSETS_VARIABLE)

    def worker_setup(self, worker: int, may_load_torch: bool) -> Callable[[], None]:
        return partial(gl.configure_worker, gl.gpu_for(worker), may_load_torch)
