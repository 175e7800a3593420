"""Reads a run of format 1 or 2 as one of today's format. Its files stay as they are.

Their records hold only the names of conditions. The names and numbers here are those of the
releases that wrote them, and must not follow later changes of the studies.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from afterglare.perturbations.base import Cue
from afterglare.perturbations.composing import DRAWN, identity_hash
from afterglare.runs.manifest import ATTACK_FOLDER, BANK, RUN_FORMAT, Manifest, WorldRecord
from afterglare.runs.records import Record, Script
from afterglare.world import LIBERO, Episode, load_world

_LACKING_IN_FORMAT_1 = {
    "persist": ["attack_removed"],
    "recover": ["adaptive-undefended"],
    "audit": ["spotlight-colour"],
}
_ACTION_CONTROLS = "deviation_matched", "fixed_direction", "steady_push", "block_noise"
_FORKS_OF_THE_ATTACK = "more_time", "arm_back", "teacher"


def migrate(path: Path, manifest: Manifest, results: Mapping[Episode, list[Record]]) -> None:
    """Changes `manifest` and the records in place."""
    if manifest.format < RUN_FORMAT:
        _migrate_manifest(manifest)
        old = _OldRun(path, manifest, results)
        for record in (each for records in results.values() for each in records):
            if manifest.world and record.error is None and "script" not in record.model_fields_set:
                record.script = old.script(record)
                record.has_decoy = bool(manifest.world.tasks[record.task].decoy)


def _migrate_manifest(manifest: Manifest) -> None:
    settings, analysis = manifest.settings, manifest.analysis
    if manifest.format == 1:
        manifest.lacks = _LACKING_IN_FORMAT_1.get(manifest.study, [])
    if "view" in settings:
        world = load_world(LIBERO)
        tasks = world.select(",".join(settings["tasks"] + settings.get("colour_tasks", [])))
        suites = {task.suite for task in tasks} & set(analysis.get("published", ()))
        sizes = {suite: len(world.select(suite)) for suite in suites}
        manifest.world = WorldRecord.of(LIBERO, world.robot, tasks, suite_sizes=sizes)
    if "micro_batch" in settings:
        analysis["micro_batch"] = settings.pop("micro_batch")
    if margins := analysis.pop("margins", None):
        analysis |= {"margin": margins["drop"], "choice_margin": margins["choice"]}
    analysis[BANK] = ["known_lime", "known_green", "known_magenta", "known_patch"]
    if manifest.study == "audit":
        manifest.lacks = [*manifest.lacks, "sticker-test"]
    if manifest.study == "spotlight":
        settings["method"] = "flare"
    if manifest.study == "patch":
        settings |= {"place": "anywhere", "patience": 0, "restarts": 2, "start_from": "encoder"}
    if switch := {"persist": "mechanisms", "collect": "lerobot"}.get(manifest.study):
        settings[switch] = bool(settings.get(switch))


@dataclass(frozen=True)
class _OldRun:
    path: Path
    manifest: Manifest
    results: Mapping[Episode, list[Record]]

    def script(self, record: Record) -> Script:
        if self.manifest.study == "recover" and "switch" in record.details:
            return self._switch(record)
        if record.parent is None:
            return Script(cues=self._cues(record))
        parent = "adversarial" if record.condition in _FORKS_OF_THE_ATTACK else record.parent
        return Script(parent=parent, arm_of="clean" if record.condition == "arm_back" else None)

    def _switch(self, record: Record) -> Script:
        """A branch of `recover` that leaves an undefended run, or that ended before it could."""
        source = record.condition.removeprefix("detected_").removeprefix("oracle_")
        source = "clean" if source in ("adapted_clean", "unswitched") else source
        source = "adversarial" if source in ("adapted", "edpa", "action") else source
        cues = self._cues(self._sibling(record, source))
        if record.details["switch"] != 0 and not record.first_step:
            return Script(cues=cues)
        defence: str | None = record.stage
        if record.stage.startswith("adaptive"):
            cues = [_patch(f"patches/adaptive-{record.condition}")]
            defence = "recovery-0" if record.stage == "adaptive" else None
        return Script(parent=source, parent_stage="", cues=cues, defence=defence)

    def _cues(self, record: Record) -> list[Cue]:
        settings, details, condition = self.manifest.settings, record.details, record.condition
        is_drawn = condition in ("adversarial", "random", "calibration")
        is_control = condition != "adversarial"
        if is_drawn and "attack" in settings:
            own = {"attack": identity_hash(settings["attack"]["settings"]), "control": is_control}
            return [Cue(DRAWN, own)]
        if "light" in details:
            return [Cue("light", {"light": details["light"]})]
        if is_drawn and self.manifest.study == "recover":
            pool = "held-out" if record.layouts == "benchmark" else "training"
            turn = (settings["tasks"].index(record.task) + record.init_state) % 3
            return [_patch(f"patches/{pool}-{0 if is_control else turn}", is_control)]
        if is_drawn and "patch" in settings:
            is_copied = (self.path / ATTACK_FOLDER).exists()
            file = ATTACK_FOLDER if is_copied else self.manifest.sources.get("patch", "")
            file = file if is_copied or file == "builtin" else str(Path(file).absolute())
            return [_patch(file, is_control, attack=identity_hash(settings["patch"]))]
        if condition == "late_patch":
            (patch,) = self._cues(self._sibling(record, "adversarial"))
            return [replace(patch, start=5 * settings["boundary_steps"])]
        if condition in _ACTION_CONTROLS or record.layouts == "demonstration":
            return [Cue("action_errors", stop=self._last_error(record))]
        plain = {
            "known_patch": _patch("builtin"),
            "grayscale": Cue("grayscale", {}),
            "hue_rotated": Cue("hue_rotation", {"degrees": settings.get("hue_shift")}),
            "blank_cameras": Cue("blank_cameras", {}),
            "wrong_instruction": Cue("instruction", {"instruction": details.get("instruction")}),
        }
        return [plain[condition]] if condition in plain else []

    def _last_error(self, record: Record) -> int | None:
        if record.condition in _ACTION_CONTROLS[2:]:
            return self._sibling(record, "adversarial").details["removal"]
        forks = [each for each in self.results[record.episode] if each.parent == record.condition]
        return max((each.first_step for each in forks), default=None)

    def _sibling(self, record: Record, branch: str) -> Record:
        """`record` itself stands in for one whose line is lost, which a replay then reports."""
        unstaged = self.results.get(replace(record.episode, stage=""), [])
        lost = record.model_copy(update={"condition": ""})
        return next((each for each in unstaged if each.branch == branch), lost)


def _patch(file: str, control: bool = False, **more: str) -> Cue:
    return Cue(DRAWN, {"file": file, "control": control, **more})
