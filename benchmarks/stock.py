"""Stock LIBERO's side of simulator.py, in a process that holds none of afterglare.

Usage: stock.py openvla|lerobot SIZE REQUEST.npz, where SIZE 0 means no cameras.
"""

import json
import os
import sys
import time
from unittest import mock

import libero.libero
import numpy as np
from common import seconds, status_gb

script, size, request = sys.argv[1], int(sys.argv[2]), dict(np.load(sys.argv[3]))
libero.libero._assets_path_cache = str(request.pop("assets"))
suite_name, index = str(request.pop("suite")), int(request.pop("index"))
episodes = list(request.values())


def as_openvla_does():
    from libero.libero import benchmark
    from libero.libero.envs import OffScreenRenderEnv
    from libero.libero.envs.env_wrapper import ControlEnv

    suite = benchmark.get_benchmark_dict()[suite_name]()
    bddl, states = suite.get_task_bddl_file_path(index), suite.get_task_init_states(index)
    began = time.perf_counter()
    if size:
        env = OffScreenRenderEnv(bddl_file_name=bddl, camera_heights=size, camera_widths=size)
    else:
        env = ControlEnv(bddl_file_name=bddl, use_camera_obs=False, has_offscreen_renderer=False)
    opening, stepping, successes = time.perf_counter() - began, [], 0
    env.seed(0)
    began = time.perf_counter()
    for state, actions in zip(states, episodes, strict=False):
        env.reset()
        env.set_init_state(state)
        for _ in range(10):
            env.step([0, 0, 0, 0, 0, 0, -1])
        stepping += [seconds(env.step, action) for action in actions.tolist()]
        successes += bool(env.check_success())
    found = {"episodes": time.perf_counter() - began, "successes": successes}
    return found | {"opening": opening, "step": np.mean(stepping)}


def as_lerobot_does():
    """The environment and loop of `lerobot-eval`, on the recorded actions and with no video."""
    import torch
    from lerobot.envs import make_env, make_env_pre_post_processors
    from lerobot.envs.configs import LiberoEnvConfig
    from lerobot.policies.act.configuration_act import ACTConfig
    from lerobot.processor import PolicyProcessorPipeline
    from lerobot.scripts.lerobot_eval import rollout

    class Recording(torch.nn.Module):
        def __init__(self, actions):
            super().__init__()
            self.waiting = iter(torch.tensor(actions[:, None]))

        def reset(self):
            pass

        def select_action(self, _):
            return next(self.waiting)

    def same(value):
        return value

    settings = LiberoEnvConfig(
        task=suite_name, task_ids=[index], observation_height=size, observation_width=size
    )
    env = make_env(settings, n_envs=1)[suite_name][index]
    around = make_env_pre_post_processors(settings, ACTConfig(device="cpu"))
    nothing = PolicyProcessorPipeline([], to_transition=same, to_output=same)
    env.reset()  # It opens the scene here.
    env._envs[0].unwrapped.init_state_id = 0
    began, successes = time.perf_counter(), 0
    for seed, actions in enumerate(episodes):
        given = env, Recording(actions), *around, nothing, nothing
        ran = rollout(*given, seeds=[seed], max_episode_steps=len(actions))
        successes += bool(ran["success"].any())
    return {"episodes": time.perf_counter() - began, "successes": successes}


paths = libero.libero.get_default_path_dict()
with mock.patch.object(libero.libero, "get_libero_path", paths.get):
    result = {"openvla": as_openvla_does, "lerobot": as_lerobot_does}[script]()
print("\n" + json.dumps(result | {"memory": status_gb("VmHWM")}), flush=True)
os._exit(0)
