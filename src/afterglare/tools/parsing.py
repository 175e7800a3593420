"""From a command's model to its parser. The model checks every value."""

import inspect
import json
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, redirect_stdout
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import typer

from afterglare import clock
from afterglare.commands import Command, Flag
from afterglare.errors import InputError, PolicyError, describe
from afterglare.plugins import COMMANDS

_JSON = Annotated[bool, typer.Option("--json", help="Print the result as JSON, and nothing else.")]
_KEYWORD = inspect.Parameter.KEYWORD_ONLY


def parser_for(name: str) -> Any:
    model = COMMANDS.find(name)
    if not (isinstance(model, type) and issubclass(model, Command)) or inspect.isabstract(model):
        raise InputError(
            f"{name} is no study. Derive it from afterglare.studies.running.EpisodeStudy, and give "
            "it `execute`, `summarise` and `view`."
        )

    def run(_context: typer.Context, _json: bool, **typed: Any) -> None:
        if count := len(_context.args):
            # Not quoted, since one may be a server's address with its password.
            raise typer.BadParameter(f"{count} of the words belong to no option. See --help.")
        command = model(**{field: value for field, value in typed.items() if value is not None})
        began = time.monotonic()
        with _quiet() if _json else nullcontext():
            try:
                result = command.execute()
            except SystemExit as error:  # A user's code must not choose the status, least of all 0.
                raise PolicyError(describe(error)) from None
            finally:
                if clock.seconds:
                    print(clock.in_words(time.monotonic() - began), file=sys.stderr)
        if _json:
            print(json.dumps(command.as_json(result), indent=2))
        else:
            command.show(result)
        raise typer.Exit(command.exit_status(result))

    if "json" in model.model_fields or "help" in model.model_fields:
        raise InputError(f"{name} has an option named json or help. Give it another name.")
    parameters = [
        inspect.Parameter("_context", _KEYWORD, annotation=typer.Context),
        *(_parameter(model, field) for field in model.model_fields),
        inspect.Parameter("_json", _KEYWORD, annotation=_JSON, default=False),
    ]
    vars(run)["__signature__"] = inspect.Signature(parameters)
    run.__annotations__ = {each.name: each.annotation for each in parameters}
    alone = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
    settings = {"allow_extra_args": True}
    example = f"\n\nExample: afterglare {model.example}" * bool(model.example)
    alone.command(name, help=f"{inspect.getdoc(model)}{example}", context_settings=settings)(run)
    parser: Any = typer.main.get_command(alone)
    for each in parser.get_params(parser.context_class(parser)):
        if getattr(each, "is_flag", False):
            each.metavar = " "  # A flag takes no value, and would be shown with <bool>.
    return parser


def read_command(words: list[str]) -> Command:
    """From what follows `afterglare` on a command line. It is not run."""
    name, *rest = words
    typed = (context := parser_for(name).make_context(name, rest)).params
    if context.args:
        raise InputError(f"{len(context.args)} of the words belong to no option.")
    given = {field: each for field, each in typed.items() if each not in (None, ())}
    del given["_json"]
    return COMMANDS.find(name)(
        **{f: list(e) if isinstance(e, tuple) else e for f, e in given.items()}
    )


def _parameter(model: type[Command], field: str) -> inspect.Parameter:
    """Its value is None unless it is typed, so that only the model has a default."""
    declared, typed = model.model_fields[field], model.marker(field, Flag())
    kind = list[str] if typed.repeated else _typed_kind(declared.annotation)
    usual = declared.default
    shown = ",".join(map(str, usual)) if isinstance(usual, tuple) else str(usual)
    has_none = declared.is_required() or usual is None or usual is False or typed.repeated
    options: dict[str, Any] = {
        "help": " ".join((declared.description or "").split()),
        "show_default": typed.default or (not has_none and shown),
        "metavar": typed.metavar or ("<str>" if typed.repeated and not typed.positional else None),
        "rich_help_panel": typed.panel,
        "case_sensitive": False,
    }
    flag = model.flag(field)
    flag += f"/--no-{flag[2:]}" if kind is bool and usual is not False else ""
    parsed = typer.Argument(**options) if typed.positional else typer.Option(flag, **options)
    default = inspect.Parameter.empty if declared.is_required() else None
    return inspect.Parameter(field, _KEYWORD, default=default, annotation=Annotated[kind, parsed])


def _typed_kind(annotation: Any) -> Any:
    first = get_args(annotation)[0] if get_origin(annotation) in (Union, UnionType) else annotation
    return first if first in (bool, int, float) or get_origin(first) is Literal else str


@contextmanager
def _quiet() -> Iterator[None]:
    """Whatever a policy or a library prints goes to standard error."""
    original = os.dup(1)
    os.dup2(2, 1)  # For compiled code and child processes.
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(original, 1)
        os.close(original)
