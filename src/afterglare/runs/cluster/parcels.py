"""The files that a node may lack: the assets, the policy and a user's modules."""

import functools
import os
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from filelock import FileLock

from afterglare.policies.checkpoints import ADAPTER_FILES, MERGED_LORA, POLICY_FILE
from afterglare.policies.defence import defence_folder, stored_kind
from afterglare.policies.loading import (
    SHIPPED,
    SMOLVLA,
    builtin_folder,
    checkpoint_of,
    is_checkpoint,
)
from afterglare.policies.source import PolicySource
from afterglare.sim.assets import Hashes, wrong_files
from afterglare.sim.state import digest
from afterglare.storage import cache_dir, file_sha256, replacing

# As a parcel's `variable`: its folder holds a module.
IMPORTED = "sys.path"


@dataclass(frozen=True)
class Parcel:
    """Files in a `folder` of the driver's. A node names its own folder of them in `variable`."""

    folder: Path
    files: Hashes
    variable: str | None = None

    @classmethod
    def of(cls, folder: Path, names: Iterable[str], variable: str | None = None) -> Self:
        folder = folder.expanduser().resolve()
        hashes = {n: _hash(folder / n, (folder / n).stat().st_mtime_ns) for n in sorted(names)}
        return cls(folder, hashes, variable)

    @property
    def copy(self) -> Path:
        """It keeps the last names of the folder, from which a checkpoint's recipe may be read."""
        return cache_dir().joinpath("cluster", digest(self.files), *self.folder.parts[1:][-3:])

    @property
    def place(self) -> str:
        return str(self.copy if self.copy.exists() else self.folder)

    def fetch(self, read: Callable[[Path, int], bytes]) -> None:
        """`read` gives a file's next bytes from an offset. A node's actors take turns."""
        if self.copy.exists() or wrong_files(self.folder, self.files):
            self.copy.mkdir(parents=True, exist_ok=True)
            with FileLock(self.copy / ".lock"):
                for name in wrong_files(self.copy, self.files):
                    with replacing(self.copy / name) as scratch, scratch.open("wb") as file:
                        while content := read(self.folder / name, file.tell()):
                            file.write(content)
        if self.variable == IMPORTED:
            sys.path.insert(0, self.place)
        elif self.variable:
            os.environ[self.variable] = self.place


@dataclass(frozen=True)
class SentSource:
    """It is unpickled as the policy's source, whose fields name the node's own `folders`."""

    source: PolicySource
    folders: Mapping[str, Parcel]
    beside: tuple[Parcel, ...] = ()

    @classmethod
    def of(cls, source: PolicySource) -> Self:
        folders, beside = {}, []
        if source.adapter is not None:
            folders["adapter"] = Parcel.of(Path(source.adapter), ADAPTER_FILES)
        if source.defence and (stored := defence_folder(source.defence)):
            folders["defence"] = Parcel.of(stored, stored_kind(stored)[1])
        if is_checkpoint(source.name) and source.name != SMOLVLA:
            found = checkpoint_of(source)
            names = (str(e.relative_to(found.path)) for e in found.path.rglob("*") if e.is_file())
            wanted = [name for name in names if not name.startswith((".", MERGED_LORA))]
            folders["name"] = Parcel.of(found.path, wanted)
            source = replace(source, copy_of=found.name, revision=found.revision)
        elif builtin_folder(source.name):
            from afterglare.policies.encoder import ENCODER_VARIABLE, encoder_file

            beside.append(Parcel.of(encoder_file().parent, [encoder_file().name], ENCODER_VARIABLE))
            if source.name not in SHIPPED:
                folders["name"] = Parcel.of(Path(source.name), [POLICY_FILE])
        return cls(source, folders, tuple(beside))

    @property
    def parcels(self) -> list[Parcel]:
        return [*self.folders.values(), *self.beside]

    def __reduce__(self) -> Any:
        return _arrived, (self.source.__getstate__(), self.folders)


def _arrived(fields: dict[str, Any], folders: Mapping[str, Parcel]) -> PolicySource:
    fields |= {name: each.place for name, each in folders.items()}
    return PolicySource(**fields)


@functools.cache
def _hash(path: Path, _modified: int) -> str:
    """Once for all nodes: a checkpoint can be 15 GB."""
    return file_sha256(path)
