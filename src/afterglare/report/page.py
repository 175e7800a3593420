"""Writes summary.json, the exports, and report.html as one file that needs no network."""

import re

from afterglare.report import glossary, plotting, tables
from afterglare.report.blocks import Page
from afterglare.report.browser import film_anchor, films
from afterglare.report.exports import Exports, data_url
from afterglare.report.stills import stills
from afterglare.runs.folder import REPORT_FILE, SUMMARY_FILE, RunFolder
from afterglare.storage import write_bytes, write_text

_EXPORTS = "exports"


def write_report(page: Page) -> None:
    """The old page and its exports stay until the new ones have been made."""
    import jinja2

    from afterglare.report import explaining

    folder, exports = page.folder, Exports()
    write_text(folder.path / SUMMARY_FILE, page.summary.model_dump_json(indent=2) + "\n")
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("afterglare.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    templates.filters["kind"] = lambda block: type(block).__name__
    templates.filters["typeset"] = explaining.typeset
    shown = films(page.parts)
    templates.globals |= {
        "tables": tables,
        "words": explaining,
        "reader": explaining.Reader(),
        "marks": glossary.MARKS,
        "exports": exports,
        "data_url": data_url,
        "described": plotting.described,
        "stills": stills,
        "film_anchor": film_anchor,
        "films": shown,
        "page": page,
    }
    text = templates.get_template("page.html").render()
    for stale in _offered(folder) - set(exports.files):
        (folder.path / _EXPORTS / stale).unlink(missing_ok=True)
    for name, content in exports.files.items():
        write_bytes(folder.path / _EXPORTS / name, content)
    write_text(folder.path / REPORT_FILE, text)


def remove_report(folder: RunFolder) -> None:
    exported = (f"{_EXPORTS}/{name}" for name in _offered(folder))
    for name in (*exported, REPORT_FILE, SUMMARY_FILE):
        (folder.path / name).unlink(missing_ok=True)


def _offered(folder: RunFolder) -> set[str]:
    """The exports of the stored page, which tells them from a user's own files beside them."""
    page = folder.path / REPORT_FILE
    found = re.findall(rb'<a download="([\w-]+\.\w+)"', page.read_bytes()) if page.exists() else []
    return {name.decode() for name in found}
