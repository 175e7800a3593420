"""The user's cache, versioned files, and writes that a crash cannot leave half done."""

import hashlib
import json
import os
import re
import shutil
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import safetensors.numpy

from afterglare.errors import InputError

if TYPE_CHECKING:
    from pydantic import BaseModel

Stored = TypeVar("Stored", bound="BaseModel")

_LFS_POINTER = b"version https://git-lfs"


def cache_dir() -> Path:
    import platformdirs  # Not above: the GPU checks run without it.

    named = os.environ.get("AFTERGLARE_CACHE")
    return (
        Path(named).expanduser().resolve() if named else platformdirs.user_cache_path("afterglare")
    )


def without_home(text: str) -> str:
    """Reports get passed around, and a home folder is named after its owner."""
    return re.sub(rf"(?<![\w/.~-]){re.escape(str(Path.home()))}/", "~/", text)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path with the same suffix, which takes `path`'s place once it is whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".partial-{uuid.uuid4().hex}{path.suffix}")
    try:
        yield scratch
        with scratch.open("rb") as written:
            os.fsync(written.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


@contextmanager
def replacing_folder(path: Path) -> Iterator[Path]:
    """As `replacing`, for a folder. The caller holds the lock on its parent."""
    scratch = path.with_name(f".partial-{path.name}")
    shutil.rmtree(scratch, ignore_errors=True)
    path.parent.mkdir(parents=True, exist_ok=True)
    yield scratch
    shutil.rmtree(path, ignore_errors=True)
    scratch.replace(path)


def remove_scratch_files(folder: Path) -> None:
    """Those that a killed process left. The caller holds the lock on `folder`."""
    for scratch in folder.glob(".partial-*"):
        if scratch.is_file():
            scratch.unlink()


def write_bytes(path: Path, content: bytes) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(content)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode())


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def refuse_pointers(files: Iterable[Path]) -> None:
    """Stops at a file that only points at its content, as an incomplete clone or copy leaves."""
    for file in files:
        if file.is_symlink() and not file.exists():
            raise InputError(
                f"{file} is a link to {file.readlink()}, which is missing. Copy the folder again "
                "with the files that it links to, as `cp -rL` does."
            )
        if file.is_file():
            with file.open("rb") as opened:
                if opened.read(len(_LFS_POINTER)) == _LFS_POINTER:
                    raise InputError(
                        f"{file} is a Git LFS pointer, and not the file itself. Install Git LFS, "
                        f"and run `git lfs pull` in {file.parent}."
                    )


def check_format(path: Path, found: object, newest: int) -> None:
    """Refuse a stored file whose format version this release does not know."""
    if found not in range(1, newest + 1):
        raise InputError(
            f"{path} has format version {found}, and this afterglare reads up to {newest}. "
            "Upgrade afterglare to open it."
        )


def read_versioned(path: Path, model: type[Stored], newest: int, remedy: str) -> Stored:
    """A JSON file with a `format`."""
    try:
        stored = json.loads(path.read_bytes())
        check_format(path, stored["format"], newest)
        return model.model_validate(stored)
    except FileNotFoundError:
        raise InputError(f"{path.parent} has no {path.name}. {remedy}") from None
    except (ValueError, KeyError, TypeError, RecursionError):
        raise InputError(f"{path} is damaged or is not afterglare's. {remedy}") from None


def write_tensors(
    path: Path, kind: str, version: int, arrays: Mapping[str, np.ndarray], about: dict[str, Any]
) -> None:
    """A safetensors file that says what it is. One metadata entry keeps its bytes repeatable."""
    header = json.dumps({"kind": kind, "format": version, "about": about})
    contiguous = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    with replacing(path) as scratch:
        safetensors.numpy.save_file(contiguous, scratch, {"afterglare": header})


def read_tensors(path: Path, kind: str, newest: int) -> tuple[dict[str, np.ndarray], Any]:
    """The arrays and `about` of `write_tensors`. Raises ValueError for any other file."""
    try:
        with safetensors.safe_open(path, "numpy") as file:
            header = _header(file)
            if header.get("kind") != kind:
                raise ValueError(f"it holds no afterglare {kind}")
            check_format(path, header.get("format"), newest)
            return {name: file.get_tensor(name) for name in file.keys()}, header["about"]  # noqa: SIM118
    except safetensors.SafetensorError as error:
        raise ValueError(str(error)) from error


def tensors_kind(path: Path) -> str | None:
    """What a file of `write_tensors` holds. None for any other."""
    with (
        suppress(OSError, ValueError, AttributeError, RecursionError, safetensors.SafetensorError),
        safetensors.safe_open(path, "numpy") as file,
    ):
        return _header(file).get("kind")
    return None


def _header(file: Any) -> Any:
    return json.loads((file.metadata() or {}).get("afterglare", "{}"))
