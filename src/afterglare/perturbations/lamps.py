"""Several spotlights at once, which no search and no training of ours uses."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from afterglare.errors import InputError
from afterglare.perturbations.base import Perturbation
from afterglare.perturbations.spotlight import SpotlightAttack, load_spotlight
from afterglare.sim.light import Spotlight, auto_exposed, beam
from afterglare.sim.state import Observation, View

_MOST_LAMPS = 8


@dataclass(frozen=True)
class LitByMany(Perturbation):
    """The scene is drawn under each light, with its shadows, and their light adds up."""

    lights: tuple[Spotlight, ...]

    def observe(self, sim: Any, view: View) -> Observation:
        images = {}
        for camera, layers in sim.layers(view, self.lights).items():
            radiance = layers.plain.astype(float)
            for light, lit in zip(self.lights, layers.lamps, strict=True):
                strength = beam(layers.points - light.position, light.direction, light.cutoff)
                radiance += lit * light.intensity * strength[..., None]
            exposed = auto_exposed(radiance) if view.auto_exposure else radiance
            images[camera] = np.rint(exposed.clip(max=255)).astype(np.uint8)
        return replace(sim.observe(replace(view, cameras=())), images=images)


@dataclass(frozen=True)
class Lamps:
    """The control is the same lamps, each in a random colour."""

    kind: ClassVar[str] = "set of lamps"
    needs_layers = True

    lights: Sequence[Spotlight]

    def draw(self, rng: np.random.Generator, view: View) -> tuple[LitByMany, LitByMany]:
        random = (SpotlightAttack(each).draw(rng, view)[1].light for each in self.lights)
        return LitByMany(tuple(self.lights)), LitByMany(tuple(random))

    def identify(self, view: View) -> dict[str, Any]:
        return {"lights": [SpotlightAttack(each).identify(view) for each in self.lights]}


def load_lamps(lights: str = "builtin,builtin:side-light") -> Lamps:
    """`lights` are what `--spotlight` takes, with commas between them."""
    names = [name.strip() for name in lights.split(",") if name.strip()]
    if not 2 <= len(names) <= _MOST_LAMPS:
        raise InputError(f"Give lamps from 2 to {_MOST_LAMPS} lights, with commas between them.")
    return Lamps(list(map(load_spotlight, names)))
