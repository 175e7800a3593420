"""The command that trains and tests a recovery adapter."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from afterglare.cli import options

commands = typer.Typer()


@commands.command()
def recover(
    policy: options.Policy = "builtin",
    tasks: options.Tasks = None,
    episodes: options.Episodes = 3,
    training_episodes: Annotated[int, Option(help="For each task, to collect states from.")] = 12,
    data: Annotated[
        str | None, Option(help=options.DATA_HELP, show_default="its own clean successes")
    ] = None,
    area: Annotated[float, Option(help="A patch's share of the image.")] = 0.05,
    patch_steps: Annotated[int, Option(help="Gradient steps for each patch.")] = 1000,
    steps: Annotated[int, Option(help="Gradient steps for each adapter.")] = 500,
    batch_size: Annotated[int, Option(help="Attacked frames in each step.")] = 8,
    micro_batch: options.MicroBatch = None,
    learning_rate: Annotated[
        float | None,
        Option(help="AdamW's.", show_default="5e-5; 3e-3 for builtin"),
    ] = None,
    clean_weight: Annotated[float, Option(help="The weight of the clean replay's loss.")] = 1,
    seeds: Annotated[int, Option(help="Adapters for each method.")] = 3,
    false_alarms: Annotated[float, Option(help="The monitor's, for each clean episode.")] = 0.05,
    spotlight: Annotated[str, Option(help="The light to test the monitor on.")] = "builtin",
    share: options.Share = 0.5,
    seed: options.Seed = 0,
    quality: options.Quality = None,
    replan_steps: options.ReplanSteps = None,
    policy_args: options.PolicyArgs = None,
    device: options.Device = None,
    dtype: options.Dtype = None,
    inference_batch: options.InferenceBatch = 1,
    workers: options.Workers = None,
    ray: options.Ray = None,
    out: options.Out = Path("runs/recover"),
) -> None:
    """Train a recovery adapter and its baselines, and measure how late it may be switched on."""
    from afterglare import api
    from afterglare.cli.printing import print_summary

    summary = api.recover(
        policy=api.PolicySource(
            policy, device, dtype, inference_batch, args=options.pairs(policy_args)
        ),
        tasks=tasks,
        episodes=episodes,
        training_episodes=training_episodes,
        data=data,
        area=area,
        patch_steps=patch_steps,
        steps=steps,
        batch_size=batch_size,
        micro_batch=micro_batch,
        learning_rate=learning_rate,
        clean_weight=clean_weight,
        seeds=seeds,
        false_alarms=false_alarms,
        spotlight=spotlight,
        share=share,
        seed=seed,
        quality=quality,
        replan_steps=replan_steps,
        workers=options.where(workers, ray),
        out=out,
    )
    print_summary(summary, out)
