"""`report`, `compare` and `trials`: results from what is stored, with no simulator or policy."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from afterglare.api.commands import command_line
from afterglare.errors import InputError
from afterglare.report.page import write_report
from afterglare.runs.folder import SUMMARY_FILE, RunFolder, new_manifest, open_run
from afterglare.sim.state import digest
from afterglare.storage import read_versioned
from afterglare.studies import audit_summary, comparison, summaries
from afterglare.studies import trials as robot_trials
from afterglare.studies.comparison import ComparisonSummary
from afterglare.studies.sheets.reading import read_trials
from afterglare.studies.summary import SUMMARY_FORMAT, Conclusion
from afterglare.studies.trials import TrialsSummary

# These have no episodes, so their summary is their record.
_STORED: dict[str, type[Conclusion]] = {
    "compare": ComparisonSummary,
    "ablate": ComparisonSummary,
    "trials": TrialsSummary,
}


def report(run: Path | str) -> Conclusion:
    """Write summary.json, report.html and the exports again from the records, finished or not."""
    folder = RunFolder(Path(run))
    study = folder.manifest.study
    summary: Conclusion
    if study == "audit":
        summary = audit_summary.summarise(folder)
    elif study in summaries.SUMMARISERS:
        summary = summaries.summarise(folder)
    elif study in _STORED:
        remedy = f"Run its `afterglare {study}` command again."
        summary = read_versioned(folder.path / SUMMARY_FILE, _STORED[study], SUMMARY_FORMAT, remedy)
    else:
        known = ", ".join(["audit", *summaries.SUMMARISERS, *_STORED])
        raise InputError(
            f"{run} is a run of `{study}`, which has no results of its own to report. "
            f"Name a run of {known}."
        )
    write_report(folder, summary)
    return summary


def compare(runs: Sequence[Path | str], *, out: Path | str = "runs/compare") -> ComparisonSummary:
    """Success in each suite and condition, on the episodes that all of `runs` have finished."""
    folders = [RunFolder(Path(run)) for run in runs]
    summary = comparison.compare(folders)
    settings = {"runs": summary.runs, "place": _place(*(each.path for each in folders))}
    manifest = new_manifest("compare", 0, settings, None)
    manifest.command = command_line("compare", compare, locals())
    with open_run(Path(out), manifest) as folder:
        write_report(folder, summary)
    return summary


def trials(
    file: Path | str,
    *,
    sheet: str | None = None,
    columns: Mapping[str, str | Sequence[str]] | None = None,
    success: str | Sequence[str] | None = None,
    encoding: str | None = None,
    out: Path | str = "runs/trials",
) -> TrialsSummary:
    """The table of a CSV or xlsx `file` with a row for each real-robot trial.

    `columns` gives a role its heading or headings, as in `{"model": "ckpt"}`. `success` names the
    outcomes that succeed, and the others fail. `encoding` is a CSV file's, if it is not UTF-8.
    """
    path = Path(file).expanduser()
    summary = robot_trials.summarise(read_trials(path, sheet, columns, success, encoding))
    settings = {"file": path.name, "sheet": sheet, "place": _place(path)}
    manifest = new_manifest("trials", 0, settings, None)
    manifest.command = command_line("trials", trials, locals())
    with open_run(Path(out), manifest) as folder:
        write_report(folder, summary)
    return summary


def _place(*paths: Path) -> str:
    """Tells apart sources of one name, and gives away no path."""
    return digest([str(path.resolve()) for path in paths])
