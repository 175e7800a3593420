"""The clean success that public checkpoints' makers report, by suite."""

from collections.abc import Mapping

from afterglare.policies.checkpoints import CheckpointFolder
from afterglare.sim.tasks import STANDARD_SUITES

# From OpenVLA's README; "Fine-Tuning Vision-Language-Action Models: Optimizing Speed and Success";
# and LeRobot's LIBERO guide. In the order of STANDARD_SUITES.
_ONE_FOR_EACH_SUITE = {
    "openvla-7b-finetuned": (0.847, 0.884, 0.792, 0.537),
    "openvla-7b-oft-finetuned": (0.976, 0.984, 0.979, 0.945),
}
_ONE_FOR_ALL_SUITES = {
    "openvla-7b-oft-finetuned-libero-spatial-object-goal-10": (0.977, 0.98, 0.961, 0.953),
    **dict.fromkeys(
        ("pi05_libero_finetuned", "pi05_libero_finetuned_v044"), (0.97, 0.99, 0.98, 0.96)
    ),
}

_BY_NAME = {
    f"{family}-{suite.replace('_', '-')}": {suite: score}
    for family, scores in _ONE_FOR_EACH_SUITE.items()
    for suite, score in zip(STANDARD_SUITES, scores, strict=True)
} | {
    name: dict(zip(STANDARD_SUITES, scores, strict=True))
    for name, scores in _ONE_FOR_ALL_SUITES.items()
}


def published_scores(checkpoint: CheckpointFolder) -> Mapping[str, float]:
    """By the last part of a hub id or folder, so that a downloaded copy is known too."""
    name, above = checkpoint.name, checkpoint.path.parent
    if checkpoint.revision is None and above.name == "snapshots":
        name = above.parent.name  # The hub's cache has models--OWNER--NAME/snapshots/COMMIT.
    return _BY_NAME.get(name.lower().replace("--", "/").rpartition("/")[2], {})
