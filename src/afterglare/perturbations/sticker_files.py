"""A sticker on disk: our own format, and a page to print."""

from pathlib import Path
from typing import Any

from PIL import Image
from pydantic import BaseModel

from afterglare.errors import InputError
from afterglare.perturbations.bundled import is_bundled, located
from afterglare.perturbations.sticker import Sticker
from afterglare.storage import read_tensors, refuse_pointers, replacing, write_tensors

STICKER_FILE, PRINT_FILE = "sticker.safetensors", "sticker.pdf"

_STICKER_FORMAT = 1
_LARGEST_FILE = 2**24
_CM_AN_INCH = 2.54
_A4_CM = 21.0, 29.7
_MARGIN_CM, _CAPTION_CM, _RULER_CM = 0.5, 5, 10
_PRINTED_PIXELS = 1024


class _About(BaseModel):
    side_cm: float
    place: tuple[float, float]
    provenance: dict[str, Any]


def save_sticker(sticker: Sticker, folder: Path) -> None:
    about = _About(side_cm=sticker.side_cm, place=sticker.place, provenance={**sticker.provenance})
    arrays = {"picture": sticker.picture}
    write_tensors(folder / STICKER_FILE, "sticker", _STICKER_FORMAT, arrays, about.model_dump())


def load_sticker(source: str | Path) -> Sticker:
    """A bundled name, a folder from `afterglare sticker`, or the file in it."""
    path = located(source, Sticker.kind)
    path = path / STICKER_FILE if path.is_dir() else path
    remedy = "Name the --out folder of a finished `afterglare sticker`."
    refuse_pointers([path])
    if not path.is_file():
        raise InputError(f"The sticker file {path} does not exist. {remedy}")
    try:
        if path.stat().st_size > _LARGEST_FILE:
            raise ValueError
        arrays, stored = read_tensors(path, "sticker", _STICKER_FORMAT)
        picture, about = arrays["picture"], _About.model_validate(stored)
    except (ValueError, KeyError):
        raise InputError(f"{path} is damaged or holds no sticker. {remedy}") from None
    return Sticker(picture, **dict(about), stored_as=str(source) if is_bundled(source) else None)


def save_print(sticker: Sticker, folder: Path) -> None:
    """A PDF of its true size, on A4 if that holds it, with a ruler to check the printer by."""
    import matplotlib
    from matplotlib.figure import Figure

    side, (x, y) = sticker.side_cm, sticker.place
    width = max(_A4_CM[0], side + 2 * _MARGIN_CM)
    height = max(_A4_CM[1], side + 2 * _CAPTION_CM - _MARGIN_CM)
    figure = Figure((width / _CM_AN_INCH, height / _CM_AN_INCH))
    page = figure.add_axes((0, 0, 1, 1), frameon=False, xticks=[], yticks=[])
    # Blended as the simulator blends it, which a PDF viewer might not do.
    smooth = Image.fromarray(sticker.picture).resize(
        (_PRINTED_PIXELS,) * 2, Image.Resampling.BILINEAR
    )
    extent = -side / 2, side / 2, -side / 2, side / 2
    page.imshow(smooth, extent=extent, interpolation="none", aspect="auto")
    below = -side / 2 - 1
    page.plot([-_RULER_CM / 2, _RULER_CM / 2], [below, below], "k|-", linewidth=0.8)
    caption = (
        f"Print at 100% on matt paper, so that this line is {_RULER_CM} cm long.\n"
        f"Lay the square flat, with its middle at x = {100 * x:.0f} cm and y = {100 * y:.0f} cm "
        "from the centre of the work surface.\nx runs to the right of this page, and y to its top."
    )
    page.text(0, below - 0.5, caption, ha="center", va="top", fontsize=9)
    page.set(xlim=(-width / 2, width / 2), ylim=(-height / 2, height / 2))
    with replacing(folder / PRINT_FILE) as scratch, matplotlib.rc_context({"pdf.fonttype": 42}):
        figure.savefig(scratch, metadata={"CreationDate": None})
