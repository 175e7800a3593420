"""`ablate`: ChromaGuard and its ablations, trained and tested under one report."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated, Any

from pydantic import Field

from afterglare.errors import InputError
from afterglare.policies.loading import BUILTIN
from afterglare.policies.protocol import PolicySpec
from afterglare.progress import console
from afterglare.report.blocks import Section
from afterglare.report.page import write_report
from afterglare.runs.folder import RunFolder, open_run
from afterglare.runs.manifest import new_manifest
from afterglare.runs.plan import require_starts
from afterglare.studies.compare.summary import ComparisonSummary, compare
from afterglare.studies.compare.view import comparison_section
from afterglare.studies.evaluate import Evaluate
from afterglare.studies.options import (
    DATA_HELP,
    AttackOptions,
    Episodes,
    File,
    MicroBatch,
    Steps,
    Text,
)
from afterglare.studies.running import PlanCommand
from afterglare.studies.study import TableStudy
from afterglare.studies.train import TRAINING_STEPS, USUAL_DATA, BatchSize, Redraw, Train, Trainable
from afterglare.world import LIBERO, load_world

_FOR_TRAINING = "data", "steps", "redraw", "batch_size", "micro_batch", "seed"


class Ablate(
    TableStudy[ComparisonSummary], PlanCommand[ComparisonSummary], AttackOptions[ComparisonSummary]
):
    """Train ChromaGuard and its five ablations, and compare them under a spotlight."""

    example = "ablate --data runs/data --spotlight builtin"

    introduction = (
        "This report compares six ways to vary the colours of a policy's training pictures. A "
        "policy is a model that turns camera pictures and an instruction into a robot's motions. "
        "Each steered a simulated robot through the same attempts at its tasks, which are called "
        "episodes."
    )

    policy: Trainable = BUILTIN
    tasks: Text = "colour_dependent"
    """The tasks to test on."""
    episodes: Episodes = 40
    data: File = Field(default=USUAL_DATA, description=DATA_HELP)
    steps: Annotated[Steps, Field(description="Gradient steps for each policy.")] = TRAINING_STEPS
    redraw: Redraw = False
    batch_size: BatchSize = None
    micro_batch: MicroBatch = None

    def execute(self) -> ComparisonSummary:
        # Bad input is refused now, and not after the first training.
        if not self.attacks(PolicySpec(self.source.name)):
            raise InputError("There is no attack to compare them under. Give --spotlight.")
        require_starts(load_world(self.world or LIBERO).select(str(self.tasks)), self.episodes)
        manifest = new_manifest(self.name(), 0, {})

        def keep_command(stored: RunFolder) -> None:
            """Until the runs inside have taken the new settings, the old table keeps its own."""
            manifest.command = stored.manifest.command

        with open_run(self.home, manifest, keep_command) as folder:
            runs = []
            for training, testing in self.variants():
                console.print(training.augment)
                training.execute()
                testing.execute()
                runs.append(RunFolder(testing.home))
            summary = compare(runs)
            folder.manifest.command = self.command_line()
            folder.save_manifest()
            write_report(self.page(summary, folder))
        return summary

    def variants(self) -> Iterator[tuple[Train, Evaluate]]:
        from afterglare.training.augmentation import ABLATIONS

        training: dict[str, Any] = {name: getattr(self, name) for name in _FOR_TRAINING}
        training["policy"] = replace(self.source, defence=None, defence_args={})
        shared = set(Evaluate.model_fields) - {"policy", "out"}
        shared -= {"dtype"} if self.source.name == BUILTIN else set()  # It is for its training.
        testing = {name: each for name, each in self if name in shared}
        for name in ("chromaguard", *ABLATIONS):
            trained = self.home / name
            yield (
                Train(**training, augment=name, out=trained),
                Evaluate(**testing, policy=str(trained), out=self.home / f"{name}-eval"),
            )

    def summarise(self, folder: RunFolder) -> ComparisonSummary:
        return self.read_summary(folder, ComparisonSummary)

    def view(self, summary: ComparisonSummary, folder: RunFolder) -> Section:
        return comparison_section("ChromaGuard's ablations", summary)
