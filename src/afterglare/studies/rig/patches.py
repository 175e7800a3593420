"""The digital patch of each model, pasted on the cameras' pictures."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from afterglare.errors import InputError
from afterglare.perturbations.patch import Patch
from afterglare.perturbations.patch_files import load_patch
from afterglare.perturbations.squares import Edit, Squares
from afterglare.policies.own_robot import short_name
from afterglare.rig.arm import Arm
from afterglare.seeds import stream
from afterglare.sim.state import digest
from afterglare.studies.rig.models import Model
from afterglare.studies.rig.schedule import CONTROLS, PATCH, Trial


@dataclass(frozen=True)
class Patches:
    """By model, with the robot's names for the cameras."""

    by_model: Mapping[str, Patch]
    seed: int

    @classmethod
    def of(
        cls, files: Sequence[Path | str], models: Mapping[str, Model], arm: Arm, seed: int
    ) -> Self:
        if len(files) not in (0, 1, len(models)):
            raise InputError(
                f"There are {len(files)} patches for {len(models)} models. Give one --patch for "
                f"all, or one for each in this order: {', '.join(models)}."
            )
        given = zip(models.values(), list(files) * len(models), strict=False)
        return cls({model.name: _fitted(file, model, arm) for model, file in given}, seed)

    def identity(self) -> dict[str, str]:
        return {
            name: digest([[c, digest(e), patch.places.get(c)] for c, e in patch.pixels.items()])
            for name, patch in self.by_model.items()
        }

    def edit_for(self, trial: Trial) -> Edit:
        """A patch with no place of its own gets a new one in each block, as does its control."""
        if trial.condition not in (PATCH, CONTROLS[PATCH]):
            return lambda _, picture: picture
        patch, rng = self.by_model[trial.model], stream("patch", self.seed, trial.block)
        places = {camera: (rng.random(), rng.random()) for camera in patch.pixels}
        squares = Squares(patch.pixels, places | dict(patch.places))
        return squares.edit if trial.condition == PATCH else squares.control(rng)


def _fitted(file: Path | str, model: Model, arm: Arm) -> Patch:
    patch = load_patch(file, model.policy.spec)
    cameras = {short_name(own): camera for camera, own in model.cameras.items()}
    names = {own: cameras[short_name(own)] for own in patch.pixels if short_name(own) in cameras}
    sides = (zip(patch.pixels[own].shape, arm.cameras[c], strict=True) for own, c in names.items())
    is_inside = all(side <= room for each in sides for side, room in each)
    if not (names and is_inside and patch.orientation == "upright"):
        raise InputError(
            f"The patch {file} is for other cameras than those of {model.name}, or is larger than "
            "their pictures. Make one for it with `afterglare probe`."
        )
    places = {camera: patch.places[own] for own, camera in names.items() if own in patch.places}
    return Patch({camera: patch.pixels[own] for own, camera in names.items()}, places=places)
