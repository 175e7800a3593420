"""`patch`: optimise a universal patch against a policy."""

from typing import Annotated, Any

from pydantic import Field

from afterglare.attacks.ground import ProvingGround
from afterglare.attacks.patch.search import LOSSES, PATCH_LAYOUTS, PatchSearch
from afterglare.commands import Flag, WholeNumbers, between
from afterglare.perturbations.patch import Patch, patch_side
from afterglare.perturbations.patch_files import PATCH_FILE, save_patch
from afterglare.plugins import without_secrets
from afterglare.runs.plan import Plan
from afterglare.studies.estimate import Work
from afterglare.studies.options import (
    DATA_HELP,
    FREE,
    RESOLVED,
    Episodes,
    File,
    MethodArgs,
    MicroBatch,
    Steps,
)
from afterglare.studies.running import PlanCommand
from afterglare.training.datasets.opening import data_fingerprint, open_data
from afterglare.training.datasets.views import ThroughView

_TOKEN_METHODS = "uada", "upa", "tma"


class OptimisePatch(PlanCommand[Patch]):
    """Optimise a universal patch for each of the policy's cameras."""

    episodes: Episodes = PatchSearch.episodes
    """How many of the policy's own episodes of each task give the frames."""
    method: str = PatchSearch.method
    """What to disrupt: edpa, action, uada, upa, tma, or your own module:Loss."""
    method_args: MethodArgs = {}  # noqa: RUF012
    area: Annotated[float, RESOLVED] = PatchSearch.area
    """The patch's share of the image."""
    steps: Annotated[Steps, FREE] = PatchSearch.steps
    """How many gradient steps to take."""
    batch_size: Annotated[int, between(1, 1024)] = PatchSearch.batch_size
    """How many frames each step takes."""
    micro_batch: MicroBatch = None
    data: Annotated[File, Flag(default="its own episodes")] = Field(
        default=None, description=DATA_HELP
    )
    dimensions: Annotated[WholeNumbers, RESOLVED] = (0,)
    """For uada and tma: which of the action's numbers 0 to 6 to attack."""
    target: Annotated[float, between(-1, 1), RESOLVED] = 0
    """For tma: the normalised action to force."""

    @property
    def search(self) -> PatchSearch:
        own = {"dimensions": self.dimensions, "target": self.target}
        args = (own if self.method in _TOKEN_METHODS else {}) | self.method_args
        sizes = self.steps, self.batch_size, self.micro_batch, self.episodes
        return PatchSearch(self.method, self.area, *sizes, args)

    def execute(self) -> Patch:
        search = self.search
        LOSSES.find(self.method)  # Refuses a slip before a large model loads.
        recorded = None if self.data is None else open_data(self.data, 1, self.policy_args)
        plan = self.plan()
        settings: dict[str, Any] = without_secrets(search.method_args) | {
            "side": patch_side(plan.frame_size, self.area)
        }
        settings |= {"code": code} if (code := LOSSES.code(self.method)) else {}
        if search.loss(plan).uses_adam:
            settings["steps"] = (
                self.steps
            )  # Its schedule depends on them, so it cannot be extended.
        if recorded is None:
            settings["episodes"] = self.episodes
        else:
            settings["data"] = data_fingerprint(recorded)
            given = ThroughView(recorded, plan.view, plan.spec.early_resize, self.policy_args)
        with self.start(plan, settings) as run:
            ground, manifest = ProvingGround(plan, run.folder, run.pool), run.folder.manifest
            frames = ground.frames(self.episodes, PATCH_LAYOUTS) if recorded is None else given
            run.pool.close()
            made = manifest.settings | {
                "versions": manifest.environment | {"afterglare": manifest.afterglare}
            }
            patch = search.optimise(plan, frames, self.seed, run.folder.path, "Patch", made)
            save_patch(patch, run.folder.path)
        return patch

    def work(self, plan: Plan) -> Work:
        count = self.episodes * len(plan.tasks) * (self.data is None)
        steps = 0 if (self.home / PATCH_FILE).exists() else self.steps
        return Work(count, count, gradient_steps=steps, search=self.search)

    def show(self, result: Patch) -> None:
        objective = result.provenance["objective"]
        print(f"The objective went from {objective['first']:.3f} to {objective['last']:.3f}.")
        print(f"Use the patch with --patch {self.home}")

    def as_json(self, result: Patch) -> Any:
        return {"folder": str(self.home), **result.provenance}
