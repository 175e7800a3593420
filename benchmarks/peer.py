"""vla-eval's own harness beside `afterglare eval`, on the same server and episodes.

Each is timed as a whole command, in seconds of all its processes. The server is not counted.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from common import print_table

from afterglare.sim.assets import ensure_assets
from afterglare.sim.gl import select_renderer

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import policy_servers

SUITE, CHUNK = "libero_object", 8
WISHES = {"send_wrist_image": True, "send_state": True, "env_seed": 0, "quat_no_antipodal": True}
HARNESS = """
import asyncio, json, os, sys
import libero.libero
from robosuite.utils.binding_utils import MjSim
from vla_eval.orchestrator import Orchestrator

libero.libero._assets_path_cache = sys.argv[1]
libero.libero.get_libero_path = libero.libero.get_default_path_dict().get
# Its own image has MuJoCo 3.2.3, which draws every texture so.
build = MjSim.from_xml_string
MjSim.from_xml_string = lambda xml: build(xml.replace("<texture ", '<texture colorspace="linear" '))
asyncio.run(Orchestrator(json.loads(sys.argv[2])).run())
os._exit(0)
"""


def circling(seen):
    """A model that costs nothing. The hand circles above the objects until the step limit."""
    x, y, z = seen["states"][:3] - [-0.1, 0, 0.25]
    requests.append(seen)
    outwards = 0.1 / np.hypot(x, y) - 1
    action = [outwards * x - y, outwards * y + x, -z, 0, 0, 0, -1]
    return {"actions": np.tile(np.clip(2 * np.array(action), -1, 1), (CHUNK, 1))}


def timed(command, folder, **variables):
    """Its seconds, and what the model saw."""

    def used():
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    requests.clear()
    before = used()
    subprocess.run(command, env=os.environ | variables, cwd=folder, check=True, stdout=sys.stderr)
    return used() - before, list(requests)


def harness(address, folder, episodes):
    benchmark = {
        "benchmark": "vla_eval.benchmarks.libero.benchmark:LIBEROBenchmark",
        "params": {"suite": SUITE},
        "max_tasks": 1,
        "episodes_per_task": episodes,
    }
    config = json.dumps({"server": {"url": address}, "benchmarks": [benchmark]})
    (folder / "config.yaml").write_text("{}")
    own = {"LIBERO_CONFIG_PATH": str(folder), "NUMBA_CACHE_DIR": str(folder)}
    return timed([sys.executable, "-c", HARNESS, ensure_assets(), config], folder, **own)


def ours(address, folder, episodes):
    given = f"--policy {address} --tasks {SUITE}:0 --episodes {episodes} --workers 1".split()
    return timed([Path(sys.executable).with_name("afterglare"), "eval", *given], folder)


def picture_gaps(theirs, ours):
    """Each of their pictures against ours of the nearest state: the mean gap, in levels of 255."""
    states = np.array([each["states"] for each in ours])
    for seen in theirs:
        gaps = np.abs(states - seen["states"]).max(axis=1)
        # Two episodes may share the arm's path, and differ in their objects.
        alike = [ours[at]["images"] for at in np.flatnonzero(gaps <= gaps.min() + 1e-4)]
        yield min(
            np.mean(
                [np.abs(image - each[name].astype(int)) for name, image in seen["images"].items()]
            )
            for each in alike
        )


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--episodes", type=int, default=10)
count, requests = parser.parse_args().episodes, []
select_renderer()
with (
    tempfile.TemporaryDirectory() as scratch,
    policy_servers.vla_eval(circling, CHUNK, **WISHES) as server,
):
    found = {run: run(server, Path(scratch), count) for run in (harness, ours)}
rows = [
    [name, f"{seconds:.0f}", f"{3600 * count / seconds:.0f}", len(seen)]
    for name, (seconds, seen) in zip(["vla-eval", "afterglare"], found.values(), strict=True)
]
print_table(["Harness", "Seconds of one core", "Episodes a core-hour", "Calls of the model"], rows)
gaps = list(picture_gaps(found[harness][1], found[ours][1]))
print(f"\nRatio {found[harness][0] / found[ours][0]:.1f}. ", end="")
print(f"The pictures differ by {np.mean(gaps):.2f} levels, and by {max(gaps):.2f} at most.")
