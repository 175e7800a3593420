"""Recordings of an SO-101's shape, written by LeRobot, and policies whose truth is known."""

import numpy as np

from afterglare.policies.protocol import PolicySpec

JOINTS = [
    f"{name}.pos"
    for name in (
        "shoulder_pan",
        "shoulder_lift",
        "elbow_flex",
        "wrist_flex",
        "wrist_roll",
        "gripper",
    )
]
SHAPES = {"observation.images.front": (48, 64, 3), "observation.images.wrist": (64, 32, 3)}
# The block is 400 of 3,072 pixels, and its red lies 170 above its green.
REDNESS = 22.1
LENGTHS = 5, 9, 6, 7, 8, 5, 6, 9, 7, 8, 6, 5


def record(folder, lengths=LENGTHS):
    """A red block on a grey table. The first number of the state is that of the episode."""
    from lerobot.datasets import LeRobotDataset

    axes, joints = (
        ["height", "width", "channels"],
        {"dtype": "float32", "shape": (6,), "names": JOINTS},
    )
    features = {
        key: {"dtype": "video", "shape": each, "names": axes} for key, each in SHAPES.items()
    }
    features |= {"observation.state": joints, "action": joints}
    dataset = LeRobotDataset.create("a/b", 30, features, folder, "so101_follower")
    for episode, length in enumerate(lengths):
        for step in range(length):
            pictures = {key: np.full(each, 100 + episode, np.uint8) for key, each in SHAPES.items()}
            for picture in pictures.values():
                picture[step : step + 20, episode : episode + 20] = 200, 30, 30
            state = np.array([episode, step, 0, 0, 0, 0], np.float32)
            action = np.full(6, 3 * episode, np.float32)
            dataset.add_frame(
                pictures | {"observation.state": state, "action": action, "task": "lift"}
            )
        dataset.save_episode(parallel_encoding=False)
    dataset.finalize()
    return folder


def grey(picture):
    return picture.max(axis=-1, keepdims=True).repeat(3, axis=-1)


class Arm:
    """It does as was recorded, but its elbow minds how red the front picture is, by `gain`."""

    asked: list = []  # noqa: RUF012

    def __init__(
        self, gain=1.0, noise=0.0, seeded=True, history=1, follows=3, cameras="front,wrist"
    ):
        self.spec = PolicySpec("arm", 3, tuple(cameras.split(",")), history=int(history))
        self.gain, self.noise, self.seeded = float(gain), float(noise), seeded is True
        self.follows = follows
        self.unseeded = np.random.default_rng(0)

    def act(self, observations, seeds):
        chunks = np.zeros((len(seeds), 3, 6))
        for chunk, seen, seed in zip(chunks, observations, seeds, strict=True):
            self.asked.append(seen)
            red, green, _ = seen.images["front"].mean(axis=(0, 1))
            chunk += self.follows * seen.proprio[0]
            chunk[:, 2] += self.gain * (red - green - REDNESS)
            rng = np.random.default_rng(seed) if self.seeded else self.unseeded
            chunk += self.noise * rng.normal(size=6)
        return chunks
