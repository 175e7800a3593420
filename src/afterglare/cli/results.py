"""The commands that run no episodes."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from afterglare.cli import options

commands = typer.Typer()


@commands.command()
def compare(
    runs: Annotated[list[Path], Argument(help="The folders of two or more runs.")],
    out: options.ReportOut = Path("runs/compare"),
) -> None:
    """Set runs side by side, paired by episode."""
    from afterglare import api
    from afterglare.cli.printing import print_summary

    print_summary(api.compare(runs, out=out), out)


@commands.command()
def trials(
    file: Annotated[Path, Argument(help="CSV or xlsx: model, task, condition, outcome, cause.")],
    sheet: Annotated[str | None, Option(help="The sheet, if several hold trials.")] = None,
    out: options.ReportOut = Path("runs/trials"),
) -> None:
    """Make the table of a lab's own real-robot trials."""
    from afterglare import api
    from afterglare.cli.printing import print_summary

    print_summary(api.trials(file, sheet=sheet, out=out), out)


@commands.command()
def report(run: Annotated[Path, Argument(help="The folder of a run.")]) -> None:
    """Write a run's report again from its records, finished or not."""
    from afterglare import api
    from afterglare.cli.printing import print_summary

    print_summary(api.report(run), run)


@commands.command()
def doctor(
    policy: Annotated[str | None, Option(help="A policy to check in place of the machine.")] = None,
    tasks: options.Tasks = None,
    device: options.Device = None,
    dtype: options.Dtype = None,
    inference_batch: options.InferenceBatch = 1,
    timeout: options.Timeout = 120,
    adapter: options.Adapter = None,
    out: Annotated[Path, Option(help="The folder for the policy's pictures.")] = Path(
        "runs/doctor"
    ),
) -> None:
    """Check that this machine can simulate, render and restore exactly, or that a policy fits."""
    from afterglare import api

    source = (
        None
        if policy is None
        else api.PolicySource(policy, device, dtype, inference_batch, timeout, adapter)
    )
    checks = api.doctor(policy=source, tasks=tasks, out=out)
    for check in checks:
        print(f"{'ok  ' if check.passed else 'FAIL'} {check.name}: {check.detail}")
    raise typer.Exit(0 if all(check.passed for check in checks) else 1)
