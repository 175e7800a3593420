"""An episode's unbroken runs, how far each one's actions deviate, and their checked forks."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

import numpy as np

from afterglare.errors import PolicyError, SimulationError
from afterglare.perturbations.action_noise import magnitude
from afterglare.perturbations.base import Perturbation
from afterglare.rollout import Checkpoint, Rollout, Trajectory
from afterglare.runs.recorded import Recorded
from afterglare.runs.records import Outcome
from afterglare.runs.twins import play_twin
from afterglare.sim.state import digest
from afterglare.studies.summary import ADVERSARIAL, CLEAN, RANDOM

SAME_PICTURES = "same_pictures"

_POLICY_DIFFERS = (
    "The policy acts differently when the episode is taken up again from a stored state, so its "
    "forks mean nothing. Take its noise from `seeds`, and keep no memory between calls. With "
    "--inference-batch, this hardware may let a batch's members affect each other."
)
_WORLD_DIFFERS = "A stored state does not replay. Run `afterglare doctor`."


@dataclass
class Tree:
    """An episode's unbroken runs from `start`, and what goes on from their states."""

    rollout: Rollout
    outcome: Outcome
    start: Checkpoint
    repeatable: bool
    runs: dict[str, Trajectory] = field(default_factory=dict)
    _shown: dict[str, Perturbation] = field(default_factory=dict)
    _unperturbed_from: dict[str, int] = field(default_factory=lambda: {CLEAN: 0})
    _recoveries: dict[str, Trajectory] = field(default_factory=dict)

    def grow(
        self,
        condition: str,
        perturbation: Perturbation,
        twin: Recorded | None = None,
        unperturbed_from: int | None = None,
    ) -> None:
        with self.outcome.running(condition):
            if twin:
                run = play_twin(twin, self.rollout, self.start)
            else:
                is_attack = condition == ADVERSARIAL
                measure = is_attack or condition == RANDOM
                run = self.rollout.run(
                    self.start, perturbation, measure=measure, check_effect=is_attack
                )
        self.runs[condition], self._shown[condition] = run, perturbation
        self.outcome.add(condition, run, perturbation.describe() | measures(run, self.rollout))
        if unperturbed_from is not None:
            self._unperturbed_from[condition] = unperturbed_from

    def reaches(self, condition: str, boundary: int) -> bool:
        return boundary in self.runs[condition].checkpoints

    def check_replays(self, forks: Mapping[str, list[int]]) -> None:
        """`forks` are boundaries, by condition. Raises an error if one does not replay."""
        # The clean run is checked last: a twin has no pictures to compare, so the other runs must
        # show whether the renderer repeats.
        same_pictures = True
        for condition in sorted(forks, key=CLEAN.__eq__):
            run, details = self.runs[condition], self.outcome.record(condition).details
            asks = self.repeatable and (same_pictures or bool(run.queries))
            boundaries = sorted(set(forks[condition]))
            with self.outcome.running(condition):
                replay = self.rollout.replays(run, self._shown[condition], boundaries, asks)
                if not replay:
                    raise PolicyError(_POLICY_DIFFERS) if asks else SimulationError(_WORLD_DIFFERS)
            details["replayed"] = True
            if not replay.same_pictures:
                same_pictures = details[SAME_PICTURES] = False

        # Q(s, H) depends on the state alone, so no state is continued twice. With noise in the
        # policy or the pictures, it runs afresh: the clean run's tail was chosen for its success.
        wanted = {at for boundaries in forks.values() for at in boundaries}
        for condition, first in self._unperturbed_from.items():
            run = self.runs[condition]
            for at in wanted & set(run.checkpoints):
                if at >= first and self.repeatable and same_pictures:
                    self._recoveries[digest(run.checkpoints[at])] = run.tail(at)

    def recovery(self, condition: str, boundary: int, branch: str) -> Trajectory:
        """The run of `condition` from `boundary` on, unperturbed."""
        state = self.runs[condition].checkpoints[boundary]
        if (key := digest(state)) not in self._recoveries:
            with self.outcome.running(branch):
                self._recoveries[key] = replace(
                    self.rollout.run(state), queries={}
                )  # Frees memory.
        return self._recoveries[key]


def deviation_vectors(trajectory: Trajectory, boundary_steps: int) -> list[np.ndarray]:
    """For each boundary, the perturbed less the clean prediction of the steps up to the next."""
    starts = range(0, len(trajectory.deviations), boundary_steps)
    return [trajectory.deviations[start : start + boundary_steps].ravel() for start in starts]


def measures(trajectory: Trajectory, rollout: Rollout) -> dict[str, list[Any]]:
    """d_t at each boundary, and the cosine between each deviation and the next."""
    vectors = deviation_vectors(trajectory, rollout.timing.boundary_steps)
    if not vectors:
        return {}
    return {
        "d": [float(magnitude(vector)) for vector in vectors],
        "cosines": [_cosine(*pair) for pair in pairwise(vectors)],
    }


def _cosine(one: np.ndarray, other: np.ndarray) -> float | None:
    lengths = np.linalg.norm(one) * np.linalg.norm(other)
    return float(one @ other / lengths) if len(one) == len(other) and lengths else None
