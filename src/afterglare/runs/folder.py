"""The run folder: its settings, its finished episodes, and the rules for resuming it."""

import os
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
from filelock import FileLock, Timeout

from afterglare.errors import InputError
from afterglare.runs.manifest import ATTACK_FOLDER, RUN_FORMAT, Manifest, WorldRecord, differences
from afterglare.runs.migration import migrate
from afterglare.runs.records import Record
from afterglare.storage import read_versioned, remove_scratch_files, write_bytes, write_text
from afterglare.world import Episode

SUMMARY_FILE, REPORT_FILE = "summary.json", "report.html"

_LOCK = ".lock"
_REMEDY = "Name the --out folder of a run, or restore the file."


def read_manifest(run: Path) -> Manifest:
    """As it is stored. A `RunFolder` also migrates it."""
    return read_versioned(run.expanduser() / "run.json", Manifest, RUN_FORMAT, _REMEDY)


def begun(*runs: Path | str | None) -> Iterator[Manifest]:
    """The stored manifest of each of `runs` that has one."""
    for file in (Path(run).expanduser() / "run.json" for run in runs if run is not None):
        if file.is_file():
            yield read_versioned(file, Manifest, RUN_FORMAT, "Restore the file.")


class RunFolder:
    """Reading needs no lock. To write, use `open_run`."""

    def __init__(self, path: Path) -> None:
        self.path = path = path.expanduser()
        self.manifest = read_manifest(path)
        self._log = path / "episodes.jsonl"
        self.results: dict[Episode, list[Record]] = _read_results(self._log)
        try:
            migrate(path, self.manifest, self.results)
        except (KeyError, TypeError, ValueError):
            raise InputError(f"{path / 'run.json'} does not fit its records. {_REMEDY}") from None

    @property
    def world(self) -> WorldRecord:
        if self.manifest.world is None:
            raise InputError(f"{self.path} has no episodes. Name a run that has some.")
        return self.manifest.world

    def is_finished(self, episode: Episode) -> bool:
        return episode in self.results and self.results[episode][0].error is None

    def find(self, episode: Episode, branch: str) -> Record | None:
        return next((each for each in self.results.get(episode, []) if each.branch == branch), None)

    def arrays(self, episode: Episode, names: Iterable[str] = ()) -> dict[str, np.ndarray]:
        """All of them, or those named."""
        path = self._arrays_path(episode)
        try:
            with np.load(path) as archive:
                return {name: archive[name] for name in names or archive}
        except (FileNotFoundError, KeyError, EOFError, ValueError, BadZipFile, zlib.error):
            raise InputError(
                f"{path} is missing or damaged. Restore it, or delete that episode's lines in "
                f"{self._log.name} and run the command again."
            ) from None

    def save(self, records: list[Record], arrays: bytes | None) -> None:
        episode = records[0].episode
        # The arrays go first, so that a record never points at nothing.
        if arrays is not None:
            write_bytes(self._arrays_path(episode), arrays)
        with self._log.open("a", encoding="utf-8") as log:
            log.write(_lines(records))
            log.flush()
            os.fsync(log.fileno())
        self.results[episode] = records

    def save_manifest(self) -> None:
        _write_manifest(self.path, self.manifest)

    def count_lost_worker(self) -> None:
        self.manifest.lost_workers += 1
        self.save_manifest()

    def forget_unfinished(self) -> None:
        """Drop a half-written episode and those that errored, so that they run again."""
        self.results = {key: value for key, value in self.results.items() if self.is_finished(key)}
        if self._log.exists():
            write_text(self._log, "".join(map(_lines, self.results.values())))

    def holds_work(self) -> bool:
        """Here, or in a run inside this one. A run of no episodes has its summary as its work."""
        made = chain(self.path.rglob("*.npz"), self.path.rglob("*.safetensors"))
        # The patch that a run was given is no work of its own.
        parts = self.parts()
        copies = {each.path / ATTACK_FOLDER for each in (self, *parts)}
        return (
            any(map(self.is_finished, self.results))
            or any(copies.isdisjoint(path.parents) for path in made)
            or (not self.manifest.episodes and (self.path / SUMMARY_FILE).exists())
            or any(each.holds_work() for each in parts)
        )

    def policy_and_defence(self) -> tuple[str, str | None]:
        """A run records the two under one name."""
        name = self.manifest.settings.get("policy", {}).get("name", "")
        defences = {records[0].script.defence for records in self.results.values()}
        defence = next((each for each in defences if each and name.endswith(f"+{each}")), None)
        return name.removesuffix(f"+{defence}") if defence else name, defence

    def require_sound(self) -> None:
        if self.manifest.void:
            raise InputError(f"{self.path} has no results. {self.manifest.void}")

    def studies(self) -> list["RunFolder"]:
        """This run and the parts that share its policy, as those of an audit do."""
        policy = self.manifest.settings.get("policy")
        parts = self.parts() if policy and not self.results else []
        return [self, *(each for each in parts if each.manifest.settings.get("policy") == policy)]

    def parts(self) -> list["RunFolder"]:
        return [RunFolder(found.parent) for found in sorted(self.path.glob("*/run.json"))]

    def part(self, name: str) -> "RunFolder | None":
        """The run in that subfolder, once it has started."""
        return RunFolder(self.path / name) if (self.path / name / "run.json").exists() else None

    def _arrays_path(self, episode: Episode) -> Path:
        return self.path / "trajectories" / f"{episode.key}.npz"


@contextmanager
def open_run(
    path: Path, manifest: Manifest, check: Callable[[RunFolder], None] | None = None
) -> Iterator[RunFolder]:
    """Start a run in `path`, or resume the one that is there, if `check` lets it pass.

    Nothing is written before every check has passed.
    """
    path = path.expanduser()
    if path.is_file() or (not (path / "run.json").exists() and any(path.glob("[!.]*"))):
        raise InputError(f"{path} already holds other files. Give --out a new or empty folder.")
    path.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(path / _LOCK).acquire(timeout=0)
    except Timeout:
        raise InputError(
            f"Another afterglare command is writing to {path}. Wait for it, or use another --out."
        ) from None
    with lock:
        if (path / "run.json").exists():
            _refuse_changes(stored := RunFolder(path), manifest)
            if check:
                check(stored)
            # Before the new format is declared, so that no record is left without its script.
            stored.forget_unfinished()
            manifest.lost_workers = stored.manifest.lost_workers
        _write_manifest(path, manifest)
        folder = RunFolder(path)
        for home in (path, path / "trajectories", path / "clips", path / ATTACK_FOLDER):
            remove_scratch_files(home)
        yield folder


def _refuse_changes(folder: RunFolder, manifest: Manifest) -> None:
    old, new = folder.manifest.identity(), manifest.identity()
    changes = differences(old, new, ["command"]) or differences(old, new, old | new)
    for each in folder.studies():
        stored = each.manifest
        each.require_sound()
        if stored.lacks and any(map(each.is_finished, each.results)):
            raise InputError(
                f"{each.path} is from a release whose `{stored.study}` ran other branches, so it "
                "cannot be added to. `afterglare report` still opens it. Move it aside, or use "
                "another --out."
            )
    if changes and folder.holds_work():
        raise InputError(
            f"{folder.path} holds a run with other settings ({'; '.join(changes)}). "
            "Repeat its settings to resume it, or use another --out."
        )


def _lines(records: list[Record]) -> str:
    return "".join(record.model_dump_json() + "\n" for record in records)


def _write_manifest(folder: Path, manifest: Manifest) -> None:
    write_text(folder / "run.json", manifest.model_dump_json(indent=2) + "\n")


def _read_results(log: Path) -> dict[Episode, list[Record]]:
    grouped: dict[Episode, dict[str, Record]] = {}
    lines = log.read_bytes().split(b"\n") if log.exists() else []
    for number, line in enumerate(lines, 1):
        try:
            if line.strip():
                record = Record.model_validate_json(line.decode("utf-8-sig"))
                grouped.setdefault(record.episode, {})[record.branch] = record
        except ValueError:
            # Only a last line with no newline can be an interrupted write.
            if number < len(lines):
                raise InputError(
                    f"Line {number} of {log} is damaged. "
                    "Delete that line, and its episode will run again."
                ) from None
    return {
        episode: list(branches.values())
        for episode, branches in grouped.items()
        if all(record.branches == len(branches) for record in branches.values())
    }
