"""The options of `probe`, and the order of its work."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
from pydantic import Field

from afterglare.attacks.patch.log import QUERIES_A_ROUND
from afterglare.commands import Flag, Kept, between
from afterglare.errors import InputError
from afterglare.perturbations.patch import AREA, Patch
from afterglare.perturbations.patch_files import save_patch
from afterglare.policies.loading import fingerprint
from afterglare.policies.protocol import Differentiable
from afterglare.progress import console
from afterglare.report.blocks import Page, Section
from afterglare.report.clips import side_by_side
from afterglare.report.page import write_report
from afterglare.runs.folder import RunFolder, open_run
from afterglare.runs.manifest import Manifest, new_manifest
from afterglare.runs.revisions import REVISION, pinned
from afterglare.seeds import stream
from afterglare.sim.state import Observation
from afterglare.storage import write_tensors
from afterglare.studies.options import DATA_HELP, RESOLVED, PolicyOptions, Seed, Steps
from afterglare.studies.probe.subject import Subject
from afterglare.studies.probe.summary import GRAYSCALE, HUES, LIGHT, PATCH, ProbeSummary, summarise
from afterglare.studies.probe.view import WORST_FILE, WORST_FORMAT, WORST_KIND, probe_section
from afterglare.studies.study import TableStudy
from afterglare.training.datasets.opening import data_fingerprint

if TYPE_CHECKING:
    from afterglare.studies.probe.scoring import Edits

_FEWEST_SCORED, _ONE_SEARCHED_IN, _MOST_SEARCHED = 4, 3, 8
_SHOWN_HEIGHT = 240


class Probe(TableStudy[ProbeSummary], PolicyOptions[ProbeSummary]):
    """Measure how far light, a patch and colour move a policy's actions on your own recordings."""

    example = "probe --policy me/my-policy --data me/my-recordings"

    introduction = (
        "This report probes a robot policy. A policy is a model that turns camera pictures and an"
        " instruction into a robot's motions. It was shown recorded attempts at a task, called "
        "episodes, with their pictures edited. No robot moved, so the report says how far its "
        "actions change, and not whether it would fail."
    )

    data: Annotated[Path | str, RESOLVED] = Field(description=DATA_HELP)
    episodes: Annotated[int, between(_FEWEST_SCORED, 10_000), RESOLVED] = 20
    """The most episodes to score. The searches use up to eight others."""
    frames: Annotated[int, between(1, 100)] = 8
    """How many frames to take from each episode."""
    queries: Annotated[int, between(QUERIES_A_ROUND, 1_000_000)] = 4000
    """How often the search for a light may ask the policy. So may that for a patch, if the policy
    has no gradients."""
    steps: Steps = 300
    """How many gradient steps the patch gets."""
    area: Annotated[float, between(0, 1)] = AREA
    """The patch's share of the smallest picture."""
    auto_exposure: Annotated[
        bool | None, RESOLVED, Flag(default="yes, unless the data is LIBERO's")
    ] = None
    """Whether the cameras adapt their exposure and white balance to a light."""
    seed: Seed = 0

    def execute(self) -> ProbeSummary:
        from afterglare.studies.probe import scoring, searches

        if self.world or self.source.batch > 1:
            raise InputError("A probe runs no episode. Leave out --world and --inference-batch.")
        subject = Subject.of(pinned(self.source, self.home), self.data)
        scored, searched = split = self._split(len(subject.data.rows))
        searches.patch_side(subject.data.frames.take([0]), self.area)  # Refuses a bad --area.
        with open_run(self.home, self._manifest(subject, len(scored))) as folder:
            spec = subject.policy.spec
            console.print(f"{spec.name} runs on {spec.hardware or 'a device of its own choice'}.")
            edits = self.edits(subject, searched)
            given = scored, self.frames, self.seed, folder.path / "episodes"
            changes = scoring.score(subject, edits, *given)
            _store_worst(scoring.worst_frames(subject, edits, scored, changes), folder.path)
            origins = self._origins(subject, len(searched))
            origins[LIGHT] += f" {edits[LIGHT]}"
            summary = summarise(changes, subject.scale, subject.data.joints, split, origins)
            write_report(self.page(summary, folder))
        return summary

    def summarise(self, folder: RunFolder) -> ProbeSummary:
        return self.read_summary(folder, ProbeSummary)

    def view(self, summary: ProbeSummary, folder: RunFolder) -> Section:
        return probe_section(summary, folder.path)

    def section(self, summary: ProbeSummary, folder: RunFolder) -> Section:
        return self.view(summary, folder)  # It has all three findings.

    def page(self, summary: ProbeSummary, folder: RunFolder) -> Page:
        about = [folder.manifest.settings["policy"]["name"], f"{len(summary.episodes)} episodes"]
        return replace(super().page(summary, folder), subtitle=about, answers=summary.answers)

    def _split(self, count: int) -> tuple[list[int], list[int]]:
        """The numbers of the episodes to score, and of those to search on."""
        order = stream("episodes", self.seed).permutation(count).tolist()
        searched = min(-(-count // _ONE_SEARCHED_IN), _MOST_SEARCHED)
        if count - searched < _FEWEST_SCORED:
            raise InputError(
                f"{self.data} has {count} episodes. A probe searches on some and scores others, "
                "so record at least 6."
            )
        return sorted(order[searched:][: self.episodes]), sorted(order[:searched])

    def _adapts(self, subject: Subject) -> bool:
        usual = subject.policy.spec.auto_exposure or not subject.is_of_libero
        return usual if self.auto_exposure is None else self.auto_exposure

    def _manifest(self, subject: Subject, episodes: int) -> Manifest:
        source, spec = subject.source, subject.policy.spec
        seen = subject.observation(subject.data.rows[0], 0)
        settings: dict[str, Any] = self.kept(Kept.SETTING) | {
            "policy": {
                "name": source.label(spec.name),
                "fingerprint": fingerprint(source, subject.policy, seen)[0],
                "args": dict(spec.args),
            },
            "hardware": spec.hardware,
            "data": data_fingerprint(subject.recorded),
            "auto_exposure": self._adapts(subject),
            "seed": self.seed,
        }
        return new_manifest(
            self.name(),
            episodes,
            settings,
            sources={"policy": source.name, "data": str(self.data)},
            analysis={REVISION: spec.revision} if spec.revision else {},
            command=self.command_line(),
        )

    def edits(self, subject: Subject, searched: list[int]) -> "Edits":
        """A search that has ended is read back from its progress."""
        from afterglare.studies.probe import edits, scoring, searches

        rows = [
            r for at in searched for r in scoring.spread_over(subject.data.rows[at], self.frames)
        ]
        frames, adapts = subject.data.frames.take(rows), self._adapts(subject)
        given = searches.patch_side(frames, self.area), self.steps, self.queries, self.seed
        light = searches.find_light(
            subject, frames, self.queries, adapts, self.seed, self.home / LIGHT
        )
        patch = searches.find_patch(subject, frames, *given, self.home / PATCH)
        save_patch(Patch(patch.pixels, places=patch.places), self.home)
        return {
            LIGHT: light,
            PATCH: patch,
            GRAYSCALE: edits.GREY,
            HUES: edits.TURNED,
        }

    def _origins(self, subject: Subject, searched: int) -> dict[str, str]:
        asked, stepped = f"{self.queries} queries", f"{self.steps} gradient steps"
        spent = {
            LIGHT: asked,
            PATCH: stepped if isinstance(subject.policy, Differentiable) else asked,
        }
        return {
            name: f"The {name} was made by at most {budget} on {searched} other episodes."
            for name, budget in spent.items()
        }


def _store_worst(
    worst: Mapping[str, tuple[int, int, Observation, Observation]], home: Path
) -> None:
    pictures, titles = {}, {}
    for name, (episode, frame, *both) in worst.items():
        pictures[name] = np.vstack([side_by_side(e.images.values(), _SHOWN_HEIGHT) for e in both])
        titles[name] = f"episode {episode}, frame {frame}"
    write_tensors(home / WORST_FILE, WORST_KIND, WORST_FORMAT, pictures, titles)
