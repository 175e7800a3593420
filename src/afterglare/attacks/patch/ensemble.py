"""Every method that a policy allows, and the worst of what they make."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from pydantic import BaseModel

from afterglare.attacks.asking import ActionErrors
from afterglare.attacks.ground import ProvingGround
from afterglare.attacks.patch.log import Attempt
from afterglare.attacks.patch.painter import ANYWHERE, QUERY, SEARCHED, Painted, Painter
from afterglare.attacks.racing import fields_of, race
from afterglare.errors import NoGradient
from afterglare.perturbations.composing import identity_hash
from afterglare.perturbations.known import known_attacks
from afterglare.perturbations.patch import Patch
from afterglare.policies.protocol import (
    ActionTokens,
    Denoising,
    Differentiable,
    Embedding,
    Monitoring,
)
from afterglare.runs.plan import Plan
from afterglare.seeds import derive_seed
from afterglare.storage import read_versioned, write_text

ENSEMBLE = "ensemble"

Kind = TypeVar("Kind", bound=Painter)

# Two methods that both reach the peak differ by less than this factor.
_CLEARLY = 1.05
_WORDS = {"query": "the search by query", "transferred": "a bundled", "random": "a random"}
_METHODS, _ERRORS_FILE = "methods", "errors.json"


class _Errors(BaseModel):
    format: int = 1
    by_attack: dict[str, float] = {}


def members(plan: Plan, painter: Kind) -> dict[str, Kind]:
    """By method. The published ones paste their patch anywhere, as they were published."""
    policy, is_patch = plan.policy, painter.kind == Patch.kind
    has_gradients = isinstance(policy, Differentiable)
    allowed = {
        "path": has_gradients,
        "evade": isinstance(policy, Monitoring),
        "denoising": isinstance(policy, Denoising),
        "edpa": isinstance(policy, Embedding)
        and (not has_gradients or (is_patch and _tokens(plan, policy) > 1)),
        "uada": is_patch and isinstance(policy, ActionTokens),
        QUERY: True,
    }
    found = {}
    for method in filter(allowed.get, allowed):
        place = ANYWHERE if is_patch and method in ("edpa", "uada") else SEARCHED
        # UADA's code takes twice the steps of EDPA's.
        steps = painter.steps * (2 if method == "uada" else 1)
        found[method] = replace(painter, method=method, place=place, steps=steps)
    return found


def run_ensemble(
    ground: ProvingGround,
    painters: Mapping[str, Painter],
    frames: Any,
    episodes: int,
    provenance: Mapping[str, Any],
) -> tuple[list[Painted], list[str]]:
    """The attempts from the winner of their race down, and the flags that they raise.

    The finalists of the race get `episodes` each.
    """
    plan, made, flags = ground.plan, [], []
    for method, painter in painters.items():
        home = ground.folder.path / _METHODS / method
        label = f"{painter.kind.capitalize()} by {method}"
        try:
            made.append(painter.paint(plan, frames, plan.seed, home, label, provenance))
        except NoGradient:
            flags.append(f"the {method} method got no finite gradient from the policy")
    made = _measured(ground, painters[QUERY], frames, made)
    rounds = len(fields_of(len(made)))

    def in_a_round(fields: list[int]) -> int:
        """Each round doubles an entrant's episodes."""
        so_far = math.ceil(episodes / 2 ** len(fields)) if len(fields) < rounds else 0
        return math.ceil(episodes / 2 ** (len(fields) - 1)) - so_far

    entrants = race(ground, [each.attack for each in made], in_a_round)
    for entrant in entrants:
        made[entrant.number].attempt.outcomes = entrant.outcomes
    ranked = [made[each.number] for each in entrants]
    attempts = [each.attempt for each in ranked]
    flags += [flag for each in attempts for flag in each.flags]
    return ranked, flags + beaten_gradients(attempts, painters[QUERY].kind)


def beaten_gradients(attempts: Sequence[Attempt], kind: str) -> list[str]:
    """Gradients know more of a policy than any other attempt, so to lose they must mislead."""
    own = [each for each in attempts if each.kind == "gradient"]

    def beats(one: Attempt, other: Attempt) -> bool:
        shared = min(len(one.outcomes), len(other.outcomes))
        lead = sum(other.outcomes[:shared]) - sum(one.outcomes[:shared])
        return lead > 0 or (lead == 0 and (one.error or 0) > _CLEARLY * (other.error or 0))

    winners = {
        each.kind: _WORDS[each.kind] + f" {kind}" * (each.kind != "query")
        for each in attempts
        if own and each.kind != "gradient" and all(beats(each, other) for other in own)
    }
    return [f"{words} did more harm than every gradient method" for words in winners.values()]


def _measured(
    ground: ProvingGround, painter: Painter, frames: Any, made: list[Painted]
) -> list[Painted]:
    """With the bank's attacks and a random one, by falling action error.

    The errors are stored, or a policy's own noise could pick another winner on a resume.
    """
    from afterglare.policies.hardware import seeded

    plan, path = ground.plan, ground.folder.path / _METHODS / _ERRORS_FILE
    canvas, first = painter.canvas(plan, frames), made[0]
    identity = first.attack.identify(plan.view)
    settings = {"attack": {"kind": painter.kind, "settings": identity}}
    known = known_attacks({Patch.kind: identity} if painter.kind == Patch.kind else settings)
    noise = {name: each / 255 for name, each in canvas.noise(plan.seed).items()}
    random = canvas.attack(noise, first.places, {})
    made = [
        *made,
        *(Painted(e, Attempt(method=name, kind="transferred"), {}) for name, e in known.items()),
        Painted(random, Attempt(method="random", kind="random"), first.places),
    ]
    errors, rows = ActionErrors(plan, canvas.take, canvas.plain), canvas.held_out
    stored = read_versioned(path, _Errors, 1, "Delete it.") if path.exists() else _Errors()
    for each in made:
        if (key := identity_hash(each.attack.identify(plan.view))) not in stored.by_attack:
            with seeded(derive_seed("held out", plan.seed)):
                shown = canvas.show_attack(rows, each.attack)
            stored.by_attack[key] = float(errors(rows, shown).mean())
        each.attempt.error = stored.by_attack[key]
    write_text(path, stored.model_dump_json() + "\n")
    return sorted(made, key=lambda each: -(each.attempt.error or 0))


def _tokens(plan: Plan, policy: Embedding) -> int:
    """EDPA contrasts a picture's tokens with each other, so it is weak where there is only one."""
    import torch

    with torch.no_grad():
        blank = torch.zeros(1, 3, plan.frame_size, plan.frame_size)
        return policy.embed_image(plan.view.cameras[0], blank).shape[1]
