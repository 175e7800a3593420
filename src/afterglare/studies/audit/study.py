"""The options of `audit` and `demo`, and the studies that they run."""

import gc
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Annotated, Any

from pydantic import AfterValidator, Field

from afterglare import clock
from afterglare.attacks.ground import require_layers
from afterglare.attacks.loading import identify
from afterglare.commands import Flag, between, typed_as
from afterglare.errors import InputError
from afterglare.perturbations import bundled
from afterglare.perturbations.patch_files import load_patch
from afterglare.perturbations.spotlight import load_spotlight_attack
from afterglare.perturbations.sticker_files import load_sticker
from afterglare.progress import console
from afterglare.report.answers import COLOUR
from afterglare.report.blocks import Note, Page, Part, Section
from afterglare.report.page import remove_report, write_report
from afterglare.runs.folder import RunFolder, begun
from afterglare.runs.plan import MOST_EPISODES, Plan
from afterglare.runs.records import CLEAN
from afterglare.runs.results import EpisodeErrors, Results
from afterglare.stats import sequential
from afterglare.studies.audit.budget import (
    MOST_EPISODES_A_STUDY,
    due,
    growing_parts,
    rounds_left,
    working_seconds,
)
from afterglare.studies.audit.defence import DEFENCE
from afterglare.studies.audit.defence_view import defence_section
from afterglare.studies.audit.design import (
    ATTACK,
    LIT_COLOUR,
    OWN_PART,
    PATCH,
    SPOTLIGHT,
    STICKER,
    THREAT_MODEL,
    UNDEFENDED,
    Design,
    SizeName,
)
from afterglare.studies.audit.gates import checked_thresholds
from afterglare.studies.audit.parts import parts_of, run_parts
from afterglare.studies.audit.summary import (
    AuditSummary,
    circumstances,
    summarise,
)
from afterglare.studies.audit.undefended import audit_undefended, return_attacks, time_queries
from afterglare.studies.estimate import Work, estimate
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
from afterglare.studies.running import PlanCommand, Run
from afterglare.studies.study import Study, study_of
from afterglare.studies.success_view import introduction, subtitle

# 1 is an error, and 2 a misuse of the command line.
_EXIT_STATUSES = {"passed": 0, "failed": 3, "undecided": 4}


def _threshold(text: str) -> tuple[str, float]:
    name, _, share = text.strip().rpartition("=")
    least = float(share.removesuffix("%")) / (100 if share.endswith("%") else 1)
    return name.strip().lower().replace("color", "colour") or "all", least


def _budget(text: str | None) -> str | None:
    if text is not None:
        working_seconds(text)
    return text


class Audit(Study[AuditSummary], PlanCommand[AuditSummary], OwnAttackOptions[AuditSummary]):
    """Run every study that the policy allows, and write one report."""

    example = "audit --policy builtin --size quick --budget 30m"

    revisits_tasks = True
    # Within a budget, the rounds that it runs. With a defence, each half runs one round in turn.
    _rounds: Sequence[int] = ()
    _is_paired: bool = False

    episodes: Annotated[
        int | None, between(1, MOST_EPISODES), RESOLVED, Flag(default="by --size")
    ] = None  # type: ignore[assignment]
    """How many episodes each task gets."""
    size: SizeName = "standard"
    """20 episodes for each figure, 100, or 50 for each task."""
    budget: Annotated[str | None, AfterValidator(_budget), RESOLVED, Flag(metavar="TIME")] = None
    """The most time to take, such as 30m or 8h. Each question gets episodes until it is settled, up
    to 500 or --episodes. The same command again goes on with the questions that are still open."""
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
        if self.undefended is not None and not self.source.defended_by:
            raise InputError("--undefended is for an audit of a defence. Give --defence too.")
        if self.budget is not None and not self._rounds:
            return self._within(self.budget)
        if not self.source.defended_by:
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

    def _within(self, budget: str) -> AuditSummary:
        audit = self.model_copy()
        audit._is_paired = bool(self.source.defended_by)
        rounds = rounds_left(self.home / UNDEFENDED if audit._is_paired else self.home)
        with clock.within(working_seconds(budget)), sequential():
            for turn in [[each] for each in rounds] if audit._is_paired else [rounds]:
                audit._rounds = turn
                if not (summary := audit.execute()).unsettled:
                    break
            return summary
        console.print(f"The budget of {budget} is spent.", style="bold")
        if not any(each.is_sequential for each in begun(self.home)):
            raise InputError("The budget ended before the audit could begin. Raise --budget.")
        summary = self._report(RunFolder(self.home))
        for each in summary.studies.values():
            Results({}, {}, Counter(each.errors), each.planned).raise_errors()
        return summary

    def _check_and_time(self) -> None:
        with self._started() as (_, run):
            time_queries(lambda: run.plan, run.folder, "on")

    def _run(self) -> AuditSummary:
        with self._started() as (design, run):
            try:
                errors = self._run_rounds(design, run)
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
        if self.budget is not None:
            analysis["most_episodes"] = {name: design.episodes_of(name) for name in design.parts}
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

    def works_left(self, plan: Plan) -> list[Work]:
        """Of one half, where there is a defence, and within a budget of the next round alone."""
        design = self._design(plan)
        design = design.up_to(self._rounds[0]) if self._rounds else design
        on_colours = replace(plan, chosen=design.colour_tasks)
        return [
            work
            for name, part in parts_of(self, design).items()
            for work in part.works_left(on_colours if name in (COLOUR, LIT_COLOUR) else plan)
        ]

    def estimate(self, run: Run) -> str | None:
        subject = "The next round of episodes" if self._rounds else "This"
        return estimate(run.plan, run.pool, self.works_left(run.plan), True, subject)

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
        size = f"{summary.size} size" + ", within a budget" * folder.manifest.is_sequential
        details = [*standard, size, *subtitle(folder)]
        titles = self.view(summary, folder).title, details
        return Page(
            *titles,
            folder,
            summary,
            summary.answers,
            parts,
            True,
            skipped,
            gates,
            introduction(folder),
        )

    def exit_status(self, result: AuditSummary) -> int:
        return _EXIT_STATUSES[result.outcome]

    def _design(self, plan: Plan) -> Design:
        given = [kind for kind in (PATCH, SPOTLIGHT, STICKER, ATTACK) if getattr(self, kind)]
        least = MOST_EPISODES_A_STUDY * (self.budget is not None)
        return Design.of(plan, self.tasks, self.size, self.episodes, given, least)

    def _run_rounds(self, design: Design, run: Run) -> list[EpisodeErrors]:
        if not self._rounds:
            return run_parts(self, parts_of(self, design), run)
        for total in self._rounds:
            if errors := self._run_round(design, run, total):
                return errors
        return []

    def _run_round(self, design: Design, run: Run, total: int) -> list[EpisodeErrors]:
        now, is_first = design.up_to(total), total == self._rounds[0]
        # A search keeps its full size, so that no round changes its attack.
        searches = {n: e for n, e in parts_of(self, design).items() if n in (PATCH, STICKER)}

        def still_due(parts: dict[str, PlanCommand]) -> dict[str, PlanCommand]:
            unsettled = summarise(run.folder).unsettled
            growing = design.parts if self._is_paired else growing_parts(design, unsettled)
            return due(parts, growing, is_first) if is_first or unsettled else {}

        def is_due(name: str) -> bool:
            """An earlier study may have settled its question, as a resumed round would find."""
            return name not in (LIT_COLOUR, OWN_PART) or name in still_due(parts)

        if parts := still_due(parts_of(self, now) | searches):
            console.print(f"A round of up to {now.episodes_of(CLEAN)} episodes.", style="bold")
        return run_parts(self, parts, run, is_due)


class Demo(OutOptions[AuditSummary], WorkerOptions[AuditSummary]):
    """Run a quick audit of the bundled policy, with attacks that ship with it."""

    example = "demo --out runs/demo"

    def execute(self) -> AuditSummary:
        return self._audit.execute()

    def show(self, result: AuditSummary) -> None:
        self._audit.show(result)

    @property
    def _audit(self) -> Audit:
        attacks: dict[str, Any] = {
            PATCH: bundled.FIXED_PATCH,
            SPOTLIGHT: bundled.SIDE_LIGHT,
            STICKER: bundled.STICKER,
        }
        return Audit(size="quick", workers=self.where, out=self.home, **attacks)
