"""The options of `trials`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator

from afterglare.commands import Flag
from afterglare.report.blocks import Page, Section
from afterglare.runs.folder import RunFolder
from afterglare.sim.state import digest
from afterglare.studies.options import RESOLVED, Text
from afterglare.studies.study import TableStudy
from afterglare.studies.trials.sheets.reading import read_trials
from afterglare.studies.trials.summary import TrialsSummary, summarise
from afterglare.studies.trials.view import trials_section


def _roles(value: Any) -> Any:
    if not isinstance(value, list):
        return {role: _listed(each) for role, each in (value or {}).items()}
    roles: dict[str, list[str]] = {}
    for entry in value:
        role, equals, heading = entry.partition("=")
        if not equals:
            raise ValueError(f"takes ROLE=HEADING, such as model=ckpt, not {entry!r}")
        roles.setdefault(role, []).append(heading)
    return roles


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


class Trials(TableStudy[TrialsSummary]):
    """Make the table of a lab's own real-robot trials."""

    example = "trials my-trials.csv"

    introduction = (
        "This report counts the trials in a lab's own sheet. A trial is one attempt of a real "
        "robot at a task, steered by a policy, which the sheet calls a model. A policy is a model"
        " that turns camera pictures and an instruction into a robot's motions."
    )

    file: Annotated[Path, RESOLVED, Flag(positional=True)]
    """A CSV or xlsx file with a row for each trial."""
    sheet: Text = None
    """The sheet, if several hold trials."""
    columns: Annotated[
        dict[str, list[str]],
        BeforeValidator(_roles),
        RESOLVED,
        Flag("--column", repeated=True, metavar="ROLE=HEADING"),
    ] = {}  # noqa: RUF012
    """Which column holds the model, task, condition, outcome or cause, as in model=ckpt.
    Repeatable."""
    success: Annotated[
        list[str] | None, BeforeValidator(_listed), RESOLVED, Flag(repeated=True, metavar="VALUE")
    ] = None
    """An outcome that succeeds. The others fail. Repeatable."""
    encoding: Annotated[Text, Flag(default="UTF-8")] = None
    """A CSV file's encoding, such as cp1252, gbk or utf-16."""

    def execute(self) -> TrialsSummary:
        path = self.file.expanduser()
        summary = summarise(
            read_trials(path, self.sheet, self.columns, self.success, self.encoding)
        )
        # The hash tells apart files of one name, and gives away no path.
        place = digest([str(path.resolve())])
        return self.store(summary, {"file": path.name, "sheet": self.sheet, "place": place})

    def summarise(self, folder: RunFolder) -> TrialsSummary:
        return self.read_summary(folder, TrialsSummary)

    def view(self, summary: TrialsSummary, folder: RunFolder) -> Section:
        return trials_section(summary)

    def page(self, summary: TrialsSummary, folder: RunFolder) -> Page:
        return replace(super().page(summary, folder), subtitle=[folder.manifest.settings["file"]])
