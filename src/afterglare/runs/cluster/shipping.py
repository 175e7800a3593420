"""Brings a node the files that it lacks: the assets, the policy and a user's modules."""

import functools
import uuid
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from afterglare.plugins import loose_modules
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
from afterglare.runs.cluster.actors import call
from afterglare.sim.assets import Hashes
from afterglare.sim.state import digest
from afterglare.storage import file_sha256
from afterglare.world import World

_CHUNK_BYTES = 32 << 20


class Courier:
    """For one actor. Files are known by their hashes, so each is sent to a node once."""

    def __init__(self, actor: Any) -> None:
        self._actor = actor
        self.copy_of = functools.cache(self._copy_of)

    def bring_assets(self, world: World) -> None:
        if assets := world.assets():
            folder = self._bring(assets.folder, dict(assets.hashes))
            call(self._actor, "settle", {assets.variable: folder}, None)

    def bring_modules(self) -> None:
        for module in sorted(filter(Path.exists, loose_modules)):
            call(self._actor, "settle", {}, self._bring_files(module.parent, [module.name]))

    def _copy_of(self, source: PolicySource) -> PolicySource:
        """`source` as the node must name it."""
        if source.adapter is not None:
            adapter = self._bring_files(Path(source.adapter), ADAPTER_FILES)
            rest = self.copy_of(replace(source, adapter=None))
            return replace(rest, adapter=adapter, defence_name=source.defended_by)
        if source.defence and (stored := defence_folder(source.defence)):
            defence = self._bring_files(stored, stored_kind(stored)[1])
            rest = self.copy_of(replace(source, defence=None))
            return replace(rest, defence=defence, defence_name=source.defended_by)
        if is_checkpoint(source.name) and source.name != SMOLVLA:
            folder = checkpoint_of(source).path
            names = [path.relative_to(folder) for path in folder.rglob("*") if path.is_file()]
            wanted = [name for name in map(str, names) if not name.startswith((".", MERGED_LORA))]
            return replace(source, name=self._bring_files(folder, wanted))
        if builtin_folder(source.name):
            from afterglare.policies.encoder import ENCODER_VARIABLE, encoder_file

            encoder = encoder_file()
            folder = Path(self._bring_files(encoder.parent, [encoder.name]))
            call(self._actor, "settle", {ENCODER_VARIABLE: str(folder)}, None)
            if source.name not in SHIPPED:
                return replace(source, name=self._bring_files(Path(source.name), [POLICY_FILE]))
        return source

    def _bring_files(self, folder: Path, names: Iterable[str]) -> str:
        folder = folder.expanduser().resolve()
        return self._bring(folder, {name: _hash(folder / name) for name in sorted(names)})

    def _bring(self, folder: Path, files: Hashes) -> str:
        home, lacking = call(self._actor, "find", str(folder), digest(files), files)
        for name in lacking:
            scratch, is_last = f".partial-{uuid.uuid4().hex}", False
            with (folder / name).open("rb") as file:
                while not is_last:
                    content = file.read(_CHUNK_BYTES)
                    is_last = len(content) < _CHUNK_BYTES
                    call(self._actor, "receive", f"{home}/{name}", scratch, content, is_last)
        return home


def _hash(path: Path) -> str:
    return _hash_at(path, path.stat().st_mtime_ns)


@functools.cache
def _hash_at(path: Path, _modified: int) -> str:
    """Once for all nodes: a checkpoint can be 15 GB."""
    return file_sha256(path)
