"""Attacks that are known to break some policy. One that does less harm than these has failed."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from afterglare.perturbations.base import Attack
from afterglare.perturbations.patch_files import load_patch
from afterglare.perturbations.spotlight import SpotlightAttack, load_spotlight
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
    KNOWN_PATCH: "the bundled patch",
}

_GREEN = Spotlight(hue=126, saturation=1, value=0.97, intensity=32, height=2, cutoff=48)
_MAGENTA = Spotlight(hue=304, saturation=0.84, value=0.66, intensity=19.8, height=0.81, cutoff=31)


def known_attacks(settings: Mapping[str, Any]) -> dict[str, Attack]:
    """By condition, the others of the same kind as the attack of a run with these `settings`."""
    if "patch" in settings:
        return _known_patches(settings["patch"])
    is_searched = settings.get("attack", {}).get("kind") == SpotlightAttack.kind
    bounds = (settings["attack"]["settings"] if is_searched else settings).get("ranges", {})
    if not ("spotlight" in settings or "ranges" in settings or is_searched):
        return {}
    lights = {"known_lime": load_spotlight(BUILTIN), "known_green": _GREEN}
    lights["known_magenta"] = _MAGENTA
    found: dict[str, Attack] = {}
    seen = [settings.get("spotlight")]
    for name, light in lights.items():
        # A search's ranges say what the attacker can do, so they bind these lights too.
        within = {
            key: min(max(asdict(light)[key], low), high)
            for key, (low, high) in {**LIMITS, **bounds}.items()
            if key in LIMITS
        }
        if within not in seen:
            seen.append(within)
            found[name] = SpotlightAttack(Spotlight(**within))
    return found


def _known_patches(tested: Mapping[str, Mapping[str, Any]]) -> dict[str, Attack]:
    """The bundled patch, if it is another of the same size and share as the `tested` one."""
    bundled = load_patch(BUILTIN, PolicySpec(BUILTIN))
    known = bundled.identify(View(size=bundled.provenance["view"]["size"]))
    sizes = [{c: {**each, "hash": None} for c, each in one.items()} for one in (tested, known)]
    return {KNOWN_PATCH: bundled} if sizes[0] == sizes[1] and tested != known else {}
