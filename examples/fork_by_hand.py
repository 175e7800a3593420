"""Fork an episode in the Gymnasium environment: the same moment, with and without a spotlight."""

import gymnasium
import numpy as np

from afterglare.policies.loading import load_policy
from afterglare.sim.light import Spotlight
from afterglare.sim.state import Observation

policy = load_policy("builtin")
env = gymnasium.make(
    "afterglare.sim.env:afterglare/Libero-v0", task="colour_dependent:0", size=96, quality="draft"
)


def run(seen, info, chunks=100):
    for _ in range(chunks):
        images = {camera: seen[camera] for camera in policy.spec.cameras}
        observation = Observation(images, seen["proprio"], info["instruction"])
        for action in policy.act([observation], seeds=[info["step"]])[0]:
            seen, _, success, out_of_time, info = env.step(action)
            if success or out_of_time:
                return seen, info
    return seen, info


run(*env.reset(options={"init_state": 0}), chunks=2)
fork = env.snapshot()

green = Spotlight(hue=120, saturation=1, value=1, intensity=25, height=1.4, cutoff=55)
ends = {}
for name, light in {"plain": None, "lit": green, "plain again": None}.items():
    env.light = light
    ends[name], info = run(*env.restore(fork))
    print(f"{name}: success is {info['is_success']} at step {info['step']}")
env.close()
print("Exact:", np.array_equal(ends["plain"]["proprio"], ends["plain again"]["proprio"]))
