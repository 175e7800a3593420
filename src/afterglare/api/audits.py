"""`audit` and `demo`: every study that a policy allows, under one report."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from afterglare.api import spotlights
from afterglare.api.commands import command_line
from afterglare.api.patches import optimise_patch
from afterglare.api.running import load_attack, print_published, start_run
from afterglare.api.studies import colour, evaluate, persist
from afterglare.perturbations.patch_files import PATCH_FILE
from afterglare.perturbations.spotlight import SPOTLIGHT_FILE
from afterglare.policies.loading import BUILTIN
from afterglare.policies.source import PolicySource
from afterglare.progress import console
from afterglare.report.page import remove_report, write_report
from afterglare.runs.folder import RunFolder
from afterglare.runs.plan import Plan, require_between
from afterglare.runs.results import EpisodeErrors
from afterglare.runs.revisions import pinned
from afterglare.runs.workers import OPEN_SCENES, Where, Workers
from afterglare.sim.state import Quality
from afterglare.studies import summaries
from afterglare.studies.answers import COLOUR, PERSISTENCE
from afterglare.studies.audit import LIT_COLOUR, PATCH, SPOTLIGHT, Audit, SizeName
from afterglare.studies.audit_estimate import estimate
from afterglare.studies.audit_summary import AuditSummary, summarise, too_weak_to_attack
from afterglare.studies.gates import checked_thresholds
from afterglare.studies.summary import CLEAN


def audit(
    *,
    policy: str | PolicySource = BUILTIN,
    tasks: str | None = None,
    size: SizeName = "standard",
    episodes: int | None = None,
    patch: Path | str | None = None,
    spotlight: Path | str | None = None,
    fail_under: Mapping[str, float] | None = None,
    micro_batch: int | None = None,
    seed: int = 0,
    quality: Quality | None = None,
    auto_exposure: bool | None = None,
    replan_steps: int | None = None,
    workers: Where = None,
    out: Path | str = "runs/audit",
) -> AuditSummary:
    """Clean success, a spotlight, a patch, persistence and colour, on shared clean episodes.

    A `patch` or a `spotlight` is tested in place of one made for this policy. `episodes` a task
    overrides the size's. `fail_under`, such as {"clean": 0.9} or {"all": 0.5}, decides `outcome`.
    """
    command = command_line("audit", audit, locals())
    require_between("--micro-batch", 1 if micro_batch is None else micro_batch, 1, 1024)
    source = pinned(policy, out)
    plan = Plan.resolve(
        source, tasks, seed, quality, replan_steps=replan_steps, auto_exposure=auto_exposure
    )
    given = (
        load_attack(plan, patch=patch).settings | load_attack(plan, spotlight=spotlight).settings
    )
    design = Audit.of(plan, tasks, size, episodes, patch is not None, spotlight is not None)
    analysis = {
        "skipped": design.skipped,
        "thresholds": checked_thresholds(design, fail_under or {}),
    }
    scenes = OPEN_SCENES[plan.view.quality]
    with start_run(
        plan,
        "audit",
        design.episodes,
        given | {"size": size, "colour_tasks": design.colour_tasks},
        workers,
        out,
        command=command,
        analysis=analysis,
        scenes=scenes,
        check_setup=False,
    ) as (folder, pool):
        for name, why in design.skipped.items():
            console.print(f"Skipping {name}. {why}")
        if words := estimate(design, folder, pool, micro_batch):
            console.print(words)
        common = {
            "policy": plan.source,
            "tasks": tasks,
            "seed": seed,
            "quality": quality,
            "auto_exposure": auto_exposure,
            "replan_steps": replan_steps,
        }
        studies = _Studies(design, folder, common, patch, spotlight, micro_batch)
        try:
            errors = studies.run(pool, lambda: Workers(workers, scenes, plan))
        finally:
            if any(part.manifest.void for part in folder.parts()):
                remove_report(folder)
            write_report(folder, summary := summarise(folder))
    if errors:
        raise errors[0]
    return summary


def demo(*, workers: Where = None, out: Path | str = "runs/demo") -> AuditSummary:
    """A quick audit of the bundled policy, with the patch and the light that ship with it."""
    return audit(size="quick", patch=BUILTIN, spotlight=BUILTIN, workers=workers, out=out)


@dataclass(frozen=True)
class _Studies:
    """Each is the run that its own command makes, in a subfolder."""

    design: Audit
    folder: RunFolder
    common: dict[str, Any]
    patch: Path | str | None
    spotlight: Path | str | None
    micro_batch: int | None

    def run(self, pool: Workers, new_pool: Callable[[], Workers]) -> list[EpisodeErrors]:
        """A few errors in one study do not hold up the rest."""
        steps = {
            CLEAN: ("clean episodes", self._clean),
            SPOTLIGHT: ("does a spotlight break it?", self._spotlight),
            PATCH: ("optimising a patch", self._patch),
            PERSISTENCE: ("does the damage outlast the attack?", self._persistence),
            COLOUR: ("does it use colour?", self._colour),
            LIT_COLOUR: ("does a spotlight break it on the colour tasks?", self._lit_colour),
        }
        errors, chosen = [], self.design.studies
        with ExitStack() as pools:
            for number, name in enumerate(chosen, 1):
                if name == PATCH and self._has_patch():
                    continue
                title, step = steps[name]
                console.print(f"{number} of {len(chosen)}: {title}", style="bold")
                try:
                    step(**self.common, workers=pool, out=self._home(name))
                except EpisodeErrors as error:
                    errors.append(error)
                if name == CLEAN and not self._is_worth_attacking():
                    break
                if name == PATCH:  # It stops the workers, to leave the gradients their memory.
                    pool.close()
                    pool = pools.enter_context(new_pool())
        return errors

    def _is_worth_attacking(self) -> bool:
        clean = RunFolder(self._home(CLEAN))
        print_published(clean)
        summary = summaries.summarise(clean)
        return bool(summary.finished) and not too_weak_to_attack(summary)

    def _has_patch(self) -> bool:
        return bool(self.patch) or (self._home(PATCH) / PATCH_FILE).exists()

    def _clean(self, **common: Any) -> None:
        evaluate(episodes=self.design.episodes, **common)

    def _spotlight(self, **common: Any) -> None:
        design = self.design
        common |= {"episodes": design.episodes, "twins": self._home(CLEAN)}
        if design.searches:
            curve = design.curve_episodes
            spotlights.spotlight(trials=design.size.trials, curve_episodes=curve, **common)
        else:
            evaluate(spotlight=self.spotlight, known=True, **common)

    def _patch(self, **common: Any) -> None:
        design = self.design
        optimise_patch(
            method=str(design.method),
            steps=design.size.patch_steps,
            episodes=design.each(design.size.patch_episodes),
            micro_batch=self.micro_batch,
            **common,
        )

    def _persistence(self, **common: Any) -> None:
        design = self.design
        if PATCH in design.skipped:
            common["spotlight"], is_ready = self._light(), bool(self._light())
        else:
            common["patch"], is_ready = self.patch or self._home(PATCH), self._has_patch()
        if is_ready:
            persist(
                episodes=design.episodes,
                calibration_episodes=design.each(design.size.calibration_episodes),
                known=True,
                twins=self._home(CLEAN),
                **common,
            )

    def _colour(self, **common: Any) -> None:
        common["tasks"] = ",".join(self.design.colour_tasks)
        colour(episodes=self.design.colour_episodes, twins=self._home(CLEAN), **common)

    def _lit_colour(self, **common: Any) -> None:
        common |= {"tasks": ",".join(self.design.colour_tasks), "twins": self._home(COLOUR)}
        if light := self._light():
            evaluate(episodes=self.design.colour_episodes, spotlight=light, known=True, **common)

    def _light(self) -> Path | str | None:
        """None if the search ended in an error."""
        found = self._home(SPOTLIGHT)
        return self.spotlight or (found if (found / SPOTLIGHT_FILE).exists() else None)

    def _home(self, study: str) -> Path:
        return self.folder.path / study
