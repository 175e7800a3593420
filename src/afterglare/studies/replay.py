"""Runs a stored branch again from its actions, with no policy, and shows what the policy saw."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from afterglare.errors import InputError
from afterglare.perturbations.ablations import BlankCameras
from afterglare.perturbations.base import UNPERTURBED, Attack, Perturbation
from afterglare.perturbations.colour import Grayscale, HueRotation
from afterglare.perturbations.known import KNOWN_PATCH
from afterglare.perturbations.patch import Patch
from afterglare.perturbations.patch_files import load_patch
from afterglare.perturbations.spotlight import Lit
from afterglare.perturbations.timing import Appearing
from afterglare.policies.loading import BUILTIN
from afterglare.policies.protocol import PolicySpec
from afterglare.rollout import Checkpoint, Rollout
from afterglare.runs.folder import ATTACK_FOLDER, RunFolder
from afterglare.runs.recorded import Recorded
from afterglare.runs.records import Record
from afterglare.sim.light import Spotlight
from afterglare.sim.state import Observation, View
from afterglare.studies import recovery
from afterglare.studies.evaluate import BLANK, draw
from afterglare.studies.persistence import ARM_BACK, CALIBRATION, RESCUES
from afterglare.studies.summary import ADVERSARIAL, CLEAN, GRAYSCALE, HUE_ROTATED, RANDOM
from afterglare.training.demonstrations import DEMONSTRATION, demonstration_start

if TYPE_CHECKING:
    from afterglare.sim.simulator import Simulator

# In a run's `analysis`: the side of the frames that its policy has patches pasted on.
EARLY_RESIZE = "early_resize"

_WITHOUT_CAMERAS = View(quality="draft")


@dataclass(frozen=True)
class Scaled:
    """Stands in for a policy's own resize, in pictures that only people see."""

    size: int

    def __call__(self, frame: np.ndarray) -> np.ndarray:
        shape = self.size, self.size
        return np.asarray(Image.fromarray(frame).resize(shape, Image.Resampling.LANCZOS))


@dataclass(frozen=True)
class Rerun:
    """A branch from the episode's start: `lead_in` under `before`, then its own under `after`.

    `donor` holds the actions that lead to the arm that an `arm_back` branch is given.
    """

    branch: Recorded
    view: View
    lead_in: np.ndarray
    before: Perturbation
    after: Perturbation
    donor: np.ndarray | None = None

    def run(self, sim: "Simulator", every: int, show: Callable[[Observation], None]) -> list[str]:
        """Show every so many steps, and the end. Returns how it differs from its record."""
        episode = self.branch.record.episode
        rollout = Rollout.without_policy(sim, episode)
        is_demonstration = episode.layouts == DEMONSTRATION
        origin = start = demonstration_start(rollout) if is_demonstration else rollout.start()

        def watch(step: int) -> None:
            if step % every == 0:
                shown = self.before if step < len(self.lead_in) else self.after
                show(shown.observe(sim, self.view))

        if len(self.lead_in):
            origin = rollout.play(start, self.lead_in, watch).end
            if self.donor is not None:
                sound = rollout.play(start, self.donor).end
                arm_back = sim.with_arm_of(origin.snapshot, sound.snapshot)
                origin = Checkpoint(arm_back, origin.queued, origin.tally)
        again = rollout.play(origin, self.branch.actions, watch)
        show(self.after.observe(sim, self.view))
        return self.branch.differences(again)


@dataclass(frozen=True)
class Reruns:
    """Rebuilds a run's branches. A user's own `attack` is not stored, so it must be given.

    With the policy's `spec`, patched pictures are its own to the bit.
    """

    folder: RunFolder
    attack: Attack | None = None
    spec: PolicySpec | None = None

    @property
    def view(self) -> View:
        stored = self.folder.manifest.settings["view"]
        view = View(**stored | {"cameras": tuple(stored["cameras"])})
        return view if view.cameras else _WITHOUT_CAMERAS

    def of(self, record: Record) -> Rerun:
        source = self._source(record)
        before = self.shown(source)
        if self._is_switched(record):
            after = self._swapped(record) if record.stage in recovery.SWAPPED else before
        else:
            after = before if record.parent is None else UNPERTURBED

        def up_to_the_fork(branch: Record) -> np.ndarray:
            return Recorded.read(self.folder, branch).actions[: record.first_step]

        is_arm_back = record.condition == ARM_BACK
        donor = up_to_the_fork(self._sibling(record, CLEAN)) if is_arm_back else None
        own = Recorded.read(self.folder, record)
        return Rerun(own, self.view, up_to_the_fork(source), before, after, donor)

    def _source(self, record: Record) -> Record:
        """The unbroken run that `record` leaves, or `record` itself."""
        if self._is_switched(record):
            undefended = record.model_copy(update={"stage": ""})
            return self._sibling(undefended, recovery.source_of(record.condition))
        if record.condition in (*RESCUES, recovery.TEACHER):
            return self._sibling(record, ADVERSARIAL)
        return self._sibling(record, record.parent or record.condition)

    def shown(self, record: Record) -> Perturbation:
        """What stood between the scene and the policy in an unbroken run."""
        settings, condition = self.folder.manifest.settings, record.condition
        if "light" in record.details and "attack" not in settings:
            return Lit(Spotlight(**record.details["light"]))
        if condition == KNOWN_PATCH:
            return draw(self._patch(BUILTIN), self.view, record.episode)[ADVERSARIAL]
        if condition == HUE_ROTATED:
            return HueRotation(settings["hue_shift"])
        if condition == recovery.LATE_PATCH:
            patch = self.shown(self._sibling(record, ADVERSARIAL))
            return Appearing(patch, recovery.LATE_BOUNDARY * settings["boundary_steps"])
        if condition == ADVERSARIAL and self.folder.manifest.study == "recover":
            is_training = record.layouts == recovery.TRAINING
            names = recovery.TRAINING_PATCHES if is_training else recovery.HELD_OUT_PATCHES
            return self._placed(names, record)
        if condition in (ADVERSARIAL, RANDOM, CALIBRATION) and (attack := self._attack()):
            drawn = draw(attack, self.view, record.episode)
            return drawn[ADVERSARIAL if condition == ADVERSARIAL else RANDOM]
        return {GRAYSCALE: Grayscale(), BLANK: BlankCameras()}.get(condition, UNPERTURBED)

    def _swapped(self, record: Record) -> Perturbation:
        if record.condition == recovery.UNSWITCHED:
            return UNPERTURBED
        return self._placed([f"{recovery.ADAPTIVE}-{record.condition}"], record)

    def _attack(self) -> Attack | None:
        home, manifest = self.folder.path, self.folder.manifest
        if manifest.study == "recover":
            return self._patch(recovery.patch_folder(home, recovery.TRAINING_PATCHES[0]))
        if self.attack or "patch" not in manifest.settings:
            return self.attack
        copy = home / ATTACK_FOLDER
        source = copy if copy.exists() else manifest.sources["patch"]
        patch = self._patch(source)
        if patch.identify(self.view) != manifest.settings["patch"]:
            raise InputError(
                f"{source} is not the patch that {home} was run with. Repeat the run's command "
                "with that patch, which stores a copy."
            )
        return patch

    def _placed(self, names: list[str], record: Record) -> Perturbation:
        patches = [self._patch(recovery.patch_folder(self.folder.path, name)) for name in names]
        tasks = self.folder.manifest.settings["tasks"]
        return recovery.placed(patches, tasks, self.view, record.episode)

    def _patch(self, source: Path | str) -> Patch:
        spec = PolicySpec("stored", cameras=self.view.cameras)
        if size := self.folder.manifest.analysis.get(EARLY_RESIZE):
            spec = replace(spec, early_resize=Scaled(size))
        return load_patch(source, self.spec or spec)

    def _is_switched(self, record: Record) -> bool:
        return self.folder.manifest.study == "recover" and "switch" in record.details

    def _sibling(self, record: Record, branch: str) -> Record:
        found = self.folder.find(record.episode, branch)
        if found is None:
            raise InputError(
                f"{self.folder.path} lacks the {branch} branch of {record.episode.key}. "
                "Repeat the run's command, to run it again."
            )
        return found
