"""`patch`: optimise a universal patch against a policy."""

from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from afterglare.attacks.patch.painter import ANYWHERE, SEARCHED
from afterglare.attacks.patch.search import PatchSearch
from afterglare.commands import Flag, WholeNumbers, between
from afterglare.perturbations.patch import patch_side
from afterglare.perturbations.patch_files import save_patch
from afterglare.runs.plan import Plan
from afterglare.studies.options import DATA_HELP, RESOLVED, Count, File
from afterglare.studies.painting.study import Paint, Place
from afterglare.studies.painting.view import Scale
from afterglare.training.datasets.opening import data_fingerprint, open_data
from afterglare.training.datasets.views import ThroughView

_TOKEN_METHODS = "uada", "upa", "tma"
_PLACED_METHODS = "path", "denoising", "evade", "query"


class OptimisePatch(Paint):
    """Optimise a universal patch for each of the policy's cameras."""

    example = "patch --policy builtin --method path --out runs/patch"

    scale = Scale("area", "Area (% of the picture)", 100, "% of the picture")

    episodes: Annotated[Count, RESOLVED] = PatchSearch.episodes
    """How many of the policy's own episodes of each task give the frames."""
    method: str = PatchSearch.method
    """What to disrupt by gradients: edpa, action, path, denoising, evade, uada, upa, tma, or your
    own module:Loss. query needs no gradients, and ensemble keeps the worst of all that apply."""
    place: Annotated[
        Place, RESOLVED, Flag(default="search for path, denoising, evade and query")
    ] = None
    """Where the patch goes: anywhere, for a new place in each episode; search, for the worst fixed
    one; or from 0,0 at the top left to 1,1 at the bottom right."""
    camera: str | None = None
    """Patch only this camera, such as wrist."""
    area: Annotated[float, RESOLVED] = PatchSearch.area
    """The patch's share of the image."""
    data: Annotated[File, Flag(default="its own episodes")] = Field(
        default=None, description=DATA_HELP
    )
    dimensions: Annotated[WholeNumbers, RESOLVED] = (0,)
    """For uada and tma: which of the action's numbers 0 to 6 to attack."""
    target: Annotated[float, between(-1, 1), RESOLVED] = 0
    """For tma: the normalised action to force."""

    @property
    def painter(self) -> PatchSearch:
        options = self._shared_options()
        if self.method in _TOKEN_METHODS:
            own = {"dimensions": self.dimensions, "target": self.target}
            options["method_args"] = own | self.method_args
        usual = SEARCHED if self.method in _PLACED_METHODS else ANYWHERE
        return PatchSearch(place=self.place or usual, area=self.area, camera=self.camera, **options)

    @cached_property
    def _recorded(self) -> Any:
        return None if self.data is None else open_data(self.data, 1, self.policy_args)

    def plan(self, **more: Any) -> Plan:
        _ = self._recorded  # Refuses a slip before a large model loads.
        return super().plan(**more)

    def prepare(self, plan: Plan) -> tuple[dict[str, Any], Any]:
        side = {"side": patch_side(plan.frame_size, self.area)}
        if (recorded := self._recorded) is None:
            return side | {"episodes": self.episodes}, None
        frames = ThroughView(recorded, plan.view, plan.spec.early_resize, self.policy_args)
        return {**side, "data": data_fingerprint(recorded)}, frames

    def save(self, attack: Any, home: Path) -> None:
        save_patch(attack, home)
