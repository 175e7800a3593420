"""Takes textures from the cache to OpenGL, with one copy of one of them in between."""

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import mujoco
import numpy as np

from afterglare.sim import heap
from afterglare.sim.compiled import TEXTURE_FIELDS

_WIDTH = 4096


def upload(files: Mapping[int, Path], context: Any) -> None:
    """`files` are by their number in the context's model. Equal ones are uploaded once."""
    slots, uploaded = context.texture, {}
    names, sizes = slots.copy(), {path: path.stat().st_size for path in files.values()}
    heap.trim()
    holder = _holder(-(-max(sizes.values(), default=1) // (3 * _WIDTH)))
    # The largest first, so that the holder shrinks as OpenGL's share grows.
    for number, path in sorted(files.items(), key=lambda each: -sizes[each[1]]):
        if path not in uploaded:
            heap.discard(holder.tex_data[sizes[path] :])
            with path.open("rb") as file:
                for name in TEXTURE_FIELDS:
                    getattr(holder, name)[:] = np.frombuffer(file.read(4), "<i4")
                file.readinto(holder.tex_data)
            slots[0] = uploaded[path] = names[number]  # The holder knows it as texture 0.
            mujoco.mjr_uploadTexture(holder, context, 0)
        names[number] = uploaded[path]
    slots[:] = names
    heap.discard(holder.tex_data)
    heap.trim()


@functools.lru_cache(maxsize=8)
def _holder(rows: int) -> Any:
    """MuJoCo uploads only from a model, and loading one for each texture copies it twice."""
    texture = f'<texture name="any" type="2d" builtin="flat" width="{_WIDTH}" height="{rows}"/>'
    return mujoco.MjModel.from_xml_string(f"<mujoco><asset>{texture}</asset></mujoco>")
