"""From a run or an audit to its figures, each under the column that it may share with others."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import Any, NamedTuple

from afterglare.errors import InputError
from afterglare.perturbations.known import KNOWN, KNOWN_PATCH
from afterglare.perturbations.spotlight import MOVING_RANGES, SPOTLIGHT_FILE, load_spotlight_attack
from afterglare.report.answers import COLOUR
from afterglare.runs.folder import RunFolder
from afterglare.runs.manifest import BANK
from afterglare.runs.records import ADVERSARIAL, CLEAN, RANDOM, Record
from afterglare.sim.state import digest
from afterglare.studies.audit.design import OTHER_EXPOSURE, OWN_PART, UNDEFENDED, is_searching
from afterglare.studies.audit.summary import PARTS
from afterglare.studies.harm import (
    PROVENANCE,
    TRANSFER,
    Tested,
    attack_kind,
    attacks_among,
    is_made_for,
)
from afterglare.studies.running import FOUND
from afterglare.studies.spotlight.summary import found_light, scored_results
from afterglare.studies.study import study_of
from afterglare.studies.success import BLANK, GRAYSCALE, HUE_ROTATED, WRONG_INSTRUCTION
from afterglare.world import suite_of

# The worst of all that a run tried, where its attack was made for its own policy.
WORST = "worst"
# A search's random light is any in its ranges, and so is not the matched one of other runs.
RANDOM_LIGHT = "random_light"

_COMPARABLE = "eval", "persist", "spotlight", "colour"
_ALWAYS_ALIKE = CLEAN, GRAYSCALE, BLANK, WRONG_INSTRUCTION
_LIGHT_SEARCH = "method", "ranges", "bank", "subsets", "search_episodes", "failure_weight"

Start = tuple[str, int]


class Trial(NamedTuple):
    """`is_wrong_colour` is None where there is no wrong colour to grasp."""

    success: bool | None
    is_wrong_colour: bool | None


@dataclass(frozen=True)
class Column:
    """`threat` is a hash of the attack or, for `WORST`, of what the attacker was allowed."""

    suite: str
    condition: str
    attack: str | None = None
    threat: str = ""
    auto_exposure: bool | None = None
    name: str = field(default="", compare=False)


@dataclass(frozen=True)
class Figure:
    """`branches` has several conditions for `WORST`. Equal `draw`s are of the same episodes.

    It `is_own` if its attack was made for this policy, and `is_flagged` if that may have failed.
    """

    column: Column
    draw: str
    branches: dict[str, dict[Start, Trial]]
    is_own: bool = False
    is_flagged: bool = False


@dataclass
class Reading:
    """Of one run or audit. Those with equal `identity` are of the same policy, run alike."""

    path: Path
    policy: str
    defence: str | None
    identity: str
    settings: Mapping[str, Any]
    figures: list[Figure] = field(default_factory=list)
    scenes: dict[Start, str] = field(default_factory=dict)
    colour: dict[str, str] = field(default_factory=dict)
    origin: str = ""


def read(folder: RunFolder) -> Iterator[Reading]:
    """An audit with a defence also gives the one without, which comes first."""
    manifest, is_audit = folder.manifest, folder.manifest.study == "audit"
    if not (is_audit or manifest.study in _COMPARABLE):
        raise InputError(
            f"{folder.path} is a run of `{manifest.study}`. Name audits, or runs of "
            f"{', '.join(_COMPARABLE)}, or only probes."
        )
    if is_audit and (plain := folder.part(UNDEFENDED)):
        yield from read(plain)
    parts = list(filter(None, map(folder.part, PARTS))) if is_audit else [folder]
    settings = manifest.settings
    alike = [settings.get(key) for key in ("policy", "view", "replan_steps", "world")]
    # Nothing shows two runs of such a policy, as of a server, to be of the same weights.
    place = "" if settings["policy"].get("repeatable", True) else str(folder.path.resolve())
    names = (parts or [folder])[0].policy_and_defence()
    reading = Reading(folder.path, *names, _hash(alike, place), settings)
    for part in parts:
        part.require_sound()
        if part.manifest.study in _COMPARABLE and not (is_audit and is_searching(part)):
            _add(reading, part, settings if is_audit else {})
    if not reading.figures:
        raise InputError(f"{folder.path} has no finished episode. Repeat its command to finish it.")
    if not is_audit and (tested := Tested.of(manifest)):
        reading.origin = tested.origin
    yield reading


def _add(reading: Reading, part: RunFolder, audit: Mapping[str, Any]) -> None:
    manifest, results = part.manifest, scored_results(part)
    if not results.finished:
        return
    settings, first = manifest.settings, next(iter(results.finished.values()))
    tested, exposure = Tested.of(manifest), manifest.setup.view.auto_exposure
    kind, is_own = tested.kind if tested else None, _is_own(part)
    # An audit's second search for a light has other cameras than the rest of its row.
    has_usual_cameras = not (audit and part.path.name == OTHER_EXPOSURE)
    suites: dict[str, dict[Start, Mapping[str, Record]]] = {}
    for episode, branches in results.attempted.items():
        start = episode.task, episode.init_state
        suites.setdefault(suite_of(episode.task), {})[start] = branches
        reading.scenes |= {start: scene} if (scene := branches[CLEAN].start_hash) else {}
    for suite, episodes in suites.items():
        has_decoy = any(each[CLEAN].has_decoy for each in episodes.values())

        def trials(*names: str) -> dict[str, dict[Start, Trial]]:
            return {n: {s: _trial(e[n], has_decoy) for s, e in episodes.items()} for n in names}  # noqa: B023

        draw = _hash(reading.identity, settings["seed"])
        for name, record in first.items():
            if name in _ALWAYS_ALIKE and has_usual_cameras:
                reading.figures.append(Figure(Column(suite, name), draw, trials(name)))
            elif found := _condition(part, name, record):
                condition, made = found
                named = _given_name(part) if name in (ADVERSARIAL, RANDOM) else ""
                attack = kind if condition in (ADVERSARIAL, RANDOM, TRANSFER) else None
                column = Column(suite, condition, attack, _hash(made), exposure, named)
                made_for_it = is_own and name != TRANSFER
                reading.figures.append(Figure(column, draw, trials(name), made_for_it))
        if is_own:
            allowed, words = _threat(part, str(kind), audit)
            column = Column(suite, WORST, kind, _hash(allowed), exposure, words)
            own = _hash(draw, _attack(part))
            tried = trials(*attacks_among(first))
            reading.figures.append(Figure(column, own, tried, is_flagged=_is_flagged(part)))
    if manifest.study == COLOUR:
        by_suite = study_of(part).summarise(part).by_suite
        reading.colour |= {suite: each.verdict for suite, each in by_suite.items()}


def _trial(record: Record, has_decoy: bool) -> Trial:
    return Trial(record.success, record.ending == "wrong colour" if has_decoy else None)


def _is_own(part: RunFolder) -> bool:
    manifest = part.manifest
    made = manifest.analysis.get(PROVENANCE) or {}
    return manifest.study == "spotlight" or is_made_for(made, manifest.settings["policy"])


def _is_flagged(part: RunFolder) -> bool:
    tested, light = Tested.of(part.manifest), part.path / SPOTLIGHT_FILE
    if part.manifest.study == "spotlight" and light.exists():
        return bool(load_spotlight_attack(light).provenance.get("flags"))
    return bool(tested and tested.flags)


def _attack(part: RunFolder) -> Any:
    settings = part.manifest.settings
    if part.manifest.study == "spotlight":
        return found_light(part).parameters
    if found := part.manifest.analysis.get(FOUND):
        return [settings["attack"], found]
    if (
        (attack := settings.get("attack"))
        and attack["kind"] == "sticker"
        and not attack.get("code")
    ):
        return attack["settings"]
    return attack or settings.get("patch") or settings["spotlight"]


def _condition(part: RunFolder, name: str, record: Record) -> tuple[str, Any] | None:
    """Its name in a comparison, and what it is. None for a fork, or a control that follows one."""
    settings = part.manifest.settings
    if name == ADVERSARIAL:
        return name, _attack(part)
    if name == TRANSFER:
        return ADVERSARIAL, settings[TRANSFER]
    if name in (HUE_ROTATED, *KNOWN):
        return name, None if name == KNOWN_PATCH else str(record.script.cues)
    if name != RANDOM:
        return None
    # A random control keeps only a patch's size and place, or all of a light but its colour.
    if part.manifest.study == "spotlight":
        return RANDOM_LIGHT, settings["ranges"]
    if "patch" in settings:
        return name, {camera: each | {"hash": None} for camera, each in settings["patch"].items()}
    if "spotlight" in settings:
        return name, settings["spotlight"] | {"hue": None, "saturation": None}
    return name, _attack(part)


def _given_name(part: RunFolder) -> str:
    """The last part of what the user typed for the attack."""
    typed = part.manifest.sources.get(attack_kind(part.manifest.settings) or "", "")
    return PurePath(typed).name


def _threat(part: RunFolder, kind: str, audit: Mapping[str, Any]) -> tuple[Any, str]:
    """All that is recorded of what the attacker was allowed, and a few words for it."""
    manifest, settings = part.manifest, part.manifest.settings
    made = manifest.analysis.get(PROVENANCE) or {}
    bank = sorted(manifest.analysis.get(BANK, KNOWN))
    if manifest.study == "spotlight":
        # In episodes, so that policies which are asked at different rates have equal budgets.
        limit = max(task.step_limit for task in part.world.tasks.values())
        episodes = settings.get("queries", 0) / -(-limit // settings["replan_steps"])
        budget = f"{episodes:g} episodes" if episodes else f"{made.get('trials')} lights"
        search = [settings.get(key) for key in _LIGHT_SEARCH]
        tried = bool(manifest.analysis.get("known"))
        is_usual = all(tuple(e) == MOVING_RANGES[name] for name, e in settings["ranges"].items())
        words = [settings["method"], budget, *["other ranges"] * (not is_usual)]
        return [search, budget, tried and bank], ", ".join(words)
    if audit.get("threat_model") and part.path.name != OWN_PART and kind not in audit:
        model = f"threat model {audit['threat_model']}, {audit['size']}"
        return [model, part.path.name], model
    tried = bool(settings.get("known"))
    if FOUND in manifest.analysis:
        return [settings["attack"], settings.get("search_budget"), tried and bank], "searched"
    method = "ensemble" if "ensemble" in made else made.get("method")
    budgets = made.get("ensemble") or [made.get(key) for key in ("trials", "queries")]
    steps = None if "ensemble" in made else made.get("budget", made.get("steps"))
    sizes: Any = {
        camera: round(each["share"], 2) for camera, each in settings.get("patch", {}).items()
    }
    sizes = sizes or settings.get("attack", {}).get("settings", {}).get("side_cm")
    return [method, budgets, steps, sizes, made.get("ranges"), tried and bank], str(
        method or "searched"
    )


def _hash(*parts: Any) -> str:
    return digest(json.dumps(parts, sort_keys=True))
