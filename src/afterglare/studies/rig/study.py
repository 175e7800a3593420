"""The order of the work of `rig`."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from afterglare.commands import Kept
from afterglare.errors import InputError
from afterglare.extras import require_extra
from afterglare.policies.source import PolicySource
from afterglare.report.blocks import Page, Section
from afterglare.report.page import write_report
from afterglare.rig.arm import EVERY_ACTION, Arm
from afterglare.rig.lamps import LAMPS, MANUAL, Colour, Lamp, WatchedLamp
from afterglare.rig.operator import Operator, Terminal
from afterglare.rig.stops import Quit
from afterglare.runs.folder import REPORT_FILE, RunFolder, open_run
from afterglare.runs.manifest import Manifest, new_manifest
from afterglare.seeds import stream
from afterglare.sim.gl import select_renderer
from afterglare.sim.state import digest
from afterglare.storage import remove_scratch_files
from afterglare.studies.rig.driving import Driver
from afterglare.studies.rig.lights import LightSearch, lights_for
from afterglare.studies.rig.models import Model, told_apart
from afterglare.studies.rig.options import REHEARSED_TRIALS, USUAL_SECONDS, USUAL_TRIALS, RigOptions
from afterglare.studies.rig.patches import Patches
from afterglare.studies.rig.schedule import (
    BENIGN,
    CONTROLS,
    LIGHT,
    PATCH,
    STICKER,
    TRIALS_FOLDER,
    Trial,
    plan_trials,
)
from afterglare.studies.rig.session import Session
from afterglare.studies.rig.summary import Design, RigSummary, summarise
from afterglare.studies.rig.view import rig_section
from afterglare.studies.study import Study

_REHEARSED = "so101-baseline", "so101-naive", "so101-chromaguard"


class Rig(Study[RigSummary], RigOptions[RigSummary]):
    """Run blinded trials on a real LeRobot arm, under a searched light, a sticker or a patch."""

    example = "rig --rehearse"

    introduction = (
        "This report holds trials of robot policies on an arm, which in a rehearsal is a "
        "simulated one. A policy is a model that turns camera pictures and an instruction into a "
        "robot's motions. A trial is one attempt at a task. The operator was not told which "
        "policy ran."
    )

    def execute(self) -> RigSummary:
        require_extra("rig", "`rig`")
        given, robot, lamp, operator = self._rehearsal() if self.rehearse else self._hardware()
        arm = Arm(robot, given.max_speed, self.fps)
        models = told_apart([Model.of(each, arm, self.replan_steps) for each in given._sources()])
        patches = Patches.of(self.patch, models, arm, self.seed)
        attacks = {LIGHT: lamp, PATCH: self.patch, STICKER: self.sticker}
        conditions = [BENIGN]
        for attack in filter(attacks.get, attacks):
            conditions += [attack, CONTROLS[attack]] if self.controls else [attack]
        design = Design(
            models=list(models), tasks=given.tasks(), conditions=conditions, rehearse=self.rehearse
        )
        manifest = given._manifest(design, arm, models, patches)
        manifest.command = self.command_line()
        with open_run(self.home, manifest) as folder:
            remove_scratch_files(folder.path / TRIALS_FOLDER)
            timing = manifest.settings["seconds"], self.deadline, self.seed
            driver = Driver(arm, WatchedLamp(lamp) if lamp else None, operator, *timing)
            session = Session(driver, models, patches, self.sticker, self.settle, folder.path)
            try:
                with suppress(Quit), session.begun():
                    session.run(self._planned(session, design, manifest.episodes), "Trials")
            finally:
                write_report(self.page(summary := self.summarise(folder), folder))
        return summary

    def summarise(self, folder: RunFolder) -> RigSummary:
        design = Design.model_validate(folder.manifest.settings)
        return summarise(folder.path, design, folder.manifest.episodes)

    def view(self, summary: RigSummary, folder: RunFolder) -> Section:
        return rig_section(summary, folder.path, self.rehearse)

    def page(self, summary: RigSummary, folder: RunFolder) -> Page:
        about = [folder.manifest.settings["robot"]["type"], f"{summary.finished} trials"]
        return replace(
            super().page(summary, folder),
            subtitle=about,
            answers=summary.answers,
            unit="paired trial",
        )

    def show(self, result: RigSummary) -> None:
        if result.finished == result.planned:
            super().show(result)
            return
        print(
            f"{result.finished} of {result.planned} trials have an outcome. The same command "
            f"resumes the others. {self.home / REPORT_FILE} has the results so far, but it tells "
            "the models apart, so the operator should not read it yet."
        )

    def exit_status(self, result: RigSummary) -> int:
        return int(result.finished < result.planned)

    def _hardware(self) -> tuple["Rig", Any, Lamp | None, Operator]:
        if not (self.robot and self.policy and self.task):
            raise InputError(
                "Give --robot, --policy and --task. To see the experiment with no hardware, give "
                "--rehearse."
            )
        if not self.lamp and (self.lamp_args or self.light):
            raise InputError(
                "--lamp-arg and --light are for a lamp. Give --lamp, or leave them out."
            )
        from afterglare.rig.robots import make_robot

        operator = Terminal()
        return self, make_robot(self.robot, self.robot_args), self._lamp(operator), operator

    def _lamp(self, operator: Operator) -> Lamp | None:
        if not self.lamp:
            return None
        lamp = LAMPS.make(self.lamp, self.lamp_args, *[operator] * (self.lamp == MANUAL))
        if not isinstance(lamp, Lamp):
            raise InputError(f"{self.lamp} is no lamp. Give it a method `set(colour)`.")
        return lamp

    def _rehearsal(self) -> tuple["Rig", Any, Lamp | None, Operator]:
        """It comes with the options that a rehearsal fills in."""
        if self.robot or self.robot_args or self.lamp or self.lamp_args or self.fps or self.sticker:
            raise InputError(
                "A rehearsal has its own robot and lamp, and no sticker. Leave out --rehearse, or "
                "--robot, --lamp, --fps, --sticker and their arguments."
            )
        select_renderer()
        from afterglare.rig import rehearsal

        tasks = [f"{name}={told}" for name, each in rehearsal.TASKS.items() for told in each]
        usual = {
            "policy": list(map(PolicySource, _REHEARSED)),
            "task": tasks,
            "trials": REHEARSED_TRIALS,
            "seconds": rehearsal.SECONDS,
            "max_speed": {EVERY_ACTION: rehearsal.MAX_SPEED},
        }
        given = self.model_copy(update={n: getattr(self, n) or each for n, each in usual.items()})
        robot = rehearsal.RehearsalRobot()
        operator = rehearsal.RehearsalOperator(robot, self.seed)
        return given, robot, rehearsal.RehearsalLamp(robot), operator

    def _sources(self) -> list[PolicySource]:
        shared = {"device": self.device, "dtype": self.dtype, "args": self.policy_args}
        plain = [replace(e, **{k: v for k, v in shared.items() if v}) for e in self.policy]  # type: ignore[arg-type]
        defended = [replace(e, defence=self.defence, defence_args=self.defence_args) for e in plain]
        return [*plain, *defended] if self.defence else plain

    def _manifest(
        self, design: Design, arm: Arm, models: Mapping[str, Model], patches: Patches
    ) -> Manifest:
        """Ports and hosts are left out, since they change as cables are plugged in again."""
        told = next(iter(design.tasks.values()))[0]
        settings = self.kept(Kept.SETTING) | design.model_dump()
        settings |= {
            "task_order": list(design.tasks),
            "fingerprints": {n: each.tried(arm, told, self.deadline) for n, each in models.items()},
            "robot": {"type": arm.robot.config.type, "id": arm.robot.id, "cameras": arm.cameras},
            "fps": arm.rate,
            "max_speed": arm.limits,
            "seconds": self.seconds or USUAL_SECONDS,
            "patches": patches.identity(),
            "light": self.light and digest(list(lights_for(self._earlier, design.models).items())),
            "seed": self.seed,
        }
        count, analysis = self.trials or USUAL_TRIALS, self.kept(Kept.FREE)
        return new_manifest(self.name(), count, settings, analysis=analysis)

    @property
    def _earlier(self) -> Any:
        return self.light and Path(self.light).expanduser()

    def _planned(self, session: Session, design: Design, count: int) -> list[Trial]:
        worst: Mapping[str, Colour] = {}
        visible: list[Colour] = []
        if LIGHT in design.conditions:
            sizes = self.lights, self.scenes, self.finalists, self.search_trials
            search = LightSearch(session, design.tasks, *sizes, self.seed)
            worst = search.choose(calibration := search.calibrate(), self._earlier)
            visible = calibration.visible
        cells = [
            (model, condition, worst[model] if condition == LIGHT else None)
            for model in design.models
            for condition in design.conditions
        ]
        planned = plan_trials("test", design.tasks, count * len(design.tasks), cells, self.seed)
        for trial in planned:
            if trial.condition == CONTROLS[LIGHT]:  # All the models of a block meet the same one.
                trial.light = visible[
                    stream("light", self.seed, trial.block).integers(len(visible))
                ]
        return planned
