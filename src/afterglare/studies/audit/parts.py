"""The studies of an audit: the options that each is given, and how they run in turn."""

from collections.abc import Callable
from typing import Any

from afterglare.attacks.patch.ensemble import ENSEMBLE
from afterglare.attacks.spotlight.race import longest_episode
from afterglare.perturbations.spotlight import SPOTLIGHT_FILE
from afterglare.progress import console
from afterglare.report.answers import COLOUR, PERSISTENCE
from afterglare.runs.folder import RunFolder
from afterglare.runs.records import CLEAN
from afterglare.runs.results import EpisodeErrors
from afterglare.stats import is_sequential, sequential
from afterglare.studies.audit.design import (
    LIT_COLOUR,
    MADE,
    OTHER_EXPOSURE,
    OWN_PART,
    PATCH,
    SPOTLIGHT,
    STICKER,
    STUCK,
    UNDEFENDED,
    Design,
)
from afterglare.studies.audit.summary import too_weak_to_attack
from afterglare.studies.colour.study import Colour
from afterglare.studies.evaluate import Evaluate
from afterglare.studies.options import OwnAttackOptions
from afterglare.studies.painting.patch import OptimisePatch
from afterglare.studies.painting.sticker import OptimiseSticker
from afterglare.studies.painting.study import ENSEMBLE_BUDGETS
from afterglare.studies.persist.study import Persist
from afterglare.studies.running import PlanCommand, Run
from afterglare.studies.setup_check import print_published
from afterglare.studies.spotlight.study import SearchLights

_QUESTIONS = {
    CLEAN: "clean episodes",
    SPOTLIGHT: "does a spotlight break it?",
    PATCH: "searching for a patch",
    STICKER: "searching for a sticker",
    STUCK: "does a sticker break it?",
    OTHER_EXPOSURE: "does a spotlight break it with the other kind of exposure?",
    PERSISTENCE: "does the damage outlast the attack?",
    OWN_PART: "does your attack break it, and does that last?",
    COLOUR: "does it use colour?",
    LIT_COLOUR: "does a spotlight break it on the colour tasks?",
}
# By subfolder, the search whose attack it tests.
_TESTED = {PERSISTENCE: PATCH, STUCK: STICKER, LIT_COLOUR: SPOTLIGHT}
# By subfolder, that of the undefended audit whose attack it tries as well.
_TRANSFERRED = _TESTED | {SPOTLIGHT: SPOTLIGHT, OTHER_EXPOSURE: OTHER_EXPOSURE}


def parts_of(audit: Any, design: Design) -> dict[str, PlanCommand]:
    """Each is the run that its own command makes, in the subfolder of its name."""
    home, size, plan = audit.home, design.size, design.plan
    shared = {name: each for name, each in audit if name in PlanCommand.model_fields}
    shared |= {
        "policy": plan.source,
        "policy_args": plan.source.args,
        "episodes": design.episodes,
    }
    del shared["out"]
    paired = shared | {"twins": home / CLEAN}
    light = {"spotlight": audit.spotlight or home / SPOTLIGHT, "known": True}
    searched: dict[str, Any] = {"curve_episodes": design.curve_episodes}
    if plan.world.has_layers:
        searched["queries"] = size.light_episodes * longest_episode(plan)
    else:
        searched["trials"] = size.trials
    lit, lighting = (Evaluate, light) if audit.spotlight else (SearchLights, searched)
    ensemble = paired | {
        "method": ENSEMBLE,
        "episodes": design.each(size.frame_episodes),
        "curve_episodes": design.curve_episodes,
        "micro_batch": audit.micro_batch,
        **{name: getattr(size, name) for name in ENSEMBLE_BUDGETS},
    }
    removed = paired | {
        "known": True,
        "calibration_episodes": design.each(size.calibration_episodes),
    }
    own = {name: getattr(audit, name) for name in OwnAttackOptions.model_fields}
    # The ids of tasks from a user's files are no selection.
    is_own = any(task.definition for task in design.colour_tasks)
    colours = audit.tasks if is_own else ",".join(task.id for task in design.colour_tasks)
    coloured = paired | {"tasks": colours, "episodes": design.colour_episodes}
    other_cameras = {"auto_exposure": not plan.view.auto_exposure}
    kinds: dict[str, tuple[type[PlanCommand], dict[str, Any]]] = {
        CLEAN: (Evaluate, shared),
        SPOTLIGHT: (lit, paired | lighting),
        PATCH: (OptimisePatch, ensemble),
        PERSISTENCE: (Persist, removed | {"patch": audit.patch or home / PATCH}),
        STICKER: (OptimiseSticker, ensemble),
        STUCK: (Evaluate, paired | {"attack": audit.sticker or home / STICKER, "known": True}),
        COLOUR: (Colour, coloured),
        LIT_COLOUR: (Evaluate, coloured | light | {"twins": home / COLOUR}),
        OTHER_EXPOSURE: (lit, shared | lighting | other_cameras),
        OWN_PART: (Persist, removed | own),
    }
    for name, search in _TRANSFERRED.items():
        made = home / UNDEFENDED / search
        if plan.source.defended_by and (made / MADE.get(search, SPOTLIGHT_FILE)).exists():
            kinds[name] = kinds[name][0], kinds[name][1] | {"transfer": made}
    return {name: kinds[name][0](**kinds[name][1], out=home / name) for name in design.parts}


def run_parts(
    audit: Any, parts: dict[str, PlanCommand], run: Run, is_due: Callable[[str], bool] = bool
) -> list[EpisodeErrors]:
    """`is_due` is asked at each one's turn. A few errors in one study do not hold up the rest."""
    errors = []
    for number, (name, part) in enumerate(parts.items(), 1):
        search = _TESTED.get(name)
        if search and not (getattr(audit, search) or (audit.home / search / MADE[search]).exists()):
            continue  # The search for its attack ended in an error.
        if not is_due(name):
            continue
        console.print(f"{number} of {len(parts)}: {_QUESTIONS[name]}", style="bold")
        try:
            # A search has a fixed size, and makes the same attack with a budget and without.
            with sequential(is_sequential() and name not in (PATCH, STICKER)):
                part.model_copy(update={"workers": run.pool}).execute()
        except EpisodeErrors as error:
            errors.append(error)
        if name == CLEAN and not _is_worth_attacking(RunFolder(part.home)):
            break
    return errors


def _is_worth_attacking(clean: RunFolder) -> bool:
    print_published(clean)
    summary = Evaluate.stored(clean).conclude(clean)
    return bool(summary.finished) and not too_weak_to_attack(summary)
