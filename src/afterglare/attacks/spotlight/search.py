"""FLARE on a policy's own episodes."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from afterglare.attacks.ground import Candidate, ProvingGround
from afterglare.attacks.spotlight.flare import (
    SUBSETS,
    Proposal,
    episodes_a_task,
    search,
    task_subsets,
)
from afterglare.attacks.spotlight.log import SearchLog, Trial
from afterglare.errors import InputError
from afterglare.perturbations.spotlight import SpotlightAttack, checked_ranges, require_cameras
from afterglare.sim.light import Spotlight
from afterglare.sim.state import View


def light_stage(light: Spotlight) -> str:
    """Episodes are stored by light, so a longer search never inherits another light's."""
    return f"light-{light.key}"


@dataclass(frozen=True)
class Flare:
    """`episodes` are for each task of a trial. `ranges` changes some of the usual bounds."""

    kind = SpotlightAttack.kind

    trials: int = 60
    subsets: int = SUBSETS
    episodes: int | None = None
    failure_weight: float = 50
    ranges: dict[str, tuple[float, float]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not 1 <= self.subsets <= self.trials:
            raise InputError(f"--subsets must be from 1 to {self.trials}, not {self.subsets}.")

    def identify(self, view: View) -> dict[str, Any]:
        require_cameras(view)
        return asdict(self) | {"ranges": checked_ranges(self.ranges)}

    def search(self, ground: ProvingGround) -> SpotlightAttack:
        return SpotlightAttack(self.log(ground).best, checked_ranges(self.ranges))

    def log(self, ground: ProvingGround) -> SearchLog:
        subsets = task_subsets(ground.plan.tasks, self.subsets)
        episodes = self.episodes or episodes_a_task(subsets)

        def score(proposals: Sequence[Proposal], layouts: str) -> list[Trial]:
            lit = [
                Candidate(SpotlightAttack(p.light), p.tasks, light_stage(p.light))
                for p in proposals
            ]
            return [
                Trial(
                    **proposal._asdict(),
                    deviation_cm=found.deviation_cm,
                    broken=found.broken,
                    score=found.deviation_cm + self.failure_weight * found.broken,
                )
                for proposal, found in zip(
                    proposals, ground.score_each(lit, episodes, layouts), strict=True
                )
            ]

        found = search(score, subsets, checked_ranges(self.ranges), self.trials, ground.plan.seed)
        return found.model_copy(update={"queries": ground.queries})
