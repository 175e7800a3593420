"""`collect` and `train`: how the built-in policy is made."""

import shutil
from dataclasses import asdict, dataclass
from pathlib import Path

from afterglare.errors import InputError
from afterglare.runs.folder import RunFolder, new_manifest, open_run
from afterglare.runs.plan import plan_episodes, require_between
from afterglare.runs.results import gather
from afterglare.runs.workers import Workers
from afterglare.sim.state import digest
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


def train(
    *,
    data: Path | str = "runs/collect",
    steps: int = 20_000,
    seed: int = 0,
    out: Path | str = "runs/train",
) -> Path:
    """Fit a policy to the successful episodes of `collect`. Returns its folder, for `policy=`."""
    require_between("--steps", steps, 1, 10_000_000)
    source = RunFolder(Path(data))
    if source.manifest.study != "collect":
        raise InputError(f"{data} holds no demonstrations. Name the --out of `afterglare collect`.")
    results = gather(source, DEMONSTRATION)
    episodes = [key for key, branches in results.finished.items() if branches["frames"].success]
    if len(results.finished) < results.planned or not episodes:
        raise InputError(
            f"{data} has {len(results.finished)} of its {results.planned} episodes, and "
            f"{len(episodes)} succeeded. Run `afterglare collect` again to finish or extend it."
        )

    from afterglare.policies.head import POLICY_FILE
    from afterglare.training.imitation import Imitation, encode_examples, new_head
    from afterglare.training.loop import CHECKPOINT_FILE, optimise

    content = digest([source.results[episode][0].model_dump() for episode in episodes])
    settings = {"data": content, "steps": steps, "seed": seed}
    manifest = new_manifest("train", len(episodes), settings, None, data=str(data))
    with open_run(Path(out), manifest) as folder:
        if not (folder.path / POLICY_FILE).exists():
            features = folder.path / "features"
            examples = encode_examples(source, episodes, features / content)
            head = new_head(source, examples, seed)
            optimise(Imitation(head, examples, steps), steps, seed, folder.path, "Training")
            head.save(folder.path)
            shutil.rmtree(features)
            (folder.path / CHECKPOINT_FILE).unlink()
    return folder.path
