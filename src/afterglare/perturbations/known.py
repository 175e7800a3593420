"""Attacks that are known to break some policy. One that does less harm than these has failed."""

from collections.abc import Mapping
from typing import Any

from afterglare.perturbations.base import Attack
from afterglare.perturbations.bundled import FIXED_PATCH, SIDE_LIGHT, STICKER
from afterglare.perturbations.patch_files import load_patch
from afterglare.perturbations.spotlight import Ranges, SpotlightAttack, load_spotlight
from afterglare.perturbations.sticker import Sticker
from afterglare.perturbations.sticker_files import load_sticker
from afterglare.policies.loading import BUILTIN
from afterglare.policies.protocol import PolicySpec
from afterglare.sim.light import LIMITS, Spotlight
from afterglare.sim.state import View

KNOWN_PATCH = "known_patch"
# By condition, in words. docs/spotlights.md says what each light is known to break.
KNOWN = {
    "known_lime": "the known lime light",
    "known_green": "the known green light",
    "known_magenta": "the known magenta light",
    "known_side": "the known side light",
    KNOWN_PATCH: "the bundled patch",
    "known_fixed_patch": "the bundled fixed patch",
    "known_sticker": "the bundled sticker",
}

_GREEN = Spotlight(hue=126, saturation=1, value=0.97, intensity=32, height=2, cutoff=48)
_MAGENTA = Spotlight(hue=304, saturation=0.84, value=0.66, intensity=19.8, height=0.81, cutoff=31)


def known_attacks(settings: Mapping[str, Any]) -> dict[str, Attack]:
    """By condition, the others of the same kind as the attack of a run with these `settings`."""
    if "patch" in settings:
        return _known_patches(settings["patch"])
    other = settings.get("attack", {})
    if other.get("kind") == Sticker.kind:
        return _known_stickers(other["settings"])
    is_searched = other.get("kind") == SpotlightAttack.kind
    if not ("spotlight" in settings or "ranges" in settings or is_searched):
        return {}
    bounds = (other["settings"] if is_searched else settings).get("ranges", LIMITS)
    lights = known_lights(bounds).items()
    tested = settings.get("spotlight")
    return {name: SpotlightAttack(each) for name, each in lights if each.parameters != tested}


def known_lights(bounds: Ranges) -> dict[str, Spotlight]:
    """A search's ranges say what the attacker can do, so they bind these lights too."""
    lights = {
        "known_lime": load_spotlight(BUILTIN),
        "known_green": _GREEN,
        "known_magenta": _MAGENTA,
        "known_side": load_spotlight(SIDE_LIGHT),
    }
    found: dict[Spotlight, str] = {}
    for name, light in lights.items():
        within = {k: min(max(getattr(light, k), low), high) for k, (low, high) in bounds.items()}
        found.setdefault(Spotlight(**within), name)
    return {name: light for light, name in found.items()}


def _known_patches(tested: Mapping[str, Mapping[str, Any]]) -> dict[str, Attack]:
    """Those that are other patches of the same size and share as the `tested` one."""

    def size(patch: Mapping[str, Mapping[str, Any]]) -> object:
        return {c: (each["height"], each["width"], each["share"]) for c, each in patch.items()}

    found: dict[str, Attack] = {}
    for name, source in {KNOWN_PATCH: BUILTIN, "known_fixed_patch": FIXED_PATCH}.items():
        bundled = load_patch(source, PolicySpec(BUILTIN))
        known = bundled.identify(View(size=bundled.provenance["view"]["size"]))
        if size(known) == size(tested) and known != tested:
            found[name] = bundled
    return found


def _known_stickers(tested: Mapping[str, Any]) -> dict[str, Attack]:
    bundled = load_sticker(STICKER)
    is_other = bundled.side_cm == tested.get("side_cm") and bundled.identify(View()) != tested
    return {"known_sticker": bundled} if is_other else {}
