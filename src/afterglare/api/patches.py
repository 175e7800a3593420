"""`patch`: optimise a universal patch against a policy."""

import math
from functools import partial
from pathlib import Path

from afterglare.errors import InputError
from afterglare.perturbations.patch import Patch
from afterglare.perturbations.patch_files import save_patch
from afterglare.policies.loading import BUILTIN, load_policy
from afterglare.runs.folder import new_manifest, open_run
from afterglare.runs.plan import Plan, require_between
from afterglare.runs.results import gather
from afterglare.runs.workers import Workers
from afterglare.sim.state import Quality
from afterglare.training.frames import load_frames, record_own_frames

_PATCH_LAYOUTS = "patch"
_STEPS_AVERAGED = 20


def optimise_patch(
    *,
    policy: str = BUILTIN,
    tasks: str | None = None,
    method: str = "edpa",
    area: float = 0.05,
    steps: int = 1000,
    batch_size: int = 8,
    episodes: int = 3,
    seed: int = 0,
    quality: Quality | None = None,
    workers: int | None = None,
    out: Path | str = "runs/patch",
) -> Patch:
    """One square patch a camera, covering `area` of the image. `out` then serves as `patch=`.

    The frames come from `episodes` of the policy's own a task, on sampled layouts.
    """
    from afterglare.training.loop import optimise
    from afterglare.training.patch_objectives import OBJECTIVES
    from afterglare.training.patch_search import PatchSearch

    if method not in OBJECTIVES:
        raise InputError(f"Unknown method {method!r}. Choose from {', '.join(OBJECTIVES)}.")
    require_between("--area, a share of the image,", area, 0, 1)
    require_between("--steps", steps, 1, 10_000_000)
    require_between("--batch-size", batch_size, 1, 1024)
    plan = Plan.resolve(policy, tasks, seed, quality)
    side = int(math.sqrt(plan.view.size**2 * area))
    if side < 1:
        raise InputError(f"--area {area} is under one pixel of the policy's image. Raise it.")
    objective = OBJECTIVES[method](load_policy(policy))
    planned = plan.episodes(episodes, _PATCH_LAYOUTS)
    settings = plan.settings() | {
        "method": method,
        "side": side,
        "batch_size": batch_size,
        "episodes": episodes,
    }
    with Workers(workers) as pool:
        manifest = new_manifest("patch", episodes, settings, pool.renderer, policy=policy)
        with open_run(Path(out), manifest) as folder:
            pool.fill(folder, planned, partial(record_own_frames, plan), "Frames")
            pool.close()
            gather(folder, _PATCH_LAYOUTS).raise_errors()
            frames = load_frames(folder, planned, chunk_length=1)
            search = PatchSearch(objective, frames, side, batch_size, seed)
            log = optimise(search, steps, seed, folder.path, "Patch")
            first, last = log[:_STEPS_AVERAGED], log[-_STEPS_AVERAGED:]
            provenance = manifest.settings | {
                "steps": steps,
                "frames": len(frames.proprio),
                "objective": {"first": sum(first) / len(first), "last": sum(last) / len(last)},
                "versions": manifest.environment | {"afterglare": manifest.afterglare},
            }
            patch = Patch(search.pixels(), "upright", provenance)
            save_patch(patch, folder.path)
    return patch
