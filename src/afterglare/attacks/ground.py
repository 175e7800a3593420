"""Where a search tries its attacks: layouts that no evaluation sees, within a budget."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from statistics import fmean
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, runtime_checkable

import numpy as np

from afterglare.errors import InputError
from afterglare.perturbations.base import UNPERTURBED, Attack
from afterglare.perturbations.composing import identity_hash
from afterglare.perturbations.patch import Patch
from afterglare.perturbations.sticker import Sticker
from afterglare.runs.conditions import draw, run_conditions
from afterglare.runs.folder import RunFolder
from afterglare.runs.plan import Plan, plan_episodes
from afterglare.runs.records import ADVERSARIAL, CLEAN, Outcome, Record
from afterglare.runs.results import collect_results
from afterglare.runs.workers import Job, Workers
from afterglare.seeds import stream
from afterglare.sim.state import View
from afterglare.training.frames import FrameSource, resized
from afterglare.training.layer_recording import LayerRecorder
from afterglare.training.recording import load_frames, run_own_episodes
from afterglare.world import BENCHMARK, Episode, Scene

if TYPE_CHECKING:
    from afterglare.training.layered import LayeredFrames

SEARCH = "search"


class Candidate(NamedTuple):
    """Its episodes are stored under `stage`, which by default is a hash of the attack."""

    attack: Attack
    tasks: list[str]
    stage: str | None = None


class Score(NamedTuple):
    """`broken` is the share of episodes that fail only under the attack."""

    success: float
    broken: float
    deviation_cm: float


@dataclass
class ProvingGround:
    """Every episode is stored, so a search that draws only from `rng` resumes where it stopped.

    `left` is how many episodes it may still ask for. The clean twins of scored ones are free.
    """

    plan: Plan
    folder: RunFolder
    pool: Workers
    left: float = math.inf

    def __post_init__(self) -> None:
        self.rng = stream(SEARCH, self.plan.seed)
        self._used: dict[Episode, Record] = {}

    @property
    def queries(self) -> int:
        """How often the policy has been asked in the search's episodes."""
        return sum(-(-each.steps // self.plan.timing.replan_steps) for each in self._used.values())

    def score(self, attack: Attack, episodes: int = 1) -> Score:
        """On so many episodes of each task, which are the same for every attack."""
        return self.score_each([Candidate(attack, self.plan.tasks)], episodes)[0]

    def score_each(
        self, candidates: Sequence[Candidate], episodes: int = 1, layouts: str = SEARCH
    ) -> list[Score]:
        """Several at once, which keeps more workers busy. Other `layouts` give fresh episodes."""
        jobs, groups = {}, []
        for attack, tasks, stage in candidates:
            groups.append(self._spend(tasks, episodes, layouts, stage or self._stage(attack)))
            for episode in groups[-1]:
                jobs[episode] = partial(_run, self.plan, attack)
                jobs[_twin(episode)] = partial(_run, self.plan, None)
        self._fill(jobs, None if layouts == SEARCH else "Finalists")
        return [self._score(group) for group in groups]

    def run_each(self, attacks: Sequence[Attack], numbers: range, label: str) -> list[list[Record]]:
        """Each attack's records in those of an endless row of episodes, with no clean twins."""
        self._charge(len(attacks) * len(numbers))
        groups = [self._in_turn(numbers, SEARCH, self._stage(each)) for each in attacks]
        pairs = zip(attacks, groups, strict=True)
        self._fill({e: partial(_run, self.plan, a) for a, group in pairs for e in group}, label)
        return [[self._used[episode] for episode in group] for group in groups]

    def layered_frames(self, recorder: LayerRecorder, count: int, layouts: str) -> "LayeredFrames":
        """From the policy's successes in so many clean episodes in all."""
        self._charge(count)
        planned = self._in_turn(range(count), layouts)
        self._fill(dict.fromkeys(planned, recorder), "Frames")
        chosen = [episode for episode in planned if self._used[episode].success] or planned
        return recorder.load(self.folder, chosen)

    def frames(self, episodes: int, layouts: str) -> FrameSource:
        """From all along the policy's successes in so many clean episodes of each task."""
        planned = self._spend(self.plan.tasks, episodes, layouts)
        # A policy that never succeeds can still be attacked.
        chosen = run_own_episodes(self.plan, self.folder, self.pool, planned) or planned
        return resized(load_frames(self.folder, chosen, 1), self.plan.spec.early_resize)

    def _spend(self, tasks: list[str], each: int, layouts: str, stage: str = "") -> list[Episode]:
        if layouts == BENCHMARK or each < 1 or not tasks or not set(tasks) <= set(self.plan.tasks):
            raise InputError(
                "A search may ask for one or more episodes of the run's own tasks, on any layouts "
                "but the benchmark's. Mend its `search`."
            )
        self._charge(len(tasks) * each)
        return plan_episodes(tasks, each, self.plan.seed, layouts, stage)

    def _charge(self, episodes: int) -> None:
        if episodes > self.left:
            raise InputError(
                f"The search asks for {episodes} more episodes, and has {self.left} left. "
                "Raise --search-budget, or make it stop by `ground.left`."
            )
        self.left -= episodes

    def _in_turn(self, numbers: range, layouts: str, stage: str = "") -> list[Episode]:
        """The tasks take turns in a drawn order, so that a few episodes favour none."""
        seed, tasks = self.plan.seed, self.plan.tasks
        order = stream("task order", seed, layouts).permutation(len(tasks))
        turns = (divmod(number, len(tasks)) for number in numbers)
        return [Episode(tasks[order[at]], index, seed, layouts, stage) for index, at in turns]

    def _stage(self, attack: Attack) -> str:
        return f"tried-{identity_hash(attack.identify(self.plan.view))}"

    def _fill(self, jobs: Mapping[Episode, Job[Outcome]], label: str | None) -> None:
        planned = sorted(jobs, key=lambda episode: episode.key)
        self.pool.fill(self.folder, planned, jobs, label)
        collect_results(self.folder, planned).raise_errors()
        self._used |= {episode: self.folder.results[episode][0] for episode in planned}

    def _score(self, episodes: list[Episode]) -> Score:
        folder, rows = self.folder, []
        for episode in episodes:
            benign = folder.arrays(_twin(episode))[f"{CLEAN}/hand_path"]
            attacked = folder.arrays(episode)[f"{ADVERSARIAL}/hand_path"]
            (twin,), (record,) = folder.results[_twin(episode)], folder.results[episode]
            is_broken = bool(twin.success) and not record.success
            rows.append((record.success, is_broken, float(path_errors(benign, attacked).mean())))
        return Score(*map(fmean, zip(*rows, strict=True)))


@runtime_checkable
class Search(Protocol):
    """An attack that is first made for the policy. `kind` and `identify` are as an `Attack`'s."""

    @property
    def kind(self) -> str: ...

    def identify(self, view: View) -> dict[str, Any]: ...

    def search(self, ground: ProvingGround) -> Attack: ...


def path_errors(benign: np.ndarray, attacked: np.ndarray) -> np.ndarray:
    """The distance in cm between two hands at each step. A path that has ended stays put."""
    steps = np.arange(max(len(benign), len(attacked)))
    one, other = (path.take(steps, axis=0, mode="clip") for path in (benign, attacked))
    return 100 * np.linalg.norm(one - other, axis=1)


def _twin(episode: Episode) -> Episode:
    return replace(episode, stage="")


def _run(plan: Plan, attack: Attack | None, sim: Scene, episode: Episode) -> Outcome:
    conditions = {CLEAN: UNPERTURBED}
    if isinstance(attack, Patch | Sticker):  # It may be a changed copy of a stored one.
        attack = replace(attack, stored_as=None)
    if attack:
        conditions = {ADVERSARIAL: draw(attack, plan.view, episode)[ADVERSARIAL]}
    return run_conditions(plan.rollout(sim, episode), conditions)


def require_layers(plan: Plan, wanted_by: str, remedy: str) -> None:
    if not plan.world.has_layers:
        raise InputError(
            f"{wanted_by} needs a world that gives its pictures in layers, and {plan.spec.world} "
            f"does not. {remedy}"
        )
