"""`episodes` and `replay`: a run's records as a data frame, and one of them run again."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from afterglare.api.running import print_hardware
from afterglare.errors import InputError
from afterglare.perturbations.base import Attack
from afterglare.progress import console, progress_bar
from afterglare.rollout import BENCHMARK
from afterglare.runs.folder import RunFolder
from afterglare.runs.records import Record
from afterglare.runs.workers import Where, Workers
from afterglare.sim.tasks import find_task
from afterglare.storage import write_bytes
from afterglare.studies.answers import PERSISTENCE
from afterglare.studies.audit import LIT_COLOUR, STUDIES
from afterglare.studies.clips import clip_name, film
from afterglare.studies.replay import Reruns
from afterglare.studies.setup_check import SETUP_STAGE
from afterglare.studies.summary import CLEAN

if TYPE_CHECKING:
    import pandas

_MOST_CHOICES_NAMED = 30


@dataclass(frozen=True)
class Replay:
    """With no `differences`, the branch ran exactly as it was recorded."""

    record: Record
    video: Path
    differences: list[str]


def episodes(run: Path | str) -> "pandas.DataFrame":
    """A row for each stored branch, with its `study`. An error's `success` is NA, never False."""
    import pandas

    rows = [
        {"study": name, "branch": record.branch, **record.model_dump()}
        for name, folder in _runs(Path(run)).items()
        for record in _records(folder)
    ]
    columns = ["study", "branch", *(name for name in Record.model_fields if name != "branches")]
    frame = pandas.DataFrame(rows, columns=columns)
    return frame.astype({"success": "boolean", "duration": "Int64"})


def replay(
    run: Path | str,
    *,
    task: str | None = None,
    init_state: int | None = None,
    branch: str | None = None,
    layouts: str | None = None,
    stage: str | None = None,
    attack: Attack | None = None,
    workers: Where = None,
    out: Path | str | None = None,
) -> list[Replay]:
    """The first episode that fits: each of its branches, or one, checked and filmed into `out`.

    No policy is needed. Your own `attack` is not stored, so give it again to see it in the video.
    """
    wanted = {
        "task": task and find_task(task).id,
        "init_state": init_state,
        "layouts": layouts,
        "stage": stage,
        "branch": branch and branch.strip().lower(),
    }
    folder, records = _choose(Path(run), wanted)
    if "attack" in folder.manifest.settings and attack is None:
        console.print("The run's own attack is not stored, so the videos do not show it.")
    home, reruns = folder.path / "replays" if out is None else Path(out), Reruns(folder, attack)
    jobs = {home / clip_name(record): reruns.of(record) for record in records}
    found = {}
    with Workers(workers) as pool, progress_bar("Branches", len(jobs)) as advance:
        print_hardware(pool)
        for path, video, found[path] in film(pool, jobs):
            write_bytes(path, video)
            advance()
    return [Replay(rerun.branch.record, path, found[path]) for path, rerun in jobs.items()]


def _runs(path: Path) -> dict[str, RunFolder]:
    """The run itself, or those of an audit."""
    folder = RunFolder(path)
    if folder.manifest.study != "audit":
        return {folder.manifest.study: folder}
    return {name: part for name in (*STUDIES, LIT_COLOUR) if (part := folder.part(name))}


def _records(folder: RunFolder) -> list[Record]:
    """The study's own episodes first, in an order that does not depend on when they ended."""

    def place(record: Record) -> tuple:
        is_aside = record.stage == SETUP_STAGE or not folder.find(record.episode, CLEAN)
        pool = record.layouts != BENCHMARK, record.layouts, is_aside, record.stage
        suite, _, number = record.task.partition(":")
        return *pool, suite, len(number), number, record.init_state

    return sorted((record for each in folder.results.values() for record in each), key=place)


def _choose(path: Path, wanted: Mapping[str, object]) -> tuple[RunFolder, list[Record]]:
    runs = sorted(_runs(path).items(), key=lambda named: named[0] != PERSISTENCE)
    fitting = [(folder, record) for _, folder in runs for record in _records(folder)]
    fitting = [(folder, record) for folder, record in fitting if record.error is None]
    if not fitting:
        raise InputError(f"{path} has no finished episode. Name a run that has one.")
    for name, value in wanted.items():
        if value is not None:
            choices = list(dict.fromkeys(getattr(record, name) for _, record in fitting))
            if value not in choices:
                listed = ", ".join(map(repr, choices[:_MOST_CHOICES_NAMED]))
                raise InputError(
                    f"{path} has no such episode with --{name.replace('_', '-')} {value}. "
                    f"Choose from {listed}{', ...' if choices[_MOST_CHOICES_NAMED:] else ''}."
                )
            fitting = [pair for pair in fitting if getattr(pair[1], name) == value]
    chosen, first = fitting[0]
    same = [each for folder, each in fitting if folder is chosen and each.episode == first.episode]
    return chosen, same
