"""What the study functions share: starting a run, naming an attack, and ending with a report."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from afterglare.errors import InputError
from afterglare.perturbations.base import Attack
from afterglare.perturbations.patch_files import load_patch
from afterglare.perturbations.spotlight import SpotlightAttack, load_spotlight
from afterglare.progress import console
from afterglare.report.page import write_report
from afterglare.runs.folder import RunFolder, new_manifest, open_run
from afterglare.runs.plan import Plan
from afterglare.runs.results import collect_results, gather
from afterglare.runs.workers import Where, Workers
from afterglare.studies.clips import film_example
from afterglare.studies.evaluate import Evaluation
from afterglare.studies.setup_check import add_setup, compare_with_published, setup_episodes
from afterglare.studies.summary import UNREPEATABLE, Summary

AnySummary = TypeVar("AnySummary", bound=Summary)


@contextmanager
def start_run(
    plan: Plan,
    study: str,
    episodes: int,
    settings: dict[str, Any],
    workers: Where,
    out: Path | str,
    *,
    sources: Mapping[str, str] | None = None,
    analysis: Mapping[str, Any] | None = None,
    scenes: int = 1,
    check_setup: bool = True,
) -> Iterator[tuple[RunFolder, Workers]]:
    """Open the folder and the workers, and say at once what is wrong with the set-up."""
    with Workers(workers, scenes, plan) as pool:
        named = {"policy": plan.source.label, **(sources or {})}
        manifest = new_manifest(study, episodes, plan.settings() | settings, pool.renderer, **named)
        manifest.analysis = dict(analysis or {})
        if plan.spec.published:
            manifest.analysis["published"] = dict(plan.spec.published)
        with open_run(Path(out), manifest) as folder:
            if not plan.spec.repeatable:
                console.print(UNREPEATABLE, style="bold")
            if check_setup and (planned := setup_episodes(plan, episodes)):
                pool.fill(folder, planned, Evaluation(plan), "Checking the set-up")
                collect_results(folder, planned).raise_errors()
                for row in compare_with_published(folder):
                    console.print(row.sentence(), style="bold red" if row.disagrees else None)
            yield folder, pool


def load_attack(
    plan: Plan, patch: Path | str | None, spotlight: Path | str | None
) -> tuple[Attack | None, dict[str, Any], dict[str, str]]:
    """The attack that was named, if any, and what it adds to the run's settings and sources."""
    attack: Attack
    if patch is not None and spotlight is not None:
        raise InputError("A run takes one attack. Give --patch or --spotlight, not both.")
    if patch is not None:
        attack, source = load_patch(patch, plan.spec), patch
    elif spotlight is not None:
        attack, source = SpotlightAttack(load_spotlight(spotlight)), spotlight
    else:
        return None, {}, {}
    return attack, {attack.kind: attack.identify(plan.view)}, {attack.kind: str(source)}


def conclude(
    folder: RunFolder, pool: Workers, study: Evaluation, summary: AnySummary, stage: str = ""
) -> AnySummary:
    add_setup(summary, folder)
    try:
        if summary.example:
            film_example(folder, pool, study, summary.example)
    finally:
        write_report(folder, summary)
    gather(folder, stage=stage).raise_errors()
    return summary
