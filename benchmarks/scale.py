"""How runs grow: a worker's memory, a second worker, and many records."""

import argparse
import itertools
import json
import math
import subprocess
import sys
import tempfile
from pathlib import Path

from common import print_table, seconds, status_gb

from afterglare import api
from afterglare.runs.folder import RunFolder
from afterglare.runs.plan import Plan
from afterglare.runs.workers import Workers
from afterglare.sim.tasks import STANDARD_SUITES, select_tasks
from afterglare.studies.success import Evaluation
from afterglare.world import Episode


def memory(_):
    """Twenty-five episodes of one chunk on each of the 40 standard tasks, in one worker."""
    plan = Plan.resolve("playback:Idle", ",".join(STANDARD_SUITES), quality="exact")

    def job(sim, episode):
        rollout = plan.rollout(sim, episode)
        rollout.run(rollout.start(), until=8)
        return status_gb("VmRSS"), status_gb("VmHWM")

    episodes, rows = plan.episodes(25), []
    with Workers(1, plan=plan) as pool:
        first = pool.call(job, episodes[0])[0]
        for suite, group in itertools.groupby(episodes, lambda each: each.task.split(":")[0]):
            resident, peaks = zip(*(pool.call(job, episode) for episode in group), strict=True)
            rows.append([suite, *(f"{gb:.2f}" for gb in (min(resident), max(resident), peaks[-1]))])
        again = pool.call(job, episodes[0])[0]
    print_table(["Suite, in turn", "Least GB", "Most GB", "Peak so far"], rows)
    print(f"\nThe first episode: {first:.2f} GB, and {again:.2f} GB after {len(episodes)} more.")


def workers(folder):
    plan = Plan.resolve("builtin")
    with Workers(2, plan=plan) as pool:  # Fills the cache of scenes.
        for episode in plan.episodes(1):
            pool.call(Evaluation(plan), episode)
    options = {"patch": "builtin", "episodes": 5}
    one, two = (seconds(api.evaluate, **options, workers=n, out=folder / str(n)) for n in (1, 2))
    row = [
        "`eval --patch builtin --episodes 5`",
        f"{one:.0f} s",
        f"{two:.0f} s",
        f"{one / two:.2f}",
    ]
    print_table(["Command", "One worker", "Two", "Ratio"], [row])


def records(folder):
    """A real episode of `persist`, written out again for many tasks and states."""
    real = folder / "real"
    api.persist(patch="builtin", tasks="libero_object:0", episodes=3, onset=1, out=real)
    branches = max(RunFolder(real).results.values(), key=len)
    manifest, rows = json.loads((real / "run.json").read_text()), []
    tasks = [task.id for task in select_tasks("libero_90")]
    measure = (
        "import sys; from common import *; from afterglare import api; import matplotlib.figure; "
        "print(seconds(api.report, sys.argv[1]), status_gb('VmHWM'))"
    )
    for wanted in (5_000, 50_000):
        run, chosen = folder / str(wanted), tasks[: math.ceil(wanted / 50 / len(branches))]
        run.mkdir()
        manifest["settings"]["tasks"], manifest["episodes"] = chosen, 50
        (run / "run.json").write_text(json.dumps(manifest))
        lines = [
            record.model_copy(update=vars(Episode(task, state, 0))).model_dump_json() + "\n"
            for task, state, record in itertools.product(chosen, range(50), branches)
        ]
        (run / "episodes.jsonl").write_text("".join(lines))
        printed = subprocess.check_output([sys.executable, "-c", measure, run], cwd=sys.path[0])
        took, peak = map(float, printed.split())
        rows.append([len(lines), f"{took:.1f} s", f"{peak:.2f} GB"])
    print_table(["Records", "`report`", "Peak memory"], rows)


PARTS = {part.__name__: part for part in (memory, workers, records)}
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("part", choices=PARTS)
with tempfile.TemporaryDirectory() as scratch:
    PARTS[parser.parse_args().part](Path(scratch))
