"""`spotlight`: search for the worst light, then test it on initial states that are new to it."""

from dataclasses import asdict
from functools import partial
from pathlib import Path

from afterglare.api.commands import command_line
from afterglare.api.running import conclude, open_twins, start_run
from afterglare.perturbations.known import known_attacks
from afterglare.perturbations.spotlight import (
    SPOTLIGHT_FILE,
    Lit,
    Ranges,
    SpotlightAttack,
    checked_ranges,
    load_spotlight,
    require_cameras,
    save_spotlight,
)
from afterglare.policies.loading import BUILTIN
from afterglare.policies.source import PolicySource
from afterglare.runs.plan import Plan, require_between
from afterglare.runs.results import collect_results
from afterglare.runs.revisions import pinned
from afterglare.runs.twins import with_twins
from afterglare.runs.workers import OPEN_SCENES, Where
from afterglare.sim.state import Quality
from afterglare.storage import write_text
from afterglare.studies.evaluate import Evaluation
from afterglare.studies.harm import PROVENANCE, TRANSFER
from afterglare.studies.spotlight import LightScorer, curve_stage, run_curve, table_stage
from afterglare.studies.spotlight_search import (
    SEARCH_FILE,
    SUBSETS,
    episodes_a_task,
    search,
    task_subsets,
)
from afterglare.studies.spotlight_summary import KNOWN_LIGHTS, SpotlightSummary, summarise

WEAKEST_FILE = "spotlight.weakest.json"

_CURVE_EPISODES = 30


def spotlight(
    *,
    policy: str | PolicySource = BUILTIN,
    tasks: str | None = None,
    episodes: int = 10,
    trials: int = 60,
    subsets: int = SUBSETS,
    search_episodes: int | None = None,
    ranges: Ranges | None = None,
    failure_weight: float = 50,
    curve_episodes: int | None = None,
    transfer: Path | str | None = None,
    seed: int = 0,
    quality: Quality | None = None,
    auto_exposure: bool | None = None,
    replan_steps: int | None = None,
    twins: Path | str | None = None,
    workers: Where = None,
    out: Path | str = "runs/spotlight",
) -> SpotlightSummary:
    """FLARE. `out` then serves as `spotlight=`. Every count of episodes is for each task.

    `ranges` changes some of the bounds, as in {"intensity": (0, 2)}. `failure_weight` is what a
    broken episode adds to a score, in cm. `transfer` adds a saved light to the table.
    """
    command, clean = command_line("spotlight", spotlight, locals()), open_twins(twins)
    bounds = checked_ranges(ranges or {})
    require_between("--trials", trials, 1, 2000)
    require_between("--subsets", subsets, 1, trials)
    require_between("--failure-weight", failure_weight, 0, 1_000_000)
    fixed = {} if transfer is None else {TRANSFER: Lit(load_spotlight(transfer))}
    source = pinned(policy, out, twins)
    plan = Plan.resolve(
        source, tasks, seed, quality, replan_steps=replan_steps, auto_exposure=auto_exposure
    )
    require_cameras(plan.view)
    plan.episodes(episodes)  # Refuses a bad count now, and not after the search.
    groups = task_subsets(plan.tasks, subsets)
    if search_episodes is None:
        search_episodes = episodes_a_task(groups)
    require_between("--search-episodes", search_episodes, 1, 1000)
    if curve_episodes is None:
        curve_episodes = min(episodes, -(-_CURVE_EPISODES // len(plan.tasks)))
    require_between("--curve-episodes", curve_episodes, 0, episodes)
    settings = {
        "ranges": bounds,
        "subsets": len(groups),
        "search_episodes": search_episodes,
        "failure_weight": float(failure_weight),
        **{name: asdict(lit.light) for name, lit in fixed.items()},
    }
    known = known_attacks(settings)
    lights = {name: attack.identify(plan.view) for name, attack in known.items()}
    origin = {"policy": plan.settings()["policy"], "trials": trials}
    scenes = OPEN_SCENES[plan.view.quality]
    with start_run(
        plan,
        "spotlight",
        episodes,
        settings,
        workers,
        out,
        command=command,
        twins=clean,
        analysis={KNOWN_LIGHTS: lights, PROVENANCE: origin},
        scenes=scenes,
    ) as (folder, pool):
        scorer = LightScorer(plan, folder, pool, search_episodes, failure_weight)
        log = search(scorer, groups, bounds, trials, seed)
        light, provenance = log.best, folder.manifest.settings | {"trials": trials}
        (folder.path / WEAKEST_FILE).unlink(missing_ok=True)
        write_text(folder.path / SEARCH_FILE, log.model_dump_json(indent=2) + "\n")
        save_spotlight(light, folder.path / SPOTLIGHT_FILE, provenance)

        study = Evaluation(plan, SpotlightAttack(light, bounds), fixed=fixed, known=known)
        planned = plan.episodes(episodes, stage=table_stage(light, lights))
        pool.fill(folder, planned, with_twins(study, planned, clean), "Episodes")
        curve = plan.episodes(episodes, stage=curve_stage(light))
        curve = [episode for episode in curve if episode.init_state < curve_episodes]
        pool.fill(folder, curve, partial(run_curve, plan, light), "Dimmer lights")
        summary = summarise(folder)
        if summary.weakest:
            save_spotlight(summary.weakest, folder.path / WEAKEST_FILE, provenance)
        conclude(plan, folder, pool, summary, stage=planned[0].stage)
        collect_results(folder, curve).raise_errors()
    return summary
