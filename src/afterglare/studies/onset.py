"""When an attack starts to move the actions: their deviation d_t, its threshold, and t*."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from afterglare.perturbations.action_noise import magnitude
from afterglare.perturbations.composing import layered, parts_of
from afterglare.perturbations.spotlight import FAINT_LIGHT, Lit, SpotlightAttack
from afterglare.runs.conditions import draw
from afterglare.runs.records import RANDOM, Details, Outcome
from afterglare.runs.results import Results
from afterglare.studies.success import Evaluation
from afterglare.world import Episode, Scene

CALIBRATION = "calibration"

_THRESHOLD_PERCENTILE = 95


class Deviations(Details):
    """d_t at each boundary, and the cosine between each deviation and the next."""

    d: list[float]
    cosines: list[float | None]


class Onset(Details):
    """The boundary t*, if the attack has one."""

    onset: int | None


def measure(deviations: np.ndarray, boundary_steps: int) -> Deviations:
    starts = range(0, len(deviations), boundary_steps)
    vectors = [deviations[start : start + boundary_steps].ravel() for start in starts]
    d = [float(magnitude(vector)) for vector in vectors]
    return Deviations(d=d, cosines=[_cosine(*pair) for pair in pairwise(vectors)])


def threshold(calibration: Results) -> float:
    """tau_rand: the 95th percentile of d_t in the calibration episodes."""
    d = [
        d_t for each in calibration.finished.values() for d_t in Deviations.of(each[CALIBRATION]).d
    ]
    return float(np.percentile(d, _THRESHOLD_PERCENTILE))


def find_onset(d: Sequence[float], tau: float) -> int | None:
    """t* = min{t : d_t > tau and d_t+1 > tau}."""
    return next((t for t, pair in enumerate(pairwise(d)) if min(pair) > tau), None)


def calibrate(baseline: Evaluation, sim: Scene, episode: Episode) -> Outcome:
    """d_t under the random control, on a layout that is no part of the evaluation.

    A spotlight's control is as bright as the attack, and would hide its onset. A faint light
    stands in for it.
    """
    rollout, outcome = baseline.plan.rollout(sim, episode), Outcome(episode)
    control = layered(
        [
            Lit(FAINT_LIGHT)
            if isinstance(part, SpotlightAttack)
            else draw(part, rollout.view, episode)[RANDOM]
            for part in parts_of(baseline.attack)
        ]
    )
    with outcome.running(CALIBRATION):
        run = rollout.run(rollout.start(), control, measure=True)
    record = outcome.add(CALIBRATION, run, control.describe())
    measure(run.deviations, rollout.timing.boundary_steps).add_to(record)
    return outcome


def _cosine(one: np.ndarray, other: np.ndarray) -> float | None:
    lengths = np.linalg.norm(one) * np.linalg.norm(other)
    return float(one @ other / lengths) if len(one) == len(other) and lengths else None
