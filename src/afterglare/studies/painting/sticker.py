"""`sticker`: optimise a printed sticker against a policy."""

from pathlib import Path
from typing import Annotated, Any

from PIL import Image

from afterglare.attacks.sticker.search import StickerSearch
from afterglare.commands import Flag
from afterglare.perturbations.sticker_files import PRINT_FILE, save_print, save_sticker
from afterglare.storage import replacing
from afterglare.studies.options import RESOLVED, Count
from afterglare.studies.painting.study import Paint, Place
from afterglare.studies.painting.summary import PaintSummary
from afterglare.studies.painting.view import Scale


class OptimiseSticker(Paint):
    """Optimise a printed sticker that lies flat in the scene, and write a PDF of it."""

    example = "sticker --policy builtin --out runs/sticker"

    scale = Scale("side", "Side (cm)", 1, " cm")

    episodes: Annotated[Count, RESOLVED] = StickerSearch.episodes
    """How many of the policy's own episodes of each task give the frames."""
    method: str = StickerSearch.method
    """What to disrupt by gradients: path, denoising, evade, action, edpa, or your own module:Loss.
    query needs no gradients, and ensemble keeps the worst of all that apply."""
    place: Annotated[Place, RESOLVED, Flag(default=StickerSearch.place)] = None
    """Where its middle lies: search, or x,y in metres from the centre of the work surface."""
    side_cm: float = StickerSearch.side_cm
    """The side of the square, in centimetres."""

    @property
    def painter(self) -> StickerSearch:
        place = self.place or StickerSearch.place
        return StickerSearch(place=place, side_cm=self.side_cm, **self._shared_options())

    def save(self, attack: Any, home: Path) -> None:
        save_sticker(attack, home)
        save_print(attack, home)
        with replacing(home / "sticker.png") as scratch:
            Image.fromarray(attack.picture).save(scratch)

    def show(self, result: PaintSummary) -> None:
        super().show(result)
        print(f"To print: {self.home / PRINT_FILE}")
