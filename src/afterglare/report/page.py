"""Writes summary.json, the exports, and report.html as one file that needs no network."""

import re

import jinja2

from afterglare.report import colour_tables, recovery_tables, tables
from afterglare.report.browser import films
from afterglare.report.exports import Exports
from afterglare.report.sections import sections
from afterglare.runs.folder import REPORT_FILE, SUMMARY_FILE, RunFolder
from afterglare.sim.state import CONTROL_HZ
from afterglare.storage import write_text
from afterglare.studies import answers
from afterglare.studies.audit_summary import AuditSummary
from afterglare.studies.summary import Conclusion, Summary

_EXPORTS = "exports"


def write_report(folder: RunFolder, summary: Conclusion) -> None:
    from afterglare.report import figures  # Loading matplotlib is slow.

    _remove_page(folder)
    write_text(folder.path / SUMMARY_FILE, summary.model_dump_json(indent=2) + "\n")
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("afterglare.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    templates.filters["suite"] = lambda task: task.partition(":")[0]
    templates.globals |= {
        "tables": tables,
        "colour_tables": colour_tables,
        "recovery_tables": recovery_tables,
        "figures": figures,
        "words": answers,
        "exports": Exports(folder.path / _EXPORTS),
        "control_hz": CONTROL_HZ,
    }
    audit = summary if isinstance(summary, AuditSummary) else None
    shown = sections(folder, summary)
    page = templates.get_template("page.html").render(
        manifest=folder.manifest,
        summary=summary,
        audit=audit,
        answers=summary.answers if isinstance(summary, AuditSummary | Summary) else {},
        sections=shown,
        films=films(shown),
    )
    write_text(folder.path / REPORT_FILE, page)


def remove_report(folder: RunFolder) -> None:
    _remove_page(folder)
    (folder.path / SUMMARY_FILE).unlink(missing_ok=True)


def _remove_page(folder: RunFolder) -> None:
    """With the exports that it offers, which tells them from a user's own files beside them."""
    if (page := folder.path / REPORT_FILE).exists():
        for name in re.findall(rb'<a download="([\w-]+\.\w+)"', page.read_bytes()):
            (folder.path / _EXPORTS / name.decode()).unlink(missing_ok=True)
        page.unlink()
