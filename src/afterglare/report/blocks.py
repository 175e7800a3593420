"""What a study lays its summary out in. The page, the terminal and the exports draw the same."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from afterglare.report.answers import Answer
from afterglare.report.plotting import Panels
from afterglare.report.summary import Conclusion
from afterglare.report.tables import Shown, Table
from afterglare.runs.folder import RunFolder


@dataclass(frozen=True)
class Heading:
    text: str


@dataclass(frozen=True)
class Note:
    """A paragraph: small print, ordinary text, a finding, or a warning."""

    text: str
    style: Literal["note", "plain", "finding", "warning"] = "note"
    shown: Shown = "page"


@dataclass(frozen=True)
class Figures:
    """`draw` is called only for the page, since loading matplotlib is slow."""

    draw: Callable[[], Panels]


@dataclass(frozen=True)
class Video:
    """An MP4 file, of which the page holds a copy."""

    caption: str
    path: Path


class Beside(tuple["Block", ...]):
    """Blocks that stand side by side where there is room."""


Block = Heading | Note | Table | Figures | Video | Beside


class Labels(dict[str, str]):
    """The words for each condition. One that is not listed is called by its name."""

    def __missing__(self, condition: str) -> str:
        return condition.replace("_", " ").capitalize()

    def and_(self, more: Mapping[str, str]) -> "Labels":
        return Labels({**self, **more})


@dataclass(frozen=True)
class Section:
    """A study's results, and those for each task. `labels` name the branches in its films.

    `ranked` says which tasks are hurt most.
    """

    title: str
    blocks: Sequence[Block]
    by_task: Sequence[Block] = ()
    labels: Labels = field(default_factory=Labels)
    ranked: Sequence[Block] = ()


@dataclass(frozen=True)
class Part:
    """A run on a page. `name` leads the names of its exports.

    The terminal draws one that `is_headline` even on an overview.
    """

    name: str
    folder: RunFolder
    summary: Conclusion
    section: Section
    is_headline: bool = False


@dataclass(frozen=True)
class Page:
    """With `is_overview`, its parts are runs in its subfolders, and the terminal leaves them out.

    `skipped` has the names of what was not run, by the reason. `gates` follow the answers.
    `introduction` says what was tested, and `unit` is what the answers' samples count.
    """

    title: str
    subtitle: Sequence[str]
    folder: RunFolder
    summary: Conclusion
    answers: Mapping[str, Answer]
    parts: Sequence[Part]
    is_overview: bool = False
    skipped: Mapping[str, Sequence[str]] = field(default_factory=dict)
    gates: Sequence[Note] = ()
    introduction: str = ""
    unit: str = "episode"

    def part_of(self, answer: Answer) -> Part:
        return next((each for each in self.parts if each.name == answer.part), self.parts[0])

    def warnings(self) -> list[str]:
        folders = {each.path: each for each in (self.folder, *(p.folder for p in self.parts))}
        lost = sum(each.manifest.lost_workers for each in folders.values())
        died = (
            f"{lost} worker{'s' * (lost > 1)} died or hung during this run. No such loss counts as "
            "a failure of the policy: its episode ran again, or is listed as an error."
        )
        return self.summary.warnings() + [died] * bool(lost)


def flattened(blocks: Sequence[Block]) -> Iterator[Block]:
    for block in blocks:
        yield from flattened(block) if isinstance(block, Beside) else [block]
