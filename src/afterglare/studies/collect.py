"""`collect`: the scripted expert's demonstrations."""

from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Annotated

from afterglare.commands import Flag, Kept, between
from afterglare.errors import InputError
from afterglare.extras import require_extra
from afterglare.policies.protocol import LARGEST_IMAGE
from afterglare.runs.folder import open_run
from afterglare.runs.manifest import WorldRecord, new_manifest
from afterglare.runs.plan import plan_episodes, task_settings
from afterglare.runs.results import gather
from afterglare.runs.workers import Workers
from afterglare.sim.expert_draws import DEMONSTRATION
from afterglare.sim.state import Quality, View
from afterglare.studies.options import RESOLVED, Episodes, OutOptions, Seed, WorkerOptions
from afterglare.studies.running import print_hardware
from afterglare.training.demonstrations import DEMONSTRATION_VIEW, EXPERT_SUITES, demonstrate
from afterglare.training.lamp_recording import LAYERS
from afterglare.training.recording import CHOICES, FRAMES, load_frames
from afterglare.world import LIBERO, load_world

_DATASET_FOLDER = "lerobot"


@dataclass(frozen=True)
class Collection:
    folder: Path
    episodes: int
    successes: int


class Collect(OutOptions[Collection], WorkerOptions[Collection]):
    """Record a scripted expert's demonstrations, on sampled layouts."""

    example = "collect --tasks colour_dependent --out runs/data"

    tasks: Annotated[str, RESOLVED] = ",".join(EXPERT_SUITES)
    """Choose from libero_object and the colour tasks."""
    episodes: Episodes = 70
    seed: Seed = 0
    auto_exposure: Annotated[bool | None, RESOLVED] = None
    """Whether the cameras adapt their exposure and white balance."""
    layers: Annotated[bool, RESOLVED] = False
    """Also store each frame's depth and its look under white lamps, for `train --augment relit`."""
    choices: Annotated[int, between(0, 100), RESOLVED] = 0
    """With each demonstration of a task with two balls, also store the first moves towards either
    ball in so many further layouts. They teach a policy to choose by the instruction."""
    lerobot: bool = False
    """Also write the successes as a LeRobot dataset, with the pictures that checkpoints take."""
    image_size: Annotated[
        int | None, between(32, LARGEST_IMAGE), RESOLVED, Flag(default="96; with --lerobot, 256")
    ] = None
    """How many pixels a picture has on each side."""
    quality: Annotated[Quality | None, RESOLVED, Flag(default="draft; with --lerobot, exact")] = (
        None
    )
    """The quality of the pictures. The physics is the same in both."""

    def execute(self) -> Collection:
        if self.lerobot and self.choices:
            raise InputError(
                "A LeRobot dataset holds whole episodes, and --choices stores single frames. Leave "
                "out --lerobot: `train --data` takes this command's folder for any policy."
            )
        if self.lerobot:
            require_extra("lerobot", "--lerobot")
        world = load_world(LIBERO)
        chosen = world.select(self.tasks)
        if any(task.suite not in EXPERT_SUITES or task.definition for task in chosen):
            known = ", ".join(EXPERT_SUITES)
            raise InputError(f"The scripted expert knows only {known}. Choose tasks from those.")
        if self.choices and not any(task.decoy for task in chosen):
            raise InputError(
                "--choices needs a task with two balls. Add colour_dependent or colour_similar to "
                "--tasks, or leave it out."
            )
        planned = plan_episodes(
            [each.id for each in chosen], self.episodes, self.seed, DEMONSTRATION
        )
        usual = View() if self.lerobot else DEMONSTRATION_VIEW
        size, quality = self.image_size or usual.size, self.quality or usual.quality
        view = View(usual.cameras, size, quality, bool(self.auto_exposure))
        settings = task_settings(chosen) | {"seed": self.seed, "view": asdict(view)}
        settings |= {LAYERS: True} if self.layers else {}
        settings |= {CHOICES: self.choices} if self.choices else {}
        record = WorldRecord.of(LIBERO, world.robot, chosen)
        with Workers(self.where, world=world) as pool:
            given = self.name(), self.episodes, settings | self.kept(Kept.SETTING), pool.renderer
            manifest = new_manifest(*given, world=record, command=self.command_line())
            with open_run(self.home, manifest) as folder:
                print_hardware(pool)
                job = partial(
                    demonstrate, view, self.lerobot, layers=self.layers, choices=self.choices
                )
                pool.fill(folder, planned, job, "Demonstrations")
                (results := gather(folder, DEMONSTRATION)).raise_errors()
                successes = [key for key, each in results.finished.items() if each[FRAMES].success]
                if self.lerobot and successes:
                    from afterglare.training.datasets.lerobot_format import write_dataset

                    recorded = (load_frames(folder, [episode], 1) for episode in successes)
                    write_dataset(recorded, view, folder.path / _DATASET_FOLDER)
        return Collection(folder.path, len(planned), len(successes))

    def show(self, result: Collection) -> None:
        print(f"The expert succeeded in {result.successes} of {result.episodes} episodes.")
        print(f"Train on them with --data {self.home}")
        if self.lerobot and result.successes:
            print(f"The LeRobot dataset is in {self.home / _DATASET_FOLDER}")
