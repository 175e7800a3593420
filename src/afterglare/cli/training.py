"""The commands that make patches, demonstrations and policies."""

from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Option

from afterglare.cli import options

commands = typer.Typer()


@commands.command()
def patch(
    policy: options.Policy = "builtin",
    tasks: options.Tasks = None,
    method: Annotated[Literal["edpa", "action"], Option(help="What to disrupt.")] = "edpa",
    area: Annotated[float, Option(help="The patch's share of the image.")] = 0.05,
    steps: options.Steps = 1000,
    batch_size: Annotated[int, Option(help="Frames in each step.")] = 8,
    episodes: Annotated[int, Option(help="Episodes for each task to take frames from.")] = 3,
    seed: options.Seed = 0,
    quality: options.Quality = None,
    workers: options.Workers = None,
    out: options.Out = Path("runs/patch"),
) -> None:
    """Optimise a universal patch for each of the policy's cameras."""
    from afterglare import api

    made = api.optimise_patch(
        policy=policy,
        tasks=tasks,
        method=method,
        area=area,
        steps=steps,
        batch_size=batch_size,
        episodes=episodes,
        seed=seed,
        quality=quality,
        workers=workers,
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
    workers: options.Workers = None,
    out: options.Out = Path("runs/collect"),
) -> None:
    """Record a scripted expert's demonstrations."""
    from afterglare import api

    made = api.collect(
        tasks=tasks,
        episodes=episodes,
        seed=seed,
        auto_exposure=bool(auto_exposure),
        workers=workers,
        out=out,
    )
    print(f"The expert succeeded in {made.successes} of {made.episodes} episodes.")
    print(f"Train on them with --data {out}")


@commands.command()
def train(
    data: options.Data = Path("runs/collect"),
    augment: Annotated[str, Option(help=options.AUGMENT_HELP)] = "none",
    steps: options.Steps = 12_000,
    seed: options.Seed = 0,
    out: options.Out = Path("runs/train"),
) -> None:
    """Fit a policy like the built-in one to demonstrations."""
    from afterglare import api

    folder = api.train(data=data, augment=augment, steps=steps, seed=seed, out=out)
    print(f"Use the policy with --policy {folder}")


@commands.command()
def ablate(
    spotlight: Annotated[str, Option(help=options.SPOTLIGHT_HELP)],
    data: options.Data = Path("runs/collect"),
    tasks: Annotated[str, Option(help="The tasks to test on.")] = "colour_dependent",
    steps: options.Steps = 12_000,
    episodes: options.Episodes = 40,
    seed: options.Seed = 0,
    workers: options.Workers = None,
    out: options.Out = Path("runs/ablate"),
) -> None:
    """Train ChromaGuard and its five ablations, and compare them under a spotlight."""
    from afterglare import api
    from afterglare.cli.printing import print_summary

    summary = api.ablate(
        spotlight=spotlight,
        data=data,
        tasks=tasks,
        steps=steps,
        episodes=episodes,
        seed=seed,
        workers=workers,
        out=out,
    )
    print_summary(summary, out)
