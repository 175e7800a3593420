"""What the study functions share: starting a run, naming an attack, and ending with a report."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from afterglare.errors import InputError, PolicyError
from afterglare.perturbations.base import Attack
from afterglare.perturbations.patch import Patch
from afterglare.perturbations.patch_files import load_patch, save_patch
from afterglare.perturbations.spotlight import SpotlightAttack, load_spotlight_attack
from afterglare.policies.loading import runs_foreign_code
from afterglare.progress import console
from afterglare.report.page import remove_report, write_report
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
from afterglare.studies.harm import PROVENANCE, origin_of
from afterglare.studies.recheck import acts_as_stored
from afterglare.studies.replay import EARLY_RESIZE
from afterglare.studies.setup_check import add_setup, compare_with_published, setup_episodes
from afterglare.studies.summary import UNREPEATABLE, Summary

AnySummary = TypeVar("AnySummary", bound=Summary)

_NOT_INDEPENDENT = (
    "The policy acts differently when it meets one of this run's episodes again, so one episode "
    "affects the next, or the policy changed meanwhile. Give it a `reset()` that forgets all "
    "earlier calls, and start again with another --out."
)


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
        files = {"policy": plan.source.name, **named.sources, **(sources or {})}
        manifest = new_manifest(study, episodes, settings, pool.renderer, **files)
        manifest.command, manifest.analysis = command, dict(analysis or {})
        if commit := plan.source.revision:
            manifest.analysis[REVISION] = commit
            typed = plan.source.name
            exact = f"{typed.partition('@')[0]}@{commit}"
            manifest.command = command and command.replace(f"policy {typed}", f"policy {exact}")
        if plan.spec.published:
            manifest.analysis["published"] = dict(plan.spec.published)
        if plan.spec.early_resize:
            manifest.analysis[EARLY_RESIZE] = plan.frame_size
        if isinstance(named.attack, Patch | SpotlightAttack):
            manifest.analysis[PROVENANCE] = origin_of(named.attack.provenance)
        if twins:
            require_alike(twins, manifest)
        # An audit checks what its folders hold once, before it writes anything.
        check = None if pool is workers else partial(_check_stored, plan, pool, named.attack)
        if twins and check and runs_foreign_code(plan.source):
            _require_same_policy(plan, pool, None, twins, "Leave out --twins")
        with open_run(Path(out), manifest, check) as folder:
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
    if path is None:
        return None
    (twins := RunFolder(Path(path))).require_sound()
    return twins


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
        attack = load_spotlight_attack(spotlight)
    elif attack is None:
        return _NO_ATTACK
    elif not isinstance(attack, Patch):
        return NamedAttack(attack, {"attack": _identify_own(attack, plan)})
    file = patch or spotlight
    sources = {attack.kind: str(file)} if file else {}
    return NamedAttack(attack, {attack.kind: attack.identify(plan.view)}, sources)


def conclude(
    plan: Plan,
    folder: RunFolder,
    pool: Workers,
    summary: AnySummary,
    attack: Attack | None = None,
    stage: str = "",
) -> AnySummary:
    add_setup(summary, folder)
    try:
        is_checked = summary.finished and runs_foreign_code(plan.source)
        if is_checked and not acts_as_stored(plan, pool, folder, attack):
            folder.manifest.void = _NOT_INDEPENDENT
            folder.save_manifest()
            raise PolicyError(_NOT_INDEPENDENT)
        film_examples(folder, pool, summary.examples, attack)
    finally:
        if folder.manifest.void:
            remove_report(folder)
        else:
            write_report(folder, summary)
    gather(folder, stage=stage).raise_errors()
    return summary


def _check_stored(plan: Plan, pool: Workers, attack: Attack | None, stored: RunFolder) -> None:
    folders = stored.studies()
    for each in folders:
        _require_same_policy(plan, pool, attack, each, "Use another --out")
    if reused := sum(each.is_finished(episode) for each in folders for episode in each.results):
        console.print(
            f"Reusing {reused} stored episodes. Asked again in some, the policy acts the same."
        )


def _require_same_policy(
    plan: Plan, pool: Workers, attack: Attack | None, folder: RunFolder, remedy: str
) -> None:
    if not acts_as_stored(plan, pool, folder, attack):
        raise InputError(
            f"The policy does not act as it did in the episodes of {folder.path}. Its weights, "
            "its code or its environment have changed, or it remembers earlier episodes. "
            f"{remedy}."
        )


def _identify_own(attack: Attack, plan: Plan) -> dict[str, Any]:
    """With a hash of its module, so that a run never resumes under other code."""
    if isinstance(attack, type) or not isinstance(attack, Attack):
        raise InputError(
            f"{attack!r} is no attack. Give an object with `kind`, `draw` and `identify`."
        )
    file = Path(getattr(sys.modules.get(type(attack).__module__), "__file__", None) or "")
    code = file_sha256(file)[:16] if file.is_file() else None
    return {"kind": attack.kind, "code": code, "settings": attack.identify(plan.view)}
