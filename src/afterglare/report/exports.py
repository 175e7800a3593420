"""The files that a page offers for download. Each is also written beside it."""

import base64
import re
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from afterglare.report import plotting
from afterglare.report.table_formats import FORMATS
from afterglare.report.tables import Table

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_KINDS = {
    "csv": ("CSV", "text/csv"),
    "md": ("Markdown", "text/markdown"),
    "tex": ("LaTeX", "application/x-tex"),
    "svg": ("SVG", "image/svg+xml"),
    "pdf": ("PDF", "application/pdf"),
}


@dataclass(frozen=True)
class Download:
    label: str
    name: str
    url: str


@dataclass(frozen=True)
class Exports:
    files: dict[str, bytes] = field(default_factory=dict)

    def table(self, name: str, table: Table, printed: Table | None = None) -> list[Download]:
        """LaTeX gets the `printed` one, where `table` is too wide for paper."""
        return [
            self._add(name, kind, write((kind == "tex" and printed) or table).encode())
            for kind, write in FORMATS.items()
        ]

    def figure(self, name: str, axes: "Axes", subject: str) -> list[Download]:
        """The SVG comes first. `subject` says what it is of, to those who see it alone."""
        plotting.entitle(axes, subject)
        return [self._add(name, kind, content) for kind, content in plotting.saved(axes).items()]

    def _add(self, name: str, kind: str, content: bytes) -> Download:
        label, media_type = _KINDS[kind]
        file = re.sub(r"[^\w-]+", "-", name, flags=re.ASCII) + f".{kind}"
        self.files[file] = content
        return Download(label, file, data_url(content, media_type))


def data_url(content: bytes, media_type: str) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"
