"""The commands that run every study at once."""

from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Option

from afterglare.cli import options
from afterglare.errors import InputError

commands = typer.Typer()

# 1 is an error, and 2 a misuse of the command line.
_EXIT_STATUSES = {"passed": 0, "failed": 3, "undecided": 4}


@commands.command()
def demo(
    as_json: options.Json = False,
    workers: options.Workers = None,
    ray: options.Ray = None,
    out: options.Out = Path("runs/demo"),
) -> None:
    """Run a quick audit of the bundled policy."""
    from afterglare import api
    from afterglare.cli.printing import printer

    with printer(out, as_json) as show:
        show(api.demo(workers=options.where(workers, ray), out=out))


@commands.command()
def audit(
    policy: options.Policy = "builtin",
    tasks: options.Tasks = None,
    size: Annotated[
        Literal["quick", "standard", "paper"],
        Option(help="20 episodes a figure, 100, or 50 for each task.", case_sensitive=False),
    ] = "standard",
    episodes: Annotated[
        int | None, Option(help="Episodes for each task.", show_default="by --size")
    ] = None,
    patch: Annotated[
        str | None, Option(help=options.PATCH_HELP, show_default="one is optimised")
    ] = None,
    spotlight: Annotated[
        str | None, Option(help=options.SPOTLIGHT_HELP, show_default="one is searched for")
    ] = None,
    fail_under: Annotated[
        list[str] | None,
        Option(
            help="A share to reach, as in clean=0.9, or 50% for every study. The exit status is 3 "
            "if the 95% interval is under it, and 4 if the episodes cannot tell. Repeatable."
        ),
    ] = None,
    as_json: options.Json = False,
    micro_batch: options.MicroBatch = None,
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
    workers: options.Workers = None,
    ray: options.Ray = None,
    out: options.Out = Path("runs/audit"),
) -> None:
    """Run every study that the policy allows, and write one report."""
    from afterglare import api
    from afterglare.cli.printing import printer

    with printer(out, as_json) as show:
        summary = api.audit(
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
            size=size,
            episodes=episodes,
            patch=patch,
            spotlight=spotlight,
            fail_under=_thresholds(fail_under or []),
            micro_batch=micro_batch,
            seed=seed,
            quality=quality,
            auto_exposure=auto_exposure,
            replan_steps=replan_steps,
            workers=options.where(workers, ray),
            out=out,
        )
        show(summary)
    raise typer.Exit(_EXIT_STATUSES[summary.outcome])


def _thresholds(texts: list[str]) -> dict[str, float]:
    thresholds = {}
    for text in texts:
        name, _, share = text.strip().rpartition("=")
        try:
            least = float(share.removesuffix("%")) / (100 if share.endswith("%") else 1)
        except ValueError:
            raise InputError(
                f"--fail-under takes clean=0.9 or 50%, say, one at a time, not {text!r}."
            ) from None
        thresholds[name.strip().lower().replace("color", "colour") or "all"] = least
    return thresholds
