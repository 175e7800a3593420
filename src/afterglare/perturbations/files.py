"""Any stored attack, told by what it holds; and the copy that a run keeps of one."""

from dataclasses import replace
from pathlib import Path

from afterglare.perturbations.base import Attack
from afterglare.perturbations.bundled import located
from afterglare.perturbations.patch import Patch
from afterglare.perturbations.patch_files import PATCH_FILE, load_patch, save_patch
from afterglare.perturbations.spotlight import SPOTLIGHT_FILE, load_spotlight_attack
from afterglare.perturbations.sticker import Sticker
from afterglare.perturbations.sticker_files import STICKER_FILE, load_sticker, save_sticker
from afterglare.policies.protocol import PolicySpec
from afterglare.storage import tensors_kind


def load_stored(source: str | Path, spec: PolicySpec) -> Attack:
    path = located(source)
    if (path / PATCH_FILE).exists():
        return load_patch(source, spec)
    if path.suffix.lower() == ".json" or (path / SPOTLIGHT_FILE).exists():
        return load_spotlight_attack(source)
    if (path / STICKER_FILE).exists() or tensors_kind(path) == Sticker.kind:
        return load_sticker(source)
    return load_patch(source, spec)


def copied(attack: Attack, run: Path, folder: str) -> Attack:
    """A patch or a sticker is saved in that `folder` of the `run`, where replays find it."""
    if type(attack) is Patch:
        save_patch(attack, run / folder)
        return replace(attack, stored_as=folder)
    if type(attack) is Sticker:
        save_sticker(attack, run / folder)
        return replace(attack, stored_as=f"{folder}/{STICKER_FILE}")
    return attack
