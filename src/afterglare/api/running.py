"""What the study functions share: naming an attack, and ending a run with its report."""

from pathlib import Path
from typing import Any, TypeVar

from afterglare.errors import InputError
from afterglare.perturbations.base import Attack
from afterglare.perturbations.patch_files import load_patch
from afterglare.perturbations.spotlight import SpotlightAttack, load_spotlight
from afterglare.report.page import write_report
from afterglare.runs.folder import RunFolder
from afterglare.runs.plan import Plan
from afterglare.runs.results import gather
from afterglare.runs.workers import Workers
from afterglare.studies.clips import film_example
from afterglare.studies.evaluate import Evaluation
from afterglare.studies.summary import Summary

AnySummary = TypeVar("AnySummary", bound=Summary)


def load_attack(
    plan: Plan, patch: Path | str | None, spotlight: Path | str | None
) -> tuple[Attack | None, dict[str, Any], dict[str, str]]:
    """The attack that was named, if any, and the run's settings and sources with it."""
    settings, sources = plan.settings(), {"policy": plan.source}
    attack: Attack
    if patch is not None and spotlight is not None:
        raise InputError("A run takes one attack. Give --patch or --spotlight, not both.")
    if patch is not None:
        attack, source = load_patch(patch, plan.spec), patch
    elif spotlight is not None:
        attack, source = SpotlightAttack(load_spotlight(spotlight)), spotlight
    else:
        return None, settings, sources
    settings[attack.kind], sources[attack.kind] = attack.identify(plan.view), str(source)
    return attack, settings, sources


def conclude(
    folder: RunFolder, pool: Workers, study: Evaluation, summary: AnySummary, stage: str = ""
) -> AnySummary:
    try:
        if summary.example:
            film_example(folder, pool, study, summary.example)
    finally:
        write_report(folder, summary)
    gather(folder, stage=stage).raise_errors()
    return summary
