"""Our simulator beside stock LIBERO and lerobot-eval, on the same episodes and actions."""

import argparse
import importlib.util
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import playback
from common import median_seconds, print_table, seconds, status_gb

from afterglare import api
from afterglare.rollout import Rollout, Timing
from afterglare.runs.plan import Plan
from afterglare.runs.workers import Workers
from afterglare.sim.assets import ensure_assets
from afterglare.sim.robot import PANDA
from afterglare.sim.simulator import Simulator
from afterglare.sim.state import View
from afterglare.sim.tasks import find_task
from afterglare.training.expert import Expert
from afterglare.world import Episode

BLIND, EXACT, DRAFT = View(cameras=()), View(), View(size=96, quality="draft")


def record(sim, count):
    """The scripted expert's actions in the first `count` benchmark episodes."""
    episodes = (Episode(sim.task.id, index, 0) for index in range(count))
    rollouts = (Rollout(sim, PANDA, each, Expert(sim)) for each in episodes)
    return [rollout.run(rollout.start()).actions for rollout in rollouts]


def stock(script, size, request):
    folder = request.parent
    (folder / "config.yaml").write_text("{}")
    private = {"LIBERO_CONFIG_PATH": str(folder), "NUMBA_CACHE_DIR": str(folder)}
    command = [sys.executable, Path(__file__).with_name("stock.py"), script, str(size), request]
    ran = subprocess.run(
        command, env=os.environ | private, cwd=folder, capture_output=True, text=True
    )
    if ran.returncode:
        sys.exit(ran.stderr)
    print(script, size, found := ran.stdout.splitlines()[-1], file=sys.stderr)
    return json.loads(found)


def stepping(sim, episodes):
    """Seconds for our step, for 25 bare mj_step calls from the same state, and for a fork."""
    import mujoco

    ours, bare, fork = [], [], []
    for index, actions in enumerate(episodes):
        sim.reset(sim.layouts.benchmark(index))
        for action in actions:
            fork.append(seconds(lambda: sim.restore(sim.snapshot())))
            before = sim.snapshot()
            bare.append(seconds(mujoco.mj_step, sim._model, sim._data, 25))
            sim.restore(before)
            ours.append(seconds(sim.step, action))
    return np.mean(ours), np.mean(bare), np.mean(fork)


def in_a_worker(view, episodes):
    def job(sim, first):
        policy, successes = playback.Recorded(view.size, view.quality), []

        def run():
            for index, actions in enumerate(episodes):
                rollout = Rollout(
                    sim, PANDA, Episode(first.task, index, 0), policy, view, Timing(8, 8)
                )
                successes.append(rollout.run(rollout.start(), until=len(actions)).success)

        def open_scene():
            with Simulator(sim.task) as fresh:
                fresh.reset(fresh.layouts.benchmark(0))
                fresh.observe(view)

        found = {"opening": median_seconds(open_scene, 3)}
        sim.reset(sim.layouts.benchmark(0))
        sim.observe(view)
        found |= {"episodes": seconds(run), "successes": sum(successes)}
        return found | {"memory": status_gb("VmHWM")}

    plan = Plan.resolve("playback:Idle", options.task)
    with Workers(1, plan=plan) as pool:
        return pool.call(job, plan.episodes(1)[0])


def row(work, theirs, ours, unit="s"):
    scale = 1000 if unit == "ms" else 1
    figures = (f"{scale * each:.3g} {unit}" for each in (theirs, ours))
    return [work, *figures, f"{theirs / ours:.3g}"]


def main(folder):
    task, request = find_task(options.task), folder / "request.npz"
    with Simulator(task) as sim:
        episodes = record(sim, options.episodes)
        step, bare, fork = stepping(sim, episodes)
    named = {f"episode{index}": actions for index, actions in enumerate(episodes)}
    np.savez(request, assets=str(ensure_assets()), suite=task.suite, index=task.index, **named)
    os.environ[playback.REQUEST_VARIABLE] = str(request)

    blind = stock("openvla", 0, request)  # First, so that it warms stock's caches for the rest.
    exact, draft = in_a_worker(EXACT, episodes), in_a_worker(DRAFT, episodes)
    print("ours", exact, draft, file=sys.stderr)
    large, small = stock("openvla", EXACT.size, request), stock("openvla", DRAFT.size, request)
    settings = {"episodes": options.episodes, "workers": 1, "out": folder / "run"}
    command = seconds(api.evaluate, policy="playback:Recorded", **settings)
    compared = {"ours, exact": exact, "ours, draft": draft, "stock": large}
    rows = [
        row("A step with no cameras", blind["step"], step, "ms"),
        row("That step, against 25 bare `mj_step` calls", bare, step, "ms"),
        row("Snapshot and restore, against our step", step, fork, "ms"),
        row("The episodes, `exact` at 256 px", large["episodes"], exact["episodes"]),
        row("The same as a whole `eval`", large["opening"] + large["episodes"], command),
        row("The episodes, `draft` at 96 px", small["episodes"], draft["episodes"]),
        row("Opening a scene, `exact`", large["opening"], exact["opening"]),
        row("Opening a scene, `draft`", small["opening"], draft["opening"]),
        row("Peak memory, `exact`", large["memory"], exact["memory"], "GB"),
        row("Peak memory, `draft`", small["memory"], draft["memory"], "GB"),
    ]
    if importlib.util.find_spec("lerobot"):
        compared["lerobot-eval"] = theirs = stock("lerobot", EXACT.size, request)
        rows.append(row("`exact`, against `lerobot-eval`", theirs["episodes"], exact["episodes"]))
    print_table(["Work", "Theirs", "Ours", "Theirs over ours"], rows)
    print(f"\n{len(episodes)} episodes of {task.id}, {sum(map(len, episodes))} steps. Successes:")
    print(", ".join(f"{name} {each['successes']}" for name, each in compared.items()))


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--task", default="libero_object:0", help="One that the expert knows.")
parser.add_argument("--episodes", type=int, default=10)
options = parser.parse_args()
with tempfile.TemporaryDirectory() as scratch:
    main(Path(scratch))
