"""The commands that add no episodes to a run."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from afterglare.cli import options
from afterglare.errors import InputError, SimulationError

commands = typer.Typer()

_Run = Annotated[Path, Argument(help="The folder of a run.")]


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
    file: Annotated[Path, Argument(help="A CSV or xlsx file with a row for each trial.")],
    sheet: Annotated[str | None, Option(help="The sheet, if several hold trials.")] = None,
    column: Annotated[
        list[str] | None,
        Option(
            metavar="ROLE=HEADING",
            help="Says which column holds the model, task, condition, outcome or cause, "
            "as in model=ckpt. Repeatable.",
        ),
    ] = None,
    success: Annotated[
        list[str] | None,
        Option(metavar="VALUE", help="An outcome that succeeds. The others fail. Repeatable."),
    ] = None,
    encoding: Annotated[
        str | None,
        Option(help="A CSV file's encoding, such as cp1252, gbk or utf-16.", show_default="UTF-8"),
    ] = None,
    out: options.ReportOut = Path("runs/trials"),
) -> None:
    """Make the table of a lab's own real-robot trials."""
    from afterglare import api
    from afterglare.cli.printing import print_summary

    columns: dict[str, list[str]] = {}
    for entry in column or []:
        role, equals, heading = entry.partition("=")
        if not equals:
            raise InputError(f"--column takes ROLE=HEADING, such as model=ckpt, not {entry!r}.")
        columns.setdefault(role, []).append(heading)
    summary = api.trials(
        file, sheet=sheet, columns=columns, success=success, encoding=encoding, out=out
    )
    print_summary(summary, out)


@commands.command()
def report(run: _Run, as_json: options.Json = False) -> None:
    """Write a run's report again from its records, finished or not."""
    from afterglare import api
    from afterglare.cli.printing import printer

    with printer(run, as_json) as show:
        show(api.report(run))


@commands.command()
def replay(
    run: _Run,
    task: Annotated[str | None, Option(help="Such as libero_object:3.")] = None,
    init_state: Annotated[int | None, Option(help="The initial state's number.")] = None,
    branch: Annotated[
        str | None, Option(help="Such as clean or adversarial+5.", show_default="each")
    ] = None,
    layouts: Annotated[str | None, Option(help="As in episodes.jsonl.")] = None,
    stage: Annotated[str | None, Option(help="As in episodes.jsonl.")] = None,
    workers: options.Workers = None,
    out: Annotated[
        Path | None, Option(help="The folder for the videos.", show_default="the run's replays/")
    ] = None,
) -> None:
    """Run the first episode that fits again from its record, check it, and write its videos."""
    from afterglare import api

    replays = api.replay(
        run,
        task=task,
        init_state=init_state,
        branch=branch,
        layouts=layouts,
        stage=stage,
        workers=workers,
        out=out,
    )
    for each in replays:
        record, differences = each.record, "; ".join(each.differences)
        found = differences or f"{record.ending} at step {record.steps}, as recorded"
        print(f"{'FAIL' if differences else 'ok  '} {each.video}: {found}")
    if any(each.differences for each in replays):
        raise SimulationError(
            "The replay differs from the record. Use the machine and the versions in run.json, "
            "and run `afterglare doctor`."
        )


@commands.command()
def doctor(
    policy: Annotated[str | None, Option(help="A policy to check in place of the machine.")] = None,
    tasks: options.Tasks = None,
    quality: options.Quality = None,
    policy_args: options.PolicyArgs = None,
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
        else api.PolicySource(
            policy,
            device,
            dtype,
            inference_batch,
            timeout,
            adapter,
            args=options.pairs(policy_args),
        )
    )
    checks = api.doctor(policy=source, tasks=tasks, quality=quality, out=out)
    for check in checks:
        print(f"{'ok  ' if check.passed else 'FAIL'} {check.name}: {check.detail}")
    raise typer.Exit(0 if all(check.passed for check in checks) else 1)
