"""What the benchmarks share: timing, memory, and a table to paste into docs/performance.md."""

import os
import platform
import statistics
import time
from pathlib import Path


def seconds(work, *arguments, **options):
    began = time.perf_counter()
    work(*arguments, **options)
    return time.perf_counter() - began


def median_seconds(work, repeats=5):
    return statistics.median(seconds(work) for _ in range(repeats))


def status_gb(field):
    """Such as VmRSS or VmHWM."""
    rows = dict(line.split(":") for line in Path("/proc/self/status").read_text().splitlines())
    return int(rows[field].split()[0]) * 1024 / 1e9


def print_table(header, rows):
    from llvmlite.binding import get_host_cpu_name

    from afterglare.sim.gl import select_renderer

    machine = f"{os.cpu_count()} cores of {get_host_cpu_name()}, {select_renderer()}"
    print(f"\n{machine}, Python {platform.python_version()}\n")
    for row in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(map(str, row)), "|", flush=True)
