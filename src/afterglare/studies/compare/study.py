"""The options of `compare`."""

from pathlib import Path
from typing import Annotated

from afterglare.commands import Flag
from afterglare.report.blocks import Section
from afterglare.runs.folder import RunFolder
from afterglare.sim.state import digest
from afterglare.studies.compare.summary import ComparisonSummary, compare
from afterglare.studies.compare.view import comparison_section
from afterglare.studies.options import RESOLVED
from afterglare.studies.study import TableStudy


class Compare(TableStudy[ComparisonSummary]):
    """Set runs side by side, paired by episode."""

    runs: Annotated[list[Path], RESOLVED, Flag(positional=True, repeated=True)]
    """The folders of two or more runs."""

    def execute(self) -> ComparisonSummary:
        folders = [RunFolder(run) for run in self.runs]
        summary = compare(folders)
        # The hash tells apart runs of one name, and gives away no path.
        place = digest([str(each.path.resolve()) for each in folders])
        return self.store(summary, {"runs": summary.runs, "place": place})

    def summarise(self, folder: RunFolder) -> ComparisonSummary:
        return self.read_summary(folder, ComparisonSummary)

    def view(self, summary: ComparisonSummary, folder: RunFolder) -> Section:
        return comparison_section("Runs side by side", summary)
