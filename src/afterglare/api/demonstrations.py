"""`collect` and `train`: how the built-in policy is made."""

from dataclasses import asdict, dataclass
from pathlib import Path

from afterglare.errors import InputError
from afterglare.runs.folder import new_manifest, open_run
from afterglare.runs.plan import plan_episodes
from afterglare.runs.results import gather
from afterglare.runs.workers import Workers
from afterglare.sim.tasks import select_tasks
from afterglare.training.demonstrations import (
    DEMONSTRATION,
    DEMONSTRATION_VIEW,
    EXPERT_SUITE,
    demonstrate,
)


@dataclass(frozen=True)
class Collection:
    folder: Path
    episodes: int
    successes: int


def collect(
    *,
    tasks: str = EXPERT_SUITE,
    episodes: int = 120,
    seed: int = 0,
    workers: int | None = None,
    out: Path | str = "runs/collect",
) -> Collection:
    """Record the scripted expert on sampled layouts, `episodes` times a task."""
    chosen = select_tasks(tasks)
    if any(task.suite != EXPERT_SUITE for task in chosen):
        raise InputError(f"The scripted expert knows only {EXPERT_SUITE}. Choose tasks from it.")
    ids = [task.id for task in chosen]
    planned = plan_episodes(ids, episodes, seed, DEMONSTRATION)
    settings = {"tasks": ids, "seed": seed, "view": asdict(DEMONSTRATION_VIEW)}
    with (
        Workers(workers) as pool,
        open_run(Path(out), new_manifest("collect", episodes, settings, pool.renderer)) as folder,
    ):
        pool.fill(folder, planned, demonstrate, "Demonstrations")
    results = gather(folder, DEMONSTRATION)
    results.raise_errors()
    successes = sum(bool(branches["frames"].success) for branches in results.finished.values())
    return Collection(folder.path, len(planned), successes)
