"""The options of `recover`, and the order of its work."""

from typing import Annotated, Any

from pydantic import Field

from afterglare.attacks.patch.search import PatchSearch
from afterglare.commands import Flag, between
from afterglare.defences.monitor import calibration_episodes
from afterglare.errors import InputError
from afterglare.perturbations.patch import AREA, patch_side
from afterglare.perturbations.spotlight import Lit, load_spotlight_attack
from afterglare.policies.defence import ENCODER_FILE, defence_folder
from afterglare.policies.loading import BUILTIN, is_checkpoint
from afterglare.report.blocks import Section
from afterglare.runs.folder import RunFolder
from afterglare.runs.plan import Plan
from afterglare.studies.estimate import Work
from afterglare.studies.harm import PROVENANCE, origin_of
from afterglare.studies.options import (
    DATA_HELP,
    RESOLVED,
    Count,
    Episodes,
    File,
    MicroBatch,
    OwnAttackOptions,
    Share,
    Steps,
)
from afterglare.studies.recover import episodes as recovery
from afterglare.studies.recover.summary import RecoverySummary, summarise
from afterglare.studies.recover.view import recovery_section
from afterglare.studies.running import EpisodeStudy
from afterglare.training.datasets.opening import data_fingerprint, open_data
from afterglare.training.datasets.views import ThroughView

_PAPERS_LEARNING_RATE = 5e-5
_SMALL_LEARNING_RATE = 3e-3
# For the estimate: the episodes of the patches, the threshold and the monitor's range.
_FIXED_EPISODES = 120
_PATCHES = len(recovery.TRAINING_PATCHES + recovery.HELD_OUT_PATCHES) + len(
    recovery.ADAPTIVE_METHODS
)


class Recover(EpisodeStudy[RecoverySummary], OwnAttackOptions[RecoverySummary]):
    """Train a recovery adapter and its baselines, and measure how late it may be switched on."""

    example = "recover --policy builtin --seeds 1"

    revisits_tasks = True

    episodes: Episodes = 3
    training_episodes: Count = 12
    """How many episodes of each task the training states come from."""
    data: Annotated[File, Flag(default="its own clean successes")] = Field(
        default=None, description=DATA_HELP
    )
    area: Annotated[float, RESOLVED] = AREA
    """A patch's share of the image."""
    patch_steps: Steps = 1000
    """How many gradient steps each patch gets."""
    steps: Steps = 500
    """How many gradient steps each adapter gets."""
    batch_size: Annotated[int, between(1, 1024)] = 8
    """How many attacked frames each step takes."""
    micro_batch: MicroBatch = None
    learning_rate: Annotated[
        float | None, between(1e-9, 1), Flag(default="5e-5; 3e-3 for builtin")
    ] = None
    """The learning rate of AdamW."""
    clean_weight: Annotated[float, between(0, 1000)] = 1
    """The weight of the loss on clean frames."""
    seeds: Annotated[int, between(1, 20)] = 3
    """How many adapters each method gets."""
    false_alarms: Annotated[float, between(0.001, 0.9)] = 0.05
    """The share of clean episodes in which the monitor may raise an alarm."""
    spotlight: File = BUILTIN
    """The light to test the monitor on."""
    share: Share = 0.5

    def execute(self) -> RecoverySummary:
        from afterglare.policies.lora import backbone_of
        from afterglare.studies.recover.stages import Stages
        from afterglare.training.adapter_training import Regimen

        stored = self.defence and defence_folder(self.defence)
        if self.adapter or (stored and not (stored / ENCODER_FILE).exists()):
            raise InputError("`recover` trains its own adapters. Leave out the policy's.")
        lamp, plan = load_spotlight_attack(self.spotlight or BUILTIN), self.plan()
        # Bad input is refused now, and not after the training.
        backbone_of(plan.policy)
        for method in recovery.ADAPTIVE_METHODS:
            PatchSearch(method=method).loss(plan)
        plan.episodes(self.episodes)
        spec, args = plan.spec, self.policy_args
        recorded = None if self.data is None else open_data(self.data, spec.chunk_length, args)
        replay = recorded and ThroughView(recorded, plan.view, spec.early_resize, args)
        is_large = spec.shared or is_checkpoint(plan.source.name)
        rate = self.learning_rate or (_PAPERS_LEARNING_RATE if is_large else _SMALL_LEARNING_RATE)
        sizes = self.steps, self.batch_size, self.micro_batch or self.batch_size
        settings = {
            "learning_rate": rate,
            "data": recorded and data_fingerprint(recorded),
            "side": patch_side(plan.frame_size, self.area),
            "light": lamp.light.parameters,
        }
        analysis = {PROVENANCE: origin_of(lamp.provenance)}
        with self.start(plan, settings, analysis, attacks=self.attacks(spec)) as run:
            regimen = Regimen(*sizes, rate, self.clean_weight)
            stages = Stages(run, self._search, regimen, self.seeds)
            training = [stages.patch(name) for name in recovery.TRAINING_PATCHES]
            tau = stages.threshold(training[0])
            stages.train_adapters(training, tau, self.training_episodes, replay)
            held_out = [stages.patch(name) for name in recovery.HELD_OUT_PATCHES]
            undefended = recovery.Undefended(plan, held_out, Lit(lamp.light), tau, run.attack)
            stages.evaluate(undefended, self.episodes, self.false_alarms)
            return self.end(run)

    def work(self, plan: Plan) -> Work:
        adapters, tasks = len(recovery.METHODS) * self.seeds, len(plan.tasks)
        scored, training = self.episodes * tasks, self.training_episodes * tasks
        fixed = _FIXED_EPISODES + calibration_episodes(self.false_alarms)
        patches, trained = (
            len(list(self.home.glob(f"{n}/[!.]*"))) for n in ("patches", "adapters")
        )
        adapting = max(adapters - trained, 0) * self.steps
        steps = max(_PATCHES - patches, 0) * self.patch_steps + adapting
        runs = fixed + 5 * training + (26 + 3 * adapters) * scored
        stored = fixed + training + (3 + adapters) * scored
        # An adapter's step takes clean frames as well, and so costs two of a patch's.
        cost = 1 + adapting / max(steps, 1)
        return Work(stored, runs, 5 * scored, steps, self._search, step_cost=cost)

    def summarise(self, folder: RunFolder) -> RecoverySummary:
        counts = self.seeds, self.training_episodes, self.patch_steps
        return summarise(folder, *counts, self.false_alarms, self.share)

    def view(self, summary: RecoverySummary, folder: RunFolder) -> Section:
        return recovery_section(summary, folder, self.steps, self.seeds, self.false_alarms)

    @property
    def _search(self) -> PatchSearch:
        """EDPA as it is published."""
        batches: dict[str, Any] = {"batch_size": self.batch_size, "micro_batch": self.micro_batch}
        return PatchSearch(area=self.area, steps=self.patch_steps, patience=0, **batches)
