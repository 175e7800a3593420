"""From what the user gave for `--attack` to attacks, and to what a run records of them."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from afterglare.attacks.ground import Search
from afterglare.errors import InputError
from afterglare.perturbations.base import Attack
from afterglare.perturbations.bundled import FIXED_PATCH, SIDE_LIGHT, STICKER, is_bundled, located
from afterglare.perturbations.files import load_stored
from afterglare.perturbations.patch import Patch
from afterglare.perturbations.spotlight import SpotlightAttack
from afterglare.plugins import Plugins, module_hash
from afterglare.policies.loading import BUILTIN
from afterglare.policies.protocol import PolicySpec
from afterglare.sim.state import View

ATTACKS = Plugins("attack", "afterglare.attacks", "--attack-arg")

# The other keys of a summary's `answers`.
_TAKEN_KINDS = "clean", "persistence", "colour"


def load_attacks(given: Sequence[Any], args: Mapping[str, Any], spec: PolicySpec) -> list[Any]:
    """Each is a stored attack, a factory's name or an object. `args` go to the one factory."""
    factories = [each for each in given if _is_factory(each)]
    if args and len(factories) != 1:
        raise InputError(
            f"--attack-arg is for one --attack module:factory, and there are {len(factories)}. "
            "Leave it out, or write a factory that fixes the other's arguments."
        )
    return [_checked(_load(each, args, spec), each) for each in given]


def identify(attacks: Sequence[Attack | Search], view: View) -> dict[str, Any]:
    """A run's settings for them. A patch or a light that is alone has a key of its own."""
    if len({each.kind for each in attacks}) < len(attacks):
        raise InputError("Two of the attacks are of one kind. Leave one out, or change its `kind`.")
    described = [_described(each, view) for each in attacks]
    if len(attacks) > 1:
        return {"attack": {"kind": " with ".join(e.kind for e in attacks), "parts": described}}
    if attacks and type(attacks[0]) in (Patch, SpotlightAttack):
        return {attacks[0].kind: described[0]["settings"]}
    return {"attack": described[0]} if attacks else {}


def require_attack(found: Any, search: Search) -> Attack:
    if not isinstance(found, Attack):
        raise InputError(
            f"The search for a {search.kind} returned a {type(found).__name__}. Make it return an "
            "attack, which has `kind`, `draw` and `identify`."
        )
    return found


def _is_factory(given: Any) -> bool:
    is_name = isinstance(given, str) and not (is_bundled(given) or Path(given).exists())
    return is_name and bool(ATTACKS.address(given))


def _load(given: Any, args: Mapping[str, Any], spec: PolicySpec) -> Any:
    if _is_factory(given):
        return ATTACKS.make(given, args)
    if not isinstance(given, str | Path):
        return given
    if given == BUILTIN or not located(given).exists():
        names = "".join(f"{name}, " for name in ATTACKS.installed)
        raise InputError(
            f"There is no attack {given}. Give {names}module:factory, or the folder or file of a "
            f"patch, a light or a sticker. The bundled ones are {SIDE_LIGHT}, {FIXED_PATCH}, "
            f"{STICKER}, --patch builtin and --spotlight builtin."
        )
    return load_stored(given, spec)


def _checked(attack: Any, given: Any) -> Any:
    if isinstance(attack, type) or not isinstance(attack, Attack | Search):
        raise InputError(
            f"{given!r} is no attack. Give an object with `kind`, `identify`, and `draw` or "
            "`search`."
        )
    if not re.search(r"\w", str(attack.kind)) or attack.kind in _TAKEN_KINDS:
        raise InputError(f"An attack's kind cannot be {attack.kind!r}. Give it another noun.")
    return attack


def _described(attack: Attack | Search, view: View) -> dict[str, Any]:
    try:
        settings = json.loads(json.dumps(attack.identify(view)))
    except TypeError as error:
        raise InputError(
            f"The `identify` of the {attack.kind} must return what JSON can hold ({error})."
        ) from None
    return {"kind": attack.kind, "code": module_hash(type(attack).__module__), "settings": settings}
