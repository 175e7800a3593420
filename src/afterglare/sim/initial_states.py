"""Files of initial states, one a row: time, joint positions, joint velocities. They run no code."""

import io
import pickle
import pickletools
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from afterglare.errors import InputError, describe
from afterglare.storage import refuse_pointers

MOST_STATES = 10_000
_MOST_BYTES = 64 << 20
_LARGEST_VALUE = 1e6
# LIBERO's evaluations read the pruned file.
_SUFFIXES = (".pruned_init", ".init", ".npy")


def find_states(task_file: Path) -> Path | None:
    """Beside the file, or where LIBERO keeps them for `bddl_files/SUITE/`."""
    folders = [task_file.parent]
    real = task_file.parent.resolve()
    if root := next((each for each in (real, *real.parents) if each.name == "bddl_files"), None):
        folders.append(root.with_name("init_files") / real.relative_to(root))
    paths = (folder / f"{task_file.stem}{suffix}" for folder in folders for suffix in _SUFFIXES)
    return next((path for path in paths if path.is_file() or path.is_symlink()), None)


def read_states(path: Path) -> np.ndarray:
    refuse_pointers([path])
    try:
        _require_small(path.stat().st_size)
        if path.suffix == ".npy":
            # Mapped, so that a header cannot ask for more memory than the file holds.
            states: np.ndarray = np.lib.format.open_memmap(path, mode="r")
        else:
            states = _unpickled(_pickle_in(path))
        if states.dtype.kind != "f":
            raise ValueError(f"it holds {states.dtype}")
        return np.array(states, dtype=float, ndmin=2)
    except Exception as error:  # A damaged pickle or archive may raise anything.
        raise InputError(
            f"{path} is no array of initial states ({describe(error)[:200]}). Save a NumPy array "
            "of floats with `numpy.save` as a .npy file, or remove the file to have layouts drawn."
        ) from None


def check_states(states: np.ndarray, width: int, source: str) -> None:
    if states.ndim != 2 or states.shape[1] != width:
        raise InputError(
            f"{source} has the shape {states.shape}, and a state of this scene has {width} "
            "numbers. Save one row of `env.sim.get_state().flatten()` for each, from this task."
        )
    if not 1 <= len(states) <= MOST_STATES:
        raise InputError(f"{source} has {len(states)} states. Give from 1 to {MOST_STATES}.")
    if not (is_sound := (np.abs(states) < _LARGEST_VALUE).all(axis=1)).all():
        raise InputError(
            f"State {is_sound.argmin()} of {source} has a NaN, an infinite or a huge number. "
            "Remove that row."
        )


def _require_small(size: int) -> None:
    if size > _MOST_BYTES:
        raise ValueError(f"it holds over {_MOST_BYTES >> 20} MB")


def _pickle_in(path: Path) -> bytes:
    """`torch.save` puts it in an archive."""
    if not zipfile.is_zipfile(path):
        return path.read_bytes()
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if name.endswith("/data.pkl")]
        with archive.open(names[0] if names else "data.pkl") as file:
            content = file.read(_MOST_BYTES + 1)
    _require_small(len(content))
    return content


def _unpickled(content: bytes) -> np.ndarray:
    """Of an array, or of a list of rows."""
    for count, (code, place, _) in enumerate(pickletools.genops(content)):
        # The unpickler would make room for every place up to the one named.
        if count > 100 * MOST_STATES or (code.name.endswith("PUT") and int(place or 0) > count):
            raise ValueError("it is no pickle of an array")
    loaded = _Unpickler(io.BytesIO(content)).load()
    parts = loaded if isinstance(loaded, list) else [loaded]
    if not all(isinstance(part, _Recorded) for part in parts):
        raise ValueError("it holds something other than NumPy arrays")
    arrays = [part.array() for part in parts]
    _require_small(sum(array.nbytes for array in arrays))
    return np.stack(arrays) if isinstance(loaded, list) else arrays[0]


class _Recorded:
    """Stands in for NumPy's classes, which trust what a pickle tells them about memory."""

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def array(self) -> np.ndarray:
        _, shape, dtype, is_by_column, content = self.state
        code = dtype.state[1] + dtype.arguments[0]
        if code not in ("<f4", "<f8", ">f4", ">f8"):
            raise ValueError("it holds no floats")
        return np.frombuffer(content, code).reshape(shape, order="F" if is_by_column else "C")


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("_codecs", "encode"):
            return lambda text, _: text.encode("latin1")
        if module.partition(".")[0] == "numpy" and name in ("_reconstruct", "ndarray", "dtype"):
            return _Recorded
        raise ValueError(f"it asks to run {module}.{name}")
