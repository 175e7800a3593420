"""A universal patch for each camera, by gradient ascent on the policy's own frames."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any

from afterglare.attacks.ground import ProvingGround
from afterglare.errors import InputError
from afterglare.perturbations.patch import AREA, BATCH_SIZE, Patch, patch_side
from afterglare.plugins import Plugins
from afterglare.runs.plan import Plan
from afterglare.sim.state import View
from afterglare.training.frames import FrameSource

if TYPE_CHECKING:
    from afterglare.attacks.patch.ascent import Ascent
    from afterglare.attacks.patch.losses import Loss

LOSSES = Plugins("method", "afterglare.losses", "--method-arg")
PATCH_LAYOUTS = "patch"

_STEPS_AVERAGED = 20


@dataclass(frozen=True)
class PatchSearch:
    """`episodes` of each task give the frames."""

    kind = Patch.kind

    method: str = "edpa"
    area: float = AREA
    steps: int = 1000
    batch_size: int = BATCH_SIZE
    micro_batch: int | None = None
    episodes: int = 3
    method_args: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if min(self.steps, self.batch_size, self.episodes) < 1:
            raise InputError("A patch needs one or more steps, frames in a batch and episodes.")

    def identify(self, view: View) -> dict[str, Any]:
        return asdict(self) | {"micro_batch": None, "code": LOSSES.code(self.method)}

    def search(self, ground: ProvingGround) -> Patch:
        plan = ground.plan
        self.loss(plan)  # Refuses a policy that cannot be attacked, before any episode.
        frames = ground.frames(self.episodes, PATCH_LAYOUTS)
        return self.optimise(plan, frames, plan.seed, ground.folder.path, "Patch", plan.settings())

    def loss(self, plan: Plan) -> "Loss":
        from afterglare.attacks.patch.losses import Loss

        loss = LOSSES.make(self.method, self.method_args, plan.policy)
        if not isinstance(loss, Loss):
            raise InputError(
                f"{self.method} is no loss. Derive it from afterglare.attacks.patch.losses.Loss."
            )
        return loss

    def ascent(self, plan: Plan, frames: FrameSource, seed: int) -> "Ascent":
        from afterglare.attacks.patch.ascent import AdamAscent, Budget, SignedAscent

        loss, side = self.loss(plan), patch_side(plan.frame_size, self.area)
        budget = Budget(side, self.batch_size, self.steps, self.micro_batch)
        return (AdamAscent if loss.uses_adam else SignedAscent)(loss, frames, budget, seed)

    def optimise(
        self,
        plan: Plan,
        frames: FrameSource,
        seed: int,
        home: Path,
        label: str,
        provenance: Mapping[str, Any],
    ) -> Patch:
        """Its progress is kept in `home`."""
        from afterglare.training.loop import optimise

        ascent = self.ascent(plan, frames, seed)
        log = optimise(ascent, self.steps, seed, home, label)
        window = min(_STEPS_AVERAGED, -(-self.steps // 2))
        made = {"method": self.method, "steps": self.steps, "frames": len(frames)}
        made["objective"] = {"first": fmean(log[:window]), "last": fmean(log[-window:])}
        return Patch(ascent.pixels(), "upright", {**provenance, **made}, plan.spec.early_resize)
