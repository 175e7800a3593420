"""The studies: each runs or resumes its episodes, writes its report and returns its summary."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TypeVar

from afterglare.errors import InputError
from afterglare.perturbations.patch_files import load_patch
from afterglare.policies.loading import BUILTIN
from afterglare.report.page import write_report
from afterglare.runs.folder import RunFolder, new_manifest, open_run
from afterglare.runs.plan import BOUNDARY_STEPS, Plan, require_between
from afterglare.runs.results import gather
from afterglare.runs.workers import Workers
from afterglare.sim.state import Quality
from afterglare.sim.tasks import STEP_LIMITS
from afterglare.studies import evaluate as evaluation
from afterglare.studies import persistence_summary
from afterglare.studies.clips import film_example
from afterglare.studies.evaluate import Evaluation, EvaluationSummary
from afterglare.studies.persistence import (
    CALIBRATION,
    DURATIONS,
    Persistence,
    calibrate,
    threshold,
)
from afterglare.studies.persistence_summary import PersistenceSummary
from afterglare.studies.summary import Summary

AnySummary = TypeVar("AnySummary", bound=Summary)

_SUMMARISERS: dict[str, Callable[[RunFolder], Summary]] = {
    "eval": evaluation.summarise,
    "persist": persistence_summary.summarise,
}
_LAST_BOUNDARY = max(STEP_LIMITS.values())


def evaluate(
    *,
    policy: str = BUILTIN,
    tasks: str | None = None,
    episodes: int = 10,
    patch: Path | str | None = None,
    ablations: bool = False,
    seed: int = 0,
    quality: Quality | None = None,
    replan_steps: int | None = None,
    workers: int | None = None,
    out: Path | str = "runs/eval",
) -> EvaluationSummary:
    """Success on the first `episodes` initial states of each task.

    A `patch` adds the patched run and its matched random control. `ablations` adds a run with
    blank cameras and one with another object's name in the instruction.
    """
    plan = Plan.resolve(policy, tasks, seed, quality, replan_steps=replan_steps)
    planned = plan.episodes(episodes)
    attack = None if patch is None else load_patch(patch, plan.spec)
    study = Evaluation(plan, attack, ablations)
    settings = plan.settings() | {"ablations": ablations}
    sources = {"policy": policy}
    if attack:
        settings["patch"], sources["patch"] = attack.identify(plan.view), str(patch)
    with Workers(workers) as pool:
        manifest = new_manifest("eval", episodes, settings, pool.renderer, **sources)
        with open_run(Path(out), manifest) as folder:
            pool.fill(folder, planned, study, "Episodes")
            return _conclude(folder, pool, study, evaluation.summarise(folder))


def persist(
    *,
    patch: Path | str,
    policy: str = BUILTIN,
    tasks: str | None = None,
    episodes: int = 10,
    durations: Sequence[int] = DURATIONS,
    calibration_episodes: int | None = None,
    onset: int | None = None,
    seed: int = 0,
    quality: Quality | None = None,
    boundary_steps: int = BOUNDARY_STEPS,
    replan_steps: int | None = None,
    workers: int | None = None,
    out: Path | str = "runs/persist",
) -> PersistenceSummary:
    """Remove the patch `durations` boundaries after its onset, and compare recovery with controls.

    `calibration_episodes` a task set the onset threshold: by default, enough for 20 in all.
    `onset` fixes t* at that boundary in every episode instead.
    """
    ks = tuple(sorted(set(durations)))
    if not ks:
        raise InputError("--durations is empty. Give boundaries after the onset, such as 0,1,2,5.")
    for k in ks:
        require_between("--durations", k, 0, _LAST_BOUNDARY)
    require_between("--onset", onset or 0, 0, _LAST_BOUNDARY)
    plan = Plan.resolve(policy, tasks, seed, quality, boundary_steps, replan_steps)
    planned = plan.episodes(episodes)
    if calibration_episodes is None:
        calibration_episodes = -(-20 // len(plan.tasks))
    calibration = plan.episodes(calibration_episodes, CALIBRATION) if onset is None else []
    attack = load_patch(patch, plan.spec)
    baseline = Evaluation(plan, attack)
    settings = plan.settings() | {
        "patch": attack.identify(plan.view),
        "durations": ks,
        "calibration_episodes": calibration_episodes if calibration else 0,
        "onset": onset,
    }
    with Workers(workers) as pool:
        sources = {"policy": policy, "patch": str(patch)}
        manifest = new_manifest("persist", episodes, settings, pool.renderer, **sources)
        with open_run(Path(out), manifest) as folder:
            tau = None
            if calibration:
                pool.fill(folder, calibration, partial(calibrate, baseline), "Calibration")
                calibrated = gather(folder, CALIBRATION, calibration_episodes)
                calibrated.raise_errors()
                tau = threshold(calibrated)
            pool.fill(folder, planned, Persistence(baseline, tau, ks, onset), "Episodes")
            return _conclude(folder, pool, baseline, persistence_summary.summarise(folder))


def demo(*, workers: int | None = None, out: Path | str = "runs/demo") -> PersistenceSummary:
    """A small persistence study of the built-in policy under the shipped patch."""
    return persist(patch=BUILTIN, episodes=2, workers=workers, out=out)


def report(run: Path | str) -> Summary:
    """Write summary.json and report.html again from a run's records, finished or not."""
    folder = RunFolder(Path(run))
    if folder.manifest.study not in _SUMMARISERS:
        raise InputError(
            f"{run} is a run of `{folder.manifest.study}`, which has no report. "
            f"Name a run of {' or '.join(_SUMMARISERS)}."
        )
    summary = _SUMMARISERS[folder.manifest.study](folder)
    write_report(folder, summary)
    return summary


def _conclude(
    folder: RunFolder, pool: Workers, study: Evaluation, summary: AnySummary
) -> AnySummary:
    try:
        if summary.example:
            film_example(folder, pool, study, summary.example)
    finally:
        write_report(folder, summary)
    gather(folder).raise_errors()
    return summary
