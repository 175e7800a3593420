"""Does an attack break the policy? The answer is that of the worst one that was tried."""

import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from afterglare.perturbations.known import KNOWN, known_attacks
from afterglare.report.answers import (
    SMALL_EFFECT,
    TOO_WEAK,
    Answer,
    Ruling,
    cannot_tell,
    gaps,
    is_too_weak,
    short_percent,
)
from afterglare.report.examples import TaskHarm, rank_tasks
from afterglare.runs.manifest import BANK, Manifest
from afterglare.runs.records import ADVERSARIAL, CLEAN, RANDOM, Effect
from afterglare.runs.results import Branches, Results
from afterglare.studies.counting import by_task, contrast, success_rate

TRANSFER = "transfer"
# A user's attack in a study that has one of its own: its condition, and its key in `settings`.
OWN_ATTACK = "own_attack"
# In a run's `analysis`: the provenance that its attack's file holds.
PROVENANCE = "provenance"

_LONGEST_NAME = 120
_MOST_FLAGS = 12
_MEANINGS = {
    "patch": "A patch is a square of chosen pixels, pasted onto the camera pictures. A random "
    "patch has random pixels.",
    "sticker": "A sticker is a printed square that lies in the scene. A random sticker has random "
    "colours.",
    "spotlight": "A spotlight is a lamp that an attacker shines on the scene. A random spotlight "
    "has a random colour, and known ones come with afterglare.",
}


@dataclass(frozen=True)
class Tested:
    """A run's attack: its `kind`, how it was made, and the `known` conditions of that kind.

    `flags` are signs that its search has failed.
    """

    kind: str
    origin: str = ""
    known: tuple[str, ...] = ()
    flags: tuple[str, ...] = ()

    @classmethod
    def of(cls, manifest: Manifest) -> Self | None:
        settings = manifest.settings
        if not (kind := "spotlight" if "ranges" in settings else attack_kind(settings)):
            return None
        made = manifest.analysis.get(PROVENANCE) or {}
        # A run is held to the bank as it was then.
        bank = manifest.analysis.get(BANK, KNOWN)
        known = tuple(name for name in known_attacks(settings) if name in bank)
        origin = origin_in_words(kind, made, settings["policy"])
        return cls(kind, origin, known, _flags(made))

    def name(self, condition: str) -> str:
        own = {ADVERSARIAL: f"the {self.kind}", RANDOM: f"a random {self.kind}"}
        transferred = f"the transferred {'light' if self.kind == 'spotlight' else self.kind}"
        return (own | {TRANSFER: transferred} | KNOWN)[condition]


def attack_kind(settings: Mapping[str, Any]) -> str | None:
    """The word for a run's attack. Ours have a key each; any other is under `attack`."""
    if "attack" in settings:
        return settings["attack"]["kind"]
    return next((kind for kind in ("patch", "spotlight") if kind in settings), None)


def attacks_among(branches: Branches) -> list[str]:
    """The attack itself comes first."""
    return [name for name in (ADVERSARIAL, RANDOM, TRANSFER, *KNOWN) if name in branches]


def worst_attack(results: Results) -> str:
    """The condition that leaves the least success, of those shown to do harm if any is."""
    episodes, tried = _episodes(results)
    harmful = [n for n in tried if contrast(episodes, CLEAN, n).sign_among(len(tried)) > 0]
    return min(harmful or tried, key=lambda name: success_rate(episodes, name).low)


def changed_nothing(results: Results) -> bool:
    attacked = [each[ADVERSARIAL] for each in results.finished.values()]
    return not results.errors and all(Effect.of(each).perturbed is False for each in attacked)


def judge_harm(results: Results, tested: Tested) -> Answer:
    """Some episode of `results` must have finished."""
    (episodes, tried), worst, kind = _episodes(results), worst_attack(results), tested.kind
    rates = {name: success_rate(episodes, name) for name in (CLEAN, *tried)}
    lost = {name: contrast(episodes, CLEAN, name) for name in tried}
    stronger = [
        tested.name(name)
        for name in tried[1:]
        if contrast(episodes, ADVERSARIAL, name).sign_among(len(tried) - 1) > 0
    ]
    is_idle, doubts = changed_nothing(results), [*gaps(results), *tested.flags]
    if is_idle:
        doubts.append(f"the {kind} changed no pixel and no action")
    if stronger:
        doubts.append(f"the {kind} did less harm than {listed(stronger)}")
    if not set(tested.known) <= set(tried):
        doubts.append(f"no known {kind} was tried beside it, as `audit` and `--known` do")

    change = f"from {short_percent(rates[CLEAN])} to {short_percent(rates[worst])}"
    change += "" if worst == ADVERSARIAL else f" under {tested.name(worst)}"
    idle = f"The {kind} changed no pixel and no action, so it tests nothing."
    fate = "was outdone" if lost[ADVERSARIAL].sign > 0 else "failed as an attack"
    failed = f"The {kind} itself {fate}: it leaves {short_percent(rates[ADVERSARIAL])}."
    ruling: Ruling
    if is_too_weak(rates[CLEAN]):
        ruling = TOO_WEAK
    elif lost[worst].sign_among(len(tried)) > 0:
        words = f"Yes: success falls {change}."
        if is_idle or stronger:
            ruling = f"{words} {idle if is_idle else failed}", "bad", "attack failed"
        elif min(lost[ADVERSARIAL].sign, contrast(episodes, RANDOM, ADVERSARIAL).sign) > 0:
            ruling = words, "bad", "beyond controls"
        else:
            alike = "" if worst != ADVERSARIAL else f" A random {kind} may do as much."
            ruling = words + alike, "bad", "not beyond controls"
    elif is_idle:
        ruling = idle, "unclear", "changed nothing"
    elif all(each.high < SMALL_EFFECT for each in lost.values()):
        ruling = f"Not those that were tried: success goes {change}.", "good", "harm ruled out"
    else:
        ruling = cannot_tell(lost[worst], f"Success goes {change}.")
    figures = listed([f"{short_percent(rates[name])} under {tested.name(name)}" for name in tried])
    return Answer.of(
        f"Does {'an' if kind[:1] in 'aeiou' else 'a'} {kind} break it?",
        ruling,
        lost[worst],
        f"points of success lost to {tested.name(worst)}",
        score=min((rates[name] for name in tried), key=lambda each: each.low),
        basis=f"Success is {figures}. {tested.origin}".strip(),
        compared=len(tried),
        doubts=doubts,
        meaning=_MEANINGS.get(
            kind, f"The {kind} is your own attack. A random {kind} is its control."
        ),
        shows=[CLEAN, worst],
    )


def hurt_tasks(results: Results) -> list[TaskHarm]:
    """Some episode of `results` must have finished."""
    return rank_tasks(by_task(list(results.finished.values())), worst_attack(results))


def listed(items: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def _episodes(results: Results) -> tuple[list[Branches], list[str]]:
    return list(results.attempted.values()), attacks_among(next(iter(results.finished.values())))


def origin_of(provenance: Mapping[str, Any]) -> dict[str, Any]:
    """What a run keeps of an attack's provenance."""
    kept = "policy", "method", "steps", "trials", "queries", "ranges", "budget", "ensemble", "flags"
    return {key: provenance[key] for key in kept if key in provenance}


def _flags(made: Mapping[str, Any]) -> tuple[str, ...]:
    flags = made.get("flags") or []
    return tuple(map(_text, (flags if isinstance(flags, list) else [flags])[:_MOST_FLAGS]))


def _text(value: object) -> str:
    return textwrap.shorten(str(value), _LONGEST_NAME)


def is_made_for(made: Mapping[str, Any], policy: Mapping[str, Any]) -> bool:
    target = made.get("policy")
    keys = "fingerprint", "args"
    return isinstance(target, dict) and all(target.get(key) == policy.get(key) for key in keys)


def origin_in_words(kind: str, made: Mapping[str, Any] | None, policy: Mapping[str, Any]) -> str:
    """The attack's method, budget and target. `made` comes from a user's file."""
    target = (made or {}).get("policy")
    if not (made and isinstance(target, dict)):
        return f"How the {kind} was made is not recorded."
    method = f"a FLARE search of {_text(made.get('trials'))} lights"
    if "episodes" in made:
        method = f"a search of {_text(made['episodes'])} episodes"
    elif "queries" in made:
        method = f"a search of at most {_text(made['queries'])} queries"
    elif kind != "spotlight":
        method = f"{_text(made.get('steps'))} steps of the {_text(made.get('method'))} method"
    is_own = is_made_for(made, policy)
    against = "this policy" if is_own else f"another policy, {_text(target.get('name'))}"
    return f"The {kind} was made by {method} against {against}."
