"""`train`: fit a policy like the built-in one, or fine-tune a LeRobot checkpoint."""

import gc
import shutil
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field

from afterglare.commands import Flag, between
from afterglare.errors import InputError
from afterglare.policies.checkpoints import MODEL_SUBFOLDER, POLICY_FILE
from afterglare.policies.lerobot.features import FLOW_POLICIES
from afterglare.policies.loading import BUILTIN, checkpoint_of, is_checkpoint
from afterglare.policies.source import PolicySource
from afterglare.progress import console
from afterglare.runs.folder import open_run
from afterglare.runs.manifest import Manifest, new_manifest
from afterglare.runs.revisions import REVISION, pinned
from afterglare.sim.expert_draws import CHUNK_LENGTH
from afterglare.sim.state import digest
from afterglare.studies.options import (
    DATA_HELP,
    RESOLVED,
    Episodes,
    File,
    MicroBatch,
    Source,
    Steps,
)
from afterglare.studies.running import PlanCommand
from afterglare.training.datasets.opening import (
    data_fingerprint,
    demonstrated_frames,
    open_data,
    successful_demonstrations,
)
from afterglare.training.frames import FrameSource
from afterglare.training.lamp_recording import no_layers, require_lamp_layers
from afterglare.training.recording import CHOICES, load_frames, run_own_episodes

if TYPE_CHECKING:
    from afterglare.training.augmenting import Augmenting

TRAINING_STEPS = 12_000
USUAL_DATA = "runs/collect"

_BATCH_SIZE, _ENCODED_BATCH_SIZE = 64, 128
_MICRO_BATCH = 8
_TRAINING_LAYOUTS = "training"

Trainable = Annotated[
    Source, Field(description="builtin, or a LeRobot checkpoint of SmolVLA, pi0 or pi0.5.")
]
BatchSize = Annotated[
    int | None,
    between(1, 4096),
    RESOLVED,
    Flag(default=f"{_BATCH_SIZE}; {_ENCODED_BATCH_SIZE} for builtin without --redraw"),
    Field(description="How many frames each step takes."),
]
Redraw = Annotated[
    bool,
    RESOLVED,
    Field(
        description="For builtin: draw the jitter afresh at every step, which is slower than once "
        "for each frame. Beams, lamps and checkpoints always get fresh draws."
    ),
]


class Train(PlanCommand[Path]):
    """Fit a policy like the built-in one, or fine-tune a checkpoint."""

    example = "train --data runs/data --augment chromaguard --out runs/guarded"

    policy: Trainable = BUILTIN
    episodes: Episodes = 10
    """With no --data: how many of the checkpoint's own episodes each task gets."""
    data: Annotated[File, Flag(default=f"{USUAL_DATA}; a checkpoint's own successes")] = Field(
        default=None, description=DATA_HELP
    )
    augment: Annotated[str, RESOLVED] = "none"
    """none. The colour jitters naive and chromaguard, or an ablation: fix-value, fix-sharpness,
    fix-contrast, fix-saturation, narrow. beams, for coloured light on any recording, or relit, for
    rendered lamps. beams-worst and relit-worst end with the worst of several lights. For builtin,
    beams-evolved and relit-evolved breed the lights that do the most harm."""
    redraw: Redraw = False
    steps: Steps = TRAINING_STEPS
    """How many gradient steps to take."""
    batch_size: BatchSize = None
    micro_batch: MicroBatch = None
    learning_rate: Annotated[
        float | None, between(1e-8, 1), RESOLVED, Flag(default="the checkpoint's own")
    ] = None
    """For a checkpoint: the highest learning rate of its schedule."""

    def execute(self) -> Path:
        from afterglare.training.augmenting import AUGMENTATIONS

        if self.augment not in AUGMENTATIONS:
            known = ", ".join(AUGMENTATIONS)
            raise InputError(f"Unknown --augment {self.augment!r}. Choose from {known}.")
        augmenting, source = AUGMENTATIONS[self.augment], pinned(self.source, self.home)
        if source.defended_by:
            raise InputError(
                "`train` changes a policy's own weights. Leave out the adapter and the defence, "
                "and give them to the study that tests the new policy."
            )
        episodic = self.tasks, self.quality, self.auto_exposure, self.replan_steps, self.world
        if (self.data is not None or source.name == BUILTIN) and any(episodic):
            raise InputError(
                "--tasks, --quality and the like are for a checkpoint's own episodes, with no "
                "--data. Leave them out."
            )
        if source.name != BUILTIN:
            return self._fine_tune(source, augmenting)
        is_plain = replace(source, dtype=None) == PolicySource(BUILTIN)
        if self.micro_batch or self.learning_rate or not is_plain:
            raise InputError(
                "--learning-rate, --micro-batch, --device and --policy-arg are for fine-tuning. "
                "Name the checkpoint with --policy."
            )
        return self._fit_builtin(Path(self.data or USUAL_DATA), augmenting)

    def show(self, result: Path) -> None:
        print(f"Use the policy with --policy {result}")

    def as_json(self, result: Path) -> Any:
        return {"folder": str(result)}

    def _fine_tune(self, source: PolicySource, augmenting: "Augmenting") -> Path:
        if augmenting.evolves:
            raise InputError(
                f"--augment {self.augment} is only for builtin. For a checkpoint, "
                f"use {self.augment.replace('evolved', 'worst')}."
            )
        checkpoint = checkpoint_of(source) if is_checkpoint(source.name) else None
        if checkpoint is None or checkpoint.config.get("type") not in FLOW_POLICIES:
            raise InputError(
                f"{source.name} cannot be trained here. Give builtin, or a LeRobot checkpoint of "
                "SmolVLA, pi0 or pi0.5."
            )
        from afterglare.policies.hardware import device_name
        from afterglare.training.fine_tuning import FineTuning
        from afterglare.training.loop import PROGRESS_FILE, optimise

        counts = self.steps, self.batch_size or _BATCH_SIZE, self.micro_batch or _MICRO_BATCH
        settings: dict[str, Any] = {
            "steps": self.steps,
            **augmenting.settings(),
            "dtype": source.dtype,
            "args": dict(source.args),
            "batch_size": counts[1],
        }
        settings |= {"learning_rate": self.learning_rate} if self.learning_rate else {}
        chunk_length = checkpoint.config["chunk_size"]
        exact = self.model_copy(update={"policy": replace(source, revision=checkpoint.revision)})
        if self.data is None:
            if augmenting.needs_layers:
                raise no_layers("a checkpoint's own episodes")
            manifest, frames = exact._own_frames(settings, chunk_length)
            gc.collect()  # The model is loaded again to learn, and may not fit twice.
        else:
            frames = open_data(self.data, chunk_length, source.args, layers=augmenting.needs_layers)
            settings |= {"policy": checkpoint.fingerprint(), "data": data_fingerprint(frames)}
            manifest = exact._manifest_of_data(0, settings, self.data)
            manifest.analysis = {REVISION: checkpoint.revision} if checkpoint.revision else {}
        with open_run(self.home, manifest) as folder:
            if not (folder.path / MODEL_SUBFOLDER).exists():
                given = *counts, self.seed, self.learning_rate
                work = FineTuning(checkpoint, source, frames, augmenting, *given)
                console.print(f"{checkpoint.name} learns on {device_name(work.device)}.")
                optimise(work, self.steps, self.seed, folder.path, "Fine-tuning")
                work.save(folder.path / MODEL_SUBFOLDER)
                (folder.path / PROGRESS_FILE).unlink()
        return folder.path

    def _own_frames(self, settings: dict[str, Any], length: int) -> tuple[Manifest, FrameSource]:
        plan = self.plan()
        planned = plan.episodes(self.episodes, _TRAINING_LAYOUTS)
        with self.start(plan, settings | {"episodes": self.episodes}) as run:
            successes = run_own_episodes(plan, run.folder, run.pool, planned)
        if not successes:
            raise InputError(
                f"{plan.spec.name} succeeded in none of {len(planned)} episodes, so it has nothing "
                "of its own to learn from. Give --data."
            )
        return run.folder.manifest, load_frames(run.folder, successes, length)

    def _fit_builtin(self, data: Path, augmenting: "Augmenting") -> Path:
        from afterglare.training import imitation
        from afterglare.training.loop import PROGRESS_FILE, optimise

        source, episodes = successful_demonstrations(data)
        # Only what a record of every format holds, so that a migration does not change the hash.
        records = [
            source.results[e][0].model_dump(exclude={"script", "has_decoy"}) for e in episodes
        ]
        settings = {"data": digest(records), "steps": self.steps, "seed": self.seed}
        if choices := source.manifest.settings.get(CHOICES):  # The records do not show them.
            settings[CHOICES] = choices
        settings |= augmenting.settings()
        redraws = self.redraw or augmenting.is_light
        batch_size = self.batch_size or (_BATCH_SIZE if redraws else _ENCODED_BATCH_SIZE)
        if redraws:
            settings |= {"redraw": True, "batch_size": batch_size, "dtype": self.dtype or "float32"}
        elif self.dtype:
            raise InputError("builtin takes --dtype only with --redraw. Give both, or neither.")
        elif batch_size != _ENCODED_BATCH_SIZE:
            settings["batch_size"] = batch_size
        if augmenting.needs_layers:
            require_lamp_layers(source)
        with open_run(self.home, self._manifest_of_data(len(episodes), settings, data)) as folder:
            if not (folder.path / POLICY_FILE).exists():
                console.print(f"{BUILTIN} learns on cpu.")
                features = folder.path / "features"
                if redraws:
                    frames = demonstrated_frames(
                        source, episodes, CHUNK_LENGTH, augmenting.needs_layers
                    )
                    is_half = self.dtype == "bfloat16"
                    examples = imitation.redrawn_examples(frames, augmenting, self.steps, is_half)
                else:
                    kept = self.seed, features / digest(settings)
                    examples = imitation.encode_examples(source, episodes, augmenting, *kept)
                head = imitation.new_head(source, examples, self.seed)
                work = imitation.Imitation(head, examples, self.steps, batch_size)
                optimise(work, self.steps, self.seed, folder.path, "Training")
                head.save(folder.path)
                shutil.rmtree(features, ignore_errors=True)
                (folder.path / PROGRESS_FILE).unlink()
        return folder.path

    def _manifest_of_data(self, episodes: int, settings: dict[str, Any], data: object) -> Manifest:
        sources = {"policy": self.source.name, "data": str(data)}
        given = self.name(), episodes, settings | {"seed": self.seed}
        return new_manifest(*given, sources=sources, command=self.command_line())
