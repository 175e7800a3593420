"""`report`, `compare` and `trials`: results from what is stored, with no simulator or policy."""

from collections.abc import Callable, Sequence
from pathlib import Path

from afterglare.errors import InputError
from afterglare.report.page import write_report
from afterglare.runs.folder import RunFolder, new_manifest, open_run
from afterglare.studies import (
    colour,
    comparison,
    evaluate,
    persistence_summary,
    recovery_summary,
    spotlight_summary,
)
from afterglare.studies import trials as robot_trials
from afterglare.studies.comparison import ComparisonSummary
from afterglare.studies.setup_check import add_setup
from afterglare.studies.summary import Summary
from afterglare.studies.trial_sheets import read_trials
from afterglare.studies.trials import TrialsSummary

_SUMMARISERS: dict[str, Callable[[RunFolder], Summary]] = {
    "eval": evaluate.summarise,
    "persist": persistence_summary.summarise,
    "spotlight": spotlight_summary.summarise,
    "colour": colour.summarise,
    "recover": recovery_summary.summarise,
}


def report(run: Path | str) -> Summary:
    """Write summary.json and report.html again from a run's records, finished or not."""
    folder = RunFolder(Path(run))
    if folder.manifest.study not in _SUMMARISERS:
        raise InputError(
            f"{run} is a run of `{folder.manifest.study}`, which has no episodes to report on. "
            f"Name a run of {', '.join(_SUMMARISERS)}."
        )
    summary = _SUMMARISERS[folder.manifest.study](folder)
    add_setup(summary, folder)
    write_report(folder, summary)
    return summary


def compare(runs: Sequence[Path | str], *, out: Path | str = "runs/compare") -> ComparisonSummary:
    """Success in each suite and condition, on the episodes that all of `runs` have finished."""
    summary = comparison.compare([RunFolder(Path(run)) for run in runs])
    with open_run(Path(out), new_manifest("compare", 0, {"runs": summary.runs}, None)) as folder:
        write_report(folder, summary)
    return summary


def trials(
    file: Path | str, *, sheet: str | None = None, out: Path | str = "runs/trials"
) -> TrialsSummary:
    """The table of a CSV or xlsx `file` with a row for each real-robot trial."""
    path = Path(file).expanduser()
    summary = robot_trials.summarise(read_trials(path, sheet))
    with open_run(Path(out), new_manifest("trials", 0, {"file": path.name}, None)) as folder:
        write_report(folder, summary)
    return summary
