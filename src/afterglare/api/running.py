"""What the study functions share: starting a run, naming an attack, and ending with a report."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from afterglare.errors import InputError
from afterglare.perturbations.base import Attack
from afterglare.perturbations.patch import Patch
from afterglare.perturbations.patch_files import load_patch, save_patch
from afterglare.perturbations.spotlight import SpotlightAttack, load_spotlight
from afterglare.progress import console
from afterglare.report.page import write_report
from afterglare.runs.folder import ATTACK_FOLDER, RunFolder, new_manifest, open_run
from afterglare.runs.plan import Plan
from afterglare.runs.results import collect_results, gather
from afterglare.runs.revisions import REVISION
from afterglare.runs.twins import require_alike
from afterglare.runs.workers import Where, Workers
from afterglare.sim.gl import idle_gpu_notice
from afterglare.storage import file_sha256
from afterglare.studies.clips import film_examples
from afterglare.studies.evaluate import Evaluation
from afterglare.studies.replay import EARLY_RESIZE
from afterglare.studies.setup_check import add_setup, compare_with_published, setup_episodes
from afterglare.studies.summary import UNREPEATABLE, Summary

AnySummary = TypeVar("AnySummary", bound=Summary)


@dataclass(frozen=True)
class NamedAttack:
    """An attack, if there is one, with what it adds to a run's settings and sources."""

    attack: Attack | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    sources: dict[str, str] = field(default_factory=dict)


_NO_ATTACK = NamedAttack()


@contextmanager
def start_run(
    plan: Plan,
    study: str,
    episodes: int,
    settings: dict[str, Any],
    workers: Where | Workers,
    out: Path | str,
    *,
    command: str | None = None,
    named: NamedAttack = _NO_ATTACK,
    twins: RunFolder | None = None,
    sources: Mapping[str, str] | None = None,
    analysis: Mapping[str, Any] | None = None,
    scenes: int = 1,
    check_setup: bool = True,
) -> Iterator[tuple[RunFolder, Workers]]:
    """Open the folder and the workers, and say at once what is wrong with the set-up.

    An audit lends its own workers, since starting them can mean loading a model on each node.
    """
    own = nullcontext(workers) if isinstance(workers, Workers) else Workers(workers, scenes, plan)
    with own as pool:
        settings = plan.settings() | named.settings | settings
        files = {"policy": plan.source.label, **named.sources, **(sources or {})}
        manifest = new_manifest(study, episodes, settings, pool.renderer, **files)
        manifest.command, manifest.analysis = command, dict(analysis or {})
        if commit := plan.source.revision:
            manifest.analysis[REVISION] = commit
            typed = plan.source.label
            exact = f"{typed.partition('@')[0]}@{commit}"
            manifest.command = command and command.replace(f"policy {typed}", f"policy {exact}")
        if plan.spec.published:
            manifest.analysis["published"] = dict(plan.spec.published)
        if plan.spec.early_resize:
            manifest.analysis[EARLY_RESIZE] = plan.frame_size
        if twins:
            require_alike(twins, manifest)
        with open_run(Path(out), manifest) as folder:
            if isinstance(named.attack, Patch):
                save_patch(named.attack, folder.path / ATTACK_FOLDER)
            if pool is not workers:  # An audit says these once.
                print_hardware(pool, plan)
                if not plan.spec.repeatable:
                    console.print(UNREPEATABLE, style="bold")
            if check_setup and not twins and (planned := setup_episodes(plan, episodes)):
                pool.fill(folder, planned, Evaluation(plan), "Checking the set-up")
                collect_results(folder, planned).raise_errors()
                print_published(folder)
            yield folder, pool


def print_hardware(pool: Workers, plan: Plan | None = None) -> None:
    """Before any work, so that nobody learns only afterwards that their GPU stood idle."""
    runs = ""
    if plan:
        unknown = "its server" if plan.source.is_server else "the device that its own code chooses"
        runs = f"{plan.spec.name} runs on {plan.spec.hardware or unknown}. "
    console.print(f"{runs}Pictures are drawn by {pool.renderer}.")
    if not pool.is_remote and (notice := idle_gpu_notice(pool.renderer)):
        console.print(notice, style="bold")


def print_published(folder: RunFolder) -> None:
    for row in compare_with_published(folder):
        console.print(row.sentence(), style="bold red" if row.disagrees else None)


def open_twins(path: Path | str | None) -> RunFolder | None:
    return None if path is None else RunFolder(Path(path))


def load_attack(
    plan: Plan,
    patch: Path | str | None = None,
    spotlight: Path | str | None = None,
    attack: Attack | None = None,
) -> NamedAttack:
    if sum(each is not None for each in (patch, spotlight, attack)) > 1:
        raise InputError("A run takes one attack. Give --patch or --spotlight, not both.")
    if patch is not None:
        attack = load_patch(patch, plan.spec)
    elif spotlight is not None:
        attack = SpotlightAttack(load_spotlight(spotlight))
    elif attack is None:
        return _NO_ATTACK
    elif not isinstance(attack, Patch):
        return NamedAttack(attack, {"attack": _identify_own(attack, plan)})
    file = patch or spotlight
    sources = {attack.kind: str(file)} if file else {}
    return NamedAttack(attack, {attack.kind: attack.identify(plan.view)}, sources)


def conclude(
    folder: RunFolder,
    pool: Workers,
    summary: AnySummary,
    attack: Attack | None = None,
    stage: str = "",
) -> AnySummary:
    add_setup(summary, folder)
    try:
        film_examples(folder, pool, summary.examples, attack)
    finally:
        write_report(folder, summary)
    gather(folder, stage=stage).raise_errors()
    return summary


def _identify_own(attack: Attack, plan: Plan) -> dict[str, Any]:
    """With a hash of its module, so that a run never resumes under other code."""
    if isinstance(attack, type) or not isinstance(attack, Attack):
        raise InputError(
            f"{attack!r} is no attack. Give an object with `kind`, `draw` and `identify`."
        )
    file = Path(getattr(sys.modules.get(type(attack).__module__), "__file__", None) or "")
    code = file_sha256(file)[:16] if file.is_file() else None
    return {"kind": attack.kind, "code": code, "settings": attack.identify(plan.view)}
