"""Writes summary.json, the exports, and report.html as one file that needs no network."""

import jinja2

from afterglare.report import colour_tables, recovery_tables, tables
from afterglare.report.browser import films
from afterglare.report.exports import Exports
from afterglare.report.sections import sections
from afterglare.runs.folder import RunFolder
from afterglare.sim.state import CONTROL_HZ
from afterglare.storage import write_text
from afterglare.studies.answers import answers
from afterglare.studies.audit_summary import AuditSummary
from afterglare.studies.summary import Conclusion, attack_kind

REPORT_FILE, SUMMARY_FILE = "report.html", "summary.json"


def write_report(folder: RunFolder, summary: Conclusion) -> None:
    from afterglare.report import figures  # Loading matplotlib is slow.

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
        "exports": Exports(folder.path / "exports"),
        "control_hz": CONTROL_HZ,
    }
    audit = summary if isinstance(summary, AuditSummary) else None
    shown = sections(folder, summary)
    page = templates.get_template("page.html").render(
        manifest=folder.manifest,
        summary=summary,
        audit=audit,
        answers=audit.answers if audit else answers(summary, attack_kind(folder.manifest.settings)),
        sections=shown,
        films=films(shown),
    )
    write_text(folder.path / REPORT_FILE, page)
