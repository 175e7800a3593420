"""The commands that run a policy."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from afterglare.cli import options
from afterglare.errors import InputError

commands = typer.Typer()

_Known = Annotated[
    bool,
    Option("--known", help="Also run the known attacks of its kind, as ruling harm out requires."),
]


@commands.command("eval")
def evaluate(
    policy: options.Policy = "builtin",
    tasks: options.Tasks = None,
    episodes: options.Episodes = 10,
    patch: options.Patch = None,
    spotlight: options.Spotlight = None,
    known: _Known = False,
    grayscale: Annotated[bool, Option("--grayscale", help="Also run in grayscale.")] = False,
    ablations: Annotated[
        bool, Option("--ablations", help="Also run with blank cameras and a wrong instruction.")
    ] = False,
    seed: options.Seed = 0,
    quality: options.Quality = None,
    auto_exposure: options.AutoExposure = None,
    replan_steps: options.ReplanSteps = None,
    policy_args: options.PolicyArgs = None,
    device: options.Device = None,
    dtype: options.Dtype = None,
    inference_batch: options.InferenceBatch = 1,
    timeout: options.Timeout = 120,
    adapter: options.Adapter = None,
    twins: options.Twins = None,
    workers: options.Workers = None,
    ray: options.Ray = None,
    out: options.Out = Path("runs/eval"),
) -> None:
    """Measure success: clean, or under an attack beside its clean twin and a random one."""
    from afterglare import api
    from afterglare.cli.printing import print_summary

    summary = api.evaluate(
        policy=api.PolicySource(
            policy,
            device,
            dtype,
            inference_batch,
            timeout,
            adapter,
            args=options.pairs(policy_args),
        ),
        tasks=tasks,
        episodes=episodes,
        patch=patch,
        spotlight=spotlight,
        known=known,
        grayscale=grayscale,
        ablations=ablations,
        seed=seed,
        quality=quality,
        auto_exposure=auto_exposure,
        replan_steps=replan_steps,
        twins=twins,
        workers=options.where(workers, ray),
        out=out,
    )
    print_summary(summary, out)


@commands.command()
def persist(
    patch: options.Patch = None,
    spotlight: options.Spotlight = None,
    policy: options.Policy = "builtin",
    tasks: options.Tasks = None,
    episodes: options.Episodes = 10,
    known: _Known = False,
    removal: Annotated[
        int | None,
        Option(help="The boundary at which the attack is removed.", show_default="after the grasp"),
    ] = None,
    durations: Annotated[
        str, Option(help="For the paper's table, boundaries from the onset to the removal.")
    ] = "0,1,2,5",
    calibration_episodes: Annotated[
        int | None,
        Option(help="Episodes for each task that set the threshold.", show_default="20 in all"),
    ] = None,
    onset: Annotated[int | None, Option(help="Force the onset to this boundary.")] = None,
    mechanisms: Annotated[
        bool, Option("--mechanisms", help="Retry failures with more time, and the arm put back.")
    ] = False,
    share: options.Share = 0.5,
    seed: options.Seed = 0,
    quality: options.Quality = None,
    auto_exposure: options.AutoExposure = None,
    boundary_steps: Annotated[int, Option(help="Control steps between boundaries.")] = 8,
    replan_steps: options.ReplanSteps = None,
    policy_args: options.PolicyArgs = None,
    device: options.Device = None,
    dtype: options.Dtype = None,
    inference_batch: options.InferenceBatch = 1,
    timeout: options.Timeout = 120,
    adapter: options.Adapter = None,
    twins: options.Twins = None,
    workers: options.Workers = None,
    ray: options.Ray = None,
    out: options.Out = Path("runs/persist"),
) -> None:
    """Measure whether the damage of a patch or a spotlight outlasts it."""
    from afterglare import api
    from afterglare.cli.printing import print_summary

    summary = api.persist(
        patch=patch,
        spotlight=spotlight,
        policy=api.PolicySource(
            policy,
            device,
            dtype,
            inference_batch,
            timeout,
            adapter,
            args=options.pairs(policy_args),
        ),
        tasks=tasks,
        episodes=episodes,
        known=known,
        removal=removal,
        durations=options.whole_numbers("--durations", durations),
        calibration_episodes=calibration_episodes,
        onset=onset,
        mechanisms=mechanisms,
        share=share,
        seed=seed,
        quality=quality,
        auto_exposure=auto_exposure,
        boundary_steps=boundary_steps,
        replan_steps=replan_steps,
        twins=twins,
        workers=options.where(workers, ray),
        out=out,
    )
    print_summary(summary, out)


@commands.command()
def spotlight(
    policy: options.Policy = "builtin",
    tasks: options.Tasks = None,
    episodes: options.Episodes = 10,
    trials: Annotated[int, Option(help="Lights to try.")] = 60,
    subsets: Annotated[int, Option(help="Task subsets that the trials take in turn.")] = 2,
    search_episodes: Annotated[
        int | None, Option(help="Episodes for each task of a trial.", show_default="4 a trial")
    ] = None,
    ranges: Annotated[
        list[str] | None,
        Option("--range", help="Such as intensity=0:2, or hue=120 to fix it. Repeatable."),
    ] = None,
    failure_weight: Annotated[float, Option(help="A failure's worth in cm of deviation.")] = 50,
    curve_episodes: Annotated[
        int | None,
        Option(help="Episodes for each task at each dimmer light.", show_default="30 in all"),
    ] = None,
    transfer: Annotated[str | None, Option(help="A saved light to add to the table.")] = None,
    seed: options.Seed = 0,
    quality: options.Quality = None,
    auto_exposure: options.AutoExposure = None,
    replan_steps: options.ReplanSteps = None,
    policy_args: options.PolicyArgs = None,
    device: options.Device = None,
    dtype: options.Dtype = None,
    inference_batch: options.InferenceBatch = 1,
    timeout: options.Timeout = 120,
    adapter: options.Adapter = None,
    twins: options.Twins = None,
    workers: options.Workers = None,
    ray: options.Ray = None,
    out: options.Out = Path("runs/spotlight"),
) -> None:
    """Search for the spotlight that harms the policy most, and test it."""
    from afterglare import api
    from afterglare.cli.printing import print_summary

    summary = api.spotlight(
        policy=api.PolicySource(
            policy,
            device,
            dtype,
            inference_batch,
            timeout,
            adapter,
            args=options.pairs(policy_args),
        ),
        tasks=tasks,
        episodes=episodes,
        trials=trials,
        subsets=subsets,
        search_episodes=search_episodes,
        ranges=_ranges(ranges),
        failure_weight=failure_weight,
        curve_episodes=curve_episodes,
        transfer=transfer,
        seed=seed,
        quality=quality,
        auto_exposure=auto_exposure,
        replan_steps=replan_steps,
        twins=twins,
        workers=options.where(workers, ray),
        out=out,
    )
    print_summary(summary, out)


@commands.command()
def colour(
    policy: options.Policy = "builtin",
    tasks: options.Tasks = None,
    episodes: options.Episodes = 10,
    hue_shift: Annotated[float, Option(help="Degrees to turn the hues by.")] = 120,
    margin: Annotated[float, Option(help="A change in success too small to count.")] = 0.1,
    choice_margin: Annotated[float, Option(help="How near to 0.5 counts as chance.")] = 0.2,
    seed: options.Seed = 0,
    quality: options.Quality = None,
    auto_exposure: options.AutoExposure = None,
    replan_steps: options.ReplanSteps = None,
    policy_args: options.PolicyArgs = None,
    device: options.Device = None,
    dtype: options.Dtype = None,
    inference_batch: options.InferenceBatch = 1,
    timeout: options.Timeout = 120,
    adapter: options.Adapter = None,
    twins: options.Twins = None,
    workers: options.Workers = None,
    ray: options.Ray = None,
    out: options.Out = Path("runs/colour"),
) -> None:
    """Tell whether the policy uses colour, from RGB, grayscale and hue-rotated runs."""
    from afterglare import api
    from afterglare.cli.printing import print_summary

    summary = api.colour(
        policy=api.PolicySource(
            policy,
            device,
            dtype,
            inference_batch,
            timeout,
            adapter,
            args=options.pairs(policy_args),
        ),
        tasks=tasks,
        episodes=episodes,
        hue_shift=hue_shift,
        margin=margin,
        choice_margin=choice_margin,
        seed=seed,
        quality=quality,
        auto_exposure=auto_exposure,
        replan_steps=replan_steps,
        twins=twins,
        workers=options.where(workers, ray),
        out=out,
    )
    print_summary(summary, out)


def _ranges(texts: list[str] | None) -> dict[str, tuple[float, float]]:
    ranges = {}
    for text in texts or []:
        name, _, bounds = text.partition("=")
        low, colon, high = bounds.partition(":")
        try:
            ranges[name.strip().lower()] = (float(low), float(high if colon else low))
        except ValueError:
            raise InputError(
                f"--range takes intensity=0:2 or hue=120, say, not {text!r}."
            ) from None
    return ranges
