"""The pictures on an answer's card: the scene with and without what the answer is about."""

import io
from dataclasses import dataclass

import numpy as np
from PIL import Image

from afterglare.report.answers import Answer
from afterglare.report.blocks import Part
from afterglare.report.clips import still_path
from afterglare.report.exports import data_url
from afterglare.report.summary import Summary

# The first camera is shown unless the attack changes another one so many times more.
_CLEARER = 4


@dataclass(frozen=True)
class Still:
    label: str
    url: str


def stills(answer: Answer, part: Part) -> list[Still]:
    """From the first filmed episode that has all the conditions that the answer `shows`."""
    if not (answer.shows and isinstance(part.summary, Summary)):
        return []
    for example in part.summary.filmed:
        paths = {r.condition: still_path(part.folder, r) for r in example.records(part.folder)}
        if all(name in paths and paths[name].exists() for name in answer.shows):
            try:
                cameras = np.array(
                    [_cameras(Image.open(paths[name], formats=["PNG"])) for name in answer.shows]
                )
            except (OSError, ValueError):
                continue  # A damaged picture costs the card its pictures, and no more.
            change = np.ptp(cameras, axis=0).mean(axis=(1, 2, 3))
            camera = int(change.argmax()) * bool(change.max() > _CLEARER * change[0])
            labels = map(part.section.labels.__getitem__, answer.shows)
            return [
                Still(label, _jpeg(e[camera])) for label, e in zip(labels, cameras, strict=True)
            ]
    return []


def _cameras(stacked: Image.Image) -> np.ndarray:
    with stacked:
        return np.asarray(stacked.convert("RGB")).reshape(-1, stacked.width, stacked.width, 3)


def _jpeg(picture: np.ndarray) -> str:
    Image.fromarray(picture).save(content := io.BytesIO(), "JPEG", quality=88)
    return data_url(content.getvalue(), "image/jpeg")
