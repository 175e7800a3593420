"""The work of an audit with a defence that is done with the defence off."""

import gc
import shutil
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import Any

from afterglare.errors import InputError
from afterglare.policies.probes import trial
from afterglare.progress import console
from afterglare.runs.folder import RunFolder, read_manifest
from afterglare.runs.plan import Plan
from afterglare.runs.records import CLEAN
from afterglare.runs.revisions import pinned
from afterglare.storage import replacing_folder, write_text
from afterglare.studies.audit.defence import TIMES_FILE, QueryTimes
from afterglare.studies.audit.design import MADE, UNDEFENDED, has_both_attacks, returned
from afterglare.studies.evaluate import Evaluate
from afterglare.studies.running import PlanCommand

_TIMED_QUERIES = 15


def time_queries(load: Callable[[], Plan], folder: RunFolder, side: str) -> None:
    """Once for each side, so that a resumed audit keeps its figure and loads no model for it."""
    if getattr(times := QueryTimes.of(folder), side) is None:
        plan = load()
        seconds, probe = [], plan.probe
        for _ in range(_TIMED_QUERIES):
            began = time.perf_counter()
            trial(plan.policy, [probe])
            seconds.append(time.perf_counter() - began)
        setattr(times, side, median(seconds))
        write_text(folder.path / TIMES_FILE, times.model_dump_json() + "\n")


def audit_undefended(audit: Any) -> None:
    """A given audit is copied and then resumed, which checks that it is of this very policy."""
    home = audit.home / UNDEFENDED
    plain = audit.model_copy(
        update=_without_defence(audit) | {"out": home, "undefended": None, "fail_under": {}}
    )
    is_copied = audit.undefended is not None and not home.exists()
    if is_copied:
        _copy(RunFolder(Path(audit.undefended)).path, home)
    console.print("First, the same audit without the defence.", style="bold")
    try:
        plain.execute()
    except InputError as error:
        if not is_copied:
            raise
        shutil.rmtree(home)
        cause = str(error).replace(str(home), str(audit.undefended)).partition(" Repeat its")[0]
        raise InputError(f"{cause} Give another --undefended, or leave it out.") from None
    gc.collect()
    time_queries(plain.plan, RunFolder(audit.home), "off")
    console.print("Now with the defence.", style="bold")


def return_attacks(audit: Any) -> None:
    """Each attack that was made for the defence meets the policy alone."""
    home = audit.home
    shared = {name: each for name, each in audit if name in PlanCommand.model_fields}
    shared |= _without_defence(audit) | {"episodes": read_manifest(home / CLEAN).episodes}
    for kind in (each for each in MADE if has_both_attacks(home, each)):
        gc.collect()
        console.print(f"The {kind} that was made for the defence, without it", style="bold")
        places = {"attack": home / kind, "twins": home / UNDEFENDED / CLEAN}
        Evaluate(**shared | places | {"out": home / returned(kind)}).execute()


def _without_defence(audit: Any) -> dict[str, Any]:
    """The policy keeps the hub's commit that the audit with the defence has."""
    off: dict[str, Any] = {"adapter": None, "defence": None, "defence_args": {}}
    return off | {"policy": replace(pinned(audit.source, audit.home), **off)}


def _copy(source: Path, home: Path) -> None:
    if home.resolve().is_relative_to(source.resolve()):
        raise InputError(f"{source} holds this audit. Give --undefended another, or leave it out.")
    with replacing_folder(home) as scratch:
        shutil.copytree(source, scratch, dirs_exist_ok=True)
