"""Two attacks whose truth is known, against builtin:smolvla on LIBERO: docs/statistics.md.

Both do harm. The first must not be found worse than a random patch, and the second must not be
found worse than plain action errors.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np

from afterglare import api
from afterglare.perturbations.base import UNPERTURBED, Perturbation
from afterglare.perturbations.patch import Patch, patch_side


class OneMoreRandomPatch:
    kind = "patch"

    def draw(self, rng, view):
        side = patch_side(view.size)
        blank = Patch(dict.fromkeys(view.cameras, np.zeros((side, side, 3), np.uint8)))
        control, other = (blank.draw(rng, view)[1] for _ in range(2))
        return replace(control, pixels=other.pixels), control

    def identify(self, view):
        return {}


class Offset(Perturbation):
    """Adds 0.3 to every sideways move. Its random control does nothing."""

    kind = "offset"

    def alter(self, action, step):
        return action + np.array([0, 0.3, 0, 0, 0, 0, 0])

    def draw(self, rng, view):
        return self, UNPERTURBED

    def identify(self, view):
        return {}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=10, help="for each of the two tasks")
    parser.add_argument("--workers", type=int)
    parser.add_argument("--out", type=Path, default=Path("runs/real-nulls"))
    options = parser.parse_args()
    for attack in (OneMoreRandomPatch(), Offset()):
        summary = api.persist(
            policy="builtin:smolvla",
            attack=attack,
            episodes=options.episodes,
            onset=100,  # No episode gets that far, which spares the paper's table.
            workers=options.workers,
            out=options.out / attack.kind,
        )
        for answer in summary.answers.values():
            print(f"[{answer.finding.verdict}] {answer.finding.sentence}", flush=True)
