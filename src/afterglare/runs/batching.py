"""How many queries a shared model takes in one call, and how many workers keep it busy."""

import os
import time
from contextlib import suppress
from pathlib import Path

import loky

from afterglare.errors import PolicyError
from afterglare.policies.probes import ignores_neighbours, trial
from afterglare.runs.folder import begun
from afterglare.runs.plan import Plan
from afterglare.sim.state import digest
from afterglare.storage import cache_dir, write_text

_LARGEST = 16
# A batch doubles while a call takes under so many times as long, which is 1.5 times the queries.
_SLOWER = 4 / 3
# A model that answers faster than this is not what a run waits for.
_QUICK_SECONDS = 0.02
_WORKER_BYTES = 2e9


def workers_to_fill(batch: int) -> int:
    """One batch simulates while the model answers another."""
    return min(2 * batch, _room_for_workers())


def usual_batch(plan: Plan, *runs: Path | str | None) -> int:
    """That of the first of `runs` that has one, or else what this machine was measured to suit.

    A batch's size moves an action's last bits, so a measurement is kept, and --workers has no say.
    """
    spec = plan.spec
    is_on_cpu = str(spec.hardware).startswith("cpu")
    if not (spec.shared and spec.repeatable) or plan.source.is_server or is_on_cpu:
        return 1
    if stored := next(begun(*runs), None):
        policy = stored.settings.get("policy")
        return policy.get("batch", 1) if isinstance(policy, dict) else 1
    most = min(_room_for_workers() // 2, _LARGEST)
    path = cache_dir() / "batches" / digest([spec.fingerprint, spec.hardware, most])
    with suppress(OSError, ValueError):
        return int(path.read_text())
    batch = _measured(plan, most)
    with suppress(OSError):  # The cache may be read-only.
        write_text(path, str(batch))
    return batch


def _measured(plan: Plan, most: int) -> int:
    def seconds(batch: int) -> float:
        taken = []
        for _ in range(2):  # The first call of each size is slow.
            began = time.monotonic()
            trial(plan.policy, [plan.probe] * batch)
            taken.append(time.monotonic() - began)
        return min(taken)

    batch, taken = 1, seconds(1)
    with suppress(PolicyError):  # Such as a lack of memory, or a model that takes no batches.
        while 2 * batch <= most and taken > _QUICK_SECONDS:
            before, taken = taken, seconds(2 * batch)
            if taken > _SLOWER * before or not ignores_neighbours(
                plan.policy, plan.probe, 2 * batch
            ):
                break
            batch *= 2
    return batch


def _room_for_workers() -> int:
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return max(1, min(2 * loky.cpu_count(), int(memory / _WORKER_BYTES)))
