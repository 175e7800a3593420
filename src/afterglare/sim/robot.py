"""LIBERO's Panda, as a policy meets it."""

import math

from afterglare.world import GRIPPER, Robot

PANDA = Robot(
    cameras=("agentview", "wrist"),
    state=(-0.15, 0, 0.7, math.pi, 0, 0, 0.04, -0.04),
    actions={"translation": 3, "rotation": 3, GRIPPER: 1},
    rate=20,
)
CAMERAS, ACTION_SIZE = PANDA.cameras, PANDA.action_size
