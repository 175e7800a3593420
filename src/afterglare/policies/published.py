"""The clean success that public checkpoints' makers report, by suite."""

from collections.abc import Mapping
from pathlib import PurePath

from afterglare.sim.tasks import STANDARD_SUITES

# From OpenVLA's README; "Fine-Tuning Vision-Language-Action Models: Optimizing Speed and Success";
# and LeRobot's LIBERO guide. In the order of STANDARD_SUITES.
_ONE_FOR_EACH_SUITE = {
    "openvla-7b-finetuned": (0.847, 0.884, 0.792, 0.537),
    "openvla-7b-oft-finetuned": (0.976, 0.984, 0.979, 0.945),
}
_PI05 = dict(zip(STANDARD_SUITES, (0.97, 0.99, 0.98, 0.96), strict=True))

_BY_NAME = {
    f"{family}-{suite.replace('_', '-')}": {suite: score}
    for family, scores in _ONE_FOR_EACH_SUITE.items()
    for suite, score in zip(STANDARD_SUITES, scores, strict=True)
} | {"pi05_libero_finetuned": _PI05}


def published_scores(name: str) -> Mapping[str, float]:
    """By the last part of a hub id or folder, so that a downloaded copy is known too."""
    return _BY_NAME.get(PurePath(name).name.lower(), {})
