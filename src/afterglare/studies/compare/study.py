"""The options of `compare`."""

from pathlib import Path
from typing import Annotated

from pydantic import BeforeValidator

from afterglare.commands import Flag, Pairs
from afterglare.errors import InputError
from afterglare.report.blocks import Section
from afterglare.runs.folder import RunFolder, read_manifest
from afterglare.sim.state import digest
from afterglare.stats import sequential
from afterglare.studies.compare.summary import ComparisonSummary, compare, side_by_side
from afterglare.studies.compare.view import comparison_section
from afterglare.studies.options import RESOLVED, as_list
from afterglare.studies.probe.comparison import probes_section
from afterglare.studies.study import TableStudy

_MOST_RUNS = 1000


class Compare(TableStudy[ComparisonSummary]):
    """Rank policies and defences under each attack, from their runs and audits."""

    example = "compare runs/first runs/second"

    introduction = (
        "This report compares robot policies under attack. A policy is a model that turns camera "
        "pictures and an instruction into a robot's motions. Each steered a simulated robot "
        "through the same attempts at its tasks, which are called episodes."
    )

    runs: Annotated[list[Path], RESOLVED, Flag(positional=True, repeated=True)]
    """The folders of runs and audits, or else of probes."""
    baseline: Annotated[
        list[str], BeforeValidator(as_list), RESOLVED, Flag(default="the first", repeated=True)
    ] = []  # noqa: RUF012
    """The row that the others are tested against. Repeatable."""
    labels: Annotated[Pairs, Flag("--label", repeated=True, metavar="NAME=PATH")] = {}  # noqa: RUF012
    """Name a row, and pool in it all runs whose paths fit, as in 'JPEG=runs/jpeg-*'. Repeatable."""

    def execute(self) -> ComparisonSummary:
        paths = [str(each.expanduser().resolve()) for each in self.runs]
        if not 1 <= len(paths) <= _MOST_RUNS:
            raise InputError(f"Name from 1 to {_MOST_RUNS} runs to compare, not {len(paths)}.")
        if len(set(paths)) < len(paths):
            raise InputError("A run is named twice. Name each once.")
        if read_manifest(self.runs[0]).study != "probe":
            with sequential(any(read_manifest(each).is_sequential for each in self.runs)):
                # One at a time, so that the records of hundreds are never all in memory.
                summary = compare(map(RunFolder, self.runs), self.baseline, self.labels)
        elif self.baseline or self.labels:
            raise InputError(
                "Probes are compared with the first. Leave out --baseline and --label."
            )
        else:
            summary = side_by_side(list(map(RunFolder, self.runs)))
        # The hash tells apart runs of one name, and gives away no path.
        return self.store(summary, {"place": digest(paths)})

    def summarise(self, folder: RunFolder) -> ComparisonSummary:
        return self.read_summary(folder, ComparisonSummary)

    def view(self, summary: ComparisonSummary, folder: RunFolder) -> Section:
        if summary.probes:
            return probes_section(summary.probes)
        return comparison_section("Leaderboard", summary)
