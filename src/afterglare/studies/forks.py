"""An episode's unbroken runs, and their checked forks."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from afterglare.errors import PolicyError, SimulationError
from afterglare.perturbations.base import Perturbation
from afterglare.rollout import ForkPoint, Measuring, Rollout, Trajectory
from afterglare.runs.conditions import run_condition
from afterglare.runs.recorded import Recorded
from afterglare.runs.records import CLEAN, Details, Outcome
from afterglare.studies.onset import measure

_POLICY_DIFFERS = (
    "The policy acts differently when the episode is taken up again from a stored state, so its "
    "forks mean nothing. Take its noise from `seeds`. If it has a memory, give it a `reset()`, and "
    "let any `get_state` hold all of it. With --inference-batch, this hardware may let a batch's "
    "members affect each other."
)
_WORLD_DIFFERS = "A stored state does not replay. Run `afterglare doctor`."


class Checked(Details):
    """Whether a run's forks `replayed`, and whether their pictures were the same to the bit."""

    replayed: bool | None = None
    same_pictures: bool = True


@dataclass
class Tree:
    """An episode's unbroken runs from `start`, and what goes on from their states."""

    rollout: Rollout
    outcome: Outcome
    start: ForkPoint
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
        measured: Measuring = False,
    ) -> None:
        # A twin's record has neither actions queued across a boundary nor the policy's memory.
        if self.rollout.has_memory or not self.rollout.timing.replans_at_boundaries:
            twin = None
        given = self.rollout, self.outcome, self.start, condition, perturbation, twin, measured
        self.runs[condition], self._shown[condition] = run_condition(*given), perturbation
        if measured:
            found = measure(self.runs[condition].deviations, self.rollout.timing.boundary_steps)
            found.add_to(self.outcome.record(condition))
        if unperturbed_from is not None:
            self._unperturbed_from[condition] = unperturbed_from

    def reaches(self, condition: str, boundary: int) -> bool:
        return boundary in self.runs[condition].points

    def check_replays(self, forks: Mapping[str, list[int]]) -> None:
        """`forks` are boundaries, by condition. Raises an error if one does not replay."""
        self._forget_answers_at(forks)
        same_pictures = True
        for condition in forks:
            run, record = self.runs[condition], self.outcome.record(condition)
            # A twin has no queries, so the other runs show whether the policy and pictures repeat.
            asks = self.repeatable and bool(run.queries)
            boundaries = sorted(set(forks[condition]))
            with self.outcome.running(condition):
                replay = self.rollout.replays(run, self._shown[condition], boundaries, asks)
                if not replay:
                    raise PolicyError(_POLICY_DIFFERS) if asks else SimulationError(_WORLD_DIFFERS)
            Checked(replayed=True).add_to(record)
            if not replay.same_pictures:
                Checked(same_pictures=(same_pictures := False)).add_to(record)

        # Q(s, H) depends on the state alone, so no state is continued twice. With noise in the
        # policy or the pictures, it runs afresh: the clean run's tail was chosen for its success.
        wanted = {at for boundaries in forks.values() for at in boundaries}
        for condition, first in self._unperturbed_from.items():
            run = self.runs[condition]
            for at in wanted & set(run.points):
                if at >= first and self.repeatable and same_pictures:
                    self._recoveries[run.points[at].key] = run.tail(at)

    def _forget_answers_at(self, forks: Mapping[str, list[int]]) -> None:
        """So that each replay really asks the policy once: at the first query of its last fork."""
        for condition, boundaries in forks.items():
            run = self.runs[condition]
            later = (step for step in run.queries if step >= run.points[max(boundaries)].step)
            (self.rollout.answers or {}).pop(min(later, default=max(run.queries, default=0)), None)

    def recovery(self, condition: str, boundary: int, branch: str) -> Trajectory:
        """The run of `condition` from `boundary` on, unperturbed."""
        state = self.runs[condition].points[boundary]
        if (key := state.key) not in self._recoveries:
            with self.outcome.running(branch):
                run = self.rollout.run(state)
                # Without the pictures that they hold.
                end = replace(run.end, memory=None)
                self._recoveries[key] = replace(run, queries={}, points={}, end=end)
        return self._recoveries[key]
