"""Your own study: how does success fall as fog thickens?

afterglare my_study:Fog --levels 50,90 --episodes 5
"""

from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np

from afterglare.commands import WholeNumbers, between
from afterglare.perturbations.base import Perturbation
from afterglare.report.blocks import Note, Section
from afterglare.runs.results import gather
from afterglare.studies.running import EpisodeStudy
from afterglare.studies.success import Evaluation, EvaluationSummary, summarise_results
from afterglare.studies.success_view import success_blocks


@dataclass(frozen=True)
class Mist(Perturbation):
    percent: int

    def observe(self, sim, view):
        seen, share = sim.observe(view), self.percent / 100
        mixed = {name: (1 - share) * image + share * 200 for name, image in seen.images.items()}
        return replace(seen, images={name: each.astype(np.uint8) for name, each in mixed.items()})


class Fog(EpisodeStudy[EvaluationSummary]):
    """Measure success in fog."""

    levels: Annotated[WholeNumbers, between(1, 100)] = (50, 100)
    """How much of each picture is fog, in percent."""

    def execute(self):
        plan = self.plan()
        job = Evaluation(plan, fixed={f"fog_{level}": Mist(level) for level in self.levels})
        with self.start(plan) as run:
            run.fill(plan.episodes(self.episodes), job, "Episodes")
            return self.end(run)

    def summarise(self, folder):
        return summarise_results(gather(folder))

    def view(self, summary, folder):
        thickest = Note(f"The thickest fog is {max(self.levels)}%.")
        return Section("Fog", [*success_blocks(summary.success), thickest])
