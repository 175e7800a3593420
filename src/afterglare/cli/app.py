"""The command group. The library loads inside each command, so that --help is instant."""

import os
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option
from typer.core import TyperGroup

from afterglare.cli import audits, defence, results, studies, training
from afterglare.errors import PolicyError, describe


class _Commands(TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        """A user's code must not choose the exit status, least of all 0."""
        try:
            return super().invoke(ctx)
        except SystemExit as error:
            raise PolicyError(describe(error)) from None


app = typer.Typer(
    cls=_Commands, add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False
)
for group in (audits, studies, training, defence, results):
    app.add_typer(group.commands)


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
