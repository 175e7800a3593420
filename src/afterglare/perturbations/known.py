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
from afterglare.sim.state import digest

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
    if "spotlight" not in settings and "ranges" not in settings:
        return {}
    lights = {"known_lime": load_spotlight(BUILTIN), "known_green": _GREEN}
    lights["known_magenta"] = _MAGENTA
    found: dict[str, Attack] = {}
    seen = [settings.get("spotlight")]
    for name, light in lights.items():
        # A search's ranges say what the attacker can do, so they bind these lights too.
        within = {
            key: min(max(asdict(light)[key], low), high)
            for key, (low, high) in settings.get("ranges", LIMITS).items()
        }
        if within not in seen:
            seen.append(within)
            found[name] = SpotlightAttack(Spotlight(**within))
    return found


def _known_patches(tested: Mapping[str, Mapping[str, Any]]) -> dict[str, Attack]:
    """The bundled patch, if it covers the same pixels as the `tested` one and is another."""
    bundled = load_patch(BUILTIN, PolicySpec(BUILTIN))
    own = {camera: (each["height"], each["width"]) for camera, each in tested.items()}
    if own != {camera: pixels.shape[:2] for camera, pixels in bundled.pixels.items()}:
        return {}
    is_same = all(tested[camera]["hash"] == digest(bundled.pixels[camera]) for camera in own)
    return {} if is_same else {KNOWN_PATCH: bundled}
