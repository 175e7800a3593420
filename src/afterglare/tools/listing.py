"""`tasks` and `episodes`: a world's tasks, and a run's records as a data frame."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from afterglare.commands import Command, Flag
from afterglare.perturbations.known import KNOWN
from afterglare.runs.folder import RunFolder
from afterglare.runs.records import ADVERSARIAL, CLEAN, RANDOM, Record
from afterglare.studies.audit.design import UNDEFENDED
from afterglare.studies.harm import OWN_ATTACK, TRANSFER, attack_kind
from afterglare.studies.options import TASKS_HELP, Text
from afterglare.studies.setup_check import SETUP_STAGE
from afterglare.world import BENCHMARK, LIBERO, load_world

if TYPE_CHECKING:
    import pandas


@dataclass(frozen=True)
class Listed:
    """With no count of `initial_states`, they are drawn without end."""

    id: str
    instruction: str
    step_limit: int
    initial_states: int | None


class ListTasks(Command[list[Listed]]):
    """List tasks with their instructions."""

    example = "tasks --tasks libero_goal"

    tasks: Annotated[Text, Flag(default="all")] = Field(default=None, description=TASKS_HELP)
    world: str = LIBERO
    """The robot and its tasks: libero, or your own module:World."""

    def execute(self) -> list[Listed]:
        world = load_world(self.world)
        chosen = world.tasks() if self.tasks is None else world.select(self.tasks)
        return [Listed(t.id, t.instruction, t.step_limit, t.starts) for t in chosen]

    def show(self, result: list[Listed]) -> None:
        width = max((len(task.id) for task in result), default=0)
        for task in result:
            print(f"{task.id:{width}}  {task.instruction}")


def episodes(run: Path | str) -> "pandas.DataFrame":
    """A row for each stored branch, with its `study`, `policy`, `defence` and kind of `attack`.

    An error's `success` is NA, never False.
    """
    import pandas

    rows = []
    for name, folder in _every_run(RunFolder(Path(run))).items():
        policy, defence = folder.policy_and_defence()
        for record in records_of(folder):
            about = {"policy": policy or None, "defence": record.script.defence or defence}
            about |= {"study": name, "branch": record.branch, "attack": _attack_of(folder, record)}
            rows.append(about | record.model_dump())
    own = (name for name in Record.model_fields if name != "branches")
    columns = ["study", "branch", *own, "policy", "defence", "attack"]
    frame = pandas.DataFrame(rows, columns=columns)
    return frame.astype({"success": "boolean", "duration": "Int64"})


def _attack_of(folder: RunFolder, record: Record) -> str | None:
    """The kind of attack that acts on the branch, or on one that it goes on from."""
    manifest = folder.manifest
    names = {record.condition, record.script.parent}
    if OWN_ATTACK in names:
        return attack_kind(manifest.settings[OWN_ATTACK])
    if manifest.study == "recover":
        named = " ".join(filter(None, names))
        kinds = {"spotlight": "spotlight", "patch": f"{ADVERSARIAL}|late_patch"}
        return next((kind for kind, words in kinds.items() if re.search(words, named)), None)
    is_attacked = any(name in (ADVERSARIAL, RANDOM, TRANSFER, *KNOWN) for name in names)
    if manifest.study in ("spotlight", "patch", "sticker"):
        return manifest.study if record.script.cues else None
    return attack_kind(manifest.settings) if is_attacked else None


def runs_in(path: Path) -> dict[str, RunFolder]:
    """The run itself, or those of an audit."""
    return _named(*RunFolder(path).studies())


def _named(folder: RunFolder, *parts: RunFolder) -> dict[str, RunFolder]:
    return {each.path.name: each for each in parts} or {folder.manifest.study: folder}


def _every_run(folder: RunFolder) -> dict[str, RunFolder]:
    """As `runs_in`, and after those, the runs of an audit that have its defence off."""
    if folder.manifest.study != "audit":
        return _named(*folder.studies())
    policy = folder.manifest.settings["policy"]
    parts = sorted(folder.parts(), key=lambda each: each.manifest.settings["policy"] != policy)
    runs = _named(folder, *parts)
    inner = _every_run(runs.pop(UNDEFENDED)) if UNDEFENDED in runs else {}
    return runs | {f"{UNDEFENDED}/{name}": each for name, each in inner.items()}


def records_of(folder: RunFolder) -> list[Record]:
    """The study's own episodes first, in an order that does not depend on when they ended."""

    def place(record: Record) -> tuple:
        is_aside = record.stage == SETUP_STAGE or not folder.find(record.episode, CLEAN)
        pool = record.layouts != BENCHMARK, record.layouts, is_aside, record.stage
        suite, _, number = record.task.partition(":")
        return *pool, suite, len(number), number, record.init_state

    return sorted((record for each in folder.results.values() for record in each), key=place)
