"""Stock LIBERO, imported without side effects. It builds scenes and judges success."""

import contextlib
import functools
import os
import sys
import types
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from afterglare.sim import cache
from afterglare.sim.assets import ensure_assets
from afterglare.sim.gl import BACKENDS, select_renderer
from afterglare.sim.scene_xml import physics_xml
from afterglare.sim.tasks import LiberoTask
from afterglare.storage import cache_dir, write_bytes

_EMPTY_CONFIG = b"{}\n"


@functools.cache
def import_libero() -> Any:
    """The `libero.libero.envs` module, set up to write only into our cache and never to prompt."""
    if os.environ.get("MUJOCO_GL") not in BACKENDS:
        select_renderer()
    config = cache_dir() / "libero" / "config.yaml"
    if not config.exists() or config.read_bytes() != _EMPTY_CONFIG:
        write_bytes(config, _EMPTY_CONFIG)
    # Without this module robosuite warns, and opens a log file that all users of /tmp share.
    sys.modules.setdefault("robosuite.macros_private", types.ModuleType("macros_private"))

    import numba

    cache.remove_damaged_numba()
    numba.config.CACHE_DIR = str(cache_dir() / cache.NUMBA)  # The default is inside site-packages.
    users_config = os.environ.get("LIBERO_CONFIG_PATH")
    os.environ["LIBERO_CONFIG_PATH"] = str(config.parent)
    try:
        import libero.libero
    finally:
        del os.environ["LIBERO_CONFIG_PATH"]
        if users_config is not None:
            os.environ["LIBERO_CONFIG_PATH"] = users_config
    libero.libero._assets_path_cache = str(ensure_assets())

    # Python 3.12 warns of robosuite's docstrings when it first compiles them.
    with warnings.catch_warnings(action="ignore", category=SyntaxWarning):
        import libero.libero.envs

    from afterglare.sim.balls import BALLS

    libero.libero.envs.OBJECTS_DICT.update(BALLS)
    return libero.libero.envs


def build_environment(task: LiberoTask) -> Any:
    """LIBERO's environment for `task`, on a model that has the physics but none of the looks.

    It also has `full_xml`, the scene with the looks, and `compiled_poses`, each body's pose before
    any reset moved it.
    """
    envs = import_libero()
    import robosuite

    problem = envs.bddl_utils.get_problem_info(str(task.bddl_file))["problem_name"]
    stock_class = envs.TASK_MAPPING[problem]

    def initialize_sim(env: Any) -> None:
        env.full_xml = env.model.get_xml()
        stock_class._initialize_sim(env, physics_xml(env.full_xml))
        env.compiled_poses = np.hstack([env.sim.model.body_pos, env.sim.model.body_quat])

    # LIBERO checks the class's name against the BDDL file.
    light_class = type(stock_class.__name__, (stock_class,), {"_initialize_sim": initialize_sim})
    with global_random_state(np.random.RandomState(0)):
        env = light_class(
            str(task.bddl_file),
            robots=["Panda"],
            controller_configs=robosuite.load_controller_config(default_controller="OSC_POSE"),
            initialization_noise=None,
            use_camera_obs=False,
            has_offscreen_renderer=False,
            hard_reset=False,
        )
    env.visualize(vis_settings=dict.fromkeys(env._visualizations, False))
    return env


@contextlib.contextmanager
def global_random_state(state: np.random.RandomState) -> Iterator[None]:
    """LIBERO draws from NumPy's global stream. Lend it `state`, and give the user's back."""
    users = np.random.get_state()
    np.random.set_state(state.get_state())
    try:
        yield
    finally:
        state.set_state(np.random.get_state())
        np.random.set_state(users)
