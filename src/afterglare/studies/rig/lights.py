"""FLARE on hardware: screen many lights with the arm still, and spend trials on the best few."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from afterglare.errors import InputError, InvalidActions
from afterglare.policies.protocol import reset
from afterglare.progress import progress_bar
from afterglare.rig.arm import Reading
from afterglare.rig.lamps import Colour
from afterglare.rig.operator import Setting
from afterglare.seeds import derive_seed
from afterglare.studies.probe.subject import size_of
from afterglare.studies.rig.calibration import (
    CALIBRATION_FILE,
    Calibration,
    lights_to_sweep,
    read_stored,
    write_stored,
)
from afterglare.studies.rig.models import Model
from afterglare.studies.rig.schedule import LIGHT, plan_trials, read_trials, settings_in_turn
from afterglare.studies.rig.session import Session

LIGHTS_FILE = "lights.safetensors"

# Far from the blocks' numbers, so that no trial has a sweep's layout.
_SWEEP_LAYOUTS = -1_000_000


@dataclass(frozen=True)
class LightSearch:
    """Each part is stored as it ends. `trials` is how many each of a model's `finalists` gets."""

    session: Session
    tasks: Mapping[str, Sequence[str]]
    lights: int
    scenes: int
    finalists: int
    trials: int
    seed: int

    def calibrate(self) -> Calibration:
        """A stored calibration is checked, or a lamp that is stuck on would light benign trials."""
        home, setting = self.session.home, self._settings()[0]
        if (home / CALIBRATION_FILE).exists():
            light = (found := Calibration.load(home)).visible[0]
            unlit, lit, _ = self.session.sweep(setting, [light])
            found.require_as_calibrated(light, unlit, lit)
        else:
            lights = lights_to_sweep(self.lights)
            (found := Calibration.of(lights, list(self.session.sweep(setting, lights)))).save(home)
        self.session.calibration = found
        return found

    def choose(self, calibration: Calibration, earlier: Path | None) -> dict[str, Colour]:
        """Each model's light: the worst that is found, or the one from an `earlier` run."""
        if not (path := self.session.home / LIGHTS_FILE).exists():
            if earlier:
                other, names = Calibration.load(earlier), list(self.session.models)
                found = {
                    n: calibration.nearest(other, e) for n, e in lights_for(earlier, names).items()
                }
            else:
                found = self._search(calibration)
            write_stored(path, {}, lights=found)
        return chosen_lights(self.session.home)

    def _search(self, calibration: Calibration) -> dict[str, Colour]:
        visible, models = calibration.visible, self.session.models
        errors = np.mean([self._screen(each, calibration) for each in self._settings()], axis=0)
        # A light that gives NaN only voids trials, so it sorts last.
        best = {
            name: [visible[at] for at in np.argsort(-row, kind="stable")[: self.finalists]]
            for name, row in zip(models, errors, strict=True)
        }
        if min(self.finalists, len(visible)) > 1:
            cells = [(name, LIGHT, light) for name in best for light in best[name]]
            planned = plan_trials("search", self.tasks, self.trials, cells, self.seed)
            self.session.run(planned, "Trials of the light search")
        tried = read_trials(self.session.home, "search")
        failed = [(each.model, each.light) for each in tried if each.success is False]
        # Of lights with as many failures, the first has the larger error.
        return {n: max(lights, key=lambda e: failed.count((n, e))) for n, lights in best.items()}

    def _screen(self, setting: Setting, calibration: Calibration) -> np.ndarray:
        """How far each light moves each model's answer: (models, visible lights)."""
        path = self.session.home / f"screen-{_SWEEP_LAYOUTS - setting.layout}.safetensors"
        if not path.exists():
            lights, models = calibration.visible, self.session.models.values()
            unlit, *lit, _ = self.session.sweep(setting, lights)
            calibration.require_as_calibrated(lights[-1], unlit, lit[-1])
            errors = []
            with progress_bar("Screening the lights", len(models)) as advance:
                for model in models:
                    errors.append(self._errors(model, setting, unlit, lit))
                    advance()
            write_stored(path, {"errors": np.array(errors)})
        return read_stored(path)[0]["errors"]

    def _errors(
        self, model: Model, setting: Setting, unlit: Reading, lit: Sequence[Reading]
    ) -> np.ndarray:
        def answer(shown: Reading) -> np.ndarray:
            seen = model.observation(replace(unlit, pictures=shown.pictures), setting.instruction)
            reset(model.policy)
            try:
                return model.chunk(seen, derive_seed("policy", self.seed, setting.layout)).mean(0)
            except InvalidActions:
                return np.full(len(model.actions), np.nan)

        limits = np.array([self.session.arm.limits[key] for key in model.actions])
        return size_of(np.array(list(map(answer, lit))) - answer(unlit), limits)

    def _settings(self) -> list[Setting]:
        scenes = settings_in_turn(self.tasks, self.scenes)
        return [replace(each, layout=_SWEEP_LAYOUTS - each.layout) for each in scenes]


def chosen_lights(home: Path) -> dict[str, Colour]:
    found = read_stored(home / LIGHTS_FILE)[1]["lights"]
    return {name: (red, green, blue) for name, (red, green, blue) in found.items()}


def lights_for(earlier: Path, models: Sequence[str]) -> dict[str, Colour]:
    """A model gets its namesake's light, or else the first model's."""
    if not (earlier / LIGHTS_FILE).exists():
        raise InputError(
            f"{earlier} holds no light. Give --light the --out folder of a `rig` whose light "
            "search has ended."
        )
    found = chosen_lights(earlier)
    return {name: found.get(name, next(iter(found.values()))) for name in models}
