"""The run folder: its settings, its finished episodes, and the rules for resuming it."""

import importlib.metadata
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout
from pydantic import BaseModel

from afterglare.errors import InputError
from afterglare.rollout import Episode
from afterglare.runs.records import Record
from afterglare.storage import check_format, remove_scratch_files, write_bytes, write_text

RUN_FORMAT = 1

RESULT_LIBRARIES = ("mujoco", "robosuite", "hf-libero", "torch")
_LOCK = ".lock"


class Manifest(BaseModel):
    """run.json. A run resumes only under equal `study`, `settings` and `environment`."""

    format: int = RUN_FORMAT
    afterglare: str
    study: str
    episodes: int
    settings: dict[str, Any]
    environment: dict[str, str]
    # What the user typed for files. They may move, so their hashes are compared instead.
    sources: dict[str, str] = {}
    # Choices that change no episode, so a run may resume under others.
    analysis: dict[str, Any] = {}

    def identity(self) -> dict[str, Any]:
        return _flatten({"command": self.study, **self.settings, **self.environment})


def new_manifest(
    study: str, episodes: int, settings: dict[str, Any], renderer: str | None, **sources: str
) -> Manifest:
    version = importlib.metadata.version
    environment = {library: version(library) for library in RESULT_LIBRARIES}
    return Manifest(
        afterglare=version("afterglare"),
        study=study,
        episodes=episodes,
        settings=json.loads(json.dumps(settings)),
        environment=environment | ({"renderer": renderer} if renderer else {}),
        sources=sources,
    )


class RunFolder:
    """Reading needs no lock. To write, use `open_run`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.manifest = _read_manifest(path / "run.json")
        self._log = path / "episodes.jsonl"
        self.results: dict[Episode, list[Record]] = _read_results(self._log)

    def is_finished(self, episode: Episode) -> bool:
        return episode in self.results and self.results[episode][0].error is None

    def arrays(self, episode: Episode) -> dict[str, np.ndarray]:
        with np.load(self._arrays_path(episode)) as archive:
            return dict(archive)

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

    def forget_unfinished(self) -> None:
        """Drop a half-written episode and those that errored, so that they run again."""
        self.results = {key: value for key, value in self.results.items() if self.is_finished(key)}
        if self._log.exists():
            write_text(self._log, "".join(map(_lines, self.results.values())))

    def holds_work(self) -> bool:
        return any(map(self.is_finished, self.results)) or any(self.path.rglob("*.safetensors"))

    def _arrays_path(self, episode: Episode) -> Path:
        return self.path / "trajectories" / f"{episode.key}.npz"


@contextmanager
def open_run(path: Path, manifest: Manifest) -> Iterator[RunFolder]:
    """Start a run in `path`, or resume the one that is there."""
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
            _refuse_changes(RunFolder(path), manifest)
        _write_manifest(path, manifest)
        folder = RunFolder(path)
        folder.forget_unfinished()
        for home in (path, path / "trajectories", path / "clips"):
            remove_scratch_files(home)
        yield folder


def _refuse_changes(folder: RunFolder, manifest: Manifest) -> None:
    old, new = folder.manifest.identity(), manifest.identity()
    names = ["command"] if old["command"] != new["command"] else list(old | new)
    changes = [
        f"{name} was {old.get(name)}, now {new.get(name)}"
        for name in names
        if old.get(name) != new.get(name)
    ]
    if changes and folder.holds_work():
        raise InputError(
            f"{folder.path} holds a run with other settings ({'; '.join(changes)}). "
            "Repeat its settings to resume it, or use another --out."
        )


def _flatten(nested: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in nested.items():
        is_group = isinstance(value, dict)
        flat |= _flatten(value, f"{prefix}{name}.") if is_group else {prefix + name: value}
    return flat


def _lines(records: list[Record]) -> str:
    return "".join(record.model_dump_json() + "\n" for record in records)


def _write_manifest(folder: Path, manifest: Manifest) -> None:
    write_text(folder / "run.json", manifest.model_dump_json(indent=2) + "\n")


def _read_manifest(path: Path) -> Manifest:
    if not path.is_file():
        raise InputError(f"{path.parent} has no run.json. Name the --out folder of a run.")
    try:
        stored = json.loads(path.read_bytes())
        check_format(path, stored["format"], RUN_FORMAT)
        return Manifest.model_validate(stored)
    except (ValueError, KeyError, TypeError):
        raise InputError(
            f"{path} is damaged or is not afterglare's. Restore it, or use another folder."
        ) from None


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
