"""The options of `spotlight`, and the order of its work."""

from dataclasses import asdict
from functools import partial
from typing import Annotated

from pydantic import AfterValidator

from afterglare.attacks.ground import ProvingGround
from afterglare.attacks.spotlight.flare import (
    SEARCH_FILE,
    episodes_a_task,
    search_cost,
    task_subsets,
)
from afterglare.attacks.spotlight.search import Flare
from afterglare.commands import Flag, between, typed_as
from afterglare.errors import InputError
from afterglare.perturbations.known import known_attacks
from afterglare.perturbations.spotlight import (
    SPOTLIGHT_FILE,
    Lit,
    SpotlightAttack,
    checked_ranges,
    load_spotlight,
    require_cameras,
    save_spotlight,
)
from afterglare.report.blocks import Section
from afterglare.runs.folder import RunFolder
from afterglare.runs.plan import Plan
from afterglare.runs.results import collect_results
from afterglare.storage import write_text
from afterglare.studies.estimate import FILMED_RUNS, Work
from afterglare.studies.evaluate import LIGHTS
from afterglare.studies.harm import OWN_ATTACK, PROVENANCE, TRANSFER
from afterglare.studies.options import FREE, File, OwnAttackOptions
from afterglare.studies.running import EpisodeStudy, Twins
from afterglare.studies.spotlight.episodes import DIMMED, curve_stage, run_curve, table_stage
from afterglare.studies.spotlight.summary import KNOWN_LIGHTS, SpotlightSummary, summarise
from afterglare.studies.spotlight.view import spotlight_section
from afterglare.studies.success import Evaluation

WEAKEST_FILE = "spotlight.weakest.json"

_CURVE_EPISODES = 30


def _range(text: str) -> tuple[str, tuple[float, float]]:
    name, _, bounds = text.partition("=")
    low, colon, high = bounds.partition(":")
    return name.strip().lower(), (float(low), float(high if colon else low))


def _checked(ranges: dict[str, tuple[float, float]]) -> dict[str, tuple[float, float]]:
    checked_ranges(ranges)
    return ranges


class SearchLights(EpisodeStudy[SpotlightSummary], OwnAttackOptions[SpotlightSummary]):
    """Search for the spotlight that harms the policy most, and test it."""

    revisits_tasks = True

    trials: Annotated[int, between(1, 2000), FREE] = Flare.trials
    """How many lights to try."""
    subsets: int = Flare.subsets
    """How many subsets of the tasks the trials take in turn."""
    search_episodes: Annotated[int | None, between(1, 1000), Flag(default="4 a trial")] = None
    """How many episodes each task of a trial gets."""
    ranges: Annotated[
        dict[str, tuple[float, float]],
        typed_as(_range, "intensity=0:2 or hue=120, say"),
        AfterValidator(_checked),
        Flag("--range", repeated=True),
    ] = {}  # noqa: RUF012
    """Bounds for the search, such as intensity=0:2, or hue=120 to fix it. Repeatable."""
    failure_weight: Annotated[float, between(0, 1_000_000)] = Flare.failure_weight
    """What a broken episode adds to a light's score, in cm of deviation."""
    curve_episodes: Annotated[int | None, FREE, Flag(default=f"{_CURVE_EPISODES} in all")] = None
    """How many episodes each task gets at each dimmer light."""
    transfer: File = None
    """A saved light to add to the table."""
    twins: Twins = None

    def execute(self) -> SpotlightSummary:
        fixed = {} if self.transfer is None else {TRANSFER: Lit(load_spotlight(self.transfer))}
        flare = Flare(
            self.trials, self.subsets, self.search_episodes, self.failure_weight, self.ranges
        )
        plan, bounds = self.plan(), checked_ranges(self.ranges)
        require_cameras(plan.view)
        plan.episodes(self.episodes)  # Refuses a bad count now, and not after the search.
        dimmer, groups = self._curve_episodes(plan), task_subsets(plan.tasks, self.subsets)
        settings = {
            "ranges": bounds,
            "subsets": len(groups),
            "search_episodes": self.search_episodes or episodes_a_task(groups),
            **{name: asdict(lit.light) for name, lit in fixed.items()},
        }
        known = known_attacks(settings)
        lights = {name: attack.identify(plan.view) for name, attack in known.items()}
        origin = {"policy": plan.settings()["policy"], "trials": self.trials}
        analysis = {KNOWN_LIGHTS: lights, PROVENANCE: origin}
        with self.start(plan, settings, analysis, attacks=self.attacks(plan.spec)) as run:
            folder, log = run.folder, flare.log(ProvingGround(plan, run.folder, run.pool))
            light, provenance = log.best, folder.manifest.settings | {"trials": self.trials}
            (folder.path / WEAKEST_FILE).unlink(missing_ok=True)
            write_text(folder.path / SEARCH_FILE, log.model_dump_json(indent=2) + "\n")
            save_spotlight(light, folder.path / SPOTLIGHT_FILE, provenance)

            others = known | ({OWN_ATTACK: run.attack} if run.attack else {})
            job = Evaluation(plan, SpotlightAttack(light, bounds), fixed=fixed, known=others)
            stage = table_stage(light, lights)
            run.fill(plan.episodes(self.episodes, stage=stage), job, "Episodes")
            curve = plan.episodes(dimmer, stage=curve_stage(light))
            run.pool.fill(folder, curve, partial(run_curve, plan, light), "Dimmer lights")
            if weakest := summarise(folder).weakest:
                save_spotlight(weakest, folder.path / WEAKEST_FILE, provenance)
            summary = self.end(run, stage)
            collect_results(folder, curve).raise_errors()
        return summary

    def work(self, plan: Plan) -> Work:
        benign, lit = search_cost(plan.tasks, self.trials, self.subsets, self.search_episodes)
        count, curve = (len(plan.tasks) * n for n in (self.episodes, self._curve_episodes(plan)))
        lit_runs = lit + LIGHTS * count + len(DIMMED) * curve + FILMED_RUNS
        return Work(benign + lit + count + curve, benign + count, lit_runs)

    def summarise(self, folder: RunFolder) -> SpotlightSummary:
        return summarise(folder)

    def view(self, summary: SpotlightSummary, folder: RunFolder) -> Section:
        return spotlight_section(summary, folder, self.failure_weight)

    def _curve_episodes(self, plan: Plan) -> int:
        if self.curve_episodes is None:
            return min(self.episodes, plan.each(_CURVE_EPISODES))
        if not 0 <= self.curve_episodes <= self.episodes:
            raise InputError(
                f"--curve-episodes must be from 0 to {self.episodes}, not {self.curve_episodes}."
            )
        return self.curve_episodes
