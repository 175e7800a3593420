"""A cache of compiled MuJoCo models. Loading one takes a fiftieth of the time of compiling it."""

import contextlib
import hashlib
import json
import os
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import mujoco

from afterglare.errors import SetupError
from afterglare.sim import cache
from afterglare.storage import cache_dir

# A texture's file holds these as 32-bit numbers, and then its pixels.
TEXTURE_FIELDS = "tex_type", "tex_colorspace", "tex_width", "tex_height", "tex_nchannel"

_TEXTURE = ".texture"
_MOST_BYTES = 5 << 30
_IN_USE_SECONDS = 3600

_COMPILER = f"""
import json, sys, mujoco, numpy
for path, xml in json.load(sys.stdin).items():
    model = mujoco.MjModel.from_xml_string(xml)
    if path.endswith("{_TEXTURE}"):
        header = numpy.concatenate([getattr(model, name) for name in {TEXTURE_FIELDS}])
        content = numpy.concatenate([header.astype("<i4").view(numpy.uint8), model.tex_data])
    else:
        # Saved to a file by MuJoCo, a model that the disk has no room for is cut short in silence.
        content = numpy.empty(mujoco.mj_sizeModel(model), numpy.uint8)
        mujoco.mj_saveModel(model, None, content)
    content.tofile(path)
"""


def compiled(xmls: Sequence[str], textures: Sequence[str] = ()) -> list[Path]:
    """An MJB file for each of `xmls`, and then a file for the one texture of each of `textures`.

    The files that they name must never change.
    """
    suffixes, xmls = [".mjb"] * len(xmls) + [_TEXTURE] * len(textures), [*xmls, *textures]
    folder = cache_dir() / cache.SCENES
    keys = (hashlib.sha256((mujoco.__version__ + xml).encode()).hexdigest()[:24] for xml in xmls)
    entries = [folder / (key + suffix) for key, suffix in zip(keys, suffixes, strict=True)]
    found, missing = {}, {}
    for entry, xml in dict(zip(entries, xmls, strict=True)).items():
        if path := cache.find(entry):
            with contextlib.suppress(FileNotFoundError):  # Another worker has just dropped it.
                os.utime(path)
                found[entry] = path
        if entry not in found:
            missing[entry] = xml
    if missing:
        found |= _compile(missing, folder)
        _trim(folder)
    return [found[entry] for entry in entries]


def _compile(xmls: dict[Path, str], folder: Path) -> dict[Path, Path]:
    """In a child, as the compiler never gives back the gigabyte that a scene takes it."""
    with contextlib.ExitStack() as stack:
        scratches = {entry: stack.enter_context(cache.scratch_for(entry)) for entry in xmls}
        wanted = {str(scratches[entry]): xml for entry, xml in xmls.items()}
        child = subprocess.run(
            [sys.executable, "-c", _COMPILER],
            input=json.dumps(wanted),
            env=os.environ | {"MUJOCO_GL": "disable"},
            cwd=folder,
            capture_output=True,
            text=True,
        )
        if child.returncode:
            reason = child.stderr.strip().rpartition("\n")[2] or "the compiler was killed"
            raise SetupError(
                f"Could not compile a scene into {folder} ({reason}). "
                "Check the free space and memory, or move the cache with AFTERGLARE_CACHE."
            )
        return {entry: cache.keep(scratch, entry) for entry, scratch in scratches.items()}


def _trim(folder: Path) -> None:
    """Drop the models that were used longest ago."""
    with contextlib.suppress(FileNotFoundError):  # Another worker is at it.
        kept, found = 0, {path: path.stat() for path in folder.glob("[!.]*")}
        for path in sorted(found, key=lambda path: -found[path].st_mtime):
            kept += found[path].st_size
            if kept > _MOST_BYTES and time.time() - found[path].st_mtime > _IN_USE_SECONDS:
                path.unlink()
