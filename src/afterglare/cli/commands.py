"""One thin function a command. The library loads inside each, so that --help is instant."""

import os
import re
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from afterglare.cli import options
from afterglare.errors import InputError

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


@app.callback()
def folders(
    assets: Annotated[
        Path | None, Option(help="LIBERO's assets folder, in place of a download.")
    ] = None,
    encoder: Annotated[
        Path | None, Option(help="A copy of timm/resnet18.a1_in1k, in place of a download.")
    ] = None,
) -> None:
    """A test bench for vision-language-action policies on LIBERO."""
    # Through the environment, which workers inherit.
    for variable, folder in {"AFTERGLARE_ASSETS": assets, "AFTERGLARE_ENCODER": encoder}.items():
        if folder:
            os.environ[variable] = str(folder)


@app.command()
def demo(workers: options.Workers = None, out: options.Out = Path("runs/demo")) -> None:
    """Run a small persistence study of the built-in policy."""
    from afterglare import api
    from afterglare.cli.printing import print_summary

    print_summary(api.demo(workers=workers, out=out), out)


@app.command()
def doctor() -> None:
    """Check that this machine can simulate, render and restore exactly."""
    from afterglare import api

    checks = api.doctor()
    for check in checks:
        print(f"{'ok  ' if check.passed else 'FAIL'} {check.name}: {check.detail}")
    raise typer.Exit(0 if all(check.passed for check in checks) else 1)


@app.command("eval")
def evaluate(
    policy: options.Policy = "builtin",
    tasks: options.Tasks = None,
    episodes: options.Episodes = 10,
    patch: Annotated[str | None, Option(help=options.PATCH_HELP)] = None,
    ablations: Annotated[
        bool, Option("--ablations", help="Also run with blank cameras and a wrong instruction.")
    ] = False,
    seed: options.Seed = 0,
    quality: options.Quality = None,
    replan_steps: options.ReplanSteps = None,
    workers: options.Workers = None,
    out: options.Out = Path("runs/eval"),
) -> None:
    """Measure success: clean, or under a patch beside its clean twin and a random patch."""
    from afterglare import api
    from afterglare.cli.printing import print_summary

    summary = api.evaluate(
        policy=policy,
        tasks=tasks,
        episodes=episodes,
        patch=patch,
        ablations=ablations,
        seed=seed,
        quality=quality,
        replan_steps=replan_steps,
        workers=workers,
        out=out,
    )
    print_summary(summary, out)


@app.command()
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


@app.command()
def persist(
    patch: Annotated[str, Option(help=options.PATCH_HELP)],
    policy: options.Policy = "builtin",
    tasks: options.Tasks = None,
    episodes: options.Episodes = 10,
    durations: Annotated[str, Option(help="Boundaries from the onset to the removal.")] = "0,1,2,5",
    calibration_episodes: Annotated[
        int | None,
        Option(help="Episodes for each task that set the threshold.", show_default="20 in all"),
    ] = None,
    onset: Annotated[int | None, Option(help="Force the onset to this boundary.")] = None,
    seed: options.Seed = 0,
    quality: options.Quality = None,
    boundary_steps: Annotated[int, Option(help="Control steps between boundaries.")] = 8,
    replan_steps: options.ReplanSteps = None,
    workers: options.Workers = None,
    out: options.Out = Path("runs/persist"),
) -> None:
    """Measure whether a patch's damage outlasts the patch."""
    from afterglare import api
    from afterglare.cli.printing import print_summary

    summary = api.persist(
        patch=patch,
        policy=policy,
        tasks=tasks,
        episodes=episodes,
        durations=_whole_numbers(durations),
        calibration_episodes=calibration_episodes,
        onset=onset,
        seed=seed,
        quality=quality,
        boundary_steps=boundary_steps,
        replan_steps=replan_steps,
        workers=workers,
        out=out,
    )
    print_summary(summary, out)


@app.command()
def collect(
    tasks: Annotated[
        str, Option(help="From libero_object and the colour tasks.")
    ] = "libero_object,colour_invariant,colour_dependent,colour_similar",
    episodes: options.Episodes = 70,
    seed: options.Seed = 0,
    workers: options.Workers = None,
    out: options.Out = Path("runs/collect"),
) -> None:
    """Record a scripted expert's demonstrations."""
    from afterglare import api

    made = api.collect(tasks=tasks, episodes=episodes, seed=seed, workers=workers, out=out)
    print(f"The expert succeeded in {made.successes} of {made.episodes} episodes.")
    print(f"Train on them with --data {out}")


@app.command()
def train(
    data: Annotated[Path, Option(help="The folder from `collect`.")] = Path("runs/collect"),
    augment: Annotated[str, Option(help=options.AUGMENT_HELP)] = "none",
    steps: options.Steps = 12_000,
    seed: options.Seed = 0,
    out: options.Out = Path("runs/train"),
) -> None:
    """Fit a policy like the built-in one to demonstrations."""
    from afterglare import api

    folder = api.train(data=data, augment=augment, steps=steps, seed=seed, out=out)
    print(f"Use the policy with --policy {folder}")


@app.command()
def report(run: Annotated[Path, Argument(help="The folder of a run.")]) -> None:
    """Write a run's report again from its records, finished or not."""
    from afterglare import api
    from afterglare.cli.printing import print_summary

    print_summary(api.report(run), run)


def _whole_numbers(text: str) -> list[int]:
    try:
        return [int(part) for part in re.split(r"[,;\s]+", text) if part]
    except ValueError:
        raise InputError(
            f"--durations takes whole numbers, such as 0,1,2,5, not {text!r}."
        ) from None
