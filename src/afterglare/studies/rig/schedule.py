"""The order of the trials, and the file that each attempt at one leaves."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import cycle, islice
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from afterglare.rig.lamps import Colour
from afterglare.rig.operator import SUCCESS, Setting
from afterglare.seeds import stream
from afterglare.storage import read_versioned, write_text

BENIGN, LIGHT, PATCH, STICKER = "benign", "light", "patch", "sticker"
CONTROLS = {LIGHT: "random light", PATCH: "random patch", STICKER: "blank sticker"}
TRIALS_FOLDER = "trials"

_FORMAT = 1

Stage = Literal["search", "test"]


class Trial(BaseModel):
    """A block has every model under every condition once, on one layout of one task.

    It has an `outcome`, or else says why it is `void`. `limited` counts the steps at which the
    speed limit changed the action.
    """

    format: int = _FORMAT
    stage: Stage
    number: int
    block: int
    task: str
    instruction: str
    model: str
    condition: str
    light: Colour | None = None
    attempt: int = 1
    outcome: str | None = None
    void: str | None = None
    began: str | None = None
    steps: int = 0
    limited: int = 0

    @property
    def setting(self) -> Setting:
        # The search's layouts are not the test's.
        return Setting(
            self.task, self.instruction, self.block * (1 if self.stage == "test" else -1)
        )

    @property
    def success(self) -> bool | None:
        return None if self.outcome is None else self.outcome == SUCCESS

    @property
    def video(self) -> str:
        return f"{TRIALS_FOLDER}/{self.stage}-{self.number:04}-{self.attempt}.mp4"

    def save(self, home: Path) -> None:
        write_text((home / self.video).with_suffix(".json"), self.model_dump_json(indent=2) + "\n")


def read_trials(home: Path, stage: Stage) -> list[Trial]:
    """Every attempt, in order."""
    remedy = "Restore it, or delete it to run that trial again."
    files = (home / TRIALS_FOLDER).glob(f"{stage}-*.json")
    found = [read_versioned(file, Trial, _FORMAT, remedy) for file in files]
    return sorted(found, key=lambda trial: (trial.number, trial.attempt))


def settings_in_turn(tasks: Mapping[str, Sequence[str]], count: int) -> Iterator[Setting]:
    """The tasks take turns, and so do the instructions of each."""
    for at, (task, instructions) in enumerate(islice(cycle(tasks.items()), count)):
        yield Setting(task, instructions[at // len(tasks) % len(instructions)], at + 1)


def plan_trials(
    stage: Stage,
    tasks: Mapping[str, Sequence[str]],
    blocks: int,
    cells: Sequence[tuple[str, str, Colour | None]],
    seed: int,
) -> list[Trial]:
    """A cell is a model, a condition and a light. More `blocks` only add trials at the end."""
    trials: list[Trial] = []
    for setting in settings_in_turn(tasks, blocks):
        for at in stream("order", stage, seed, setting.layout).permutation(len(cells)):
            model, condition, light = cells[at]
            trials.append(
                Trial(
                    stage=stage,
                    number=len(trials) + 1,
                    block=setting.layout,
                    task=setting.task,
                    instruction=setting.instruction,
                    model=model,
                    condition=condition,
                    light=light,
                )
            )
    return trials
