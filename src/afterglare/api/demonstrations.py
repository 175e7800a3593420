"""`collect` and `train`: how the built-in policy is made."""

import shutil
from dataclasses import asdict, dataclass, replace
from functools import partial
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
    EXPERT_SUITES,
    demonstrate,
)

TRAINING_STEPS = 12_000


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
    workers: int | None = None,
    out: Path | str = "runs/collect",
) -> Collection:
    """Record the scripted expert on sampled layouts, `episodes` times a task."""
    chosen = select_tasks(tasks)
    if any(task.suite not in EXPERT_SUITES for task in chosen):
        known = ", ".join(EXPERT_SUITES)
        raise InputError(f"The scripted expert knows only {known}. Choose tasks from those.")
    ids = [task.id for task in chosen]
    planned = plan_episodes(ids, episodes, seed, DEMONSTRATION)
    view = replace(DEMONSTRATION_VIEW, auto_exposure=auto_exposure)
    settings = {"tasks": ids, "seed": seed, "view": asdict(view)}
    with (
        Workers(workers) as pool,
        open_run(Path(out), new_manifest("collect", episodes, settings, pool.renderer)) as folder,
    ):
        pool.fill(folder, planned, partial(demonstrate, view), "Demonstrations")
    results = gather(folder, DEMONSTRATION)
    results.raise_errors()
    successes = sum(bool(branches["frames"].success) for branches in results.finished.values())
    return Collection(folder.path, len(planned), successes)


def train(
    *,
    data: Path | str = "runs/collect",
    augment: str = "none",
    steps: int = TRAINING_STEPS,
    seed: int = 0,
    out: Path | str = "runs/train",
) -> Path:
    """Fit a policy to the successful episodes of `collect`. Returns its folder, for `policy=`."""
    from afterglare.policies.head import POLICY_FILE
    from afterglare.training.augmentation import AUGMENTATIONS
    from afterglare.training.imitation import Imitation, encode_examples, new_head
    from afterglare.training.loop import CHECKPOINT_FILE, optimise

    if augment not in AUGMENTATIONS:
        raise InputError(f"Unknown --augment {augment!r}. Choose from {', '.join(AUGMENTATIONS)}.")
    jitter = AUGMENTATIONS[augment]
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

    content = digest([source.results[episode][0].model_dump() for episode in episodes])
    settings = {"data": content, "steps": steps, "seed": seed, "jitter": jitter and asdict(jitter)}
    manifest = new_manifest("train", len(episodes), settings, None, data=str(data))
    with open_run(Path(out), manifest) as folder:
        if not (folder.path / POLICY_FILE).exists():
            features = folder.path / "features"
            examples = encode_examples(source, episodes, jitter, seed, features / digest(settings))
            head = new_head(source, examples, seed)
            optimise(Imitation(head, examples, steps), steps, seed, folder.path, "Training")
            head.save(folder.path)
            shutil.rmtree(features)
            (folder.path / CHECKPOINT_FILE).unlink()
    return folder.path
