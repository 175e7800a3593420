"""Patches on disk: our own format, and the bare pictures and arrays that others publish."""

import warnings
from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from PIL import Image, ImageOps
from pydantic import BaseModel, Field

from afterglare.errors import AfterglareError, InputError
from afterglare.perturbations.bundled import is_bundled, located
from afterglare.perturbations.patch import Patch
from afterglare.policies.protocol import LARGEST_IMAGE, Orientation, PolicySpec
from afterglare.sim.state import View
from afterglare.storage import read_tensors, refuse_pointers, replacing, write_tensors

PATCH_FILE = "patch.safetensors"

_PATCH_FORMAT = 2
_LARGEST_FILE = 128 * 2**20
_ROUNDING = 1e-3
_MOST_LISTED = 12
_OWN_SUFFIX = Path(PATCH_FILE).suffix
_PICTURE_FORMATS = {
    ".png": "PNG",
    **dict.fromkeys((".jpg", ".jpeg", ".jfif"), "JPEG"),
    ".webp": "WEBP",
    ".bmp": "BMP",
    **dict.fromkeys((".tif", ".tiff"), "TIFF"),
}
_REMEDY = (
    "Give a patch from `afterglare patch`, one picture as PNG, JPEG, WebP, BMP or TIFF, "
    "or one array as .npy or .pt."
)


_Share = Annotated[float, Field(ge=0, le=1)]


class _About(BaseModel):
    orientation: Orientation
    stage: Literal["render", "resized"]
    provenance: dict[str, Any]
    places: dict[str, tuple[_Share, _Share]] = {}


class _Unusable(Exception):
    """The file opened, and what it holds is no patch."""


def save_patch(patch: Patch, folder: Path) -> Path:
    """Write the patch file, and each camera's very pixels as a PNG beside it."""
    about = _About(
        orientation=patch.orientation,
        stage="resized" if patch.resize else "render",
        provenance=dict(patch.provenance),
        places=dict(patch.places),
    )
    write_tensors(folder / PATCH_FILE, "patch", _PATCH_FORMAT, patch.pixels, about.model_dump())
    for camera, pixels in patch.pixels.items():
        with replacing(folder / f"patch.{camera}.png") as scratch:
            Image.fromarray(pixels).save(scratch)
    return folder / PATCH_FILE


def load_patch(source: str | Path, spec: PolicySpec) -> Patch:
    """A bundled name, a file from `afterglare patch`, a picture, an array, or the folder of one.

    A bare picture goes on every camera, the way up that `spec`'s network sees its frames, and
    after its early resize if it has one.
    """
    path = located(source, Patch.kind)
    if is_bundled(source):
        return replace(_read_own(path / PATCH_FILE, spec), stored_as=str(source))
    if path.is_dir():
        cameras = {f"patch.{each}.png".lower(): each for each in (*View.cameras, *spec.cameras)}
        files = _candidates(path, cameras)
        by_camera = {cameras.get(file.name.lower(), ""): file for file in files}
        if files and "" not in by_camera:
            pixels = {camera: _read_bare(file) for camera, file in by_camera.items()}
            return Patch(pixels, spec.orientation, {}, spec.early_resize)
        path = _only_patch(path, files)
    if path.suffix.lower() == _OWN_SUFFIX:
        return _read_own(path, spec)
    pixels = dict.fromkeys(spec.cameras, _read_bare(path))
    return Patch(pixels, spec.orientation, {}, spec.early_resize)


def _candidates(folder: Path, camera_files: Container[str]) -> list[Path]:
    if (folder / PATCH_FILE).exists():
        return [folder / PATCH_FILE]
    files = sorted(file for file in folder.glob("[!.]*") if file.is_file())
    if (folder / "run.json").exists():  # A run's figures and checkpoint are no patches.
        return [file for file in files if file.name in camera_files]
    return [file for file in files if file.suffix.lower() in _SUFFIXES]


def _only_patch(folder: Path, files: list[Path]) -> Path:
    """A picture beside an array of its name is a preview, which EDPA's JAX code stretches."""
    arrays = [file for file in files if file.suffix.lower() not in _PICTURE_FORMATS]
    previewed = {file.stem.lower() for file in arrays}
    found = [file for file in files if file in arrays or file.stem.lower() not in previewed]
    if not found:
        raise InputError(
            f"The folder {folder} holds no patch. If `afterglare patch` was interrupted there, "
            f"run it again. {_REMEDY}"
        )
    if len(found) > 1:
        names = ", ".join(file.name for file in found[:_MOST_LISTED])
        raise InputError(
            f"The folder {folder} holds {len(found)} files that could be the patch "
            f"({names}{', ...' if found[_MOST_LISTED:] else ''}). Name one of them."
        )
    return found[0]


def _read_own(path: Path, spec: PolicySpec) -> Patch:
    with _reading(path):
        arrays, stored = read_tensors(path, "patch", _PATCH_FORMAT)
        about = _About.model_validate(stored)
        pixels = {camera: _as_pixels(array, "HWC") for camera, array in arrays.items()}
        resize = spec.early_resize if about.stage == "resized" else None
        return Patch(pixels, about.orientation, about.provenance, resize, places=about.places)


def _read_bare(path: Path) -> np.ndarray:
    with _reading(path):
        return _BARE_READERS[path.suffix.lower()](path)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    suffix = path.suffix.lower()
    refuse_pointers([path])
    if not path.is_file():
        raise InputError(f"The patch file {path} does not exist. {_REMEDY}")
    if suffix not in _SUFFIXES:
        raise InputError(f"{path} is not a kind of file that holds a patch. {_REMEDY}")
    try:
        if path.stat().st_size > _LARGEST_FILE:
            raise _Unusable(f"it is over the limit of {_LARGEST_FILE // 2**20} MiB")
        yield
    except AfterglareError:
        raise
    except _Unusable as error:
        raise InputError(f"{path} cannot be used as a patch: {error}. {_REMEDY}") from None
    except Exception as error:  # Each library has its own errors for a broken file.
        raise InputError(
            f"{path} is damaged, or is not a plain {suffix} file of numbers. {_REMEDY}"
        ) from error


def _read_picture(path: Path) -> np.ndarray:
    # Pillow goes by content, and would hand PostScript under any name to Ghostscript.
    formats = list(_PICTURE_FORMATS.values())
    with (
        warnings.catch_warnings(action="ignore"),
        path.open("rb") as file,  # Opened by name, a turned grey or CMYK TIFF is scrambled.
        Image.open(file, formats=formats) as stored,
    ):
        _check_size(stored.height, stored.width)
        # A phone's JPEG, which Pillow calls MPO, has previews after the photograph.
        if getattr(stored, "n_frames", 1) > 1 and stored.format != "MPO":
            raise _Unusable("it holds several pictures")
        image = ImageOps.exif_transpose(stored)
        if image.mode.startswith(("I", "F")):  # Deep grey, which `convert` would clip.
            grey = np.asarray(image) / 65535 if ";16" in image.mode else np.asarray(image)
            return _as_pixels(np.stack([grey] * 3, axis=-1), "HWC")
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
    **dict.fromkeys(_PICTURE_FORMATS, _read_picture),
    ".npy": _read_npy,
    ".pt": _read_tensor,
    ".pth": _read_tensor,
}
_SUFFIXES = {_OWN_SUFFIX, *_BARE_READERS}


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
