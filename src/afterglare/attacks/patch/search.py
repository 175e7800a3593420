"""A universal patch for each camera, made on the policy's own frames."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

from afterglare.attacks.ground import ProvingGround
from afterglare.attacks.patch.painter import ANYWHERE, QUERY, Painter
from afterglare.errors import InputError
from afterglare.perturbations.patch import AREA, Patch, patch_side
from afterglare.runs.plan import Plan
from afterglare.training.frames import FrameSource

if TYPE_CHECKING:
    from afterglare.attacks.patch.canvas import Canvas

_PATCH_LAYOUTS = "patch"


@dataclass(frozen=True, kw_only=True)
class PatchSearch(Painter):
    """`episodes` of each task give the frames. With a `camera`, the others get no patch."""

    kind = Patch.kind

    method: str = "edpa"
    place: Any = ANYWHERE
    episodes: int = 3
    area: float = AREA
    camera: str | None = None

    @property
    def size(self) -> float:
        return self.area

    def with_area(self, share: float) -> Self:
        return replace(self, area=self.area * share)

    def check(self, plan: Plan) -> None:
        super().check(plan)
        patch_side(plan.frame_size, self.area)
        if self.camera not in (None, *plan.view.cameras):
            raise InputError(
                f"The policy has no camera {self.camera!r}. Give --camera one of "
                f"{', '.join(plan.view.cameras)}."
            )
        if isinstance(self.place, tuple | list) and not all(0 <= each <= 1 for each in self.place):
            raise InputError(
                "A patch's --place runs from 0,0 at the top left to 1,1 at the bottom right, so "
                f"it cannot be {','.join(map(str, self.place))}."
            )

    def frames(self, ground: ProvingGround) -> FrameSource:
        return ground.frames(self.episodes, _PATCH_LAYOUTS)

    def canvas(self, plan: Plan, frames: FrameSource) -> "Canvas":
        from afterglare.attacks.patch.canvas import PatchCanvas

        return PatchCanvas(
            frames,
            patch_side(plan.frame_size, self.area),
            [self.camera] if self.camera else [],
            hold_out=self.holds_out,
            warped=self.method != QUERY and self.loss(plan).ascent == "scheduled",
            resize=plan.spec.early_resize,
        )
