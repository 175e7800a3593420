"""Our simulator against stock LIBERO itself, and against a published observation."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scripts import BLIND, expert_rollout, wandering

from afterglare.sim import health
from afterglare.sim.assets import ensure_assets
from afterglare.sim.gl import select_renderer
from afterglare.sim.state import View
from afterglare.sim.tasks import find_task

pytestmark = pytest.mark.slow

TRAINING_MUJOCO = "3.3.2"


@pytest.fixture(scope="module")
def stock(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stock")
    select_renderer()

    def run(task_id, episode, actions, *, pictures=False, nudge=0.0, mujoco=None):
        task = find_task(task_id)
        request, reply = folder / "request.npz", folder / "reply.npz"
        where = {"assets": str(ensure_assets()), "suite": task.suite, "index": task.index}
        np.savez(request, episode=episode, actions=actions, pictures=pictures, nudge=nudge, **where)
        private = {"LIBERO_CONFIG_PATH": str(folder), "NUMBA_CACHE_DIR": str(folder)}
        ran = subprocess.run(
            [sys.executable, Path(__file__).with_name("stock_reference.py"), request, reply],
            env=os.environ | private | ({"PYTHONPATH": str(mujoco)} if mujoco else {}),
            cwd=folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        assert ran.returncode == 0, ran.stderr
        return dict(np.load(reply))

    return run


@pytest.fixture(scope="module")
def training_mujoco(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mujoco")
    install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-compile"]
    subprocess.run([*install, "--target", folder, f"mujoco=={TRAINING_MUJOCO}"], check=True)
    return folder


def our_run(sim, episode, actions):
    sim.reset(sim.layouts.benchmark(episode))
    rows = [(sim.qpos, False, sim.observe(BLIND).proprio)]
    for action in actions:
        success = sim.step(action)
        rows.append((sim.qpos, success, sim.observe(BLIND).proprio))
    return [np.array(column) for column in zip(*rows, strict=True)]


# Later episodes of scenes with fixtures check that we follow stock's stream of fixture poses.
@pytest.mark.parametrize(
    ("task", "episode"),
    [
        ("libero_object:0", 0),
        pytest.param("libero_spatial:4", 2, marks=pytest.mark.sweep),
        pytest.param("libero_goal:3", 1, marks=pytest.mark.sweep),
        ("libero_10:2", 1),
        ("libero_90:75", 0),
    ],
)
def test_150_steps_follow_stock(simulator, stock, task, episode):
    sim, actions = simulator(task), wandering(150)
    if task == "libero_object:0":
        rollout = expert_rollout(sim)
        solution = rollout.run(rollout.start()).actions
        actions = np.vstack([solution, actions + np.array([0, 0, 0.8, 0, 0, 0, 0])])[:150]
    qpos, success, proprio = our_run(sim, episode, actions)
    theirs = stock(task, episode, actions)

    compared = len(qpos)
    if np.abs(qpos - theirs["qpos"]).max() >= 1e-5:
        nudged = stock(task, episode, actions, nudge=1e-9)
        # In free motion the nudge grows less than tenfold; a contact can multiply it at once.
        chaotic = np.abs(nudged["qpos"] - theirs["qpos"]).max(axis=1) >= 100 * 1e-9
        compared = chaotic.argmax() if chaotic.any() else compared
    error = np.abs(qpos - theirs["qpos"])[:compared].max()
    print(f"{task}: {compared - 1} steps within {error:.1e}")
    assert compared > 50
    assert error < 1e-5
    assert np.abs(proprio - theirs["proprio"])[:compared].max() < 1e-5
    assert np.array_equal(success[:compared], theirs["success"][:compared])
    assert theirs["success"].any() == (task == "libero_object:0")
    assert sim.task.instruction == theirs["instruction"]


@pytest.mark.parametrize(
    "task",
    [
        health.PICTURE_TASK,
        health.SETTLING_TASK,
        *(
            pytest.param(task, marks=pytest.mark.sweep)
            for task in ("libero_goal:3", "libero_10:0", "libero_90:75")
        ),
    ],
)
def test_exact_frames_are_those_of_the_training_mujoco(stock, training_mujoco, task):
    from afterglare.sim.simulator import Simulator

    # In fast motion, a picture taken one substep late is far off.
    actions = np.tile([1, -1, 0.5, 0, 0, 0.5, 1], (3, 1))
    theirs = stock(task, 0, actions, pictures=True, mujoco=training_mujoco)
    assert theirs["mujoco"] == TRAINING_MUJOCO
    with Simulator(find_task(task)) as sim:
        sim.reset(sim.layouts.benchmark(0))
        ours = [sim.observe(View()).images]
        for action in actions:
            sim.step(action)
            ours.append(sim.observe(View()).images)
    for camera in ("agentview", "wrist"):
        upright = theirs[camera][:, ::-1].astype(int)
        error = np.abs(np.array([images[camera] for images in ours]) - upright)
        print(f"{task} {camera}: within {error.max()}/255")
        assert error.max() <= 2

    if task == health.PICTURE_TASK:
        mean_colour = theirs["agentview"][0].mean(axis=(0, 1))
        assert mean_colour == pytest.approx(health.STOCK_MEAN_COLOUR, abs=1)
    if task == health.SETTLING_TASK:
        assert theirs["first_object"][0] == pytest.approx(health.STOCK_BOWL_POSITION, abs=1e-4)


def test_first_observation_is_the_one_that_oft_published(simulator, samples):
    published = np.load(samples / "oft-spatial-observation.npz")
    sim = simulator("libero_spatial:0")
    sim.reset(sim.layouts.benchmark(0))
    seen = sim.observe(View())
    assert seen.instruction == published["task_description"]
    assert np.abs(seen.proprio - published["state"]).max() < 1e-6
    for camera, name in {"agentview": "full_image", "wrist": "wrist_image"}.items():
        mirrored = Image.fromarray(seen.images[camera][:, ::-1])
        resized = np.asarray(mirrored.resize((224, 224), Image.Resampling.LANCZOS))
        assert np.abs(resized.astype(int) - published[name]).mean() < 3
