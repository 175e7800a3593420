"""What an answer costs, today and at earlier commits, measured in one run: docs/performance.md."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def afterglare(line):
    from afterglare.cli import main

    sys.argv = ["afterglare", *line.split()]
    with suppress(SystemExit):
        main()


def queries():
    from stand_ins import CALLS

    options = "--patch builtin --episodes 2 --calibration-episodes 1"
    afterglare(f"persist --policy stand_ins:Counted {options} --out run")
    rows = json.loads(Path("run/summary.json").read_text())["recovery"]
    table = [[rate["successes"] for rate in row["rates"].values()] for row in rows]
    return {"Queries": sum(each[2] for each in CALLS), "Recoveries in the paper's table": table}


def batches():
    from stand_ins import CALLS

    found, settings = {}, {"default": "", "8": "--workers 8", "16": "--workers 16"}
    for name, workers in settings.items():
        CALLS.clear()
        options = f"--tasks colour_invariant:0 --episodes 32 {workers and '--inference-batch 8'}"
        afterglare(f"eval --policy stand_ins:Sleeping {options} {workers} --out {name}")
        slots = json.loads(Path(name, "run.json").read_text())["settings"]["policy"]["batch"]
        # Up to the last episode's end. The checks after it ask about one episode at a time.
        calls = CALLS[: until_asked(CALLS, 800)]
        busy, span = sum(end - began for began, end, _ in calls), calls[-1][1] - calls[0][0]
        filled = f"{800 / len(calls):.1f} of {slots} slots"
        found[f"{name} workers"] = f"{filled}, busy {busy / span:.0%}, {800 / span:.1f} a second"
    return found


def until_asked(calls, count):
    total = 0
    return next(at + 1 for at, each in enumerate(calls) if (total := total + each[2]) >= count)


def threads():
    from afterglare import clock

    found = {}
    for busy in (0, 2):
        with ExitStack() as stack:
            for _ in range(busy):
                stack.callback(subprocess.Popen([sys.executable, "-c", "while True: pass"]).kill)
            clock.seconds.clear()
            afterglare(f"patch --tasks libero_object:0 --episodes 1 --steps 60 --out {busy}")
        found[f"A step beside {busy} busy processes"] = (
            f"{clock.seconds[clock.GRADIENTS] / 60:.2f} s"
        )
    return found


def measured(part, commit):
    """In a process of its own, which imports that commit's source."""
    with tempfile.TemporaryDirectory() as home:
        if commit:
            archive = subprocess.check_output(["git", "archive", commit, "src"], cwd=ROOT)
            subprocess.run(["tar", "x", "-C", home], input=archive, check=True)
        paths = Path(home if commit else ROOT, "src"), ROOT / "benchmarks"
        variables = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, paths))}
        line = [sys.executable, __file__, part, "--into", "found.json"]
        subprocess.run(line, cwd=home, env=variables, stdout=sys.stderr, check=True)
        return json.loads(Path(home, "found.json").read_text())


PARTS = {part.__name__: part for part in (queries, batches, threads)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=PARTS)
    parser.add_argument("--against", nargs="*", default=["2dc10d7"], metavar="COMMIT")
    parser.add_argument("--into", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.into:
        options.into.write_text(json.dumps(PARTS[options.part]()))
    else:
        from common import print_table

        found = {each or "Today": measured(options.part, each) for each in [*options.against, None]}
        rows = [[name, *(each[name] for each in found.values())] for name in found["Today"]]
        print_table(["", *found], rows)
