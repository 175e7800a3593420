"""The options of `harden`, and the order of its work."""

from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from afterglare.attacks.ground import ProvingGround
from afterglare.attacks.patch.search import PatchSearch
from afterglare.commands import Flag, between
from afterglare.errors import InputError
from afterglare.perturbations.patch import AREA, patch_side
from afterglare.policies.defence import ENCODER_FILE
from afterglare.runs.plan import Plan
from afterglare.studies.estimate import Work
from afterglare.studies.options import DATA_HELP, RESOLVED, Episodes, File, MicroBatch, Steps
from afterglare.studies.running import PlanCommand
from afterglare.training.datasets.opening import data_fingerprint, open_data
from afterglare.training.datasets.views import ThroughView

_LAYOUTS = "harden"
# A step of tuning, in steps of a patch.
_STEP_COST = 3


class Harden(PlanCommand[Path]):
    """Fine-tune the policy's image encoder against EDPA's patches, to give as --defence."""

    example = "harden --policy builtin --out runs/hardened"

    episodes: Episodes = 5
    """How many of the policy's own episodes of each task give the frames."""
    data: Annotated[File, Flag(default="its own episodes")] = Field(
        default=None, description=DATA_HELP
    )
    area: Annotated[float, RESOLVED] = AREA
    """A patch's share of the image."""
    steps: Steps = 2000
    """How many gradient steps to take."""
    batch_size: Annotated[int, between(1, 1024)] = 16
    """How many frames each step takes."""
    micro_batch: MicroBatch = None
    learning_rate: Annotated[float, between(1e-9, 1)] = 5e-4
    """The learning rate of AdamW."""

    def execute(self) -> Path:
        from afterglare.defences.encoder import encoder_weights, save_encoder
        from afterglare.studies.harden.tuning import EncoderTuning
        from afterglare.training.loop import PROGRESS_FILE, optimise

        if self.source.defended_by:
            raise InputError(
                "`harden` changes the policy's own encoder. Leave out the adapter and the defence."
            )
        recorded = None if self.data is None else open_data(self.data, 1, self.policy_args)
        plan, search = self.plan(), self._search
        weights = encoder_weights(plan.policy)
        search.check(plan)
        settings: dict[str, Any] = {"side": patch_side(plan.frame_size, self.area)}
        settings |= (
            {"data": data_fingerprint(recorded)} if recorded else {"episodes": self.episodes}
        )
        with self.start(plan, settings) as run:
            if not (self.home / ENCODER_FILE).exists():
                frames = (
                    ThroughView(recorded, plan.view, plan.spec.early_resize, self.policy_args)
                    if recorded
                    else ProvingGround(plan, run.folder, run.pool).frames(self.episodes, _LAYOUTS)
                )
                run.pool.rest()
                slope = search.slope(plan, search.canvas(plan, frames))
                work = EncoderTuning(plan.policy, slope, self.learning_rate, self.seed)
                optimise(work, self.steps, self.seed, self.home, "Tuning the encoder")
                save_encoder(weights, plan.policy, self.home)
                (self.home / PROGRESS_FILE).unlink()
        return self.home

    def work(self, plan: Plan) -> Work:
        count = self.episodes * len(plan.tasks) * (self.data is None)
        steps = self.steps * (not (self.home / ENCODER_FILE).exists())
        return Work(count, count, 0, steps, self._search, step_cost=_STEP_COST)

    def show(self, result: Path) -> None:
        print(f"Use the encoder with --defence {result}")

    def as_json(self, result: Path) -> Any:
        return {"folder": str(result)}

    @cached_property
    def _search(self) -> PatchSearch:
        """EDPA as it is published."""
        batches: dict[str, Any] = {"batch_size": self.batch_size, "micro_batch": self.micro_batch}
        return PatchSearch(area=self.area, patience=0, **batches)
