"""The stages of the recovery study, from the first patch to the last test."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from afterglare.attacks.ground import ProvingGround
from afterglare.attacks.patch.search import PatchSearch
from afterglare.defences import monitor
from afterglare.errors import InputError
from afterglare.perturbations.base import UNPERTURBED
from afterglare.perturbations.patch import Patch
from afterglare.perturbations.patch_files import PATCH_FILE, load_patch, save_patch
from afterglare.policies.defence import MONITOR_FILE
from afterglare.policies.hardware import seeded
from afterglare.policies.lora import adapted, new_adapter, save_adapter
from afterglare.runs.folder import RunFolder
from afterglare.runs.plan import Plan
from afterglare.runs.records import ADVERSARIAL, CLEAN, Outcome
from afterglare.runs.results import Branches
from afterglare.runs.workers import Job
from afterglare.seeds import derive_seed, stream
from afterglare.studies import onset
from afterglare.studies.recover import episodes as recovery
from afterglare.studies.recover.episodes import ADAPTED, ADAPTED_CLEAN, Switch, Undefended, Watched
from afterglare.studies.running import Run
from afterglare.studies.success import Evaluation
from afterglare.training.adapter_training import AdapterTraining, Regimen, patching, photometric
from afterglare.training.frames import FrameSource, resized
from afterglare.training.loop import PROGRESS_FILE, optimise
from afterglare.training.recording import load_branches
from afterglare.world import BENCHMARK, Episode

# Episodes over all tasks.
_FOR_A_PATCH = 10
_FOR_THE_THRESHOLD = 20
_FOR_THE_RANGE = 20


@dataclass(frozen=True)
class Stages:
    """Each method does what its run folder still lacks."""

    run: Run
    search: PatchSearch
    regimen: Regimen
    seeds: int

    @property
    def plan(self) -> Plan:
        return self.run.plan

    @property
    def folder(self) -> RunFolder:
        return self.run.folder

    def patch(self, name: str, method: str = "edpa") -> Patch:
        """From its own episodes and its own seed, against the policy as it now is."""
        plan, place = self.plan, f"patches/{name}"
        if not ((home := self.folder.path / place) / PATCH_FILE).exists():
            ground = ProvingGround(plan, self.folder, self.run.pool)
            frames = ground.frames(plan.each(_FOR_A_PATCH), f"patch-{name}")
            given = (
                derive_seed(name, plan.seed),
                home,
                f"Patch {name}",
                plan.settings() | {"name": name},
            )
            save_patch(replace(self.search, method=method).paint(plan, frames, *given).attack, home)
        return replace(load_patch(home, plan.spec), stored_as=place)

    def threshold(self, patch: Patch) -> float:
        planned = self._sample(_FOR_THE_THRESHOLD, onset.CALIBRATION)
        job = partial(onset.calibrate, Evaluation(self.plan, patch))
        return onset.threshold(self.run.finish(planned, job, "Calibration"))

    def train_adapters(
        self, patches: list[Patch], tau: float, episodes: int, replay: FrameSource | None
    ) -> None:
        sources = self._training_frames(patches, tau, episodes, replay)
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
            given = frames, rows, corrupt, sources[recovery.OFFLINE], self.regimen
            with seeded(seed), new_adapter(self.plan.policy) as adapter:
                work = AdapterTraining(self.plan.policy, adapter, *given)
                optimise(work, self.regimen.steps, seed, scratch, f"Adapter {name}")
                save_adapter(adapter, self.plan.policy, self._home(name))
            (scratch / PROGRESS_FILE).unlink()
            scratch.rmdir()

    def evaluate(self, undefended: Undefended, episodes: int, false_alarms: float) -> None:
        runs = self.run.finish(self.plan.episodes(episodes), undefended, "No defence").finished
        self._refuse_overlap()
        watching, deployed = self._monitor(false_alarms), recovery.DEPLOYED
        watching.save(self.folder.path / MONITOR_FILE)

        def switches(name: str, episode: Episode) -> list[Switch]:
            threats = undefended.threats(episode)
            delays = recovery.DELAYS if name == deployed else recovery.LATENCIES
            found = [
                Switch(ADAPTED_CLEAN, CLEAN, 0, UNPERTURBED),
                *recovery.after_onset(ADAPTED, runs[episode], threats[ADVERSARIAL], delays),
            ]
            if name == deployed:
                found += recovery.closed_loops(runs[episode], threats, watching)
            elif name.startswith(recovery.RECOVERY):
                found.append(recovery.at_once(ADVERSARIAL, threats[ADVERSARIAL]))
            return found

        for name in (recovery.stage(*each) for each in self._adapters()):
            with self._with_adapter(name) as defended:
                defended._defend(name, undefended, runs, partial(switches, name))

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
                return found or [Switch(recovery.UNSWITCHED, CLEAN, None, UNPERTURBED)]

            defended._defend(recovery.ADAPTIVE, undefended, runs, swapped)
        self._defend(recovery.ADAPTIVE_UNDEFENDED, undefended, runs, swapped)

    def _training_frames(
        self, patches: list[Patch], tau: float, episodes: int, replay: FrameSource | None
    ) -> dict[str, FrameSource]:
        planned = self.plan.episodes(episodes, recovery.TRAINING)
        job = recovery.CollectStates(self.plan, patches, tau)
        collected = self.run.finish(planned, job, "Training states").finished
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

        spec = self.plan.spec

        def frames(branches: list[tuple[Episode, str]]) -> FrameSource:
            return resized(
                load_branches(self.folder, branches, spec.chunk_length), spec.early_resize
            )

        clean = replay or frames(successes)
        return {
            recovery.AUGMENTATION: clean,
            recovery.OFFLINE: clean,
            recovery.SINGLE: frames(shortest),
            recovery.RECOVERY: frames(recovery.kept_states(collected, recovery.COLLECTED)),
        }

    def _monitor(self, rate: float) -> monitor.Monitor:
        def readings(count: int, layouts: str) -> list[monitor.Readings]:
            job = partial(recovery.watch_clean, self.plan)
            runs = self.run.finish(self._sample(count, layouts), job, "Calibrating the monitor")
            return [Watched.of(each[CLEAN]).readings for each in runs.finished.values()]

        fitted = readings(_FOR_THE_RANGE, f"{recovery.MONITORING}-range")
        held_out = readings(monitor.calibration_episodes(rate), recovery.MONITORING)
        return monitor.Monitor.calibrate(fitted, held_out, rate)

    def _defend(
        self,
        name: str,
        undefended: Undefended,
        runs: Mapping[Episode, Branches],
        switches: Callable[[Episode], Sequence[Switch]],
    ) -> None:
        jobs: dict[Episode, Job[Outcome]] = {}
        for episode, branches in runs.items():
            stored = self.folder.arrays(episode)
            actions = {branch: stored[f"{branch}/actions"] for branch in branches}
            job = recovery.Defended(
                self.plan, switches(episode), branches, actions, undefended.threats(episode)
            )
            jobs[replace(episode, stage=name)] = job
        self.run.finish(list(jobs), jobs, f"Testing {name}")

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
            yield replace(self, run=replace(self.run, plan=replace(self.plan, source=source)))

    def _adapters(self) -> list[tuple[str, int]]:
        seeds = range(self.seeds)
        return [(method, index) for index in seeds for method in reversed(recovery.METHODS)]

    def _sample(self, count: int, layouts: str) -> list[Episode]:
        return self.plan.episodes(self.plan.each(count), layouts)

    def _home(self, name: str) -> Path:
        return self.folder.path / "adapters" / name
