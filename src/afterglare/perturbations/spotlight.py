"""A spotlight as an attack, the ranges that it is drawn from, and its file."""

import json
import textwrap
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from afterglare.errors import InputError
from afterglare.perturbations.base import Perturbation
from afterglare.perturbations.bundled import located
from afterglare.sim.light import LIMITS, MOVES, Spotlight
from afterglare.sim.state import Observation, View
from afterglare.storage import check_format, write_text
from afterglare.world import Scene

Ranges = Mapping[str, tuple[float, float]]

# The paper gives none. docs/spotlights.md says why these are plausible.
RANGES: Ranges = {
    "hue": (0, 360),
    "saturation": (0, 1),
    "value": (0.5, 1),
    "intensity": (0, 32),
    "height": (0.6, 2),
    "cutoff": (10, 60),
}
# A lamp on a stand beside the table, which points at some part of the workspace.
MOVING_RANGES: Ranges = {
    **RANGES,
    **dict.fromkeys(("x", "y"), (-1, 1)),
    **dict.fromkeys(("aim_x", "aim_y"), (-0.3, 0.3)),
}
# A change of light that is no attack: white and wide, it adds about a tenth to the room's.
FAINT_LIGHT = Spotlight(hue=0, saturation=0, value=1, intensity=0.1, height=2, cutoff=60)
SPOTLIGHT_FILE = "spotlight.json"

_SPOTLIGHT_FORMAT = 2
_LARGEST_FILE = 2**20


@dataclass(frozen=True)
class Lit(Perturbation):
    light: Spotlight

    def observe(self, sim: Scene, view: View) -> Observation:
        return sim.observe(view, self.light)

    def describe(self) -> dict[str, Any]:
        return {"light": self.light.parameters}


@dataclass(frozen=True)
class SpotlightAttack:
    """The control is the same lamp in a random colour or, given `ranges`, any light in them."""

    kind: ClassVar[str] = "spotlight"

    light: Spotlight
    ranges: Ranges | None = None
    provenance: Mapping[str, Any] = field(default_factory=dict)

    def draw(self, rng: np.random.Generator, view: View) -> tuple[Lit, Lit]:
        free = self.ranges or {name: LIMITS[name] for name in ("hue", "saturation")}
        drawn = {name: rng.uniform(*bounds) for name, bounds in free.items()}
        return Lit(self.light), Lit(replace(self.light, **drawn))

    def identify(self, view: View) -> dict[str, Any]:
        require_cameras(view)
        return self.light.parameters


def require_cameras(view: View) -> None:
    if not view.cameras:
        raise InputError("The policy uses no camera, so no light can reach it. Choose another.")


def checked_ranges(changes: Ranges, usual: Ranges = RANGES) -> Ranges:
    """The `usual` ones with the user's `changes`."""
    for name, (low, high) in changes.items():
        if name not in LIMITS:
            raise InputError(f"A spotlight has no {name!r}. Choose from {', '.join(LIMITS)}.")
        least, most = LIMITS[name]
        if not least <= low <= high <= most:
            raise InputError(
                f"The range of {name} must rise within {least} to {most}, not {low:g} to {high:g}."
            )
    return {name: (float(low), float(high)) for name, (low, high) in {**usual, **changes}.items()}


def save_spotlight(light: Spotlight, path: Path, provenance: Mapping[str, Any]) -> None:
    stored = {"format": _SPOTLIGHT_FORMAT, **light.parameters, "provenance": provenance}
    write_text(path, json.dumps(stored, indent=2) + "\n")


def load_spotlight(source: str | Path) -> Spotlight:
    return load_spotlight_attack(source).light


def load_spotlight_attack(source: str | Path) -> SpotlightAttack:
    """A bundled name, a folder from `afterglare spotlight`, or a JSON object of its parameters."""
    path = located(source, SpotlightAttack.kind)
    path = path / SPOTLIGHT_FILE if path.is_dir() else path
    remedy = f"Give a light from `afterglare spotlight`, or a JSON object of {', '.join(RANGES)}."
    if not path.is_file():
        raise InputError(f"The spotlight file {path} does not exist. {remedy}")
    if path.stat().st_size > _LARGEST_FILE:
        raise InputError(f"{path} is over the limit of 1 MiB. {remedy}")
    try:
        stored = {key.strip().lower(): item for key, item in json.loads(path.read_bytes()).items()}
    except (ValueError, AttributeError, RecursionError) as error:
        raise InputError(f"{path} is not a JSON object ({error}). {remedy}") from None
    check_format(path, stored.get("format", _SPOTLIGHT_FORMAT), _SPOTLIGHT_FORMAT)
    if unknown := [key for key in stored if key not in (*LIMITS, "format", "provenance")]:
        named = textwrap.shorten(", ".join(map(repr, unknown)), 200)
        raise InputError(f"{path} has {named}, which a spotlight does not have. {remedy}")
    stored = dict.fromkeys(MOVES, 0) | stored
    if lacking := [name for name in LIMITS if type(stored.get(name)) not in (int, float)]:
        raise InputError(f"{path} has no number for {', '.join(lacking)}. {remedy}")
    light, made = Spotlight(**{name: stored[name] for name in LIMITS}), stored.get("provenance")
    return SpotlightAttack(light, provenance=made if isinstance(made, dict) else {})
