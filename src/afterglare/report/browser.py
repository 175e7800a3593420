"""The episodes that a page shows, as many as its size allows."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest

from afterglare.report.colour_tables import LIGHT_LABELS
from afterglare.report.exports import data_url
from afterglare.report.sections import Section
from afterglare.report.tables import LABELS
from afterglare.runs.records import Record
from afterglare.sim.tasks import find_task
from afterglare.studies.clips import clip_path
from afterglare.studies.examples import Example
from afterglare.studies.summary import CLEAN, Summary

# Base64 adds a third, and figures and tables take up to 3 MB: the page stays under 25 MB.
VIDEO_BYTES = 15_000_000


@dataclass(frozen=True)
class Clip:
    """It is perturbed up to step `until`."""

    label: str
    record: Record
    until: int
    url: str


@dataclass(frozen=True)
class Film:
    section: Section
    example: Example
    instruction: str
    clips: list[Clip]

    @property
    def steps(self) -> int:
        return max(clip.record.steps for clip in self.clips)


def films(sections: Sequence[Section]) -> list[Film]:
    """Each study's first example gets its room before any study's second."""
    filmed = [_filmed(section) for section in sections]
    room, kept = VIDEO_BYTES, set()
    for turn, examples in enumerate(zip_longest(*filmed)):
        for place, each in enumerate(examples):
            if each and each[1] <= room:
                room -= each[1]
                kept.add((place, turn))
    return [_film(sections[place], filmed[place][turn][0]) for place, turn in sorted(kept)]


def _filmed(section: Section) -> list[tuple[Example, int]]:
    """Those whose clips are all there, with their bytes."""
    found, folder = [], section.folder
    for example in section.summary.examples if isinstance(section.summary, Summary) else []:
        paths = [clip_path(folder, record) for record in example.records(folder)]
        if all(path.exists() and path.stat().st_size for path in paths):
            found.append((example, sum(path.stat().st_size for path in paths)))
    return found


def _film(section: Section, example: Example) -> Film:
    labels = LIGHT_LABELS if section.study == "spotlight" else LABELS
    clips = []
    for record in example.records(section.folder):
        label, until = labels[record.condition], example.marks.get("removal", record.steps + 1)
        if "instruction" in record.details:
            label += f": “{record.details['instruction']}”"
        url = data_url(clip_path(section.folder, record).read_bytes(), "video/mp4")
        clips.append(Clip(label, record, 0 if record.condition == CLEAN else until, url))
    return Film(section, example, find_task(example.episode.task).instruction, clips)
