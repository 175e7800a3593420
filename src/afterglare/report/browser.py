"""The episodes that a page shows, as many as its size allows."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest

from afterglare.report.blocks import Part
from afterglare.report.clips import clip_path, is_whole
from afterglare.report.examples import Example
from afterglare.report.exports import data_url
from afterglare.report.summary import Summary
from afterglare.runs.records import Record
from afterglare.runs.reruns import Reruns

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
    """`rate` is that of the control steps."""

    part: Part
    example: Example
    instruction: str
    rate: float
    clips: list[Clip]

    @property
    def steps(self) -> int:
        return max(clip.record.steps for clip in self.clips)


def films(parts: Sequence[Part]) -> list[Film]:
    """Each study's first example gets its room before any study's second."""
    filmed = [_filmed(part) for part in parts]
    room, kept = VIDEO_BYTES, set()
    for turn, examples in enumerate(zip_longest(*filmed)):
        for place, each in enumerate(examples):
            if each and each[1] <= room:
                room -= each[1]
                kept.add((place, turn))
    return [_film(parts[place], filmed[place][turn][0]) for place, turn in sorted(kept)]


def _filmed(part: Part) -> list[tuple[Example, int]]:
    """Those whose clips are all there, with their bytes."""
    found = []
    for example in part.summary.examples if isinstance(part.summary, Summary) else []:
        paths = [clip_path(part.folder, record) for record in example.records(part.folder)]
        if paths and all(map(is_whole, paths)):
            found.append((example, sum(path.stat().st_size for path in paths)))
    return found


def _film(part: Part, example: Example) -> Film:
    folder, clips = part.folder, []
    for record in example.records(folder):
        label = part.section.labels[record.condition]
        if "instruction" in record.details:
            label += f": “{record.details['instruction']}”"
        url = data_url(clip_path(folder, record).read_bytes(), "video/mp4")
        clips.append(Clip(label, record, _perturbed_until(Reruns(folder).lineage(record)), url))
    instruction = folder.world.tasks[example.episode.task].instruction
    return Film(part, example, instruction, folder.world.robot.rate, clips)


def _perturbed_until(lineage: list[Record]) -> int:
    end = lineage[0].steps + 1
    for record in lineage:
        if record.script.cues:
            return max(min(cue.stop or end, end) for cue in record.script.cues)
        end = record.first_step
    return 0
