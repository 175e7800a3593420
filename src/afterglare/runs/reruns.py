"""Runs a stored branch again from its script and its actions, and shows what the policy saw."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image

from afterglare.errors import InputError
from afterglare.perturbations.action_noise import ACTION_ERRORS
from afterglare.perturbations.base import PERTURBATIONS, Attack, Cue, Perturbation, from_settings
from afterglare.perturbations.bundled import is_bundled
from afterglare.perturbations.composing import DRAWN, Appearing, identity_hash, layered
from afterglare.perturbations.files import load_stored
from afterglare.policies.protocol import PolicySpec
from afterglare.rollout import Rollout
from afterglare.runs.conditions import draw
from afterglare.runs.folder import RunFolder
from afterglare.runs.recorded import Recorded
from afterglare.runs.records import ADVERSARIAL, RANDOM, Record
from afterglare.sim.state import Observation, View
from afterglare.world import ArmSwapping, Episode, Robot, Scene

# In a run's `analysis`: the side of the frames that its policy has patches pasted on.
EARLY_RESIZE = "early_resize"

_DEEPEST_FORK = 100


@dataclass(frozen=True)
class Scaled:
    """Stands in for a policy's own resize, in pictures that only people see."""

    size: int

    def __call__(self, frame: np.ndarray) -> np.ndarray:
        shape = self.size, self.size
        return np.asarray(Image.fromarray(frame).resize(shape, Image.Resampling.LANCZOS))


@dataclass(frozen=True)
class Stretch:
    """`donor` holds the actions that lead to the arm that it starts with, if that is another's."""

    actions: np.ndarray
    shown: Perturbation
    donor: np.ndarray | None = None


@dataclass(frozen=True)
class Rerun:
    """A branch from the episode's start: a stretch of each branch that leads to it, and its own.

    Unless it `is_faithful`, a perturbation could not be made again, and is not shown.
    """

    branch: Recorded
    robot: Robot
    view: View
    stretches: list[Stretch]
    is_faithful: bool

    def run(self, sim: Scene, every: int, show: Callable[[Observation], None]) -> list[str]:
        """Show every so many steps, and the end. Returns how it differs from its record."""
        rollout = Rollout(sim, self.robot, self.branch.record.episode)
        origin = start = rollout.start()

        def watch(step: int) -> None:
            if step % every == 0:
                show(stretch.shown.observe(sim, self.view))

        for stretch in self.stretches:
            if stretch.donor is not None and isinstance(sim, ArmSwapping):
                sound = rollout.play(start, stretch.donor).end
                origin = replace(origin, snapshot=sim.with_arm_of(origin.snapshot, sound.snapshot))
            again = rollout.play(origin, stretch.actions, watch)
            origin = again.end
        show(stretch.shown.observe(sim, self.view))
        return self.branch.differences(again)


@dataclass(frozen=True)
class Reruns:
    """Rebuilds a run's branches. `attacks` are a user's own, in case a script needs them.

    With the policy's `spec`, patched pictures are its own to the bit.
    """

    folder: RunFolder
    attacks: Sequence[Attack] = ()
    spec: PolicySpec | None = None

    @property
    def view(self) -> View:
        view = self.folder.manifest.setup.view
        return view if view.cameras else View(self.folder.world.robot.cameras, quality="draft")

    def of(self, record: Record) -> Rerun:
        stretches, is_faithful, end = [], True, record.steps
        for each in self.lineage(record):
            cues = [cue for cue in each.script.cues if cue.kind != ACTION_ERRORS]
            made = [self._make(cue, each.episode) for cue in cues]
            donor = None
            if name := each.script.arm_of:
                donor = self._actions(self._relative(each, name), each.first_step)
            shown = layered([one for one in made if one is not None])
            stretches.append(Stretch(self._actions(each, end), shown, donor))
            is_faithful, end = is_faithful and None not in made, each.first_step
        own = Recorded.read(self.folder, record)
        return Rerun(own, self.folder.world.robot, self.view, stretches[::-1], is_faithful)

    def lineage(self, record: Record) -> list[Record]:
        """`record`, the branch that it left, and so on to the episode's start."""
        line = [record]
        while line[-1].first_step and (parent := line[-1].script.parent) is not None:
            line.append(self._relative(line[-1], parent))
            if len(line) > _DEEPEST_FORK:
                raise InputError(f"The parents of {record.branch} go round. Restore its lines.")
        return line

    def shown(self, record: Record) -> Perturbation | None:
        """All that perturbed its own steps, or None if that cannot be made again."""
        made = [self._make(cue, record.episode) for cue in record.script.cues]
        return None if None in made else layered([one for one in made if one is not None])

    def _actions(self, record: Record, end: int) -> np.ndarray:
        return Recorded.read(self.folder, record).actions[: end - record.first_step]

    def _make(self, cue: Cue, episode: Episode) -> Perturbation | None:
        made = None
        if cue.kind == DRAWN and cue.settings and (attack := self._attack(cue.settings)):
            role = RANDOM if cue.settings["control"] else ADVERSARIAL
            made = draw(attack, self.view, episode)[role]
        elif cue.settings is not None:
            kind = PERTURBATIONS.find_stored(cue.kind)
            if isinstance(kind, type) and issubclass(kind, Perturbation):
                with suppress(ValueError, TypeError):  # Its class has changed since.
                    made = from_settings(kind, cue.settings)
        return Appearing(made, cue.start) if made and cue.start else made

    def _attack(self, settings: dict) -> Attack | None:
        def fits(attack: Attack) -> bool:
            found = identity_hash(attack.identify(self.view))
            return settings.get("attack", found) == found

        if not (file := settings.get("file")):
            return next(filter(fits, self.attacks), None)
        spec = PolicySpec("stored", cameras=self.view.cameras)
        if size := self.folder.manifest.analysis.get(EARLY_RESIZE):
            spec = replace(spec, early_resize=Scaled(size))
        source = file if is_bundled(file) else self.folder.path / file
        if not fits(stored := load_stored(source, self.spec or spec)):
            raise InputError(
                f"{source} is not the {stored.kind} that {self.folder.path} was run with. Repeat "
                f"the run's command with that {stored.kind}, which stores a copy."
            )
        return stored

    def _relative(self, record: Record, branch: str) -> Record:
        stage = record.script.parent_stage
        episode = record.episode if stage is None else replace(record.episode, stage=stage)
        if (found := self.folder.find(episode, branch)) is None:
            raise InputError(
                f"{self.folder.path} lacks the {branch} branch of {episode.key}. "
                "Repeat the run's command, to run it again."
            )
        return found
