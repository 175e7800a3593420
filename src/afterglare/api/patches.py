"""`patch`: optimise a universal patch against a policy."""

from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from afterglare.api.running import start_run
from afterglare.errors import InputError
from afterglare.perturbations.patch import AREA, BATCH_SIZE, Patch, patch_side
from afterglare.perturbations.patch_files import save_patch
from afterglare.policies.loading import BUILTIN
from afterglare.policies.source import PolicySource
from afterglare.runs.plan import Plan, require_between
from afterglare.runs.revisions import pinned
from afterglare.runs.workers import Where
from afterglare.sim.state import Quality
from afterglare.training.datasets.opening import data_fingerprint, open_data
from afterglare.training.datasets.views import ThroughView
from afterglare.training.recording import load_frames, run_own_episodes

_PATCH_LAYOUTS = "patch"
_STEPS_AVERAGED = 20


def optimise_patch(
    *,
    policy: str | PolicySource = BUILTIN,
    tasks: str | None = None,
    method: str = "edpa",
    area: float = AREA,
    steps: int = 1000,
    batch_size: int = BATCH_SIZE,
    micro_batch: int | None = None,
    data: Path | str | None = None,
    episodes: int = 3,
    dimensions: Sequence[int] = (0,),
    target: float = 0.0,
    seed: int = 0,
    quality: Quality | None = None,
    auto_exposure: bool | None = None,
    replan_steps: int | None = None,
    workers: Where = None,
    out: Path | str = "runs/patch",
) -> Patch:
    """One square patch a camera, covering `area` of the image. `out` then serves as `patch=`.

    The frames come from `data`, or from `episodes` of the policy's own a task, on sampled layouts.
    `dimensions` are the numbers of an action that uada and tma attack; `target` is tma's value.
    """
    from afterglare.training.loop import optimise
    from afterglare.training.patch_objectives import OBJECTIVES
    from afterglare.training.patch_search import AdamSearch, Budget, SignedSearch
    from afterglare.training.token_objectives import TOKEN_OBJECTIVES

    if method not in (methods := [*OBJECTIVES, *TOKEN_OBJECTIVES]):
        raise InputError(f"Unknown method {method!r}. Choose from {', '.join(methods)}.")
    require_between("--steps", steps, 1, 10_000_000)
    require_between("--batch-size", batch_size, 1, 1024)
    require_between("--micro-batch", 1 if micro_batch is None else micro_batch, 1, 1024)
    require_between("--target, a normalised action,", target, -1, 1)
    source = pinned(policy, out)
    recorded = None if data is None else open_data(data, 1, source.args)
    plan = Plan.resolve(
        source, tasks, seed, quality, replan_steps=replan_steps, auto_exposure=auto_exposure
    )
    resize, side = plan.spec.early_resize, patch_side(plan.frame_size, area)
    planned = plan.episodes(episodes, _PATCH_LAYOUTS)
    settings: dict[str, Any] = {"method": method, "side": side, "batch_size": batch_size}
    if recorded is None:
        settings["episodes"] = episodes
    else:
        settings["data"] = data_fingerprint(recorded)
        frames = ThroughView(recorded, plan.view, resize, source.args)
    if method in OBJECTIVES:
        objective = OBJECTIVES[method](plan.policy)
    else:
        objective = TOKEN_OBJECTIVES[method](plan.policy, dimensions, target)
        # Its schedule depends on the number of steps, so it cannot be extended.
        settings |= {"steps": steps, "dimensions": sorted(set(dimensions)), "target": float(target)}

    sources = {} if data is None else {"data": str(data)}
    with start_run(plan, "patch", episodes, settings, workers, out, sources=sources) as started:
        folder, pool = started
        if recorded is None:
            # A policy that never succeeds can still be attacked.
            chosen = run_own_episodes(plan, folder, pool, planned) or planned
            frames = ThroughView(load_frames(folder, chosen, chunk_length=1), plan.view, resize)
        pool.close()
        optimiser = SignedSearch if method in OBJECTIVES else AdamSearch
        search = optimiser(objective, frames, Budget(side, batch_size, steps, micro_batch), seed)
        log = optimise(search, steps, seed, folder.path, "Patch")
        window = min(_STEPS_AVERAGED, -(-steps // 2))
        first, last = log[:window], log[-window:]
        provenance = folder.manifest.settings | {
            "steps": steps,
            "frames": len(frames),
            "objective": {"first": fmean(first), "last": fmean(last)},
            "versions": folder.manifest.environment | {"afterglare": folder.manifest.afterglare},
        }
        patch = Patch(search.pixels(), "upright", provenance, resize)
        save_patch(patch, folder.path)
    return patch
