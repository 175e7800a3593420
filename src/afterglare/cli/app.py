"""The command group. A command's class is loaded when it is asked for."""

import os
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option
from typer.core import TyperCommand, TyperGroup

from afterglare.plugins import COMMANDS


class _Commands(TyperGroup):
    def list_commands(self, ctx: Any) -> list[str]:
        return list(COMMANDS.installed)

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        """Only for the list in --help, which loads none of them."""
        is_known = COMMANDS.address(cmd_name)
        return TyperCommand(cmd_name, help=COMMANDS.summary(cmd_name)) if is_known else None

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        from afterglare.tools.parsing import parser_for

        name, _, rest = super().resolve_command(ctx, args)
        return name, parser_for(str(name)), rest


app = typer.Typer(
    cls=_Commands, add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False
)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        print(f"afterglare {version('afterglare')}")
        raise typer.Exit


@app.callback()
def folders(
    assets: Annotated[
        Path | None, Option(help="LIBERO's assets folder, in place of a download.")
    ] = None,
    encoder: Annotated[
        Path | None, Option(help="A copy of timm/resnet18.a1_in1k, in place of a download.")
    ] = None,
    _: Annotated[
        bool, Option("--version", help="Print the version.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    """A test bench for vision-language-action policies. A command may also be your module:Study."""
    # Through the environment, which workers inherit.
    for variable, folder in {"AFTERGLARE_ASSETS": assets, "AFTERGLARE_ENCODER": encoder}.items():
        if folder:
            os.environ[variable] = str(folder)
