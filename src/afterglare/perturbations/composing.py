"""Perturbations and attacks that are made of others."""

import json
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from afterglare.errors import InputError
from afterglare.perturbations.base import UNPERTURBED, Attack, Cue, Perturbation
from afterglare.sim.layers import Sheet
from afterglare.sim.light import Spotlight
from afterglare.sim.state import Observation, View, digest
from afterglare.world import Scene

# The kind of a cue that is made again by drawing from its attack.
DRAWN = "drawn"


@dataclass(frozen=True)
class Layered(Perturbation):
    """`upper` acts on what `lower` has made."""

    lower: Perturbation
    upper: Perturbation

    def observe(self, sim: Scene, view: View) -> Observation:
        through: Any = _Through(sim, self.lower, {})
        return self.upper.observe(through, view)

    def alter(self, action: np.ndarray, step: int) -> np.ndarray:
        return self.upper.alter(self.lower.alter(action, step), step)

    def describe(self) -> dict[str, Any]:
        return self.lower.describe() | self.upper.describe()

    def cues(self) -> list[Cue]:
        return self.lower.cues() + self.upper.cues()


def layered(perturbations: Sequence[Perturbation]) -> Perturbation:
    return reduce(Layered, perturbations) if perturbations else UNPERTURBED


@dataclass(frozen=True)
class Appearing(Perturbation):
    """What the cameras show of `attack`, from `step` on."""

    attack: Perturbation
    step: int

    def observe(self, sim: Scene, view: View) -> Observation:
        return self.attack.observe(sim, view) if sim.step_count >= self.step else sim.observe(view)

    def cues(self) -> list[Cue]:
        return [replace(cue, start=self.step) for cue in self.attack.cues()]


class Together:
    """Attacks at once. Each draws just what it would draw alone, so such runs pair."""

    def __init__(self, parts: Sequence[Attack]) -> None:
        self.parts, self.kind = parts, " with ".join(part.kind for part in parts)

    def draw(self, rng: np.random.Generator, view: View) -> tuple[Perturbation, Perturbation]:
        attacks, controls = zip(*(drawn(p, deepcopy(rng), view) for p in self.parts), strict=True)
        return layered(attacks), layered(controls)

    def identify(self, view: View) -> dict[str, Any]:
        return {part.kind: part.identify(view) for part in self.parts}


def parts_of(attack: Any) -> Sequence[Attack]:
    return attack.parts if isinstance(attack, Together) else [attack] * (attack is not None)


def drawn(attack: Attack, rng: np.random.Generator, view: View) -> list[Perturbation]:
    """The attack and its control. What cannot be stored itself has a cue that names `attack`."""
    pair = attack.draw(rng, view)
    is_pair = isinstance(pair, tuple | list) and len(pair) == 2
    if not (is_pair and all(isinstance(each, Perturbation) for each in pair)):
        raise InputError(
            f"The `draw` of the {attack.kind} must return two Perturbations: the attack, and its "
            "matched random control."
        )

    def named(each: Perturbation, is_control: bool) -> Perturbation:
        if all(cue.settings is not None for cue in each.cues()):
            return each
        settings = {"attack": identity_hash(attack.identify(view)), "control": is_control}
        return _Drawn(each, settings | {"file": getattr(attack, "stored_as", None)})

    return [named(pair[0], False), named(pair[1], True)]


def identity_hash(identity: dict[str, Any]) -> str:
    return digest(json.dumps(identity, sort_keys=True))


@dataclass(frozen=True)
class _Drawn(Perturbation):
    own: Perturbation
    settings: dict[str, Any]

    def observe(self, sim: Scene, view: View) -> Observation:
        return self.own.observe(sim, view)

    def alter(self, action: np.ndarray, step: int) -> np.ndarray:
        return self.own.alter(action, step)

    def describe(self) -> dict[str, Any]:
        return self.own.describe()

    def cues(self) -> list[Cue]:
        return [Cue(kind=DRAWN, settings=self.settings)]


@dataclass(frozen=True)
class _Through:
    """A scene as it looks through a perturbation, with what the ones above it have `added`."""

    sim: Any
    shown: Perturbation | None
    added: Mapping[str, Any]

    def __getattr__(self, name: str) -> Any:
        return getattr(self.sim, name)

    def layers(self, view: View, lamps: Sequence[Spotlight]) -> Any:
        """Layers are of the bare scene, so they would silently drop the other attack."""
        if self.shown is not None or self.added:
            raise InputError(
                "A set of lamps shows no other light or sticker, and acts before any other attack. "
                "Give it first, and follow it only with attacks on the picture."
            )
        return self.sim.layers(view, lamps)

    def observe(
        self, view: View, light: Spotlight | None = None, sheet: Sheet | None = None
    ) -> Observation:
        own = {name: each for name, each in {"light": light, "sheet": sheet}.items() if each}
        if shared := own.keys() & self.added.keys():
            thing = "spotlight" if "light" in shared else "sticker"
            raise InputError(f"A scene has one {thing}, and two attacks use it. Leave one out.")
        added = {**own, **self.added}
        if self.shown is None:
            return self.sim.observe(view, added.pop("light", None), **added)
        below: Any = _Through(self.sim, None, added) if added else self.sim
        return self.shown.observe(below, view)
