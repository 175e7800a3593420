"""Makes the three policies of `afterglare rig --rehearse`: docs/rig.md.

A scripted expert's demonstrations become a LeRobot dataset, and the same network learns from them
with no augmentation, with naive colour jitter and with ChromaGuard.
It takes about 15 minutes of one core.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from scipy.optimize import least_squares

from afterglare.policies.reacher import CAMERAS, CHUNK_LENGTH, Reacher
from afterglare.rig.operator import Setting
from afterglare.seeds import stream
from afterglare.sim.gl import select_renderer
from afterglare.storage import replacing_folder
from afterglare.training.augmenting import AUGMENTATIONS
from afterglare.training.datasets.opening import open_episodes

# A rehearsal's layouts come from its --seed, which is 0 unless it is given.
LAYOUT_SEED = -1
STEPS, STRIDE, WOBBLE = 14, 6, 1.5
BATCH = 32


def reaching_pose(robot, start):
    """In degrees, the pose that puts the hand on the ball, with the wrist as at the `start`."""
    import mujoco

    model = robot.simulation.model
    data, goal = mujoco.MjData(model), robot.ball(robot.target) + np.array([0, 0, 0.025])
    joints = [model.joint(key.removesuffix(".pos")).qposadr[0] for key in robot.action_features]

    def errors(angles):
        data.qpos[joints[:4]] = np.radians(angles)
        mujoco.mj_kinematics(model, data)
        return [*(data.site("gripperframe").xpos - goal), 1e-4 * (angles[3] - start[3])]

    return np.array([*least_squares(errors, [0, 0, 0, start[3]], bounds=(-90, 90)).x, 0, 0])


def record(folder, episodes):
    """The arm is pushed off its path at every step, so that the data shows how to return."""
    select_renderer()
    from lerobot.datasets import LeRobotDataset
    from lerobot.utils.feature_utils import build_dataset_frame, hw_to_dataset_features

    from afterglare.rig.rehearsal import RATE, TASKS, RehearsalRobot

    scenes = [(task, told) for task, each in TASKS.items() for told in each]
    with RehearsalRobot() as robot:
        names = list(robot.action_features)
        features = hw_to_dataset_features(robot.action_features, "action")
        features |= hw_to_dataset_features(robot.observation_features, "observation")
        dataset = LeRobotDataset.create("afterglare/rehearsal", RATE, features, folder, robot.name)
        for episode in range(episodes):
            setting = Setting(*scenes[episode % len(scenes)], episode)
            robot.arrange(setting, LAYOUT_SEED)
            goal, rng = None, stream("wobble", episode)
            for _ in range(STEPS):
                seen = robot.get_observation()
                pose = np.array([seen[name] for name in names])
                goal = reaching_pose(robot, pose) if goal is None else goal
                action = pose + (goal - pose) * min(1, STRIDE / np.abs(goal - pose).max())
                frame = build_dataset_frame(features, seen, "observation")
                dataset.add_frame(
                    frame | {"action": np.float32(action), "task": setting.instruction}
                )
                robot.send_action(dict(zip(names, rng.normal(action, WOBBLE), strict=True)))
            dataset.save_episode(parallel_encoding=False)
        dataset.finalize()


def train(frames, augment, steps):
    torch.manual_seed(0)
    policy = Reacher(augment)
    optimiser = torch.optim.AdamW(policy.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 5e-3, total_steps=steps)
    for step in range(steps):
        batch = frames.take(torch.randint(len(frames), (BATCH,)).tolist())
        pictures = AUGMENTATIONS[augment].pictures(batch, step)
        images = {camera: pictures[f"observation.images.{camera}"] for camera in CAMERAS}
        chunks = policy.predict(images, torch.tensor(batch.proprio).float(), batch.instructions, [])
        optimiser.zero_grad()
        (chunks - torch.tensor(batch.actions)).abs().mean().backward()
        optimiser.step()
        schedule.step()
    return policy


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--episodes", type=int, default=360)
    parser.add_argument("--steps", type=int, default=3600)
    options = parser.parse_args()
    if not (data := options.out / "data").exists():
        with replacing_folder(data) as scratch:
            record(scratch, options.episodes)
    source = open_episodes(data, CHUNK_LENGTH).frames
    frames = source.take(range(len(source)))
    for name, augment in {
        "baseline": "none",
        "chromaguard": "chromaguard",
        "naive": "naive",
    }.items():
        train(frames, augment, options.steps).save(options.out / f"{name}.safetensors")
