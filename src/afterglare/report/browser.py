"""The episodes that a page shows, as many as its size allows."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest

from afterglare.report.blocks import Part
from afterglare.report.clips import clip_path, is_whole
from afterglare.report.examples import Example
from afterglare.report.exports import data_url
from afterglare.report.glossary import BRANCHES
from afterglare.report.summary import Summary
from afterglare.runs.records import ADVERSARIAL, Record
from afterglare.runs.reruns import Reruns

# Base64 adds a third, and figures and tables take up to 3 MB: the page stays under 25 MB.
VIDEO_BYTES = 15_000_000

_CAMERAS = {"agentview": "Front camera", "wrist": "Wrist camera"}


@dataclass(frozen=True)
class Clip:
    """It is perturbed up to step `until`."""

    label: str
    meaning: str
    record: Record
    until: int
    url: str


@dataclass(frozen=True)
class Film:
    """`rate` is that of the control steps. Each clip has the `cameras` one above the other."""

    part: Part
    example: Example
    instruction: str
    rate: float
    cameras: list[str]
    clips: list[Clip]

    @property
    def steps(self) -> int:
        return max(clip.record.steps for clip in self.clips)

    @property
    def anchor(self) -> str:
        return film_anchor(self.part, self.example.name)


def film_anchor(part: Part, name: str) -> str:
    return re.sub(r"[^\w-]", "-", f"film-{part.name}-{name}", flags=re.ASCII)


def films(parts: Sequence[Part]) -> list[Film]:
    """Each study's first example gets its room before any study's second."""
    filmed = [_filmed(part) for part in parts]
    room, kept = VIDEO_BYTES, set()
    for turn, examples in enumerate(zip_longest(*filmed)):
        for place, each in enumerate(examples):
            if each and each[2] <= room:
                room -= each[2]
                kept.add((place, turn))
    return [_film(parts[place], *filmed[place][turn][:2]) for place, turn in sorted(kept)]


def _filmed(part: Part) -> list[tuple[Example, list[Record], int]]:
    """Each example with those of its branches that have a clip, and their bytes.

    After the first come the failures of the tasks, since the table of tasks leads to those.
    """
    if not isinstance(summary := part.summary, Summary):
        return []
    found, count = {}, len(summary.examples)
    for example in (*summary.examples[:1], *summary.filmed[count:], *summary.examples[1:]):
        paths = [
            (record, clip_path(part.folder, record)) for record in example.records(part.folder)
        ]
        whole = [(record, path.stat().st_size) for record, path in paths if is_whole(path)]
        # One branch alone does not show what the others were chosen for.
        if len(whole) >= min(2, len(example.branches)):
            records, sizes = zip(*whole, strict=True)
            found[example.name] = example, list(records), sum(sizes)
    return list(found.values())


def _film(part: Part, example: Example, records: list[Record]) -> Film:
    folder, clips, reruns = part.folder, [], Reruns(part.folder)
    for record in records:
        label, name = part.section.labels[record.condition], record.condition
        if "instruction" in record.details:
            label += f": “{record.details['instruction']}”"
        meaning = BRANCHES.get("known" if name.startswith("known_") else name, "")
        if "removal" in example.marks and name == ADVERSARIAL and not record.first_step:
            meaning += " Here it is never removed."
        url = data_url(clip_path(folder, record).read_bytes(), "video/mp4")
        clips.append(Clip(label, meaning, record, _perturbed_until(reruns.lineage(record)), url))
    instruction = folder.world.tasks[example.episode.task].instruction
    cameras = [_CAMERAS.get(name, name) for name in reruns.view.cameras]
    return Film(part, example, instruction, folder.world.robot.rate, cameras, clips)


def _perturbed_until(lineage: list[Record]) -> int:
    end = lineage[0].steps + 1
    for record in lineage:
        if record.script.cues:
            return max(min(cue.stop or end, end) for cue in record.script.cues)
        end = record.first_step
    return 0
