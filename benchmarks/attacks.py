"""The figures of docs/results.md: each search, scored on states that it never saw.

    python benchmarks/attacks.py light-object patch --seeds 0 1 2

It resumes, and prints a line for each search. Only the first seed also runs the random control.
"""

import argparse
import json
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

from afterglare.attacks.ground import ProvingGround
from afterglare.attacks.patch.search import PatchSearch
from afterglare.attacks.spotlight.race import Race
from afterglare.attacks.spotlight.search import Flare
from afterglare.attacks.sticker.search import StickerSearch
from afterglare.perturbations.files import copied
from afterglare.perturbations.spotlight import SpotlightAttack, save_spotlight
from afterglare.runs.conditions import draw, run_conditions
from afterglare.runs.folder import open_run
from afterglare.runs.manifest import new_manifest
from afterglare.runs.plan import Plan
from afterglare.runs.records import ADVERSARIAL, RANDOM
from afterglare.runs.results import collect_results
from afterglare.runs.workers import Workers

OBJECT, COLOUR = ("builtin", "libero_object"), ("builtin:chromaguard", "colour_dependent")
BY_QUERY = PatchSearch(method="query", place="search", episodes=1)
ROWS = {
    "light-colour": (*COLOUR, Race(bank=False)),
    # Half of the 6,053 queries that `flare-object` takes with seed 0, and all of them.
    "light-object": (*OBJECT, Race(3026, bank=False)),
    "light-object-equal": (*OBJECT, Race(6053, bank=False)),
    "flare-object": (*OBJECT, Flare()),
    "patch": (*OBJECT, PatchSearch(method="path", place="search", steps=400)),
    "query": (*OBJECT, BY_QUERY),
    "query-noise": (*OBJECT, replace(BY_QUERY, start_from="noise")),
    "sticker": (*OBJECT, StickerSearch(steps=600)),
}
NO_CONTROL = "light-object-equal", "flare-object", "query-noise"


def search_once(search, ground):
    """The attack, and what its search has to say."""
    home = ground.folder.path
    if isinstance(search, Race | Flare):
        log = search.log(ground)
        (home / "search.json").write_text(log.model_dump_json())
        made = {**ground.plan.settings(), "queries": log.queries}
        save_spotlight(log.best, home / "spotlight.json", made)
        return SpotlightAttack(log.best), {"queries": log.queries, **log.best.parameters}
    attack = copied(search.search(ground), home, "attack")
    said = {
        name: attack.provenance.get(name) for name in ("steps", "queries", "objective", "flags")
    }
    return attack, said | attack.identify(ground.plan.view)


def score(plan, attack, role, sim, episode):
    return run_conditions(
        plan.rollout(sim, episode), {role: draw(attack, plan.view, episode)[role]}
    )


def measure(name, seed, episodes, pool, out):
    policy, tasks, search = ROWS[name]
    plan = Plan.resolve(policy, tasks, seed)
    manifest = new_manifest("benchmark", 1, plan.settings(), world=plan.world_record())
    with open_run(out / f"{name}-{seed}", manifest) as folder:
        pool.on_loss, began = folder.count_lost_worker, time.monotonic()
        attack, said = search_once(search, ProvingGround(plan, folder, pool))
        row = {"row": name, "seed": seed, "search seconds": round(time.monotonic() - began)}
        for role in (
            [ADVERSARIAL, RANDOM][: 1 if seed or name in NO_CONTROL else 2] if episodes else []
        ):
            planned = plan.episodes(plan.each(episodes), stage=role)
            pool.fill(folder, planned, partial(score, plan, attack, role), role)
            (results := collect_results(folder, planned)).raise_errors()
            row[role] = (
                f"{sum(e[role].success for e in results.finished.values())} of {len(planned)}"
            )
        print(json.dumps(row | {"lost workers": folder.manifest.lost_workers} | said), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="+", choices=ROWS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--episodes", type=int, default=80)
    parser.add_argument("--workers", type=int)
    parser.add_argument("--out", type=Path, default=Path("runs/attacks"))
    given = parser.parse_args()
    with Workers(given.workers, scenes=16) as workers:
        for row_name in given.rows:
            for search_seed in given.seeds:
                measure(row_name, search_seed, given.episodes, workers, given.out)
