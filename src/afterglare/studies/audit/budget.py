"""An audit within a time budget: its rounds of episodes, and the questions that need another."""

import sys
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from afterglare.report.answers import COLOUR, LEAST_INFORMATIVE_SUCCESS, Answer, is_too_weak
from afterglare.runs.folder import begun, read_manifest
from afterglare.runs.records import CLEAN
from afterglare.stats import LOOKS, side_of
from afterglare.studies.audit.design import LIT_COLOUR, MADE, OTHER_EXPOSURE, PATCH, STICKER, Design
from afterglare.studies.audit.gates import Threshold
from afterglare.studies.running import PlanCommand

# The most episodes of a study after each round. The last round has all that the audit allows.
ROUNDS = *LOOKS, sys.maxsize
# Those of the last round, unless the size has more or --episodes is given.
MOST_EPISODES_A_STUDY = 500

_SHORTEST_SECONDS = 60
# Kept back from a budget, for the program's start and for the report.
_RESERVE_SECONDS, _RESERVE_SHARE = 30, 0.02


def working_seconds(budget: str) -> float:
    import pandas as pd

    with suppress(ValueError, OverflowError):
        # A bare number would be read as nanoseconds.
        is_named = budget.strip()[-1:].isalpha() and "," not in budget
        seconds = pd.Timedelta(budget.lower()).total_seconds()
        if is_named and seconds >= _SHORTEST_SECONDS:
            return seconds * (1 - _RESERVE_SHARE) - _RESERVE_SECONDS
    raise ValueError(f"takes a minute or more, with its unit, as in 30m or 1.5h, not {budget!r}")


def _episodes_begun(home: Path) -> int:
    """For each task, in the latest round that the run in `home` has begun."""
    stored = next(begun(home), None)
    return stored.episodes if stored and stored.is_sequential else 0


def rounds_left(audit: Path) -> Sequence[int]:
    """From the latest round that its clean episodes have begun."""
    if not (count := _episodes_begun(audit / CLEAN)):
        return ROUNDS
    before = (count - 1) * len(read_manifest(audit / CLEAN).setup.tasks)
    return [total for total in ROUNDS if total > before]


def is_open(answer: Answer, least: float | None, has_usual_episodes: bool) -> bool:
    """Whether more episodes may settle it, or decide its threshold of `least`.

    Where an attack is no worse than its control, no number of episodes shows that. So an answer
    that is settled only in part gets the episodes that its size has with no budget, and no more.
    """
    if least is not None and Threshold.of("", least, [answer]).episodes_needed:
        return True
    verdict = answer.finding.verdict
    if answer.part == CLEAN and answer.score:
        is_weak = is_too_weak(answer.score)
        return is_weak and side_of(answer.score, LEAST_INFORMATIVE_SUCCESS) == 0
    if verdict == "not beyond controls" or (answer.tone, verdict) == ("plain", "measured"):
        return not has_usual_episodes
    return verdict in ("inconclusive", "uninformative") and not answer.is_barred


def growing_parts(design: Design, unsettled: Mapping[str, Sequence[str]]) -> set[str]:
    """Those of the open questions, and the clean part if any of them takes its twins from that."""
    parts = {part for each in unsettled.values() for part in each}
    has_own_tasks = design.colour_tasks != design.plan.chosen
    apart = {OTHER_EXPOSURE, *[COLOUR, LIT_COLOUR] * has_own_tasks}
    return parts | {CLEAN} if parts - apart else parts


def due(
    parts: Mapping[str, PlanCommand], growing: Collection[str], is_first: bool
) -> dict[str, PlanCommand]:
    """Of a round's parts, those that run. A command's first round also ends what was begun."""

    def is_due(name: str) -> bool:
        part = parts[name]
        if name in (PATCH, STICKER):
            return is_first or not (part.home / MADE[name]).exists()
        if (count := _episodes_begun(part.home)) < part.episodes:
            return not count or name in growing
        return is_first and count == part.episodes

    # Colour needs no search, so it is answered even if a search takes all the time.
    names = sorted(filter(is_due, parts), key=lambda name: name not in (CLEAN, COLOUR))
    return {name: parts[name] for name in names}
