"""A scene's XML split in two: what the physics needs, and what a camera needs."""

import xml.etree.ElementTree as ET
from pathlib import Path

from afterglare.sim.layers import TEXELS
from afterglare.sim.state import Quality

# The name of the texture and of the material that a sheet of paper is drawn with.
PAPER = "afterglare_paper"

_SHADOW_PIXELS = {"exact": 2048, "draft": 512}


def physics_xml(full_xml: str) -> str:
    """The scene with no textures and no mesh that is only for show.

    Every body, geom and site keeps its number, so states carry over to the picture model.
    """
    root = ET.fromstring(full_xml)
    for geom in root.iter("geom"):
        # Only group 0 has mass in robosuite's scenes.
        inert = geom.get("contype") == geom.get("conaffinity") == "0"
        if inert and geom.get("group", "0") != "0" and "mesh" in geom.attrib:
            del geom.attrib["mesh"]
            geom.attrib |= {"type": "sphere", "size": "0.001"}
    for element in root.iter():
        element.attrib.pop("material", None)
    _drop_unused_assets(root)
    return ET.tostring(root, encoding="unicode")


def picture_xml(full_xml: str, quality: Quality) -> str:
    root = ET.fromstring(full_xml)
    _drop_unused_assets(root)
    for texture in root.iter("texture"):
        # MuJoCo 3.3.3 began to honour a PNG's sRGB tag. Checkpoints were trained without that.
        texture.set("colorspace", "linear")
    if quality == "draft":
        _lighten(root)
    # LIBERO's own lights cast no shadow, so this is for a spotlight alone.
    shadows = str(_SHADOW_PIXELS[quality])
    ET.SubElement(ET.SubElement(root, "visual"), "quality", shadowsize=shadows)
    assets, side = ET.SubElement(root, "asset"), str(TEXELS)
    ET.SubElement(assets, "texture", name=PAPER, type="2d", builtin="flat", width=side, height=side)
    ET.SubElement(assets, "material", name=PAPER, texture=PAPER, specular="0", shininess="0")
    return ET.tostring(root, encoding="unicode")


def split_textures(xml: str) -> tuple[str, dict[int, str]]:
    """The scene with blanks for its texture files, and by number a model of each file alone."""
    root, textures = ET.fromstring(xml), {}
    for number, texture in enumerate(root.iter("texture")):
        if "file" in texture.attrib:
            name = texture.attrib.pop("name")
            alone = ET.tostring(ET.Element("texture", texture.attrib, name="it"), "unicode")
            textures[number] = f"<mujoco><asset>{alone}</asset></mujoco>"
            kind = texture.get("type", "cube")
            texture.attrib = {"name": name, "type": kind, "builtin": "flat"}
            texture.attrib |= {"width": "1", "height": "1"}
    return ET.tostring(root, encoding="unicode"), textures


def _lighten(root: ET.Element) -> None:
    from afterglare.sim.draft import light_mesh, light_texture

    shown = {geom.get("mesh") for geom in root.iter("geom") if geom.get("group", "0") != "0"}
    for mesh in root.iter("mesh"):
        if mesh.get("name") in shown:
            light = light_mesh(Path(mesh.attrib["file"]), mesh.attrib.pop("scale", "1 1 1"))
            mesh.attrib |= {"file": str(light), "inertia": "shell"}
    for texture in root.iter("texture"):
        if "file" in texture.attrib:
            texture.set("file", str(light_texture(Path(texture.attrib["file"]))))
    ET.SubElement(ET.SubElement(root, "visual"), "quality", offsamples="0")


def _drop_unused_assets(root: ET.Element) -> None:
    # In this order, because materials are what refer to textures.
    for kind in ("mesh", "material", "texture"):
        used = {element.get(kind) for element in root.iter()} - {None}
        for assets in root.iter("asset"):
            for asset in assets.findall(kind):
                if asset.get("name") not in used and asset.get("type") != "skybox":
                    assets.remove(asset)
