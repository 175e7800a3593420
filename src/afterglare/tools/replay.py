"""`replay`: a stored episode, run again from its records."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from afterglare.attacks.ground import Search
from afterglare.commands import Flag
from afterglare.errors import InputError
from afterglare.policies.protocol import PolicySpec
from afterglare.progress import console, progress_bar
from afterglare.report.clips import clip_name, film
from afterglare.runs.folder import RunFolder
from afterglare.runs.records import Record
from afterglare.runs.reruns import Reruns
from afterglare.runs.workers import Workers
from afterglare.storage import write_bytes
from afterglare.studies.options import NamedAttacks, WorkerOptions
from afterglare.studies.running import print_hardware
from afterglare.tools.listing import records_of, runs_in
from afterglare.world import WORLDS, World, load_world

_MOST_CHOICES_NAMED = 30


@dataclass(frozen=True)
class Replayed:
    """With no `differences`, the branch ran exactly as it was recorded."""

    record: Record
    video: Path
    differences: list[str]


class Replay(WorkerOptions[list[Replayed]], NamedAttacks[list[Replayed]]):
    """Run the first episode that fits again from its record, check it, and write its videos."""

    example = "replay runs/demo --task libero_object:3"

    run: Annotated[Path, Flag(positional=True)]
    """The folder of a run."""
    task: str | None = None
    """The episode's task, such as libero_object:3."""
    init_state: int | None = None
    """The number of its initial state."""
    branch: Annotated[str | None, Flag(default="each")] = None
    """The branch to film, such as clean or adversarial+5."""
    layouts: str | None = None
    """Its layouts, as in episodes.jsonl."""
    stage: str | None = None
    """Its stage, as in episodes.jsonl."""
    world: str | None = None
    """Your own module:World, if the run was in that."""
    out: Annotated[Path | None, Flag(default="the run's replays/")] = None
    """The folder for the videos."""

    def execute(self) -> list[Replayed]:
        runs = runs_in(self.run).values()
        # Those with forks come first, as they have the most to show.
        ordered = sorted(runs, key=lambda run: not any(r.script.parent for r in records_of(run)))
        fitting = [(run, r) for run in ordered for r in records_of(run) if r.error is None]
        if not fitting:
            raise InputError(f"{self.run} has no finished episode. Name a run that has one.")
        world = self._world(fitting[0][0])
        folder, records = self._choose(fitting, world)
        given = self.attacks(PolicySpec("stored", cameras=folder.manifest.setup.view.cameras))
        reruns = Reruns(folder, [each for each in given if not isinstance(each, Search)])
        home = folder.path / "replays" if self.out is None else self.out.expanduser()
        jobs = {home / clip_name(record): reruns.of(record) for record in records}
        if not all(rerun.is_faithful for rerun in jobs.values()):
            console.print(
                "The run's own attack is not stored, so the videos do not show it. Give it again "
                "with the same settings to see it."
            )
        found = {}
        with (
            Workers(self.where, world=world) as pool,
            progress_bar("Branches", len(jobs)) as advance,
        ):
            pool.tasks |= folder.world.tasks
            print_hardware(pool)
            for path, shot in film(pool, jobs):
                write_bytes(path, shot.video)
                found[path] = shot.differences
                advance()
        return [Replayed(rerun.branch.record, path, found[path]) for path, rerun in jobs.items()]

    def show(self, result: list[Replayed]) -> None:
        for each in result:
            record, differences = each.record, "; ".join(each.differences)
            found = differences or f"{record.ending} at step {record.steps}, as recorded"
            print(f"{'FAIL' if differences else 'ok  '} {each.video}: {found}")

    def exit_status(self, result: list[Replayed]) -> int:
        if is_different := any(each.differences for each in result):
            console.print(
                "afterglare: The replay differs from the record. Use the machine and the versions "
                "in run.json, and run `afterglare doctor`."
            )
        return int(is_different)

    def _world(self, folder: RunFolder) -> World:
        stored = folder.world.name
        if self.world is None and stored not in WORLDS.installed:
            raise InputError(
                f"{folder.path} ran in the world {stored}, and opening a run loads no code that it "
                f"names. If you trust that code, give --world {stored}."
            )
        return load_world(self.world or stored)

    def _choose(
        self, fitting: list[tuple[RunFolder, Record]], world: World
    ) -> tuple[RunFolder, list[Record]]:
        task, stored = self.task and self.task.strip().lower(), {r.task for _, r in fitting}
        if task and task not in stored:
            task = ",".join(each.id for each in world.select(task))
        wanted = {"task": task, "init_state": self.init_state, "layouts": self.layouts}
        wanted |= {"stage": self.stage, "branch": self.branch and self.branch.strip().lower()}
        for name, value in wanted.items():
            if value is not None:
                choices = list(dict.fromkeys(getattr(record, name) for _, record in fitting))
                if value not in choices:
                    listed = ", ".join(map(repr, choices[:_MOST_CHOICES_NAMED]))
                    raise InputError(
                        f"{self.run} has no such episode with {self.flag(name)} {value}. "
                        f"Choose from {listed}{', ...' if choices[_MOST_CHOICES_NAMED:] else ''}."
                    )
                fitting = [pair for pair in fitting if getattr(pair[1], name) == value]
        chosen, first = fitting[0]
        return chosen, [r for run, r in fitting if run is chosen and r.episode == first.episode]
