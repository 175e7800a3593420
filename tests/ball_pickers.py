"""Scripted policies that find a ball in the agentview picture, and close the hand on it."""

import numpy as np
from matplotlib.colors import rgb_to_hsv
from scipy import ndimage
from scipy.spatial.transform import Rotation

from afterglare.policies.protocol import PolicySpec

# LIBERO's floor scene.
CAMERA = np.array([0.89658, 0, 0.65])
FACING = Rotation.from_quat([0.61822, 0.34323, 0.34323, 0.61822], scalar_first=True)
HALF_VIEW = np.tan(np.radians(22.5))


def on_plane(row, column, size, height=0.0):
    """Where a pixel's line of sight meets the plane at `height`."""
    right, up = (2 * column + 1) / size - 1, 1 - (2 * row + 1) / size
    ray = FACING.apply([right * HALF_VIEW, up * HALF_VIEW, -1])
    return CAMERA + ray * (height - CAMERA[2]) / ray[2]


class ReadsColour:
    spec = PolicySpec("reads colour", cameras=("agentview",), image_size=96, quality="draft")

    def choose(self, balls, instruction):
        wanted = 0 if "red" in instruction else 221 / 360
        return min(balls, key=lambda ball: abs((ball[1] - wanted + 0.5) % 1 - 0.5))[0]

    def act(self, observations, seeds):
        (seen,) = observations
        hsv = rgb_to_hsv(seen.images["agentview"] / 255)
        blobs, count = ndimage.label((hsv[..., 1] > 0.7) & (hsv[..., 2] > 0.15))
        balls = [
            (on_plane(*np.argwhere(ball).mean(axis=0), 96, 0.025), np.median(hsv[ball, 0]))
            for ball in (blobs == label for label in range(1, count + 1))
        ]
        if not balls:
            return np.zeros((1, 8, 7))
        move = self.choose(balls, seen.instruction) - seen.proprio[:3]
        if np.linalg.norm(move[:2]) > 0.02:
            move[2] += 0.07
        gripper = 1 if np.linalg.norm(move) < 0.02 else -1
        return np.tile([*(9 * move), 0, 0, 0, gripper], (1, 8, 1))


class TakesTheNearest(ReadsColour):
    """Cannot tell hues apart. It sees no ball at all in grayscale, which must not mislead us."""

    def choose(self, balls, instruction):
        return max(balls, key=lambda ball: ball[0][1])[0]
