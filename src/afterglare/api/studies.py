"""The studies: each runs or resumes its episodes, writes its report and returns its summary."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from afterglare.api.commands import command_line
from afterglare.api.running import conclude, load_attack, open_twins, start_run
from afterglare.errors import InputError
from afterglare.perturbations.base import Attack
from afterglare.perturbations.colour import Grayscale
from afterglare.perturbations.known import known_attacks
from afterglare.policies.loading import BUILTIN
from afterglare.policies.source import PolicySource
from afterglare.rollout import BOUNDARY_STEPS
from afterglare.runs.plan import Plan, require_between
from afterglare.runs.results import gather
from afterglare.runs.revisions import pinned
from afterglare.runs.twins import with_twins
from afterglare.runs.workers import Where
from afterglare.sim.state import Quality
from afterglare.sim.tasks import STEP_LIMITS
from afterglare.studies import colour as colour_study
from afterglare.studies import evaluate as evaluation
from afterglare.studies import persistence_summary
from afterglare.studies.colour import ColourSummary
from afterglare.studies.evaluate import Evaluation, EvaluationSummary
from afterglare.studies.persistence import (
    CALIBRATION,
    DURATIONS,
    Persistence,
    calibrate,
    threshold,
)
from afterglare.studies.persistence_summary import PersistenceSummary
from afterglare.studies.summary import GRAYSCALE

_LAST_BOUNDARY = max(STEP_LIMITS.values())


def evaluate(
    *,
    policy: str | PolicySource = BUILTIN,
    tasks: str | None = None,
    episodes: int = 10,
    patch: Path | str | None = None,
    spotlight: Path | str | None = None,
    attack: Attack | None = None,
    known: bool = False,
    grayscale: bool = False,
    ablations: bool = False,
    seed: int = 0,
    quality: Quality | None = None,
    auto_exposure: bool | None = None,
    replan_steps: int | None = None,
    twins: Path | str | None = None,
    workers: Where = None,
    out: Path | str = "runs/eval",
) -> EvaluationSummary:
    """Success on the first `episodes` initial states of each task.

    A `patch`, a `spotlight` or your own `attack` adds the attacked run and its matched random
    control. `grayscale` adds a run in grayscale. `ablations` adds one with blank cameras and one
    with another object's name in the instruction. `known` adds the known attacks of the same kind,
    without which no harm is ruled out. `twins` is a run to take clean episodes from.
    """
    command, clean = command_line("eval", evaluate, locals()), open_twins(twins)
    source = pinned(policy, out, twins)
    plan = Plan.resolve(
        source, tasks, seed, quality, replan_steps=replan_steps, auto_exposure=auto_exposure
    )
    planned = plan.episodes(episodes)
    named = load_attack(plan, patch, spotlight, attack)
    others = known_attacks(named.settings) if known else {}
    fixed = {GRAYSCALE: Grayscale()} if grayscale else {}
    study = Evaluation(plan, named.attack, ablations, fixed, others)
    with start_run(
        plan,
        "eval",
        episodes,
        {"ablations": ablations, "grayscale": grayscale, "known": list(others) or None},
        workers,
        out,
        command=command,
        named=named,
        twins=clean,
        # A plain evaluation is itself the check.
        check_setup=bool(named.attack or ablations or grayscale),
    ) as (folder, pool):
        pool.fill(folder, planned, with_twins(study, planned, clean), "Episodes")
        return conclude(plan, folder, pool, evaluation.summarise(folder), named.attack)


def persist(
    *,
    patch: Path | str | None = None,
    spotlight: Path | str | None = None,
    attack: Attack | None = None,
    policy: str | PolicySource = BUILTIN,
    tasks: str | None = None,
    episodes: int = 10,
    known: bool = False,
    removal: int | None = None,
    durations: Sequence[int] = DURATIONS,
    calibration_episodes: int | None = None,
    onset: int | None = None,
    mechanisms: bool = False,
    share: float = 0.5,
    seed: int = 0,
    quality: Quality | None = None,
    auto_exposure: bool | None = None,
    boundary_steps: int = BOUNDARY_STEPS,
    replan_steps: int | None = None,
    twins: Path | str | None = None,
    workers: Where = None,
    out: Path | str = "runs/persist",
) -> PersistenceSummary:
    """Remove the attack in mid-episode, and compare success with that of controls.

    The answer removes it once the clean run has grasped, or at the boundary `removal`. The paper's
    table removes it `durations` boundaries after its onset. `known` is as in `evaluate`.
    `calibration_episodes` a task set the onset threshold: by default, enough for 20 in all.
    `onset` fixes t* at that boundary in every episode instead. `mechanisms` gives each failed
    recovery more time, and the clean branch's arm. `share` is of the reaction budget.
    """
    command, clean = command_line("persist", persist, locals()), open_twins(twins)
    if patch is None and spotlight is None and attack is None:
        raise InputError("There is no attack to remove. Give --patch or --spotlight.")
    ks = tuple(sorted(set(durations)))
    if not ks:
        raise InputError("--durations is empty. Give boundaries after the onset, such as 0,1,2,5.")
    for k in ks:
        require_between("--durations", k, 0, _LAST_BOUNDARY)
    require_between("--share, of episodes,", share, 0.01, 1)
    require_between("--onset", onset or 0, 0, _LAST_BOUNDARY)
    require_between("--removal", 1 if removal is None else removal, 1, _LAST_BOUNDARY)
    source = pinned(policy, out, twins)
    plan = Plan.resolve(source, tasks, seed, quality, boundary_steps, replan_steps, auto_exposure)
    plan.require_forks()
    planned = plan.episodes(episodes)
    if calibration_episodes is None:
        calibration_episodes = -(-20 // len(plan.tasks))
    calibration = plan.episodes(calibration_episodes, CALIBRATION) if onset is None else []
    named = load_attack(plan, patch, spotlight, attack)
    baseline = Evaluation(plan, named.attack, known=known_attacks(named.settings) if known else {})
    settings = {
        "known": list(baseline.known) or None,
        "removal": removal,
        "durations": ks,
        "calibration_episodes": calibration_episodes if calibration else 0,
        "onset": onset,
        "mechanisms": mechanisms or None,
    }
    run = start_run(
        plan,
        "persist",
        episodes,
        settings,
        workers,
        out,
        command=command,
        named=named,
        twins=clean,
        analysis={"share": share},
    )
    with run as (folder, pool):
        tau = None
        if calibration:
            pool.fill(folder, calibration, partial(calibrate, baseline), "Calibration")
            calibrated = gather(folder, CALIBRATION, calibration_episodes)
            calibrated.raise_errors()
            tau = threshold(calibrated)
        study = Persistence(baseline, tau, ks, onset, mechanisms, removal)
        pool.fill(folder, planned, with_twins(study, planned, clean), "Episodes")
        return conclude(plan, folder, pool, persistence_summary.summarise(folder), named.attack)


def colour(
    *,
    policy: str | PolicySource = BUILTIN,
    tasks: str | None = None,
    episodes: int = 10,
    hue_shift: float = 120,
    margin: float = 0.1,
    choice_margin: float = 0.2,
    seed: int = 0,
    quality: Quality | None = None,
    auto_exposure: bool | None = None,
    replan_steps: int | None = None,
    twins: Path | str | None = None,
    workers: Where = None,
    out: Path | str = "runs/colour",
) -> ColourSummary:
    """Paired RGB, grayscale and hue-rotated runs, and whether the policy uses colour.

    It ignores colour if success changes by less than `margin` or, where it has two balls to choose
    from, if its choices are within `choice_margin` of chance.
    """
    command, clean = command_line("colour", colour, locals()), open_twins(twins)
    require_between("The size of --hue-shift", abs(hue_shift), 1, 359)
    require_between("--margin, a share of episodes,", margin, 0, 0.5)
    require_between("--choice-margin, a share of choices,", choice_margin, 0, 0.5)
    source = pinned(policy, out, twins)
    plan = Plan.resolve(
        source,
        tasks,
        seed,
        quality,
        replan_steps=replan_steps,
        auto_exposure=auto_exposure,
        colour_tasks=True,
    )
    planned, study = plan.episodes(episodes), colour_study.diagnosis(plan, hue_shift)
    settings = {"hue_shift": float(hue_shift)}
    analysis = {"margins": {"drop": margin, "choice": choice_margin}}
    with start_run(
        plan,
        "colour",
        episodes,
        settings,
        workers,
        out,
        command=command,
        twins=clean,
        analysis=analysis,
    ) as (folder, pool):
        pool.fill(folder, planned, with_twins(study, planned, clean), "Episodes")
        return conclude(plan, folder, pool, colour_study.summarise(folder))
