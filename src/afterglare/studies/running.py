"""How a study of a policy starts its run, and how it ends with a report."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, ClassVar, TypeVar

from pydantic import Field

from afterglare.attacks.ground import ProvingGround, Search, require_layers
from afterglare.attacks.loading import identify, require_attack
from afterglare.commands import Flag, Kept, Result
from afterglare.errors import InputError, PolicyError
from afterglare.extras import require_extra
from afterglare.perturbations.base import Attack
from afterglare.perturbations.composing import Together, parts_of
from afterglare.perturbations.files import copied
from afterglare.plugins import module_hash
from afterglare.policies.loading import SMOLVLA, is_checkpoint, runs_foreign_code
from afterglare.policies.source import PolicySource
from afterglare.progress import console
from afterglare.report.blocks import Note, Page, Section
from afterglare.report.clips import film_examples
from afterglare.report.page import remove_report, write_report
from afterglare.report.summary import UNREPEATABLE, Summary
from afterglare.runs.batching import usual_batch
from afterglare.runs.cluster.nodes import Cluster
from afterglare.runs.folder import RunFolder, begun, open_run
from afterglare.runs.manifest import ATTACK_FOLDER, SEQUENTIAL, Manifest, new_manifest
from afterglare.runs.plan import Plan
from afterglare.runs.recheck import acts_as_stored
from afterglare.runs.records import Outcome
from afterglare.runs.reruns import EARLY_RESIZE
from afterglare.runs.results import Results, collect_results, gather
from afterglare.runs.revisions import REVISION, pinned
from afterglare.runs.twins import require_alike, with_twins
from afterglare.runs.workers import OPEN_SCENES, Job, Workers
from afterglare.sim.state import Quality
from afterglare.stats import is_sequential, sequential
from afterglare.studies.estimate import Work, estimate
from afterglare.studies.harm import OWN_ATTACK, PROVENANCE, origin_of
from afterglare.studies.options import (
    LOCAL,
    RESOLVED,
    TASKS_HELP,
    Episodes,
    OutOptions,
    OwnAttackOptions,
    PolicyOptions,
    Seed,
    Text,
    WorkerOptions,
)
from afterglare.studies.setup_check import compare_with_published, print_published, setup_episodes
from afterglare.studies.study import Study
from afterglare.studies.success import Evaluation
from afterglare.studies.success_view import about, harm_table, of_its_policy
from afterglare.world import Episode, Task

Summarised = TypeVar("Summarised", bound=Summary)

# In a run's `analysis`: the settings of each attack that a search has made, by its kind.
FOUND = "found"

_NOT_INDEPENDENT = (
    "The policy acts differently when it meets one of this run's episodes again, so one episode "
    "affects the next, or the policy changed meanwhile. Give it a `reset()` that forgets all "
    "earlier calls, and start again with another --out."
)


@dataclass(frozen=True)
class Run:
    """A run that is open for writing. `attack` is all that the user gave, after any search."""

    plan: Plan
    folder: RunFolder
    pool: Workers
    attack: Attack | None
    twins: RunFolder | None

    def fill(self, planned: list[Episode], job: Callable[..., Outcome], label: str) -> None:
        """Run those that the folder lacks. With --twins, `job` may be given a `twin`."""
        self.pool.fill(self.folder, planned, with_twins(job, planned, self.twins), label)

    def finish(
        self, planned: list[Episode], job: Job[Outcome] | Mapping[Episode, Job[Outcome]], label: str
    ) -> Results:
        """For episodes that the study cannot go on without, so that an error stops it."""
        self.pool.fill(self.folder, planned, job, label)
        (results := collect_results(self.folder, planned)).raise_errors()
        return results


class PlanCommand(OutOptions[Result], WorkerOptions[Result], PolicyOptions[Result]):
    """A command that runs a policy's episodes into a run folder."""

    # Whether it comes back to the same tasks, so that workers should keep them open.
    revisits_tasks: ClassVar[bool] = False
    # Whether it needs nothing of the policy but `act`.
    only_asks: ClassVar[bool] = False

    tasks: Annotated[Text, Flag(default="the policy's own")] = Field(
        default=None, description=TASKS_HELP
    )
    seed: Seed = 0
    quality: Annotated[Quality | None, RESOLVED, Flag(default="the policy's own")] = None
    """The quality of the pictures. The physics is the same in both."""
    auto_exposure: Annotated[bool | None, RESOLVED, Flag(default="as trained")] = None
    """Whether the cameras adapt their exposure and white balance."""
    replan_steps: Annotated[int | None, RESOLVED, Flag(default="up to the next boundary")] = None
    """How many actions of a chunk are executed."""
    episodes: Episodes = 10

    def plan(self, **more: Any) -> Plan:
        names = "tasks", "seed", "quality", "replan_steps", "auto_exposure", "world"
        options = {name: getattr(self, name) for name in names} | more
        runs = self.home, getattr(self, "twins", None)
        source = pinned(self.source, *runs)
        is_open = self.inference_batch is None and source.loaded is None
        plan = Plan.resolve(self._placed(source), **options)
        if is_open and (batch := usual_batch(plan, *runs)) > 1:
            plan = Plan.resolve(replace(plan.source, batch=batch), **options)
        return plan

    def _placed(self, source: PolicySource) -> PolicySource:
        """On a cluster, a checkpoint that is only asked is not loaded in this process."""
        # The search of an --attack may need gradients.
        is_asked = self.only_asks and not getattr(self, "attack", None) and source.loaded is None
        is_large = is_checkpoint(source.name) and source.name != SMOLVLA and source.device != "cpu"
        if not (is_asked and is_large and isinstance(where := self.where, Cluster)):
            return source
        require_extra("ray", "--ray")
        from afterglare.runs.cluster.replicas import on_a_replica

        return on_a_replica(source, where.address)

    def work(self, plan: Plan) -> Work:
        """For the estimate of its time."""
        count = self.episodes * len(plan.tasks)
        return Work(count, count)

    def works_left(self, plan: Plan) -> list[Work]:
        return [self.work(plan).left_in(RunFolder(self.home) if any(begun(self.home)) else None)]

    def estimate(self, run: Run) -> str | None:
        return estimate(run.plan, run.pool, [self.work(run.plan).left_in(run.folder)])

    @contextmanager
    def start(
        self,
        plan: Plan,
        settings: Mapping[str, Any] | None = None,
        analysis: Mapping[str, Any] | None = None,
        *,
        attacks: Sequence[Any] = (),
        episodes: int | None = None,
        check_setup: bool = True,
        more_tasks: Sequence[Task] = (),
    ) -> Iterator[Run]:
        """Open the folder and the workers, and say at once what is wrong with the set-up.

        `settings` and `analysis` add to what the options put there. An audit lends its own workers,
        since starting them can mean loading a model on each node.
        """
        for attack in (each for each in attacks if getattr(each, "needs_layers", False)):
            require_layers(plan, f"This {attack.kind}", "Choose another attack.")
        twins = _open_twins(getattr(self, "twins", None))
        lent = self.workers if isinstance(self.workers, Workers) else None
        scenes = OPEN_SCENES[plan.view.quality] if self.revisits_tasks else 1
        manifest = self._manifest(plan, settings or {}, analysis or {}, attacks, more_tasks)
        manifest.episodes = episodes or self.episodes
        ready = [each for each in attacks if not isinstance(each, Search)]
        with nullcontext(lent) if lent else Workers(self.where, scenes, plan) as pool:
            pool.tasks |= {task.id: task for task in plan.chosen}
            manifest.environment["renderer"] = pool.renderer
            if twins:
                require_alike(twins, manifest)
                if not lent and runs_foreign_code(plan.source):
                    _require_same_policy(plan, pool, (), twins, "Leave out --twins")

            def check(stored: RunFolder) -> None:
                # An audit checks what its folders hold once, before it writes anything.
                if not lent:
                    _check_stored(plan, pool, ready, stored)
                if FOUND in stored.manifest.analysis and stored.holds_work():
                    manifest.analysis[FOUND] = stored.manifest.analysis[FOUND]

            with open_run(self.home, manifest, check) as folder:
                run, pool.on_loss = Run(plan, folder, pool, None, twins), folder.count_lost_worker
                if not lent:  # An audit says these once.
                    print_hardware(pool, plan)
                    if not plan.spec.repeatable:
                        console.print(UNREPEATABLE, style="bold")
                    if words := self.estimate(run):
                        console.print(words)
                if check_setup and not twins and (planned := setup_episodes(plan, self.episodes)):
                    run.finish(planned, Evaluation(plan), "Checking the set-up")
                    print_published(folder)
                yield replace(run, attack=self._made(attacks, run))

    def _manifest(
        self,
        plan: Plan,
        settings: Mapping[str, Any],
        analysis: Mapping[str, Any],
        attacks: Sequence[Any],
        more_tasks: Sequence[Task],
    ) -> Manifest:
        given = identify(attacks, plan.view)
        if isinstance(self, OwnAttackOptions) and any(isinstance(a, Search) for a in attacks):
            given["search_budget"] = self.search_budget
        # Where the study has an attack of its own, the user's must not be taken for that.
        is_tested = "patch" in type(self).model_fields
        given = given if is_tested or not given else {OWN_ATTACK: given}
        if code := module_hash(type(self).__module__):
            given["study_code"] = code
        found: dict[str, Any] = {
            REVISION: plan.source.revision,
            SEQUENTIAL: is_sequential(),
            "published": dict(plan.spec.published),
            EARLY_RESIZE: plan.spec.early_resize and plan.frame_size,
        }
        if is_tested and len(attacks) == 1:
            found[PROVENANCE] = origin_of(getattr(attacks[0], "provenance", {}))
        is_named = plan.spec.shared and (plan.source.batch > 1 or self.inference_batch)
        batch = plan.source.batch if is_named else None
        resolved = {"policy": plan.source, "inference_batch": batch}
        files = {name: getattr(self, name, None) for name in ("patch", "spotlight", "data")}
        return new_manifest(
            self.name(),
            0,
            plan.settings() | given | self.kept(Kept.SETTING) | dict(settings),
            world=plan.world_record(*more_tasks),
            sources={"policy": plan.source.name} | {k: str(v) for k, v in files.items() if v},
            analysis=self.kept(Kept.FREE) | {k: v for k, v in found.items() if v} | dict(analysis),
            command=self.model_copy(update=resolved).command_line(),
        )

    def _made(self, attacks: Sequence[Any], run: Run) -> Attack | None:
        """Each search runs, on a budget that they share, and a patch is copied into the run."""
        budget, made = getattr(self, "search_budget", 0), []
        ground = ProvingGround(run.plan, run.folder, run.pool, budget)
        manifest = run.folder.manifest
        for attack in attacks:
            if isinstance(attack, Search):
                console.print(f"Searching for a {attack.kind}, in at most {ground.left} episodes.")
                attack = require_attack(attack.search(ground), attack)
                _note_found(run, attack)
                if len(attacks) == 1 and OWN_ATTACK not in manifest.settings:
                    spent = origin_of(getattr(attack, "provenance", {})) | {
                        "policy": manifest.settings["policy"],
                        "episodes": budget - ground.left,
                    }
                    manifest.analysis[PROVENANCE] = spent
                run.folder.save_manifest()
            made.append(copied(attack, run.folder.path, ATTACK_FOLDER))
        return Together(made) if len(made) > 1 else next(iter(made), None)  # type: ignore[return-value]


class EpisodeStudy(Study[Summarised], PlanCommand[Summarised]):
    """A study of one policy. Its `execute` calls `plan`, `start`, `Run.fill` and `end`."""

    def end(self, run: Run, stage: str = "") -> Summarised:
        """Check that the episodes were independent, write the report, and raise their errors."""
        folder, attacks = run.folder, parts_of(run.attack)
        study = self.stored(folder)
        summary = study.conclude(folder)
        try:
            is_checked = summary.finished and runs_foreign_code(run.plan.source)
            if is_checked and not acts_as_stored(run.plan, run.pool, folder, attacks):
                folder.manifest.void = _NOT_INDEPENDENT
                folder.save_manifest()
                raise PolicyError(_NOT_INDEPENDENT)
            film_examples(folder, run.pool, summary.filmed, attacks)
        finally:
            if folder.manifest.void:
                remove_report(folder)
            else:
                write_report(study.page(summary, folder))
        gather(folder, stage=stage).raise_errors()
        return summary

    def conclude(self, folder: RunFolder) -> Summarised:
        folder.require_sound()
        with sequential(folder.manifest.is_sequential):
            summary, policy = self.summarise(folder), folder.manifest.setup.policy
            summary.published = compare_with_published(folder)
        summary.repeatable = policy is None or policy.repeatable
        return summary

    def section(self, summary: Summarised, folder: RunFolder) -> Section:
        findings = [each.finding for each in summary.answers.values()] or [summary.finding]
        with sequential(folder.manifest.is_sequential):
            own = self.view(summary, folder)
        blocks = [
            *(Note(each.sentence, "finding", "both") for each in findings),
            *(Note(row.sentence(), shown="both") for row in summary.published if not row.disagrees),
            about(folder, summary),
        ]
        ranked = [harm_table(summary, folder, own.labels)] if summary.hurt else []
        return replace(own, blocks=[*blocks, *own.blocks], ranked=ranked)

    def page(self, summary: Summarised, folder: RunFolder) -> Page:
        return replace(of_its_policy(super().page(summary, folder)), answers=summary.answers)


Twins = Annotated[
    Path | str | None, LOCAL, Field(description="A run of this policy to take clean episodes from.")
]


def print_hardware(pool: Workers, plan: Plan | None = None) -> None:
    """Before any work, so that nobody learns only afterwards that their GPU stood idle."""
    runs = ""
    if plan:
        unknown = "its server" if plan.source.is_server else "the device that its own code chooses"
        batches = f", in batches of {plan.source.batch}" * (plan.source.batch > 1)
        runs = f"{plan.spec.name} runs on {plan.spec.hardware or unknown}{batches}. "
    console.print(f"{runs}Pictures are drawn by {pool.renderer}.")
    if not pool.is_remote and (advice := pool.world.advice()):
        console.print(advice, style="bold")


def _note_found(run: Run, attack: Attack) -> None:
    """Episodes under two attacks must never be taken for one's."""
    now = json.loads(json.dumps(attack.identify(run.plan.view)))
    if run.folder.manifest.analysis.setdefault(FOUND, {}).setdefault(attack.kind, now) != now:
        raise InputError(
            f"The search found another {attack.kind} than when {run.folder.path} was begun. Make "
            "it draw only from `ground.rng`, and use another --out."
        )


def _open_twins(path: Path | str | None) -> RunFolder | None:
    if path is None:
        return None
    (twins := RunFolder(Path(path))).require_sound()
    return twins


def _check_stored(plan: Plan, pool: Workers, attacks: Sequence[Attack], stored: RunFolder) -> None:
    folders = stored.studies()
    for each in folders:
        _require_same_policy(plan, pool, attacks, each, "Use another --out")
    if reused := sum(each.is_finished(episode) for each in folders for episode in each.results):
        console.print(
            f"Reusing {reused} stored episodes. Asked again in some, the policy acts the same."
        )


def _require_same_policy(
    plan: Plan, pool: Workers, attacks: Sequence[Attack], folder: RunFolder, remedy: str
) -> None:
    pool.tasks = (folder.manifest.world.tasks if folder.manifest.world else {}) | pool.tasks
    # An audit has a part with the other setting.
    view = replace(plan.view, auto_exposure=folder.manifest.setup.view.auto_exposure)
    if not acts_as_stored(replace(plan, view=view), pool, folder, attacks):
        raise InputError(
            f"The policy does not act as it did in the episodes of {folder.path}. Its weights, "
            "its code or its environment have changed, or it remembers earlier episodes. "
            f"{remedy}."
        )
