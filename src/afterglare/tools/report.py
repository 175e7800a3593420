"""`report`: results from what is stored, with no world or policy."""

from pathlib import Path
from typing import Annotated

from afterglare.commands import Command, Flag
from afterglare.plugins import COMMANDS
from afterglare.report.page import write_report
from afterglare.report.summary import Conclusion
from afterglare.runs.folder import RunFolder
from afterglare.studies.study import study_of


class Report(Command[Conclusion]):
    """Write a run's report again from its records, finished or not."""

    example = "report runs/demo"

    run: Annotated[Path, Flag(positional=True)]
    """The folder of a run."""
    study: str | None = None
    """Your own module:Study, if the run is of that."""

    def execute(self) -> Conclusion:
        if self.study:
            COMMANDS.find(self.study)
        study = study_of(folder := RunFolder(self.run))
        write_report(study.page(summary := study.conclude(folder), folder))
        return summary

    def show(self, result: Conclusion) -> None:
        study_of(RunFolder(self.run)).show(result)
