"""The attacks that run beside the tested one: the known ones, and one that is transferred."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from afterglare.attacks.loading import identify
from afterglare.errors import InputError
from afterglare.perturbations.base import Attack
from afterglare.perturbations.files import copied, load_stored
from afterglare.perturbations.known import known_attacks
from afterglare.runs.folder import RunFolder
from afterglare.runs.manifest import ATTACK_FOLDER
from afterglare.runs.plan import Plan
from afterglare.studies.harm import TRANSFER


@dataclass(frozen=True)
class Rivals:
    """`settings` are what a run records of them."""

    attacks: dict[str, Attack]
    settings: dict[str, Any]

    @classmethod
    def of(
        cls, plan: Plan, tested: Sequence[Any], known: bool, transfer: Path | str | None
    ) -> Self:
        attacks = known_attacks(identify(tested, plan.view)) if known else {}
        settings: dict[str, Any] = {"known": list(attacks) or None}
        if transfer is not None:
            attacks[TRANSFER] = other = load_stored(transfer, plan.spec)
            if [each.kind for each in tested] != [other.kind]:
                raise InputError(
                    f"--transfer is a {other.kind}, and runs only beside another {other.kind}. "
                    "Give one as the attack, or leave it out."
                )
            settings[TRANSFER] = other.identify(plan.view)
        return cls(attacks, settings)

    def kept_in(self, folder: RunFolder) -> dict[str, Attack]:
        """By condition. The run gets a copy of the transferred one, for its replays."""
        home = f"{ATTACK_FOLDER}/{TRANSFER}"
        return {
            name: copied(attack, folder.path, home) if name == TRANSFER else attack
            for name, attack in self.attacks.items()
        }
