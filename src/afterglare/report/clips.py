"""Stored branches as MP4: the policy's cameras, one above the other."""

import io
import os
import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from afterglare.perturbations.base import Attack
from afterglare.report.examples import Example
from afterglare.runs.folder import RunFolder
from afterglare.runs.recorded import refuse_differences
from afterglare.runs.records import Record
from afterglare.runs.reruns import Rerun, Reruns, Scaled
from afterglare.runs.workers import Workers
from afterglare.sim.state import Observation
from afterglare.storage import write_bytes
from afterglare.world import Episode, Scene

_FRAMES_A_SECOND = 10
_NARROWEST, _WIDEST = 192, 256
# The report's player seeks to each frame, which is quick only near a key frame.
_ENCODING = ["-crf", "27", "-g", "10", "-threads", "1"]


class Shot(NamedTuple):
    """A branch's MP4 and PNG, and how it differs from its record."""

    video: bytes
    still: bytes
    differences: list[str]


def clip_name(record: Record) -> str:
    return re.sub(r"[^\w+-]", "-", f"{record.episode.key}_{record.branch}") + ".mp4"


def clip_path(folder: RunFolder, record: Record) -> Path:
    return folder.path / "clips" / clip_name(record)


def still_path(folder: RunFolder, record: Record) -> Path:
    """The picture with which the branch begins, which for a fork is not its clip's first."""
    return clip_path(folder, record).with_suffix(".png")


def is_whole(clip: Path) -> bool:
    """An MP4 file is a row of boxes that each start with their length. Ours end in the index."""
    content, at, kind = clip.read_bytes() if clip.exists() else b"", 0, b""
    while length := int.from_bytes(content[at : at + 4]):
        kind, at = content[at + 4 : at + 8], at + length
    return at == len(content) and kind == b"moov"


def film_examples(
    folder: RunFolder, pool: Workers, examples: list[Example], attacks: Sequence[Attack]
) -> None:
    """Leave in the folder the clips of `examples`, and no others of the run's own."""
    if not (examples and folder.manifest.setup.view.cameras):
        return
    records = {clip_path(folder, each): each for one in examples for each in one.records(folder)}
    reruns = Reruns(folder, attacks)
    lacking = {
        path: reruns.of(record)
        for path, record in records.items()
        if not (is_whole(path) and still_path(folder, record).exists())
    }
    # A film without its perturbation would mislead.
    faithful = {path: rerun for path, rerun in lacking.items() if rerun.is_faithful}
    for path, shot in film(pool, faithful):
        refuse_differences(records[path], shot.differences)
        write_bytes(path, shot.video)
        write_bytes(still_path(folder, records[path]), shot.still)
    own = {clip_path(folder, each) for stored in folder.results.values() for each in stored}
    for stale in own.intersection((folder.path / "clips").glob("*")) - set(records):
        stale.unlink()
        stale.with_suffix(".png").unlink(missing_ok=True)


def film(pool: Workers, reruns: Mapping[Path, Rerun]) -> Iterator[tuple[Path, Shot]]:
    """Each as it comes."""
    # Jobs go by episode, so each branch gets a stage to itself.
    paths = {replace(one.branch.record.episode, stage=at.name): at for at, one in reruns.items()}
    jobs = {key: partial(_film, reruns[path]) for key, path in paths.items()}
    for key, shot in pool.call_each(jobs):
        yield paths[key], shot


def steps_a_frame(rate: float) -> int:
    """How many control steps lie between two frames of a video."""
    return max(1, round(rate / _FRAMES_A_SECOND))


def mp4_writer(path: Path, rate: float) -> Any:
    """Its `append_data` takes each frame."""
    import imageio.v2 as imageio

    quiet: dict[str, Any] = {"ffmpeg_log_level": "error", "output_params": _ENCODING}
    return imageio.get_writer(path, fps=rate, quality=None, macro_block_size=2, **quiet)


def side_by_side(pictures: Iterable[np.ndarray], height: int) -> np.ndarray:
    """Each at that height, and at an even width, which video needs."""
    sized = ((each, 2 * max(1, round(each.shape[1] * height / len(each) / 2))) for each in pictures)
    return np.hstack([np.asarray(Image.fromarray(e).resize((width, height))) for e, width in sized])


def _film(rerun: Rerun, sim: Scene, _: Episode) -> Shot:
    # Or ffmpeg is started by a full fork, which a worker with many open scenes is too large for.
    os.environ["IMAGEIO_FFMPEG_NO_PREVENT_SIGINT"] = "1"
    every = steps_a_frame(rerun.robot.rate)
    scaled = Scaled(min(max(rerun.view.size, _NARROWEST), _WIDEST) // 2 * 2)
    with tempfile.TemporaryDirectory() as home:
        path, still = Path(home) / "clip.mp4", io.BytesIO()
        with mp4_writer(path, rerun.robot.rate / every) as video:

            def show(seen: Observation) -> None:
                video.append_data(frame := np.vstack([scaled(e) for e in seen.images.values()]))
                if not still.tell() and sim.step_count >= rerun.branch.record.first_step:
                    Image.fromarray(frame).save(still, "PNG")

            differences = rerun.run(sim, every, show)
        return Shot(path.read_bytes(), still.getvalue(), differences)
