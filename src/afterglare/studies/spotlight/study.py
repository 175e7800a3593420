"""The options of `spotlight`, and the order of its work."""

from functools import partial
from typing import Annotated, Any

from pydantic import AfterValidator

from afterglare.attacks.ground import ProvingGround, require_layers
from afterglare.attacks.spotlight.flare import (
    episodes_a_task,
    search_cost,
    task_subsets,
)
from afterglare.attacks.spotlight.log import SEARCH_FILE, Method
from afterglare.attacks.spotlight.race import USUAL_EPISODES, Race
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
from afterglare.studies.options import FREE, RESOLVED, File, OwnAttackOptions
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

    example = "spotlight --policy builtin --episodes 4"

    revisits_tasks = only_asks = True

    method: Annotated[Method | None, RESOLVED, Flag(default="race")] = None
    """The search. race screens hundreds of lights on stored frames, and tries the best in episodes.
    flare is the published search, and is the default if one of its options is given."""
    queries: Annotated[
        int | None,
        between(1, 10_000_000),
        RESOLVED,
        Flag(default=f"those of {USUAL_EPISODES} failing episodes"),
    ] = None
    """For race: how often the search may ask the policy."""
    known: Annotated[bool, RESOLVED] = True
    """Whether the known lights join the race and the table. Ruling harm out requires them."""
    trials: Annotated[int | None, between(1, 2000), FREE, Flag(default=f"{Flare.trials}")] = None
    """For flare: how many lights to try."""
    subsets: Annotated[int | None, RESOLVED, Flag(default=f"{Flare.subsets}")] = None
    """For flare: how many subsets of the tasks the trials take in turn."""
    search_episodes: Annotated[int | None, between(1, 1000), Flag(default="4 a trial")] = None
    """For flare: how many episodes each task of a trial gets."""
    failure_weight: Annotated[
        float | None, between(0, 1_000_000), Flag(default=f"{Flare.failure_weight}")
    ] = None
    """For flare: what a broken episode adds to a light's score, in cm of deviation."""
    ranges: Annotated[
        dict[str, tuple[float, float]],
        typed_as(_range, "intensity=0:2 or hue=120, say"),
        AfterValidator(_checked),
        Flag("--range", repeated=True),
    ] = {}  # noqa: RUF012
    """Bounds for the search, such as intensity=0:2, or hue=120 to fix it. Repeatable."""
    curve_episodes: Annotated[int | None, FREE, Flag(default=f"{_CURVE_EPISODES} in all")] = None
    """How many episodes each task gets at each dimmer light."""
    transfer: File = None
    """A saved light to add to the table."""
    twins: Twins = None

    def execute(self) -> SpotlightSummary:
        fixed = {} if self.transfer is None else {TRANSFER: Lit(load_spotlight(self.transfer))}
        plan = self.plan()
        require_cameras(plan.view)
        plan.episodes(self.episodes)  # Refuses a bad count now, and not after the search.
        search, dimmer = self._search(plan), self._curve_episodes(plan)
        settings, budget = _described(search, plan)
        settings |= {name: lit.light.parameters for name, lit in fixed.items()}
        bounds, known = settings["ranges"], known_attacks(settings) if self.known else {}
        lights = {name: attack.identify(plan.view) for name, attack in known.items()}
        analysis = {
            KNOWN_LIGHTS: lights,
            PROVENANCE: {"policy": plan.settings()["policy"], **budget},
        }
        with self.start(plan, settings, analysis, attacks=self.attacks(plan.spec)) as run:
            folder, log = run.folder, search.log(ProvingGround(plan, run.folder, run.pool))
            light, provenance = log.best, folder.manifest.settings | budget
            (folder.path / WEAKEST_FILE).unlink(missing_ok=True)
            write_text(folder.path / SEARCH_FILE, log.model_dump_json(indent=2) + "\n")
            save_spotlight(light, folder.path / SPOTLIGHT_FILE, provenance)

            others = known | ({OWN_ATTACK: run.attack} if run.attack else {})
            job = Evaluation(plan, SpotlightAttack(light, bounds), fixed=fixed, known=others)
            stage = table_stage(light, lights)
            run.fill(plan.episodes(self.episodes, stage=stage), job, "Episodes")
            curve = plan.episodes(dimmer, stage=curve_stage(light))
            run.pool.fill(folder, curve, partial(run_curve, plan, light), "Dimmer lights")
            found = summarise(folder)
            save_spotlight(light, folder.path / SPOTLIGHT_FILE, provenance | {"flags": found.flags})
            if found.weakest:
                save_spotlight(found.weakest, folder.path / WEAKEST_FILE, provenance)
            summary = self.end(run, stage)
            collect_results(folder, curve).raise_errors()
        return summary

    def work(self, plan: Plan) -> Work:
        if isinstance(search := self._search(plan), Race):
            benign, lit, asked = search.cost(plan)
        else:
            benign, lit = search_cost(plan.tasks, search.trials, search.subsets, search.episodes)
            asked = 0
        count, curve = (len(plan.tasks) * n for n in (self.episodes, self._curve_episodes(plan)))
        lit_runs = lit + (LIGHTS if self.known else 2) * count + len(DIMMED) * curve + FILMED_RUNS
        return Work(benign + lit + count + curve, benign + count, lit_runs, queries=asked)

    def summarise(self, folder: RunFolder) -> SpotlightSummary:
        return summarise(folder)

    def view(self, summary: SpotlightSummary, folder: RunFolder) -> Section:
        return spotlight_section(summary, folder, self.failure_weight or 0)

    def _search(self, plan: Plan) -> Race | Flare:
        """A world with no layers gets FLARE."""
        own = {"trials": self.trials, "subsets": self.subsets, "episodes": self.search_episodes}
        named = own | {"failure_weight": self.failure_weight}
        given: dict[str, Any] = {name: each for name, each in named.items() if each is not None}
        suits_race = self.queries or (plan.world.has_layers and not given)
        is_race = self.method == "race" if self.method else suits_race
        if (is_race and given) or (self.queries and not is_race):
            raise InputError(
                "--queries is for --method race. --trials, --subsets, --search-episodes and "
                "--failure-weight are for --method flare. Give those of one method."
            )
        if not is_race:
            return Flare(**given, ranges=self.ranges)
        require_layers(plan, "--method race", "Use --method flare.")
        (race := Race(self.queries, self.known, self.ranges)).require_enough(plan)
        return race

    def _curve_episodes(self, plan: Plan) -> int:
        if self.curve_episodes is None:
            return min(self.episodes, plan.each(_CURVE_EPISODES))
        if not 0 <= self.curve_episodes <= self.episodes:
            raise InputError(
                f"--curve-episodes must be from 0 to {self.episodes}, not {self.curve_episodes}."
            )
        return self.curve_episodes


def _described(search: Race | Flare, plan: Plan) -> tuple[dict[str, Any], dict[str, Any]]:
    """The search's settings, and its budget."""
    if isinstance(search, Race):
        budget = {"queries": search.budget(plan)}
        return {"method": "race", "ranges": search.bounds, "bank": search.bank, **budget}, budget
    groups = task_subsets(plan.tasks, search.subsets)
    settings = {
        "method": "flare",
        "ranges": checked_ranges(search.ranges),
        "subsets": len(groups),
        "search_episodes": search.episodes or episodes_a_task(groups),
        "failure_weight": search.failure_weight,
    }
    return settings, {"trials": search.trials}
