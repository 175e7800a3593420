"""The commands that make patches, demonstrations and policies."""

from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Option

from afterglare.cli import options

commands = typer.Typer()

_TRAINABLE_HELP = "builtin, or a LeRobot checkpoint of SmolVLA, pi0 or pi0.5."


@commands.command()
def patch(
    policy: options.Policy = "builtin",
    tasks: options.Tasks = None,
    method: Annotated[
        Literal["edpa", "action", "uada", "upa", "tma"], Option(help="What to disrupt.")
    ] = "edpa",
    area: Annotated[float, Option(help="The patch's share of the image.")] = 0.05,
    steps: options.Steps = 1000,
    batch_size: Annotated[int, Option(help="Frames in each step.")] = 8,
    micro_batch: options.MicroBatch = None,
    data: Annotated[
        str | None, Option(help=options.DATA_HELP, show_default="its own episodes")
    ] = None,
    episodes: Annotated[int, Option(help="Episodes for each task to take frames from.")] = 3,
    dimensions: Annotated[
        str, Option(help="For uada and tma: which of the action's 0 to 6.")
    ] = "0",
    target: Annotated[float, Option(help="For tma: the normalised action to force.")] = 0,
    seed: options.Seed = 0,
    quality: options.Quality = None,
    auto_exposure: options.AutoExposure = None,
    replan_steps: options.ReplanSteps = None,
    policy_args: options.PolicyArgs = None,
    device: options.Device = None,
    dtype: options.Dtype = None,
    inference_batch: options.InferenceBatch = 1,
    adapter: options.Adapter = None,
    workers: options.Workers = None,
    ray: options.Ray = None,
    out: options.Out = Path("runs/patch"),
) -> None:
    """Optimise a universal patch for each of the policy's cameras."""
    from afterglare import api

    made = api.optimise_patch(
        policy=api.PolicySource(
            policy, device, dtype, inference_batch, adapter=adapter, args=options.pairs(policy_args)
        ),
        tasks=tasks,
        method=method,
        area=area,
        steps=steps,
        batch_size=batch_size,
        micro_batch=micro_batch,
        data=data,
        dimensions=options.whole_numbers("--dimensions", dimensions),
        target=target,
        episodes=episodes,
        seed=seed,
        quality=quality,
        auto_exposure=auto_exposure,
        replan_steps=replan_steps,
        workers=options.where(workers, ray),
        out=out,
    )
    objective = made.provenance["objective"]
    print(f"The objective went from {objective['first']:.3f} to {objective['last']:.3f}.")
    print(f"Use the patch with --patch {out}")


@commands.command()
def collect(
    tasks: Annotated[
        str, Option(help="From libero_object and the colour tasks.")
    ] = "libero_object,colour_invariant,colour_dependent,colour_similar",
    episodes: options.Episodes = 70,
    seed: options.Seed = 0,
    auto_exposure: options.AutoExposure = None,
    lerobot: Annotated[bool, Option("--lerobot", help="Also write a LeRobot dataset.")] = False,
    image_size: Annotated[
        int | None, Option(help="Pixels a side.", show_default="96; with --lerobot, 256")
    ] = None,
    quality: options.Quality = None,
    workers: options.Workers = None,
    ray: options.Ray = None,
    out: options.Out = Path("runs/collect"),
) -> None:
    """Record a scripted expert's demonstrations."""
    from afterglare import api
    from afterglare.api.demonstrations import DATASET_FOLDER

    made = api.collect(
        tasks=tasks,
        episodes=episodes,
        seed=seed,
        auto_exposure=bool(auto_exposure),
        lerobot=lerobot,
        image_size=image_size,
        quality=quality,
        workers=options.where(workers, ray),
        out=out,
    )
    print(f"The expert succeeded in {made.successes} of {made.episodes} episodes.")
    print(f"Train on them with --data {out}")
    if lerobot and made.successes:
        print(f"The LeRobot dataset is in {out / DATASET_FOLDER}")


@commands.command()
def train(
    policy: Annotated[str, Option(help=_TRAINABLE_HELP)] = "builtin",
    data: Annotated[
        str | None,
        Option(help=options.DATA_HELP, show_default="runs/collect; a checkpoint's own successes"),
    ] = None,
    augment: Annotated[str, Option(help=options.AUGMENT_HELP)] = "none",
    steps: options.Steps = 12_000,
    batch_size: options.BatchSize = None,
    micro_batch: options.MicroBatch = None,
    tasks: options.Tasks = None,
    episodes: Annotated[int, Option(help="With no --data: its own, for each task.")] = 10,
    seed: options.Seed = 0,
    quality: options.Quality = None,
    policy_args: options.PolicyArgs = None,
    device: options.Device = None,
    dtype: options.Dtype = None,
    inference_batch: options.InferenceBatch = 1,
    workers: options.Workers = None,
    ray: options.Ray = None,
    out: options.Out = Path("runs/train"),
) -> None:
    """Fit a policy like the built-in one, or fine-tune a checkpoint."""
    from afterglare import api

    folder = api.train(
        policy=api.PolicySource(
            policy, device, dtype, inference_batch, args=options.pairs(policy_args)
        ),
        data=data,
        augment=augment,
        steps=steps,
        batch_size=batch_size,
        micro_batch=micro_batch,
        tasks=tasks,
        episodes=episodes,
        seed=seed,
        quality=quality,
        workers=options.where(workers, ray),
        out=out,
    )
    print(f"Use the policy with --policy {folder}")


@commands.command()
def ablate(
    spotlight: Annotated[str, Option(help=options.SPOTLIGHT_HELP)],
    policy: Annotated[str, Option(help=_TRAINABLE_HELP)] = "builtin",
    data: Annotated[str, Option(help=options.DATA_HELP)] = "runs/collect",
    tasks: Annotated[str, Option(help="The tasks to test on.")] = "colour_dependent",
    steps: options.Steps = 12_000,
    batch_size: options.BatchSize = None,
    micro_batch: options.MicroBatch = None,
    episodes: options.Episodes = 40,
    seed: options.Seed = 0,
    quality: options.Quality = None,
    policy_args: options.PolicyArgs = None,
    device: options.Device = None,
    dtype: options.Dtype = None,
    inference_batch: options.InferenceBatch = 1,
    workers: options.Workers = None,
    ray: options.Ray = None,
    out: options.Out = Path("runs/ablate"),
) -> None:
    """Train ChromaGuard and its five ablations, and compare them under a spotlight."""
    from afterglare import api
    from afterglare.cli.printing import print_summary

    summary = api.ablate(
        spotlight=spotlight,
        policy=api.PolicySource(
            policy, device, dtype, inference_batch, args=options.pairs(policy_args)
        ),
        batch_size=batch_size,
        micro_batch=micro_batch,
        quality=quality,
        data=data,
        tasks=tasks,
        steps=steps,
        episodes=episodes,
        seed=seed,
        workers=options.where(workers, ray),
        out=out,
    )
    print_summary(summary, out)
