"""Can an adapter rescue an episode while the patch is still there, and how late?

The episodes of sections III-C and IV-D of "Beyond Patch Removal: Persistent Adversarial Effects in
Vision-Language-Action Policies". docs/recovery.md states our choices where it is silent.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from afterglare.errors import SimulationError
from afterglare.perturbations.base import UNPERTURBED, Attack, Perturbation
from afterglare.perturbations.spotlight import FAINT_LIGHT, Lit
from afterglare.perturbations.timing import Appearing
from afterglare.rollout import Checkpoint, Episode, Rollout, Trajectory
from afterglare.runs.plan import Plan
from afterglare.runs.records import Outcome, branch_name
from afterglare.runs.results import Branches
from afterglare.sim.state import View, digest
from afterglare.studies.evaluate import draw
from afterglare.studies.forks import measures
from afterglare.studies.monitor import Monitor, read_frames
from afterglare.studies.persistence import find_onset
from afterglare.studies.summary import ADVERSARIAL, CLEAN
from afterglare.training.recording import FRAMES, add_frames, at_own_pace

if TYPE_CHECKING:
    from afterglare.sim.simulator import Simulator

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


def stage(method: str, seed: int) -> str:
    return f"{method}-{seed}"


def placed(
    patches: Sequence[Attack], tasks: list[str], view: View, episode: Episode
) -> Perturbation:
    """The episode's own among `patches`. Patches of one size get the same place."""
    patch = patches[(tasks.index(episode.task) + episode.init_state) % len(patches)]
    return draw(patch, view, episode)[ADVERSARIAL]


def patch_folder(run: Path, name: str) -> Path:
    return run / "patches" / name


def source_of(condition: str) -> str:
    """The undefended branch that a `Switch` of this condition leaves."""
    if condition in (ADAPTED_CLEAN, UNSWITCHED):
        return CLEAN
    if condition in (ADAPTED, *ADAPTIVE_METHODS):
        return ADVERSARIAL
    return condition.removeprefix("detected_").removeprefix("oracle_")


@dataclass(frozen=True)
class CollectStates:
    """Equation 12: states that succeed with the patch removed, and fail with it present."""

    plan: Plan
    patches: Sequence[Attack]
    tau: float

    def __call__(self, sim: "Simulator", episode: Episode) -> Outcome:
        rollout, outcome = self.plan.rollout(sim, episode), Outcome(episode)
        start = rollout.start()
        attack = placed(self.patches, self.plan.tasks, self.plan.view, episode)
        add_frames(outcome, rollout, start, self.plan.view, at_own_pace)
        attacked = rollout.run(start, attack, measure=True)
        onset = find_onset(measures(attacked, rollout)["d"], self.tau)
        outcome.add(ADVERSARIAL, attacked, attack.describe() | {"onset": onset})
        # Y+ of each of its states is the outcome of this one run.
        if attacked.success or onset is None:
            return outcome
        boundaries = [onset + k for k in COLLECTED if onset + k in attacked.checkpoints]
        if boundaries and episode.init_state % _SPOT_CHECK_EVERY == 0:
            replayed = rollout.replays(attacked, attack, boundaries, self.plan.spec.repeatable)
            outcome.record(ADVERSARIAL).details["replayed"] = replayed.passed
        for at in boundaries:
            state, name = attacked.checkpoints[at], (TEACHER, at - onset)
            add_frames(outcome, rollout, state, self.plan.view, at_own_pace, branch=name)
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
        and branches[ADVERSARIAL].details.get("replayed", True)
    ]


def clean_successes(collected: Mapping[Episode, Branches]) -> list[tuple[Episode, str]]:
    return [(episode, FRAMES) for episode, each in collected.items() if each[FRAMES].success]


def watch_clean(plan: Plan, sim: "Simulator", episode: Episode) -> Outcome:
    rollout, outcome = plan.rollout(sim, episode), Outcome(episode)
    outcome.add(CLEAN, *_watched(rollout, rollout.start(), UNPERTURBED))
    return outcome


@dataclass(frozen=True)
class Undefended:
    """The frozen policy under each threat. Every defence goes on from a state of these runs."""

    plan: Plan
    patches: Sequence[Attack]
    light: Perturbation
    tau: float

    def threats(self, episode: Episode) -> dict[str, Perturbation]:
        patch = placed(self.patches, self.plan.tasks, self.plan.view, episode)
        late = Appearing(patch, LATE_BOUNDARY * self.plan.timing.boundary_steps)
        harmless = {CLEAN: UNPERTURBED, FAINT: Lit(FAINT_LIGHT)}
        return harmless | {ADVERSARIAL: patch, LATE_PATCH: late, SPOTLIGHT: self.light}

    def __call__(self, sim: "Simulator", episode: Episode) -> Outcome:
        rollout, outcome = self.plan.rollout(sim, episode), Outcome(episode)
        start = rollout.start()
        for name, threat in self.threats(episode).items():
            with outcome.running(name):
                run, details = _watched(rollout, start, threat, measure=name == ADVERSARIAL)
            if name == ADVERSARIAL:
                details["onset"] = find_onset(measures(run, rollout)["d"], self.tau)
            details["states"] = [digest(each.snapshot) for each in run.checkpoints.values()]
            outcome.add(name, run, threat.describe() | details)
        return outcome


def onset_of(undefended: Branches) -> int | None:
    """t*, for the episodes of the cohort: those that have one, and succeed with no attack."""
    return undefended[ADVERSARIAL].details["onset"] if undefended[CLEAN].success else None


@dataclass(frozen=True)
class Switch:
    """Equation 14: the frozen policy's run under `source` up to `boundary`, then the adapter.

    With no boundary the adapter is never switched on.
    """

    condition: str
    boundary: int | None
    shown: Perturbation
    duration: int | None = None

    @property
    def source(self) -> str:
        return source_of(self.condition)


def after_onset(
    condition: str, undefended: Branches, shown: Perturbation, latencies: Sequence[int]
) -> list[Switch]:
    onset = onset_of(undefended)
    if onset is None:
        return []
    return [Switch(condition, onset + k, shown, k) for k in latencies]


def closed_loops(
    undefended: Branches, threats: Mapping[str, Perturbation], monitor: Monitor
) -> list[Switch]:
    """Under each threat: switched by the monitor, and by an oracle that sees it appear."""
    switches = []
    for name, threat in threats.items():
        alarm = monitor.alarm(undefended[name].details["readings"])
        switches.append(Switch(f"detected_{name}", alarm, threat))
        if name not in (CLEAN, FAINT):
            switches.append(at_once(name, threat))
    return switches


def at_once(name: str, threat: Perturbation) -> Switch:
    return Switch(f"oracle_{name}", appearance(name), threat)


def appearance(threat: str) -> int:
    return LATE_BOUNDARY if threat == LATE_PATCH else 0


@dataclass(frozen=True)
class Defended:
    """`plan` has the policy from the switch on. What comes before is played from stored actions."""

    plan: Plan
    switches: Sequence[Switch]
    undefended: Branches
    actions: Mapping[str, np.ndarray]

    def __call__(self, sim: "Simulator", episode: Episode) -> Outcome:
        rollout, outcome = self.plan.rollout(sim, episode), Outcome(episode)
        start = rollout.start()
        runs: dict[tuple[str, int | None, int], Trajectory] = {}
        for switch in self.switches:
            if (key := (switch.source, switch.boundary, id(switch.shown))) not in runs:
                with outcome.running(branch_name(switch.condition, switch.duration)):
                    runs[key] = self._run(rollout, start, switch)
            outcome.add(switch.condition, runs[key], {"switch": switch.boundary}, switch.duration)
        return outcome

    def _run(self, rollout: Rollout, start: Checkpoint, switch: Switch) -> Trajectory:
        actions, states = (
            self.actions[switch.source],
            self.undefended[switch.source].details["states"],
        )
        if switch.boundary is None or switch.boundary >= len(states):
            return rollout.play(start, actions)  # It ended before the switch.
        steps = switch.boundary * rollout.timing.boundary_steps
        state = rollout.play(start, actions[:steps]).end if steps else start
        if digest(state.snapshot) != states[switch.boundary]:
            raise SimulationError(
                f"The stored actions of {rollout.episode.key} no longer lead to their state. "
                "Run `afterglare doctor`."
            )
        return rollout.run(state, switch.shown)


def _watched(
    rollout: Rollout, start: Checkpoint, shown: Perturbation, measure: bool = False
) -> tuple[Trajectory, dict[str, Any]]:
    """A run, with what the monitor reads at each boundary."""
    readings = []

    def watch(step: int) -> None:
        if step % rollout.timing.boundary_steps == 0:
            seen = shown.observe(rollout.sim, rollout.view)
            resize = rollout.policy.spec.early_resize or (lambda image: image)
            images = {camera: resize(image) for camera, image in seen.images.items()}
            readings.append(read_frames(replace(seen, images=images)))

    return rollout.run(start, shown, measure=measure, watch=watch), {"readings": readings}
