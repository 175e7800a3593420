"""Writes summary.json, and report.html as one file that needs no network."""

import base64
from typing import Any

import jinja2

from afterglare.report import colour_tables, recovery_tables, tables
from afterglare.runs.folder import RunFolder
from afterglare.sim.state import CONTROL_HZ
from afterglare.storage import write_text
from afterglare.studies.clips import clip_path
from afterglare.studies.persistence_summary import PersistenceSummary
from afterglare.studies.recovery_summary import RecoverySummary
from afterglare.studies.spotlight_summary import SpotlightSummary
from afterglare.studies.summary import Conclusion, Example, Summary, attack_kind

REPORT_FILE = "report.html"


def write_report(folder: RunFolder, summary: Conclusion) -> None:
    write_text(folder.path / "summary.json", summary.model_dump_json(indent=2) + "\n")
    example = summary.example if isinstance(summary, Summary) else None
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("afterglare.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    templates.filters["data_url"] = _data_url
    templates.globals |= {
        "tables": tables,
        "colour_tables": colour_tables,
        "recovery_tables": recovery_tables,
        "control_hz": CONTROL_HZ,
    }
    page = templates.get_template(f"{folder.manifest.study}.html").render(
        manifest=folder.manifest,
        summary=summary,
        attack=attack_kind(folder.manifest.settings),
        figures=_figures(folder, summary),
        reaction=reaction_sentence(summary),
        clips=_clips(folder, example) if example else [],
    )
    write_text(folder.path / REPORT_FILE, page)


def reaction_sentence(summary: Conclusion) -> str | None:
    if summary.finding.verdict == "uninformative":
        return None
    if isinstance(summary, PersistenceSummary) and summary.reaction:
        return summary.reaction.sentence("removing the attack")
    if isinstance(summary, RecoverySummary) and summary.reaction:
        return summary.reaction.sentence("the adapter")
    return None


def _figures(folder: RunFolder, summary: Conclusion) -> dict[str, Any]:
    if isinstance(summary, RecoverySummary):
        seconds = folder.manifest.settings["boundary_steps"] / CONTROL_HZ
        return recovery_tables.recovery_figures(summary, seconds)
    # Imported here, as only these pages are worth loading matplotlib for.
    if isinstance(summary, PersistenceSummary):
        from afterglare.report.persistence_figures import persistence_figures

        return persistence_figures(summary)
    if isinstance(summary, SpotlightSummary):
        from afterglare.report.spotlight_figures import spotlight_figures

        return spotlight_figures(summary)
    return {}


def _clips(folder: RunFolder, example: Example) -> list[dict[str, Any]]:
    records = {record.branch: record for record in folder.results[example.episode]}
    paths = {branch: clip_path(folder, example, branch) for branch in example.branches}
    if not all(path.exists() for path in paths.values()):
        return []
    return [{"record": records[name], "video": path.read_bytes()} for name, path in paths.items()]


def _data_url(content: bytes, media_type: str) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"
