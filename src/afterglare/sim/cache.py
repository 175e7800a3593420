"""Files that can be made again. Each carries a checksum, so that a damaged one is never used."""

import contextlib
import io
import os
import pickletools
import uuid
import zlib
from collections.abc import Iterator
from pathlib import Path

from afterglare.storage import cache_dir

SCENES, DRAFT, NUMBA = "scenes", "draft", "numba"

_BLOCK_BYTES = 1 << 20
_PICKLES_IN = {".nbi": 2, ".nbc": 1}
_SEAL = b"\nafterglare crc32 "


def find(entry: Path) -> Path | None:
    """The whole file that was kept for `entry`, which is `folder/key.suffix`."""
    return next(filter(_is_whole, sorted(entry.parent.glob(f"{entry.stem}-*{entry.suffix}"))), None)


@contextlib.contextmanager
def scratch_for(entry: Path) -> Iterator[Path]:
    """Where to write a file for `keep`. It is removed unless it is kept."""
    entry.parent.mkdir(parents=True, exist_ok=True)
    scratch = entry.with_stem(f".partial-{uuid.uuid4().hex}")
    try:
        yield scratch
    finally:
        scratch.unlink(missing_ok=True)


def keep(scratch: Path, entry: Path) -> Path:
    """The checksum goes in the name, so that no worker ever sees the file without it."""
    return scratch.replace(entry.with_stem(f"{entry.stem}-{_checksum(scratch)}"))


def remove_damaged() -> int:
    """Reads every scene, draft and numba file, and counts the damaged ones that it removes."""
    kept = [path for kind in (SCENES, DRAFT) for path in (cache_dir() / kind).glob("[!.]*-*")]
    damaged = [path for path in kept if not _is_whole(path)]
    for path in damaged:
        path.unlink(missing_ok=True)
    return len(damaged) + remove_damaged_numba()


def remove_damaged_numba() -> int:
    """numba compiles again what it lacks, but crashes on what is damaged."""
    damaged = [path for path in (cache_dir() / NUMBA).glob("*/*.nb[ic]") if not _seal(path)]
    for path in damaged:
        # A new index numbers a function's files afresh, so none of the old ones may stay.
        for related in path.parent.glob(f"{path.name.rpartition('.py')[0]}.py*.nb[ic]"):
            related.unlink(missing_ok=True)
    return len(damaged)


def _is_whole(path: Path) -> bool:
    try:
        return path.stem.endswith(f"-{_checksum(path)}")
    except FileNotFoundError:
        return False


def _checksum(path: Path) -> str:
    """CRC-32, which is fast on every processor: a scene's textures take hundreds of megabytes."""
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(_BLOCK_BYTES):
            checksum = zlib.crc32(block, checksum)
    return f"{checksum:08x}"


def _seal(path: Path) -> bool:
    """Whether a file of numba's is whole. A new one gets a checksum after its last pickle.

    numba chooses the names, but ignores what follows its pickles.
    """
    writable = os.access(path, os.W_OK)
    with contextlib.suppress(FileNotFoundError), path.open("r+b" if writable else "rb") as file:
        content, is_sealed, found = file.read().partition(_SEAL)
        checksum = b"%08x" % zlib.crc32(content)
        if is_sealed:
            return found == checksum
        if not _holds_pickles(content, _PICKLES_IN[path.suffix]):
            return False
        if writable:
            file.write(_SEAL + checksum)
    return True


def _holds_pickles(content: bytes, count: int) -> bool:
    stream = io.BytesIO(content)
    try:
        for _ in range(count):
            list(pickletools.genops(stream))
    except ValueError:
        return False
    return not stream.read()
