"""Stock LIBERO, driven as OpenVLA's evaluation script drives it. Runs in its own process.

It uses none of afterglare's code. Usage: stock_reference.py REQUEST.npz REPLY.npz
"""

import os
import sys

import libero.libero
import mujoco
import numpy as np

request = np.load(sys.argv[1])
libero.libero._assets_path_cache = str(request["assets"])

from libero.libero import benchmark  # noqa: E402
from libero.libero.envs import OffScreenRenderEnv  # noqa: E402
from libero.libero.envs.env_wrapper import ControlEnv  # noqa: E402
from robosuite.utils.transform_utils import quat2axisangle  # noqa: E402

suite = benchmark.get_benchmark_dict()[str(request["suite"])]()
index, episode = int(request["index"]), int(request["episode"])
bddl = suite.get_task_bddl_file_path(index)
if request["pictures"]:
    env = OffScreenRenderEnv(bddl_file_name=bddl, camera_heights=256, camera_widths=256)
else:
    env = ControlEnv(bddl_file_name=bddl, use_camera_obs=False, has_offscreen_renderer=False)


def run(nudge):
    env.seed(0)
    for _ in range(episode + 1):
        env.reset()
    state = suite.get_task_init_states(index)[episode].copy()
    state[1:8] += nudge
    env.set_init_state(state)
    rows = []
    for action in [[0, 0, 0, 0, 0, 0, -1]] * 10 + request["actions"].tolist():
        seen, _, done, _ = env.step(action)
        hand = [seen["robot0_eef_pos"], quat2axisangle(seen["robot0_eef_quat"])]
        rows.append(
            {
                "qpos": env.sim.data.qpos.copy(),
                "success": done,
                "proprio": np.concatenate([*hand, seen["robot0_gripper_qpos"]]),
                "agentview": seen.get("agentview_image", 0),
                "wrist": seen.get("robot0_eye_in_hand_image", 0),
                "first_object": seen[f"{env.obj_of_interest[0]}_pos"]
                if env.obj_of_interest[0] in env.env.objects_dict
                else 0,
            }
        )
    # Row 0 is the first boundary.
    return {name: np.array([row[name] for row in rows[9:]]) for name in rows[0]}


reply = run(float(request["nudge"]))
reply |= {"instruction": suite.get_task(index).language, "mujoco": mujoco.__version__}
np.savez(sys.argv[2], **reply)
os._exit(0)
