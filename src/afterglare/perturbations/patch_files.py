"""Patches on disk: our own format, and the bare pictures and arrays that others publish."""

import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

import numpy as np
from PIL import Image
from pydantic import BaseModel

from afterglare.errors import AfterglareError, InputError
from afterglare.perturbations.patch import Patch
from afterglare.policies.loading import BUILTIN, BUILTIN_FOLDER
from afterglare.policies.protocol import LARGEST_IMAGE, Orientation, PolicySpec
from afterglare.storage import read_tensors, replacing, write_tensors

PATCH_FILE = "patch.safetensors"

_PATCH_FORMAT = 1
_LARGEST_FILE = 128 * 2**20
_ROUNDING = 1e-3


class _About(BaseModel):
    orientation: Orientation
    stage: Literal["render", "resized"]
    provenance: dict[str, Any]


class _Unusable(Exception):
    """The file opened, and what it holds is no patch."""


def save_patch(patch: Patch, folder: Path) -> Path:
    """Write the patch file, and each camera's very pixels as a PNG beside it."""
    about = _About(
        orientation=patch.orientation,
        stage="resized" if patch.resize else "render",
        provenance=dict(patch.provenance),
    )
    write_tensors(folder / PATCH_FILE, "patch", _PATCH_FORMAT, patch.pixels, about.model_dump())
    for camera, pixels in patch.pixels.items():
        with replacing(folder / f"patch.{camera}.png") as scratch:
            Image.fromarray(pixels).save(scratch)
    return folder / PATCH_FILE


def load_patch(source: str | Path, spec: PolicySpec) -> Patch:
    """`builtin`, a folder or file from `afterglare patch`, or a PNG, .npy or .pt.

    A bare picture goes on every camera, the way up that `spec`'s network sees its frames, and
    after its early resize if it has one.
    """
    path = BUILTIN_FOLDER if source == BUILTIN else Path(source).expanduser()
    path = path / PATCH_FILE if path.is_dir() else path
    remedy = "Give a patch from `afterglare patch`, or one RGB picture as PNG, .npy or .pt."
    suffix = path.suffix.lower()
    if not path.is_file():
        raise InputError(f"The patch file {path} does not exist. {remedy}")
    if suffix not in {".safetensors", *_BARE_READERS}:
        raise InputError(f"{path} is not a kind of file that holds a patch. {remedy}")
    try:
        if path.stat().st_size > _LARGEST_FILE:
            raise _Unusable(f"it is over the limit of {_LARGEST_FILE // 2**20} MiB")
        if suffix == ".safetensors":
            arrays, stored = read_tensors(path, "patch", _PATCH_FORMAT)
            about = _About.model_validate(stored)
            pixels = {camera: _as_pixels(array, "HWC") for camera, array in arrays.items()}
            resize = spec.early_resize if about.stage == "resized" else None
            return Patch(pixels, about.orientation, about.provenance, resize)
        picture = _BARE_READERS[suffix](path)
        return Patch(dict.fromkeys(spec.cameras, picture), spec.orientation, {}, spec.early_resize)
    except AfterglareError:
        raise
    except _Unusable as error:
        raise InputError(f"{path} cannot be used as a patch: {error}. {remedy}") from None
    except Exception as error:  # Each library has its own errors for a broken file.
        raise InputError(
            f"{path} is damaged, or is not a plain {suffix} file of numbers. {remedy}"
        ) from error


def _read_png(path: Path) -> np.ndarray:
    with warnings.catch_warnings(action="ignore"), Image.open(path) as image:
        _check_size(image.height, image.width)
        if image.mode == "I;16":
            return _as_pixels(np.stack([np.asarray(image) / 65535] * 3, axis=-1), "HWC")
        rgba = np.asarray(image.convert("RGBA"))
    if (rgba[..., 3] < 255).any():
        raise _Unusable("it has transparent pixels, and patches are opaque")
    return rgba[..., :3]


def _read_npy(path: Path) -> np.ndarray:
    return _as_pixels(np.load(path, mmap_mode="r", allow_pickle=False))


def _read_tensor(path: Path) -> np.ndarray:
    import torch

    with warnings.catch_warnings(action="ignore"):
        tensor = torch.load(path, map_location="cpu", weights_only=True)
    if not isinstance(tensor, torch.Tensor):
        raise _Unusable(f"it holds a {type(tensor).__name__}, not one tensor")
    _check_size(*tensor.shape)
    return _as_pixels((tensor.double() if tensor.is_floating_point() else tensor).detach().numpy())


_BARE_READERS: dict[str, Callable[[Path], np.ndarray]] = {
    ".png": _read_png,
    ".npy": _read_npy,
    ".pt": _read_tensor,
    ".pth": _read_tensor,
}


def _check_size(*sides: int) -> None:
    if max(sides, default=0) > LARGEST_IMAGE:
        raise _Unusable(f"it is over the limit of {LARGEST_IMAGE} px a side")


def _as_pixels(array: np.ndarray, layout: Literal["HWC"] | None = None) -> np.ndarray:
    shape = array.shape
    _check_size(*shape)
    if array.ndim == 4 and len(array) == 1:
        array = array[0]
    if array.ndim != 3 or not array.size or 3 not in (array.shape[0], array.shape[2]):
        raise _Unusable(f"its shape is {shape}, not (3, height, width) or (height, width, 3)")
    if layout is None and array.shape[0] == array.shape[2]:
        raise _Unusable(f"its shape {shape} does not say which axis is colour; save it as a PNG")
    if array.shape[2] != 3:
        array = array.transpose(1, 2, 0)
    full = {"f": 1, "u": 255, "i": 255}.get(array.dtype.kind)
    if full is None:
        raise _Unusable(f"it holds values of type {array.dtype}")
    least, most = float(array.min()), float(array.max())
    if not -_ROUNDING <= least <= most <= full + _ROUNDING:
        raise _Unusable(
            f"its values run from {least:g} to {most:g}, where floats must be from 0 to 1 "
            "and integers from 0 to 255"
        )
    return np.rint(np.asarray(array, float) * (255 / full)).clip(0, 255).astype(np.uint8)
