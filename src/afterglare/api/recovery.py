"""`recover`: train recovery adapters and their baselines, and test them against latency."""

from dataclasses import asdict
from pathlib import Path

from afterglare.api.commands import command_line
from afterglare.api.running import conclude, start_run
from afterglare.errors import InputError
from afterglare.perturbations.patch import AREA, patch_side
from afterglare.perturbations.spotlight import Lit, load_spotlight_attack
from afterglare.policies.loading import BUILTIN, is_checkpoint
from afterglare.policies.source import PolicySource
from afterglare.runs.plan import Plan, require_between
from afterglare.runs.revisions import pinned
from afterglare.runs.workers import OPEN_SCENES, Where
from afterglare.sim.state import Quality
from afterglare.studies import recovery
from afterglare.studies.harm import PROVENANCE, origin_of
from afterglare.studies.recovery_summary import RecoverySummary, summarise
from afterglare.training.datasets.opening import data_fingerprint, open_data
from afterglare.training.datasets.views import ThroughView

_PAPERS_LEARNING_RATE = 5e-5
_SMALL_LEARNING_RATE = 3e-3


def recover(
    *,
    policy: str | PolicySource = BUILTIN,
    tasks: str | None = None,
    episodes: int = 3,
    training_episodes: int = 12,
    data: Path | str | None = None,
    area: float = AREA,
    patch_steps: int = 1000,
    steps: int = 500,
    batch_size: int = 8,
    micro_batch: int | None = None,
    learning_rate: float | None = None,
    clean_weight: float = 1,
    seeds: int = 3,
    false_alarms: float = 0.05,
    spotlight: Path | str = BUILTIN,
    share: float = 0.5,
    seed: int = 0,
    quality: Quality | None = None,
    replan_steps: int | None = None,
    workers: Where = None,
    out: Path | str = "runs/recover",
) -> RecoverySummary:
    """Table III, a monitor in place of its oracle, and an attacker who knows the adapter.

    `out`/adapters/recovery-0 then serves as an adapter. Counts of episodes are for each task.
    `share` is how many episodes must be saved within the reaction budget.
    """
    command = command_line("recover", recover, locals())
    from afterglare.policies.lora import backbone_of
    from afterglare.studies.recovery_stages import Stages
    from afterglare.training.adapter_training import Schedule
    from afterglare.training.patch_objectives import OBJECTIVES

    micro_batch = batch_size if micro_batch is None else micro_batch
    for option, count in {"--patch-steps": patch_steps, "--steps": steps}.items():
        require_between(option, count, 1, 10_000_000)
    for option, count in {"--batch-size": batch_size, "--micro-batch": micro_batch}.items():
        require_between(option, count, 1, 1024)
    require_between("--seeds", seeds, 1, 20)
    require_between("--clean-weight", clean_weight, 0, 1000)
    require_between("--false-alarms, a share of episodes,", false_alarms, 0.001, 0.9)
    require_between("--share, of episodes,", share, 0.01, 1)
    if learning_rate is not None:
        require_between("--learning-rate", learning_rate, 1e-9, 1)
    if PolicySource.of(policy).adapter:
        raise InputError("`recover` trains its own adapters. Leave out the policy's.")
    lamp = load_spotlight_attack(spotlight)
    source = pinned(policy, out)
    plan = Plan.resolve(source, tasks, seed, quality, replan_steps=replan_steps)
    backbone_of(plan.policy)
    plan.require_forks()
    for objective in OBJECTIVES.values():
        objective(plan.policy)  # Refuses a policy that cannot be attacked, before any episode.
    side = patch_side(plan.frame_size, area)
    plan.episodes(episodes)  # Refuses a bad count now, and not after the training.
    plan.episodes(training_episodes, recovery.TRAINING)
    recorded = None if data is None else open_data(data, plan.spec.chunk_length, source.args)
    replay = recorded and ThroughView(recorded, plan.view, plan.spec.early_resize, source.args)
    is_large = plan.spec.shared or is_checkpoint(plan.source.name)
    usual_rate = _PAPERS_LEARNING_RATE if is_large else _SMALL_LEARNING_RATE
    rate = learning_rate or usual_rate
    schedule = Schedule(steps, batch_size, micro_batch, rate, float(clean_weight))
    settings = asdict(schedule) | {
        "training_episodes": training_episodes,
        "data": recorded and data_fingerprint(recorded),
        "side": side,
        "patch_steps": patch_steps,
        "seeds": seeds,
        "false_alarms": false_alarms,
        "light": asdict(lamp.light),
    }
    scenes = OPEN_SCENES[plan.view.quality]
    with start_run(
        plan,
        "recover",
        episodes,
        settings,
        workers,
        out,
        command=command,
        analysis={"share": share, PROVENANCE: origin_of(lamp.provenance)},
        scenes=scenes,
    ) as (folder, pool):
        stages = Stages(plan, folder, pool, schedule)
        training = [stages.patch(name) for name in recovery.TRAINING_PATCHES]
        tau = stages.threshold(training[0])
        stages.train_adapters(training, tau, replay)
        held_out = [stages.patch(name) for name in recovery.HELD_OUT_PATCHES]
        stages.evaluate(recovery.Undefended(plan, held_out, Lit(lamp.light), tau))
        return conclude(plan, folder, pool, summarise(folder))
