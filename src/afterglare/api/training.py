"""`train`: fit a policy like the built-in one, or fine-tune a LeRobot checkpoint."""

import gc
import shutil
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from afterglare.api.running import start_run
from afterglare.errors import InputError
from afterglare.policies.checkpoints import MODEL_SUBFOLDER, POLICY_FILE
from afterglare.policies.lerobot.features import FLOW_POLICIES
from afterglare.policies.loading import BUILTIN, checkpoint_of, is_checkpoint
from afterglare.policies.source import PolicySource
from afterglare.progress import console
from afterglare.runs.folder import Manifest, new_manifest, open_run
from afterglare.runs.plan import Plan, require_between
from afterglare.runs.revisions import REVISION, pinned
from afterglare.runs.workers import Where
from afterglare.sim.state import Quality, digest
from afterglare.training.datasets.opening import (
    data_fingerprint,
    open_data,
    successful_demonstrations,
)
from afterglare.training.frames import FrameSource
from afterglare.training.recording import load_frames, run_own_episodes

if TYPE_CHECKING:
    from afterglare.training.augmentation import ColourJitter

TRAINING_STEPS = 12_000

_BATCH_SIZE = 64
_MICRO_BATCH = 8
_TRAINING_LAYOUTS = "training"


def train(
    *,
    policy: str | PolicySource = BUILTIN,
    data: Path | str | None = None,
    augment: str = "none",
    steps: int = TRAINING_STEPS,
    batch_size: int | None = None,
    micro_batch: int | None = None,
    tasks: str | None = None,
    episodes: int = 10,
    seed: int = 0,
    quality: Quality | None = None,
    workers: Where = None,
    out: Path | str = "runs/train",
) -> Path:
    """Returns the new policy's folder, for `policy=`.

    `builtin` is fitted afresh to the successes of `collect`. A checkpoint is fine-tuned on `data`,
    or on its own successes in `episodes` of each of `tasks`.
    """
    from afterglare.training.augmentation import AUGMENTATIONS

    if augment not in AUGMENTATIONS:
        raise InputError(f"Unknown --augment {augment!r}. Choose from {', '.join(AUGMENTATIONS)}.")
    jitter, source = AUGMENTATIONS[augment], pinned(policy, out)
    require_between("--steps", steps, 1, 10_000_000)
    if source.adapter is not None:
        raise InputError("`train` changes a policy's own weights. Leave out the adapter.")
    if (data is not None or source.name == BUILTIN) and (tasks or quality):
        raise InputError(
            "--tasks and --quality are for a checkpoint's own episodes, with no --data."
        )
    if source.name == BUILTIN:
        if batch_size or micro_batch or source != PolicySource(BUILTIN):
            raise InputError(
                "--batch-size, --micro-batch, --device, --dtype and --policy-arg are for "
                "fine-tuning. Name the checkpoint with --policy."
            )
        return _fit_builtin(Path(data or "runs/collect"), jitter, steps, seed, Path(out))

    sizes = {"batch_size": batch_size, "micro_batch": micro_batch}
    defaults = {"batch_size": _BATCH_SIZE, "micro_batch": _MICRO_BATCH}
    counts = {name: defaults[name] if size is None else size for name, size in sizes.items()}
    for name, count in counts.items():
        require_between(f"--{name.replace('_', '-')}", count, 1, 4096)
    checkpoint = checkpoint_of(source) if is_checkpoint(source.name) else None
    if checkpoint is None or checkpoint.config.get("type") not in FLOW_POLICIES:
        raise InputError(
            f"{source.name} cannot be trained here. Give builtin, or a LeRobot checkpoint of "
            "SmolVLA, pi0 or pi0.5."
        )
    from afterglare.policies.hardware import device_name
    from afterglare.training.fine_tuning import FineTuning
    from afterglare.training.loop import CHECKPOINT_FILE, optimise

    settings: dict[str, Any] = {
        "steps": steps,
        "jitter": jitter and asdict(jitter),
        "dtype": source.dtype,
        "args": dict(source.args),
        **counts,
    }
    chunk_length = checkpoint.config["chunk_size"]
    if data is None:
        plan = Plan.resolve(replace(source, revision=checkpoint.revision), tasks, seed, quality)
        manifest, frames = _own_frames(plan, episodes, settings, chunk_length, workers, out)
        # The model is loaded again to learn, and may not fit twice.
        del plan
        gc.collect()
    else:
        frames = open_data(data, chunk_length, source.args)
        settings |= {
            "policy": checkpoint.fingerprint(),
            "data": data_fingerprint(frames),
            "seed": seed,
        }
        manifest = new_manifest("train", 0, settings, None, policy=source.name, data=str(data))
        manifest.analysis = {REVISION: checkpoint.revision} if checkpoint.revision else {}
    with open_run(Path(out), manifest) as folder:
        if not (folder.path / MODEL_SUBFOLDER).exists():
            work = FineTuning(checkpoint, source, frames, jitter, steps, **counts, seed=seed)
            console.print(f"{checkpoint.name} learns on {device_name(work.device)}.")
            optimise(work, steps, seed, folder.path, "Fine-tuning")
            work.save(folder.path / MODEL_SUBFOLDER)
            (folder.path / CHECKPOINT_FILE).unlink()
    return folder.path


def _own_frames(
    plan: Plan,
    episodes: int,
    settings: dict[str, Any],
    chunk_length: int,
    workers: Where,
    out: Path | str,
) -> tuple[Manifest, FrameSource]:
    planned = plan.episodes(episodes, _TRAINING_LAYOUTS)
    settings = settings | {"episodes": episodes}
    with start_run(plan, "train", episodes, settings, workers, out) as (folder, pool):
        successes = run_own_episodes(plan, folder, pool, planned)
    if not successes:
        raise InputError(
            f"{plan.spec.name} succeeded in none of {len(planned)} episodes, so it has nothing of "
            "its own to learn from. Give --data."
        )
    return folder.manifest, load_frames(folder, successes, chunk_length)


def _fit_builtin(
    data: Path, jitter: "ColourJitter | None", steps: int, seed: int, out: Path
) -> Path:
    from afterglare.training.imitation import Imitation, encode_examples, new_head
    from afterglare.training.loop import CHECKPOINT_FILE, optimise

    source, episodes = successful_demonstrations(data)
    content = digest([source.results[episode][0].model_dump() for episode in episodes])
    settings = {"data": content, "steps": steps, "seed": seed, "jitter": jitter and asdict(jitter)}
    manifest = new_manifest("train", len(episodes), settings, None, data=str(data))
    with open_run(out, manifest) as folder:
        if not (folder.path / POLICY_FILE).exists():
            console.print(f"{BUILTIN} learns on cpu.")
            features = folder.path / "features"
            examples = encode_examples(source, episodes, jitter, seed, features / digest(settings))
            head = new_head(source, examples, seed)
            optimise(Imitation(head, examples, steps), steps, seed, folder.path, "Training")
            head.save(folder.path)
            shutil.rmtree(features)
            (folder.path / CHECKPOINT_FILE).unlink()
    return folder.path
