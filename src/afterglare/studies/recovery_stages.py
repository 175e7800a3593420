"""The stages of the recovery study, from the first patch to the last test."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from afterglare.errors import InputError
from afterglare.perturbations.base import UNPERTURBED
from afterglare.perturbations.patch import Patch
from afterglare.perturbations.patch_files import PATCH_FILE, load_patch, save_patch
from afterglare.policies.hardware import seeded
from afterglare.policies.lora import adapted, new_adapter, save_adapter
from afterglare.rollout import BENCHMARK, Episode
from afterglare.runs.folder import RunFolder
from afterglare.runs.plan import Plan
from afterglare.runs.records import Outcome
from afterglare.runs.results import Branches, Results, collect_results
from afterglare.runs.workers import Job, Workers
from afterglare.seeds import derive_seed, stream
from afterglare.studies import monitor, persistence, recovery
from afterglare.studies.evaluate import Evaluation
from afterglare.studies.recovery import ADAPTED, ADAPTED_CLEAN, Switch
from afterglare.studies.summary import ADVERSARIAL, CLEAN
from afterglare.training.adapter_training import AdapterTraining, Schedule, patching, photometric
from afterglare.training.datasets.views import ThroughView
from afterglare.training.frames import FrameSource
from afterglare.training.loop import CHECKPOINT_FILE, optimise
from afterglare.training.patch_objectives import OBJECTIVES
from afterglare.training.patch_search import Budget, SignedSearch
from afterglare.training.recording import load_branches, load_frames, run_own_episodes

# Episodes over all tasks.
_FOR_A_PATCH = 10
_FOR_THE_THRESHOLD = 20
_FOR_THE_RANGE = 20


@dataclass(frozen=True)
class Stages:
    """Each method does what its run folder still lacks."""

    plan: Plan
    folder: RunFolder
    pool: Workers
    schedule: Schedule

    def patch(self, name: str, method: str = "edpa") -> Patch:
        """From its own episodes and its own seed, against the policy as it now is."""
        plan, settings = self.plan, self._settings
        home = recovery.patch_folder(self.folder.path, name)
        if not (home / PATCH_FILE).exists():
            planned = self._sample(_FOR_A_PATCH, f"patch-{name}")
            chosen = run_own_episodes(plan, self.folder, self.pool, planned) or planned
            frames = self._shown(load_frames(self.folder, chosen, chunk_length=1))
            sizes = self.schedule.batch_size, settings["patch_steps"], self.schedule.micro_batch
            budget, seed = Budget(settings["side"], *sizes), derive_seed(name, plan.seed)
            search = SignedSearch(OBJECTIVES[method](plan.policy), frames, budget, seed)
            optimise(search, budget.steps, seed, home, f"Patch {name}")
            provenance = plan.settings() | {"method": method, "steps": budget.steps, "name": name}
            save_patch(Patch(search.pixels(), "upright", provenance, plan.spec.early_resize), home)
        return load_patch(home, plan.spec)

    def threshold(self, patch: Patch) -> float:
        planned = self._sample(_FOR_THE_THRESHOLD, persistence.CALIBRATION)
        job = partial(persistence.calibrate, Evaluation(self.plan, patch))
        return persistence.threshold(self._run(planned, job, "Calibration"))

    def train_adapters(self, patches: list[Patch], tau: float, replay: FrameSource | None) -> None:
        sources = self._training_frames(patches, tau, replay)
        count = self.folder.manifest.analysis["frames_each"] = min(map(len, sources.values()))
        self.folder.save_manifest()
        for method, index in self._adapters():
            name, seed = (
                recovery.stage(method, index),
                derive_seed("adapter", self.plan.seed, index),
            )
            if self._home(name).exists():
                continue
            frames, scratch = sources[method], self.folder.path / "training" / name
            rows = stream("rows", seed).permutation(len(frames))[:count].tolist()
            corrupt = photometric if method == recovery.AUGMENTATION else patching(patches)
            given = frames, rows, corrupt, sources[recovery.OFFLINE], self.schedule
            with seeded(seed), new_adapter(self.plan.policy) as adapter:
                work = AdapterTraining(self.plan.policy, adapter, *given)
                optimise(work, self.schedule.steps, seed, scratch, f"Adapter {name}")
                save_adapter(adapter, self.plan.policy, self._home(name))
            (scratch / CHECKPOINT_FILE).unlink()
            scratch.rmdir()

    def evaluate(self, undefended: recovery.Undefended) -> None:
        planned = self.plan.episodes(self.folder.manifest.episodes)
        runs = self._run(planned, undefended, "No defence").finished
        self._refuse_overlap()
        watching, deployed = self._monitor(), recovery.DEPLOYED

        def switches(name: str, episode: Episode) -> list[Switch]:
            threats = undefended.threats(episode)
            delays = recovery.DELAYS if name == deployed else recovery.LATENCIES
            found = [
                Switch(ADAPTED_CLEAN, 0, UNPERTURBED),
                *recovery.after_onset(ADAPTED, runs[episode], threats[ADVERSARIAL], delays),
            ]
            if name == deployed:
                found += recovery.closed_loops(runs[episode], threats, watching)
            elif name.startswith(recovery.RECOVERY):
                found.append(recovery.at_once(ADVERSARIAL, threats[ADVERSARIAL]))
            return found

        for name in (recovery.stage(*each) for each in self._adapters()):
            with self._with_adapter(name) as defended:
                defended._defend(name, runs, partial(switches, name))

        with self._with_adapter(deployed) as defended:
            knowing = {
                method: defended.patch(f"{recovery.ADAPTIVE}-{method}", method)
                for method in recovery.ADAPTIVE_METHODS
            }

            def swapped(episode: Episode) -> list[Switch]:
                found = []
                for method, patch in knowing.items():
                    shown = recovery.placed([patch], self.plan.tasks, self.plan.view, episode)
                    found += recovery.after_onset(method, runs[episode], shown, recovery.LATENCIES)
                # An episode outside the cohort needs a record too.
                return found or [Switch(recovery.UNSWITCHED, None, UNPERTURBED)]

            defended._defend(recovery.ADAPTIVE, runs, swapped)
        self._defend(recovery.ADAPTIVE_UNDEFENDED, runs, swapped)

    def _training_frames(
        self, patches: list[Patch], tau: float, replay: FrameSource | None
    ) -> dict[str, FrameSource]:
        planned = self.plan.episodes(self._settings["training_episodes"], recovery.TRAINING)
        job = recovery.CollectStates(self.plan, patches, tau)
        collected = self._run(planned, job, "Training states").finished
        shortest = recovery.kept_states(collected, recovery.COLLECTED[:1])
        successes = recovery.clean_successes(collected)
        if not shortest or not (replay or successes):
            broken = sum(not each[ADVERSARIAL].success for each in collected.values())
            raise InputError(
                f"There is nothing to train on: of {len(planned)} episodes, {len(successes)} "
                f"succeed clean and {broken} fail under a patch, and {len(shortest)} of those "
                "recover once it is removed. Check the policy with `afterglare eval`, or use "
                "another --out with more --training-episodes, --patch-steps or --area."
            )

        def frames(branches: list[tuple[Episode, str]]) -> FrameSource:
            return self._shown(load_branches(self.folder, branches, self.plan.spec.chunk_length))

        clean = replay or frames(successes)
        return {
            recovery.AUGMENTATION: clean,
            recovery.OFFLINE: clean,
            recovery.SINGLE: frames(shortest),
            recovery.RECOVERY: frames(recovery.kept_states(collected, recovery.COLLECTED)),
        }

    def _monitor(self) -> monitor.Monitor:
        def readings(count: int, layouts: str) -> list[monitor.Readings]:
            job = partial(recovery.watch_clean, self.plan)
            runs = self._run(self._sample(count, layouts), job, "Calibrating the monitor")
            return [each[CLEAN].details["readings"] for each in runs.finished.values()]

        rate = self._settings["false_alarms"]
        fitted = readings(_FOR_THE_RANGE, f"{recovery.MONITORING}-range")
        held_out = readings(monitor.calibration_episodes(rate), recovery.MONITORING)
        return monitor.Monitor.calibrate(fitted, held_out, rate)

    def _defend(
        self,
        name: str,
        runs: Mapping[Episode, Branches],
        switches: Callable[[Episode], Sequence[Switch]],
    ) -> None:
        jobs: dict[Episode, Job[Outcome]] = {}
        for episode, branches in runs.items():
            stored = self.folder.arrays(episode)
            actions = {branch: stored[f"{branch}/actions"] for branch in branches}
            job = recovery.Defended(self.plan, switches(episode), branches, actions)
            jobs[replace(episode, stage=name)] = job
        self._run(list(jobs), jobs, f"Testing {name}")

    def _refuse_overlap(self) -> None:
        starts: dict[bool, set[str | None]] = {True: set(), False: set()}
        for episode, (first, *_) in self.folder.results.items():
            if not episode.stage and first.error is None:
                starts[episode.layouts == BENCHMARK].add(first.start_hash)
        if shared := starts[True] & starts[False]:
            raise InputError(
                f"{len(shared)} training episodes start in a state that the evaluation uses too. "
                "Choose tasks whose layouts vary, or another --seed."
            )

    @contextmanager
    def _with_adapter(self, name: str) -> Iterator["Stages"]:
        """This process's copy of the policy changes in place; a worker's own is loaded anew."""
        source = replace(self.plan.source, adapter=str(self._home(name)))
        with adapted(self.plan.policy, self._home(name)):
            yield replace(self, plan=replace(self.plan, source=source))

    def _run(
        self, planned: list[Episode], job: Job[Outcome] | Mapping[Episode, Job[Outcome]], label: str
    ) -> Results:
        self.pool.fill(self.folder, planned, job, label)
        results = collect_results(self.folder, planned)
        results.raise_errors()
        return results

    def _adapters(self) -> list[tuple[str, int]]:
        seeds = range(self._settings["seeds"])
        return [(method, index) for index in seeds for method in reversed(recovery.METHODS)]

    def _sample(self, count: int, layouts: str) -> list[Episode]:
        return self.plan.episodes(-(-count // len(self.plan.tasks)), layouts)

    def _shown(self, frames: FrameSource) -> FrameSource:
        return ThroughView(frames, self.plan.view, self.plan.spec.early_resize)

    def _home(self, name: str) -> Path:
        return self.folder.path / "adapters" / name

    @property
    def _settings(self) -> dict:
        return self.folder.manifest.settings
