"""From the log of `patch` or `sticker`, and the episodes of its curve, to a summary."""

from typing import Any

from pydantic import BaseModel, PrivateAttr

from afterglare.attacks.patch.log import LOG_FILE, LOG_FORMAT, Attempt, PatchLog
from afterglare.report.answers import Finding
from afterglare.report.summary import Summary
from afterglare.runs.folder import RunFolder
from afterglare.runs.plan import plan_episodes
from afterglare.runs.results import Results, collect_results
from afterglare.stats import Difference, Rate
from afterglare.storage import read_versioned
from afterglare.studies.harm import listed
from afterglare.studies.strength import Strengths
from afterglare.world import BENCHMARK

PREVIEW_FILE = "preview.png"


class SizePoint(BaseModel):
    size: float
    success: Rate
    drop: Difference


class PaintSummary(Summary):
    """A size is a patch's share of the picture, or a sticker's side in cm.

    `weakest` is the least one that halves success. `flags` are signs that the search has failed.
    """

    attempts: list[Attempt]
    curve: list[SizePoint]
    weakest: float | None
    flags: list[str]
    _attack: Any = PrivateAttr(None)

    def warnings(self) -> list[str]:
        flagged = (
            f"This attack cannot show that a policy is safe, because {listed(self.flags or [''])}."
        )
        return super().warnings() + [flagged] * bool(self.flags)


def curve_results(folder: RunFolder, log: PatchLog) -> Results:
    setup = folder.manifest.setup
    planned = plan_episodes(setup.tasks, log.curve_episodes, setup.seed, BENCHMARK, log.curve_stage)
    return collect_results(folder, planned)


def summarise(folder: RunFolder) -> PaintSummary:
    kind = folder.manifest.study
    remedy = f"Run its `afterglare {kind}` command again, to finish the search."
    log = read_versioned(folder.path / LOG_FILE, PatchLog, LOG_FORMAT, remedy)
    results = curve_results(folder, log)
    strengths = Strengths(log.sizes, list(results.finished.values()))
    return PaintSummary(
        finding=Finding(verdict="measured", sentence=_sentence(kind, log.attempts)),
        answers={},
        planned=results.planned,
        finished=len(results.finished),
        errors=results.errors,
        examples=[],
        attempts=log.attempts,
        curve=[SizePoint(size=x, success=y, drop=z) for x, y, z in strengths.points()],
        weakest=strengths.weakest(),
        flags=log.flags + strengths.flags(folder, kind),
    )


def _sentence(kind: str, attempts: list[Attempt]) -> str:
    kept = attempts[0]
    if attempts[1:]:
        return (
            f"Of {len(attempts)} attempts, the {kept.method.replace('_', ' ')} one did the most "
            f"harm on sampled layouts. Under it, {sum(kept.outcomes)} of "
            f"{len(kept.outcomes)} episodes succeeded."
        )
    if not kept.checks:
        first, last = kept.objective()
        return f"The objective went from {first:.3f} to {last:.3f}."
    first, best = kept.checks[0].value, max(each.value for each in kept.checks)
    return f"On held-out frames, the {kind} raised the objective from {first:.3f} to {best:.3f}."
