"""`estimate`: what a list of commands will cost, before the first of them starts."""

import gc
import shlex
import sys
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Annotated, Any

import loky
import typer

from afterglare import clock
from afterglare.commands import Command, Flag
from afterglare.errors import InputError
from afterglare.policies.checkpoints import MODEL_SUBFOLDER, POLICY_FILE
from afterglare.progress import console
from afterglare.report.tables import Cell, Table
from afterglare.report.terminal import print_table
from afterglare.runs.workers import Workers
from afterglare.studies.ablate import Ablate
from afterglare.studies.audit.study import Audit
from afterglare.studies.collect import Collect
from afterglare.studies.estimate import most_queries, roughly, seconds_for, will_take
from afterglare.studies.running import PlanCommand
from afterglare.studies.train import Train
from afterglare.tools.parsing import read_command

_MOST_BYTES = 1 << 20
_OWN_EPISODES, _TIMED_STEPS = 2, 8
_QUICK = "compare", "report", "tasks", "trials"
# What typer raises for a command line that it cannot read. It has no public name.
_Misuse: Any = typer.BadParameter.__base__


@dataclass(frozen=True)
class Cost:
    """`queries` and `longest` hold if every episode runs to its step limit."""

    command: str
    out: str
    queries: int
    gradient_steps: int
    seconds: float
    longest: float


class EstimateCost(Command[list[Cost]]):
    """Say what a list of commands will cost on this machine, without doing their work."""

    example = "estimate commands.txt"

    commands: Annotated[Path, Flag(positional=True)]
    """A text file with one afterglare command on each line, or - for standard input."""

    def execute(self) -> list[Cost]:
        with sys.stdin.buffer if str(self.commands) == "-" else self.commands.open("rb") as file:
            commands = list(read_commands(file.read(_MOST_BYTES + 1)))
        with tempfile.TemporaryDirectory() as scratch:
            trial, costs = _Trial(Path(scratch)), []
            for number, command in enumerate(commands, 1):
                console.print(f"Timing {number} of {len(commands)}: {command.name()}", style="bold")
                costs.append(trial.cost(command))
                gc.collect()  # The next model may not fit beside this one.
        return costs

    def show(self, result: list[Cost]) -> None:
        rows = [
            [
                Cell(f"{e.command} {e.out}"),
                *map(Cell, (f"{e.queries:,}", f"{e.gradient_steps:,}", roughly(e.seconds))),
            ]
            for e in result
        ]
        print_table(Table("costs", ["Command", "Most queries", "Gradient steps", "Time"], rows))
        fields = "queries", "gradient_steps", "seconds", "longest"
        queries, steps, *seconds = (sum(getattr(e, field) for e in result) for field in fields)
        print(f"In all, that is up to {queries:,} queries and {steps:,} gradient steps.")
        print(will_take("On this machine it", *seconds))


def read_commands(content: bytes) -> Iterator[Any]:
    """Those that cost anything. `ablate` counts as its trainings and evaluations."""
    if len(content) > _MOST_BYTES:
        raise InputError("The list of commands is over 1 MiB. Split it.")
    text = content.decode("utf-8-sig", "replace").replace("\r\n", "\n").replace("\\\n", " ")
    lines = [each.strip() for each in text.splitlines()]
    if not (lines := [each for each in lines if each and not each.startswith("#")]):
        raise InputError("There is no command to estimate. Give one on each line.")
    for number, line in enumerate(lines, 1):
        try:
            program, *words = shlex.split(line, comments=True)
            if program != "afterglare" or not words or "$" in line:
                raise InputError("Give a plain afterglare command, with no variable or loop.")
            if words[0] not in _QUICK:
                yield from _costly(read_command(words))
        except (ValueError, InputError, _Misuse) as error:
            raise InputError(f"Command {number} cannot be estimated. {error}") from None


def _costly(command: Command) -> Iterable[Command]:
    if isinstance(command, Ablate):
        return [each for pair in command.variants() for each in pair]
    if isinstance(command, Audit) and (command.budget or command.source.defended_by):
        raise InputError("An audit with a budget or a defence gives its own estimates as it runs.")
    if not isinstance(command, PlanCommand | Collect):
        raise InputError(f"`{command.name()}` has no estimate. Leave it out.")
    return [command]


class _Trial:
    """A small `collect` or `train` is timed, and its output stands in for that of the real one."""

    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        # By the folder that a command will write. None where nothing stands in for that.
        self._stand_ins: dict[Path, Path | None] = {}

    def cost(self, given: Any) -> Cost:
        command, home = self._with_stand_ins(given), given.home.resolve()
        small = self._scratch / str(len(self._stand_ins))
        queries, steps = 0, 0
        if isinstance(command, Collect):
            seconds = (_time_collecting(command, small),) * 2
        elif isinstance(command, Train):
            if any((home / each).exists() for each in (POLICY_FILE, MODEL_SUBFOLDER)):
                small, seconds = home, (0.0, 0.0)
            else:
                steps, seconds = command.steps, (_time_training(command, small),) * 2
        else:
            works = command.works_left(plan := command.plan())
            queries, steps = most_queries(plan, works), sum(w.gradient_steps for w in works)
            with Workers(command.where, plan=plan) as pool:
                seconds = seconds_for(plan, pool, works)
        self._stand_ins[home] = small if small.exists() else None
        return Cost(given.name(), str(given.home), queries, steps, *seconds)

    def _with_stand_ins(self, command: Any) -> Any:
        changes: dict[str, Any] = {}
        for field in {"policy", "data", "defence", "adapter"} & set(type(command).model_fields):
            given = command.policy.name if field == "policy" else getattr(command, field)
            path = Path(given or "").expanduser().resolve()
            if given and (
                made := next((e for e in (path, *path.parents) if e in self._stand_ins), None)
            ):
                # A defence that is yet to be trained costs about what the policy alone does.
                other = (small := self._stand_ins[made]) and str(small / path.relative_to(made))
                changes[field] = replace(command.policy, name=other) if field == "policy" else other
        return command.model_copy(update=changes)


def _time_collecting(command: Collect, out: Path) -> float:
    def stepping(episodes: int) -> float:
        command.model_copy(update={"episodes": episodes, "out": out}).execute()
        return clock.seconds[clock.PHYSICS] + clock.seconds[clock.PICTURES]

    before = stepping(1)  # The first episodes may have to fill the cache.
    workers = command.workers if isinstance(command.workers, int) else loky.cpu_count()
    return (stepping(2) - before) * command.episodes / workers


def _time_training(command: Train, out: Path) -> float:
    from afterglare.training.loop import latest_steps

    latest_steps.clear()
    small = {"steps": _TIMED_STEPS, "episodes": _OWN_EPISODES, "out": out}
    command.model_copy(update=small).execute()
    return command.steps * fmean(list(latest_steps)[1:])  # The first step is slow.
