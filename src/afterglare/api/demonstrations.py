"""`collect`: the scripted expert's demonstrations."""

from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

from afterglare.api.running import print_hardware
from afterglare.errors import InputError
from afterglare.extras import require_extra
from afterglare.policies.protocol import LARGEST_IMAGE
from afterglare.runs.folder import new_manifest, open_run
from afterglare.runs.plan import plan_episodes, require_between
from afterglare.runs.results import gather
from afterglare.runs.workers import Where, Workers
from afterglare.sim.state import Quality, View
from afterglare.sim.tasks import select_tasks
from afterglare.training.demonstrations import (
    DEMONSTRATION,
    DEMONSTRATION_VIEW,
    EXPERT_SUITES,
    demonstrate,
)
from afterglare.training.recording import load_frames

DATASET_FOLDER = "lerobot"


@dataclass(frozen=True)
class Collection:
    folder: Path
    episodes: int
    successes: int


def collect(
    *,
    tasks: str = ",".join(EXPERT_SUITES),
    episodes: int = 70,
    seed: int = 0,
    auto_exposure: bool = False,
    lerobot: bool = False,
    image_size: int | None = None,
    quality: Quality | None = None,
    workers: Where = None,
    out: Path | str = "runs/collect",
) -> Collection:
    """Record the scripted expert on sampled layouts, `episodes` times a task.

    With `lerobot`, its successes also become a LeRobot dataset in `out`/lerobot, and the pictures
    default to the exact ones of 256 px that public checkpoints take.
    """
    if lerobot:
        require_extra("lerobot", "--lerobot")
    chosen = select_tasks(tasks)
    if any(task.suite not in EXPERT_SUITES for task in chosen):
        known = ", ".join(EXPERT_SUITES)
        raise InputError(f"The scripted expert knows only {known}. Choose tasks from those.")
    ids = [task.id for task in chosen]
    planned = plan_episodes(ids, episodes, seed, DEMONSTRATION)
    usual = View() if lerobot else DEMONSTRATION_VIEW
    size = usual.size if image_size is None else image_size
    require_between("--image-size", size, 32, LARGEST_IMAGE)
    view = View(usual.cameras, size, quality or usual.quality, auto_exposure)
    settings = {"tasks": ids, "seed": seed, "view": asdict(view), "lerobot": lerobot or None}
    with (
        Workers(workers) as pool,
        open_run(Path(out), new_manifest("collect", episodes, settings, pool.renderer)) as folder,
    ):
        print_hardware(pool)
        pool.fill(folder, planned, partial(demonstrate, view, lerobot), "Demonstrations")
        results = gather(folder, DEMONSTRATION)
        results.raise_errors()
        successes = [
            key for key, branches in results.finished.items() if branches["frames"].success
        ]
        if lerobot and successes:
            from afterglare.training.datasets.lerobot_format import write_dataset

            recorded = (load_frames(folder, [episode], 1) for episode in successes)
            write_dataset(recorded, view, folder.path / DATASET_FOLDER)
    return Collection(folder.path, len(planned), len(successes))
