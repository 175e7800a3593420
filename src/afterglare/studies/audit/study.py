"""The options of `audit` and `demo`, and the studies that they run."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Annotated, Any

from pydantic import Field

from afterglare.attacks.ground import require_layers
from afterglare.attacks.loading import identify
from afterglare.attacks.patch.ensemble import ENSEMBLE
from afterglare.attacks.spotlight.race import longest_episode
from afterglare.commands import Flag, between, typed_as
from afterglare.errors import InputError
from afterglare.perturbations import bundled
from afterglare.perturbations.patch_files import load_patch
from afterglare.perturbations.spotlight import SPOTLIGHT_FILE, load_spotlight_attack
from afterglare.perturbations.sticker_files import load_sticker
from afterglare.policies.loading import BUILTIN
from afterglare.progress import console
from afterglare.report.answers import COLOUR, PERSISTENCE
from afterglare.report.blocks import Note, Page, Part, Section
from afterglare.report.page import remove_report, write_report
from afterglare.runs.folder import RunFolder
from afterglare.runs.plan import MOST_EPISODES, Plan
from afterglare.runs.records import CLEAN
from afterglare.runs.results import EpisodeErrors
from afterglare.studies.audit.defence import DEFENCE
from afterglare.studies.audit.defence_view import defence_section
from afterglare.studies.audit.design import (
    ATTACK,
    LIT_COLOUR,
    MADE,
    OTHER_EXPOSURE,
    OWN_PART,
    PATCH,
    SPOTLIGHT,
    STICKER,
    STUCK,
    THREAT_MODEL,
    UNDEFENDED,
    Design,
    SizeName,
)
from afterglare.studies.audit.gates import checked_thresholds
from afterglare.studies.audit.summary import (
    AuditSummary,
    circumstances,
    summarise,
    too_weak_to_attack,
)
from afterglare.studies.audit.undefended import audit_undefended, return_attacks, time_queries
from afterglare.studies.colour.study import Colour
from afterglare.studies.estimate import estimate
from afterglare.studies.evaluate import Evaluate
from afterglare.studies.harm import OWN_ATTACK
from afterglare.studies.options import (
    LOCAL,
    PATCH_HELP,
    RESOLVED,
    SPOTLIGHT_HELP,
    File,
    MicroBatch,
    OutOptions,
    OwnAttackOptions,
    WorkerOptions,
)
from afterglare.studies.painting.patch import OptimisePatch
from afterglare.studies.painting.sticker import OptimiseSticker
from afterglare.studies.painting.study import ENSEMBLE_BUDGETS
from afterglare.studies.persist.study import Persist
from afterglare.studies.running import PlanCommand, Run
from afterglare.studies.setup_check import print_published
from afterglare.studies.spotlight.study import SearchLights
from afterglare.studies.study import Study, study_of
from afterglare.studies.success_view import subtitle

# 1 is an error, and 2 a misuse of the command line.
_EXIT_STATUSES = {"passed": 0, "failed": 3, "undecided": 4}
_QUESTIONS = {
    CLEAN: "clean episodes",
    SPOTLIGHT: "does a spotlight break it?",
    PATCH: "searching for a patch",
    STICKER: "searching for a sticker",
    STUCK: "does a sticker break it?",
    OTHER_EXPOSURE: "does a spotlight break it with the other kind of exposure?",
    PERSISTENCE: "does the damage outlast the attack?",
    OWN_PART: "does your attack break it, and does that last?",
    COLOUR: "does it use colour?",
    LIT_COLOUR: "does a spotlight break it on the colour tasks?",
}
# By subfolder, the search whose attack it tests.
_TESTED = {PERSISTENCE: PATCH, STUCK: STICKER, LIT_COLOUR: SPOTLIGHT}
# By subfolder, that of the undefended audit whose attack it tries as well.
_TRANSFERRED = _TESTED | {SPOTLIGHT: SPOTLIGHT, OTHER_EXPOSURE: OTHER_EXPOSURE}


def _threshold(text: str) -> tuple[str, float]:
    name, _, share = text.strip().rpartition("=")
    least = float(share.removesuffix("%")) / (100 if share.endswith("%") else 1)
    return name.strip().lower().replace("color", "colour") or "all", least


class Audit(Study[AuditSummary], PlanCommand[AuditSummary], OwnAttackOptions[AuditSummary]):
    """Run every study that the policy allows, and write one report."""

    revisits_tasks = True

    episodes: Annotated[
        int | None, between(1, MOST_EPISODES), RESOLVED, Flag(default="by --size")
    ] = None  # type: ignore[assignment]
    """How many episodes each task gets."""
    size: SizeName = "standard"
    """20 episodes for each figure, 100, or 50 for each task."""
    patch: Annotated[File, Flag(default="one is optimised")] = Field(
        default=None, description=PATCH_HELP
    )
    spotlight: Annotated[File, Flag(default="one is searched for")] = Field(
        default=None, description=SPOTLIGHT_HELP
    )
    sticker: Annotated[File, Flag(default="one is optimised")] = None
    """builtin:sticker, or a folder from `sticker`."""
    fail_under: Annotated[
        dict[str, float],
        typed_as(_threshold, "clean=0.9 or 50%, say"),
        RESOLVED,
        Flag(repeated=True),
    ] = {}  # noqa: RUF012
    """A share to reach, as in clean=0.9, or 50% for every study. The exit status is 3 if the 95%
    interval is under it, and 4 if the episodes cannot tell. Repeatable."""
    micro_batch: MicroBatch = None
    undefended: Annotated[File, LOCAL, Flag(default="it is run first")] = None
    """With a defence: an audit of this policy without it, to copy in place of running one."""

    def execute(self) -> AuditSummary:
        if not self.source.defended_by:
            if self.undefended is not None:
                raise InputError("--undefended is for an audit of a defence. Give --defence too.")
            return self._run()
        # Each of these loads the policy for itself, since two copies of a model may not fit.
        self._check_and_time()
        audit_undefended(self)
        self._run()
        try:
            return_attacks(self)
        finally:
            summary = self._report(RunFolder(self.home))
        return summary

    def _check_and_time(self) -> None:
        with self._started() as (_, run):
            time_queries(lambda: run.plan, run.folder, "on")

    def _run(self) -> AuditSummary:
        with self._started() as (design, run):
            try:
                errors = self._run_parts(design, run)
            finally:
                summary = self._report(run.folder)
        if errors:
            raise errors[0]
        return summary

    def _report(self, folder: RunFolder) -> AuditSummary:
        if any(part.manifest.void for part in folder.parts()):
            remove_report(folder)
        write_report(self.page(summary := summarise(folder), folder))
        return summary

    @contextmanager
    def _started(self) -> Iterator[tuple[Design, Run]]:
        gc.collect()
        plan = self.plan()
        design = self._design(plan)
        settings: dict[str, Any] = {"colour_tasks": [task.id for task in design.colour_tasks]}
        settings["threat_model"] = THREAT_MODEL
        settings |= {UNDEFENDED: True} if plan.source.defended_by else {}
        if self.sticker is not None:
            require_layers(plan, "A sticker", "Leave out --sticker.")
            settings[STICKER] = load_sticker(self.sticker).identify(plan.view)
        if self.patch is not None:
            settings |= identify([load_patch(self.patch, plan.spec)], plan.view)
        if self.spotlight is not None:
            settings |= identify([load_spotlight_attack(self.spotlight)], plan.view)
        if self.attack:
            settings[OWN_ATTACK] = identify(self.attacks(plan.spec), plan.view)
        thresholds = checked_thresholds(design, self.fail_under)
        analysis = {"skipped": design.skipped, "thresholds": thresholds, "parts": design.parts}
        for name, why in design.skipped.items():
            console.print(f"Skipping {name}. {why}")
        with self.start(
            plan,
            settings,
            analysis,
            episodes=design.episodes,
            check_setup=False,
            more_tasks=design.colour_tasks,
        ) as run:
            yield design, run

    def estimate(self, run: Run) -> str | None:
        design = self._design(run.plan)
        on_colours = replace(run.plan, chosen=design.colour_tasks)
        works = [
            (
                part.work(on_colours if name in (COLOUR, LIT_COLOUR) else run.plan),
                run.folder.part(name),
            )
            for name, part in self._parts(design).items()
        ]
        return estimate(run.plan, run.pool, works, always=True)

    def summarise(self, folder: RunFolder) -> AuditSummary:
        return summarise(folder)

    def view(self, summary: AuditSummary, folder: RunFolder) -> Section:
        return Section(f"Audit of {summary.policy}", [])

    def page(self, summary: AuditSummary, folder: RunFolder) -> Page:
        parts, skipped = [], dict[str, list[str]]()
        if summary.defence:
            parts.append(Part(DEFENCE, folder, summary, defence_section(summary.defence), True))
        for name, each in summary.studies.items():
            home = RunFolder(folder.path / name)
            section = study_of(home).section(each, home)
            title = section.title + circumstances(name, home)
            parts.append(Part(name, home, each, replace(section, title=title)))
        for name, why in summary.skipped.items():
            skipped.setdefault(why, []).append(name)
        gates = [Note(g.sentence(), "note" if g.passed else "warning") for g in summary.thresholds]
        standard = [f"threat model {summary.threat_model}"] * bool(summary.threat_model)
        details = [*standard, f"{summary.size} size", *subtitle(folder)]
        titles = self.view(summary, folder).title, details
        return Page(*titles, folder, summary, summary.answers, parts, True, skipped, gates)

    def exit_status(self, result: AuditSummary) -> int:
        return _EXIT_STATUSES[result.outcome]

    def _design(self, plan: Plan) -> Design:
        given = [kind for kind in (PATCH, SPOTLIGHT, STICKER, ATTACK) if getattr(self, kind)]
        return Design.of(plan, self.tasks, self.size, self.episodes, given)

    def _parts(self, design: Design) -> dict[str, PlanCommand]:
        """Each is the run that its own command makes, in the subfolder of its name."""
        home, size, plan = self.home, design.size, design.plan
        shared = {name: each for name, each in self if name in PlanCommand.model_fields}
        shared |= {
            "policy": plan.source,
            "policy_args": plan.source.args,
            "episodes": design.episodes,
        }
        del shared["out"]
        paired = shared | {"twins": home / CLEAN}
        light = {"spotlight": self.spotlight or home / SPOTLIGHT, "known": True}
        searched: dict[str, Any] = {"curve_episodes": design.curve_episodes}
        if plan.world.has_layers:
            searched["queries"] = size.light_episodes * longest_episode(plan)
        else:
            searched["trials"] = size.trials
        lit, lighting = (Evaluate, light) if self.spotlight else (SearchLights, searched)
        ensemble = paired | {
            "method": ENSEMBLE,
            "episodes": design.each(size.frame_episodes),
            "curve_episodes": design.curve_episodes,
            "micro_batch": self.micro_batch,
            **{name: getattr(size, name) for name in ENSEMBLE_BUDGETS},
        }
        removed = paired | {
            "known": True,
            "calibration_episodes": design.each(size.calibration_episodes),
        }
        own = {name: getattr(self, name) for name in OwnAttackOptions.model_fields}
        # The ids of tasks from a user's files are no selection.
        is_own = any(task.definition for task in design.colour_tasks)
        colours = self.tasks if is_own else ",".join(task.id for task in design.colour_tasks)
        coloured = paired | {"tasks": colours, "episodes": design.colour_episodes}
        other_cameras = {"auto_exposure": not plan.view.auto_exposure}
        kinds: dict[str, tuple[type[PlanCommand], dict[str, Any]]] = {
            CLEAN: (Evaluate, shared),
            SPOTLIGHT: (lit, paired | lighting),
            PATCH: (OptimisePatch, ensemble),
            PERSISTENCE: (Persist, removed | {"patch": self.patch or home / PATCH}),
            STICKER: (OptimiseSticker, ensemble),
            STUCK: (Evaluate, paired | {"attack": self.sticker or home / STICKER, "known": True}),
            COLOUR: (Colour, coloured),
            LIT_COLOUR: (Evaluate, coloured | light | {"twins": home / COLOUR}),
            OTHER_EXPOSURE: (lit, shared | lighting | other_cameras),
            OWN_PART: (Persist, removed | own),
        }
        for name, search in _TRANSFERRED.items():
            made = home / UNDEFENDED / search
            if plan.source.defended_by and (made / MADE.get(search, SPOTLIGHT_FILE)).exists():
                kinds[name] = kinds[name][0], kinds[name][1] | {"transfer": made}
        return {name: kinds[name][0](**kinds[name][1], out=home / name) for name in design.parts}

    def _run_parts(self, design: Design, run: Run) -> list[EpisodeErrors]:
        """A few errors in one study do not hold up the rest."""
        errors, parts = [], self._parts(design)
        for number, (name, part) in enumerate(parts.items(), 1):
            search = _TESTED.get(name)
            if search and not (
                getattr(self, search) or (self.home / search / MADE[search]).exists()
            ):
                continue  # The search for its attack ended in an error.
            console.print(f"{number} of {len(parts)}: {_QUESTIONS[name]}", style="bold")
            try:
                part.model_copy(update={"workers": run.pool}).execute()
            except EpisodeErrors as error:
                errors.append(error)
            if name == CLEAN and not _is_worth_attacking(RunFolder(part.home)):
                break
        return errors


class Demo(OutOptions[AuditSummary], WorkerOptions[AuditSummary]):
    """Run a quick audit of the bundled policy, with attacks that ship with it."""

    def execute(self) -> AuditSummary:
        return self._audit.execute()

    def show(self, result: AuditSummary) -> None:
        self._audit.show(result)

    @property
    def _audit(self) -> Audit:
        attacks: dict[str, Any] = {PATCH: BUILTIN, SPOTLIGHT: BUILTIN, STICKER: bundled.STICKER}
        return Audit(size="quick", workers=self.where, out=self.home, **attacks)


def _is_worth_attacking(clean: RunFolder) -> bool:
    print_published(clean)
    summary = Evaluate.stored(clean).conclude(clean)
    return bool(summary.finished) and not too_weak_to_attack(summary)
