"""Can an adapter rescue an episode while the patch is still there, and how late?

The episodes of sections III-C and IV-D of "Beyond Patch Removal: Persistent Adversarial Effects in
Vision-Language-Action Policies". docs/recovery.md states our choices where it is silent.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from pydantic import Field

from afterglare.defences.monitor import Monitor, read_frames
from afterglare.errors import SimulationError
from afterglare.perturbations.base import UNPERTURBED, Attack, Perturbation
from afterglare.perturbations.composing import Appearing
from afterglare.perturbations.spotlight import FAINT_LIGHT, Lit
from afterglare.rollout import ForkPoint, Rollout, Trajectory
from afterglare.runs.conditions import draw
from afterglare.runs.plan import Plan
from afterglare.runs.records import ADVERSARIAL, CLEAN, Details, Outcome, branch_name
from afterglare.runs.results import Branches
from afterglare.sim.state import View, digest
from afterglare.studies.forks import Checked
from afterglare.studies.harm import OWN_ATTACK
from afterglare.studies.onset import Onset, find_onset, measure
from afterglare.training.recording import FRAMES, add_frames, at_own_pace
from afterglare.world import Episode, Scene

# Pools of sampled layouts.
TRAINING, MONITORING = "recovery-training", "recovery-monitor"
# The trained rows of Table III.
AUGMENTATION, OFFLINE, SINGLE, RECOVERY = METHODS = "augmentation", "offline", "single", "recovery"
# The stage of the adapter that the monitor switches on, and that the attacker knows.
DEPLOYED = f"{RECOVERY}-0"
ADAPTIVE_METHODS = "edpa", "action"
# The stages in which the patch is swapped for one made for the adapter: with it, and without.
SWAPPED = ADAPTIVE, ADAPTIVE_UNDEFENDED = "adaptive", "adaptive-undefended"
TEACHER, LATE_PATCH, SPOTLIGHT, FAINT = "teacher", "late_patch", "spotlight", "faint_light"
ADAPTED, ADAPTED_CLEAN, UNSWITCHED = "adapted", "adapted_clean", "unswitched"
TRAINING_PATCHES = [f"training-{index}" for index in range(3)]
HELD_OUT_PATCHES = [f"held-out-{index}" for index in range(3)]

COLLECTED = (1, 2, 5)
LATENCIES = (1, 5)
DELAYS = (0, 1, 2, 3, 5, 8, 12)
LATE_BOUNDARY = 5
_SPOT_CHECK_EVERY = 4


class Watched(Details):
    """At each boundary, what the monitor reads and a hash of the scene's state."""

    readings: list[list[float]]
    states: list[str] = Field(default_factory=list)


class Switched(Details):
    """The boundary at which the adapter is switched on, if it is."""

    switch: int | None


def stage(method: str, seed: int) -> str:
    return f"{method}-{seed}"


def placed(
    patches: Sequence[Attack], tasks: list[str], view: View, episode: Episode
) -> Perturbation:
    """The episode's own among `patches`. Patches of one size get the same place."""
    patch = patches[(tasks.index(episode.task) + episode.init_state) % len(patches)]
    return draw(patch, view, episode)[ADVERSARIAL]


@dataclass(frozen=True)
class CollectStates:
    """Equation 12: states that succeed with the patch removed, and fail with it present."""

    plan: Plan
    patches: Sequence[Attack]
    tau: float

    def __call__(self, sim: Scene, episode: Episode) -> Outcome:
        rollout, outcome = self.plan.rollout(sim, episode), Outcome(episode)
        start = rollout.start()
        attack = placed(self.patches, self.plan.tasks, self.plan.view, episode)
        add_frames(outcome, rollout, start, self.plan.view, at_own_pace)
        attacked = rollout.run(start, attack, measure=True)
        onset = find_onset(measure(attacked.deviations, rollout.timing.boundary_steps).d, self.tau)
        Onset(onset=onset).add_to(record := outcome.add(ADVERSARIAL, attacked, attack.describe()))
        # Y+ of each of its states is the outcome of this one run.
        if attacked.success or onset is None:
            return outcome
        boundaries = [onset + k for k in COLLECTED if onset + k in attacked.points]
        if boundaries and episode.init_state % _SPOT_CHECK_EVERY == 0:
            replayed = rollout.replays(attacked, attack, boundaries, self.plan.spec.repeatable)
            Checked(replayed=replayed.passed).add_to(record)
        for at in boundaries:
            state, name = attacked.points[at], (TEACHER, at - onset)
            add_frames(
                outcome,
                rollout,
                state,
                self.plan.view,
                at_own_pace,
                branch=name,
                parent=ADVERSARIAL,
            )
        return outcome


def kept_states(
    collected: Mapping[Episode, Branches], durations: Sequence[int]
) -> list[tuple[Episode, str]]:
    return [
        (episode, name)
        for episode, branches in collected.items()
        for name, record in branches.items()
        if record.duration in durations
        and record.success
        and Checked.of(branches[ADVERSARIAL]).replayed is not False
    ]


def clean_successes(collected: Mapping[Episode, Branches]) -> list[tuple[Episode, str]]:
    return [(episode, FRAMES) for episode, each in collected.items() if each[FRAMES].success]


def watch_clean(plan: Plan, sim: Scene, episode: Episode) -> Outcome:
    rollout, outcome = plan.rollout(sim, episode), Outcome(episode)
    _add_watched(rollout, outcome, rollout.start(), CLEAN, UNPERTURBED)
    return outcome


@dataclass(frozen=True)
class Undefended:
    """The frozen policy under each threat. Every defence goes on from a state of these runs."""

    plan: Plan
    patches: Sequence[Attack]
    light: Perturbation
    tau: float
    own: Attack | None = None

    def threats(self, episode: Episode) -> dict[str, Perturbation]:
        patch = placed(self.patches, self.plan.tasks, self.plan.view, episode)
        late = Appearing(patch, LATE_BOUNDARY * self.plan.timing.boundary_steps)
        harmless = {CLEAN: UNPERTURBED, FAINT: Lit(FAINT_LIGHT)}
        own = {OWN_ATTACK: draw(self.own, self.plan.view, episode)[ADVERSARIAL]} if self.own else {}
        return harmless | {ADVERSARIAL: patch, LATE_PATCH: late, SPOTLIGHT: self.light} | own

    def __call__(self, sim: Scene, episode: Episode) -> Outcome:
        rollout, outcome = self.plan.rollout(sim, episode), Outcome(episode)
        start = rollout.start()
        for name, threat in self.threats(episode).items():
            run = _add_watched(rollout, outcome, start, name, threat)
            if name == ADVERSARIAL:
                onset = find_onset(
                    measure(run.deviations, rollout.timing.boundary_steps).d, self.tau
                )
                Onset(onset=onset).add_to(outcome.record(name))
        return outcome


def onset_of(undefended: Branches) -> int | None:
    """t*, for the episodes of the cohort: those that have one, and succeed with no attack."""
    return Onset.of(undefended[ADVERSARIAL]).onset if undefended[CLEAN].success else None


@dataclass(frozen=True)
class Switch:
    """Equation 14: the frozen policy's run under `source` up to `boundary`, then the adapter.

    With no boundary the adapter is never switched on.
    """

    condition: str
    source: str
    boundary: int | None
    shown: Perturbation
    duration: int | None = None


def after_onset(
    condition: str, undefended: Branches, shown: Perturbation, latencies: Sequence[int]
) -> list[Switch]:
    onset = onset_of(undefended)
    if onset is None:
        return []
    return [Switch(condition, ADVERSARIAL, onset + k, shown, k) for k in latencies]


def closed_loops(
    undefended: Branches, threats: Mapping[str, Perturbation], monitor: Monitor
) -> list[Switch]:
    """Under each threat: switched by the monitor, and by an oracle that sees it appear."""
    switches = []
    for name, threat in threats.items():
        alarm = monitor.alarm(Watched.of(undefended[name]).readings)
        switches.append(Switch(f"detected_{name}", name, alarm, threat))
        if name not in (CLEAN, FAINT):
            switches.append(at_once(name, threat))
    return switches


def at_once(name: str, threat: Perturbation) -> Switch:
    return Switch(f"oracle_{name}", name, appearance(name), threat)


def appearance(threat: str) -> int:
    return LATE_BOUNDARY if threat == LATE_PATCH else 0


@dataclass(frozen=True)
class Defended:
    """`plan` has the policy from the switch on. What comes before is played from stored actions."""

    plan: Plan
    switches: Sequence[Switch]
    undefended: Branches
    actions: Mapping[str, np.ndarray]
    threats: Mapping[str, Perturbation]

    def __call__(self, sim: Scene, episode: Episode) -> Outcome:
        rollout, outcome = self.plan.rollout(sim, episode), Outcome(episode)
        start = rollout.start()
        runs: dict[tuple[str, int | None, int], Trajectory] = {}
        for switch in self.switches:
            if (key := (switch.source, switch.boundary, id(switch.shown))) not in runs:
                with outcome.running(branch_name(switch.condition, switch.duration)):
                    runs[key] = self._run(rollout, start, switch)
            script: dict[str, Any] = {"parent": switch.source, "parent_stage": ""}
            if not self._is_reached(switch):
                script = {"cues": self.undefended[switch.source].script.cues, "defence": None}
            record = outcome.add(switch.condition, runs[key], duration=switch.duration, **script)
            Switched(switch=switch.boundary).add_to(record)
        return outcome

    def _is_reached(self, switch: Switch) -> bool:
        states = Watched.of(self.undefended[switch.source]).states
        return switch.boundary is not None and switch.boundary < len(states)

    def _run(self, rollout: Rollout, start: ForkPoint, switch: Switch) -> Trajectory:
        actions, states = (
            self.actions[switch.source],
            Watched.of(self.undefended[switch.source]).states,
        )
        if switch.boundary is None or not self._is_reached(switch):
            return rollout.play(start, actions)
        before = actions[: switch.boundary * rollout.timing.boundary_steps]
        state = rollout.reach(start, before, self.threats[switch.source])
        if digest(state.snapshot) != states[switch.boundary]:
            raise SimulationError(
                f"The stored actions of {rollout.episode.key} no longer lead to their state. "
                "Run `afterglare doctor`."
            )
        return rollout.run(state, switch.shown)


def _add_watched(
    rollout: Rollout, outcome: Outcome, start: ForkPoint, name: str, shown: Perturbation
) -> Trajectory:
    """A run, with what the monitor reads at each boundary."""
    readings = []

    def watch(step: int) -> None:
        if step % rollout.timing.boundary_steps == 0:
            seen = shown.observe(rollout.sim, rollout.view)
            resize = (rollout.policy and rollout.policy.spec.early_resize) or np.asarray
            images = {camera: resize(image) for camera, image in seen.images.items()}
            readings.append(read_frames(replace(seen, images=images)))

    with outcome.running(name):
        run = rollout.run(start, shown, measure=name == ADVERSARIAL, watch=watch)
    states = [digest(each.snapshot) for each in run.points.values()]
    Watched(readings=readings, states=states).add_to(outcome.add(name, run, shown.describe()))
    return run
