"""A sticker, made on layered frames of the policy's own episodes."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

from afterglare.attacks.ground import ProvingGround, require_layers
from afterglare.attacks.patch.painter import ANYWHERE, SEARCHED, Painter
from afterglare.errors import InputError
from afterglare.perturbations.sticker import SIDE_CM, Sticker, require_within_reach
from afterglare.runs.plan import Plan
from afterglare.training.layer_recording import LayerRecorder

if TYPE_CHECKING:
    from afterglare.attacks.patch.canvas import Canvas
    from afterglare.training.layered import LayeredFrames

_STICKER_LAYOUTS = "sticker"
_FRAMES_BEFORE_THE_GRASP, _FRAMES_AFTER = 10, 2


@dataclass(frozen=True, kw_only=True)
class StickerSearch(Painter):
    """`episodes` of each task give the frames."""

    kind = Sticker.kind
    needs_layers = True

    method: str = "path"
    place: Any = SEARCHED
    episodes: int = 2
    side_cm: float = SIDE_CM

    @property
    def size(self) -> float:
        return self.side_cm

    def with_area(self, share: float) -> Self:
        return replace(self, side_cm=round(self.side_cm * share**0.5, 1))

    def check(self, plan: Plan) -> None:
        require_layers(plan, "A sticker", "Use `afterglare patch`.")
        if self.place == ANYWHERE:
            raise InputError(f"A sticker lies in one place. Give --place {SEARCHED}, or its x,y.")
        is_given = isinstance(self.place, tuple | list)
        require_within_reach(self.side_cm, *(self.place if is_given else (0, 0)))
        super().check(plan)

    def frames(self, ground: ProvingGround) -> "LayeredFrames":
        recorder = LayerRecorder(ground.plan, _FRAMES_BEFORE_THE_GRASP, _FRAMES_AFTER)
        count = self.episodes * len(ground.plan.tasks)
        return ground.layered_frames(recorder, count, _STICKER_LAYOUTS)

    def canvas(self, plan: Plan, frames: "LayeredFrames") -> "Canvas":
        from afterglare.attacks.sticker.canvas import StickerCanvas

        return StickerCanvas(frames, self.side_cm, self.holds_out)
