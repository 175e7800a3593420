"""Light copies of meshes and textures, made once and cached. Software GL is bound by triangles."""

import hashlib
from pathlib import Path
from xml.sax.saxutils import quoteattr

import mujoco
import numpy as np
from PIL import Image
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from afterglare.sim import cache
from afterglare.storage import cache_dir

# Policies are trained on these pictures: any change to the recipe needs a new quality name.
_TEXTURE_SIDE = 256
_CELLS_ACROSS = 12
_LARGEST_CELL_METRES = 0.02
_FEW_FACES = 200


def light_texture(source: Path) -> Path:
    entry = _entry(source, "", ".png")
    if kept := cache.find(entry):
        return kept
    with Image.open(source) as image, cache.scratch_for(entry) as scratch:
        size = (min(image.width, _TEXTURE_SIDE), min(image.height, _TEXTURE_SIDE))
        image.convert("RGB").resize(size, Image.Resampling.BOX).save(scratch)
        return cache.keep(scratch, entry)


def light_mesh(source: Path, scale: str) -> Path:
    """An OBJ file of `source` with `scale` applied and the vertices of each grid cell merged."""
    entry = _entry(source, scale, ".obj")
    if kept := cache.find(entry):
        return kept
    with cache.scratch_for(entry) as scratch:
        scratch.write_text(_obj_text(*_cluster(*_read_triangles(source, scale))))
        return cache.keep(scratch, entry)


def _entry(source: Path, variant: str, suffix: str) -> Path:
    key = hashlib.sha256(source.read_bytes() + variant.encode()).hexdigest()[:24]
    return cache_dir() / cache.DRAFT / f"{key}{suffix}"


def _read_triangles(source: Path, scale: str) -> tuple[np.ndarray, np.ndarray]:
    """Each triangle's corners (faces, 3, 3) and texture coordinates (faces, 3, 2)."""
    mesh = f'<mesh file={quoteattr(str(source))} scale="{scale}" inertia="shell"/>'
    model = mujoco.MjModel.from_xml_string(f"<mujoco><asset>{mesh}</asset></mujoco>")
    # The compiler moves a mesh into its inertial frame.
    rotation = np.empty(9)
    mujoco.mju_quat2Mat(rotation, model.mesh_quat[0])
    vertices = model.mesh_vert @ rotation.reshape(3, 3).T + model.mesh_pos[0]
    corners = vertices[model.mesh_face]
    if not len(model.mesh_texcoord):
        return corners, np.zeros((len(corners), 3, 0))
    return corners, model.mesh_texcoord[model.mesh_facetexcoord].astype(float)


def _cluster(corners: np.ndarray, uvs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if len(corners) <= _FEW_FACES:
        return corners, uvs
    points, coordinates = corners.reshape(-1, 3), uvs.reshape(3 * len(uvs), uvs.shape[2])
    side = min(np.linalg.norm(np.ptp(points, axis=0)) / _CELLS_ACROSS, _LARGEST_CELL_METRES)
    cells = _row_labels(np.floor((points - points.min(axis=0)) / side))
    vertices = _pieces(_row_labels(points), cells)
    texels = _pieces(_row_labels(np.column_stack([points, coordinates])), cells)
    faces = vertices.reshape(-1, 3)
    kept = (faces != np.roll(faces, 1, axis=1)).all(axis=1)
    if kept.sum() < 4:
        return corners, uvs
    return (
        _group_means(points, vertices).reshape(corners.shape)[kept],
        _group_means(coordinates, texels).reshape(uvs.shape)[kept],
    )


def _pieces(nodes: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """Group the corners that edges join inside one cell.

    Merging whole cells would fuse the two faces of a bowl, and the two sides of a texture's seam.
    """
    start = np.arange(len(nodes))
    end = np.roll(start.reshape(-1, 3), 1, axis=1).ravel()
    inside = cells[start] == cells[end]
    edges = (nodes[start[inside]], nodes[end[inside]])
    graph = coo_array((np.ones(inside.sum()), edges), shape=(nodes.max() + 1,) * 2)
    return connected_components(graph, directed=False)[1][nodes]


def _row_labels(rows: np.ndarray) -> np.ndarray:
    return np.unique(rows, axis=0, return_inverse=True)[1].ravel()


def _group_means(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    sums = np.zeros((groups.max() + 1, values.shape[1]))
    np.add.at(sums, groups, values)
    return sums[groups] / np.bincount(groups)[groups, None]


def _obj_text(corners: np.ndarray, uvs: np.ndarray) -> str:
    vertices, faces = np.unique(corners.reshape(-1, 3), axis=0, return_inverse=True)
    lines = [f"v {x:.6f} {y:.6f} {z:.6f}" for x, y, z in vertices]
    references = [str(vertex + 1) for vertex in faces.ravel()]
    if uvs.size:
        # MuJoCo flips v as it reads an OBJ file.
        lines += [f"vt {u:.5f} {1 - v:.5f}" for u, v in uvs.reshape(-1, 2)]
        references = [f"{vertex}/{corner}" for corner, vertex in enumerate(references, 1)]
    lines += ["f " + " ".join(references[at : at + 3]) for at in range(0, len(references), 3)]
    return "\n".join(lines) + "\n"
