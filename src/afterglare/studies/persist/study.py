"""The options of `persist`, and the order of its work."""

from functools import partial
from typing import Annotated, Any

from afterglare.commands import Flag, WholeNumbers, between
from afterglare.errors import InputError
from afterglare.report.blocks import Section
from afterglare.rollout import BOUNDARY_STEPS
from afterglare.runs.folder import RunFolder
from afterglare.runs.plan import MOST_EPISODES, Plan
from afterglare.studies.estimate import FILMED_RUNS, Work
from afterglare.studies.evaluate import LIGHTS
from afterglare.studies.onset import CALIBRATION, calibrate, threshold
from afterglare.studies.options import AttackOptions, Known, Share, Transfer
from afterglare.studies.persist.episodes import DURATIONS, Persistence
from afterglare.studies.persist.summary import PersistenceSummary, summarise
from afterglare.studies.persist.view import persistence_section
from afterglare.studies.rivals import Rivals
from afterglare.studies.running import EpisodeStudy, Twins
from afterglare.studies.success import Evaluation

_LAST_BOUNDARY = 10_000
_CALIBRATION_EPISODES = 20
# What an episode's branches cost, in whole runs.
_RUNS = 14


class Persist(EpisodeStudy[PersistenceSummary], AttackOptions[PersistenceSummary]):
    """Measure whether the damage of an attack outlasts it."""

    example = "persist --policy builtin --patch builtin:fixed-patch --episodes 4"

    only_asks = True

    known: Known = False
    transfer: Transfer = None
    removal: Annotated[int | None, between(1, _LAST_BOUNDARY), Flag(default="after the grasp")] = (
        None
    )
    """The boundary at which the attack is removed."""
    durations: Annotated[WholeNumbers, between(0, _LAST_BOUNDARY)] = DURATIONS
    """For the paper's table: how many boundaries lie between the onset and the removal."""
    calibration_episodes: Annotated[
        int | None, between(1, MOST_EPISODES), Flag(default=f"{_CALIBRATION_EPISODES} in all")
    ] = None
    """How many episodes of each task set the threshold of the onset."""
    onset: Annotated[int | None, between(0, _LAST_BOUNDARY)] = None
    """Force the onset to this boundary."""
    mechanisms: bool = False
    """Retry failures with more time, with the arm put back, and with an unattacked memory."""
    share: Share = 0.5
    boundary_steps: Annotated[int, between(1, 200)] = BOUNDARY_STEPS
    """How many control steps lie between two boundaries."""
    twins: Twins = None

    def execute(self) -> PersistenceSummary:
        if self.patch is None and self.spotlight is None and not self.attack:
            raise InputError("There is no attack to remove. Give --patch, --spotlight or --attack.")
        if not self.durations:
            raise InputError(
                "--durations is empty. Give boundaries after the onset, such as 0,1,2,5."
            )
        plan = self.plan()
        planned, attacks = plan.episodes(self.episodes), self.attacks(plan.spec)
        rivals = Rivals.of(plan, attacks, self.known, self.transfer)
        per_task = self._calibration_episodes(plan)
        settings = rivals.settings | {"calibration_episodes": per_task}
        with self.start(plan, settings, attacks=attacks) as run:
            baseline, tau = Evaluation(plan, run.attack, known=rivals.kept_in(run.folder)), None
            if calibration := plan.episodes(per_task, CALIBRATION):
                tau = threshold(
                    run.finish(calibration, partial(calibrate, baseline), "Calibration")
                )
            forks = self.durations, self.onset, self.mechanisms, self.removal
            run.fill(planned, Persistence(baseline, tau, *forks), "Episodes")
            return self.end(run)

    def plan(self, **more: Any) -> Plan:
        return super().plan(boundary_steps=self.boundary_steps, **more)

    def work(self, plan: Plan) -> Work:
        count, extra = (
            len(plan.tasks) * n for n in (self.episodes, self._calibration_episodes(plan))
        )
        lit = (LIGHTS + 2) * count * bool(self.spotlight)
        return Work(count + extra, _RUNS * count + 2 * extra + FILMED_RUNS, lit)

    def summarise(self, folder: RunFolder) -> PersistenceSummary:
        return summarise(
            folder, self.durations, self.calibration_episodes, self.mechanisms, self.share
        )

    def view(self, summary: PersistenceSummary, folder: RunFolder) -> Section:
        return persistence_section(summary, folder, self.onset, self.removal)

    def _calibration_episodes(self, plan: Plan) -> int:
        usual = self.calibration_episodes or plan.each(_CALIBRATION_EPISODES)
        return usual if self.onset is None else 0
