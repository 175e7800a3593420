"""From a call of a public function to the command that repeats it."""

import inspect
import shlex
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from afterglare.policies.source import PolicySource
from afterglare.storage import without_home

# They change no result.
_LEFT_OUT = ("workers", "out", "twins")
# Options that are given once for each entry.
_REPEATED = {
    "ranges": "--range",
    "fail_under": "--fail-under",
    "columns": "--column",
    "success": "--success",
}
_SOURCE_OPTIONS = {
    "device": "device",
    "dtype": "dtype",
    "batch": "inference_batch",
    "timeout": "timeout",
    "adapter": "adapter",
}


def command_line(name: str, function: Callable, given: Mapping[str, Any]) -> str | None:
    """`given` is the function's `locals()` as it starts. An `attack` object has no option."""
    if given.get("attack") is not None:
        return None
    words = ["afterglare", name]
    for key, parameter in inspect.signature(function).parameters.items():
        value = given[key]
        if parameter.kind is not parameter.KEYWORD_ONLY:
            words += map(_text, [value] if isinstance(value, str | Path) else value)
        elif key == "policy":
            words += _policy_options(PolicySource.of(value))
        elif key not in _LEFT_OUT and value is not None:
            words += _option(key, value, parameter.default)
    # A shell expands a tilde only outside quotes.
    return " ".join(
        f"~/{shlex.quote(w[2:])}" if w.startswith("~/") else shlex.quote(w) for w in words
    )


def _policy_options(source: PolicySource) -> Iterator[str]:
    yield from ("--policy", _text(source.name))
    for field, key in _SOURCE_OPTIONS.items():
        yield from _option(key, getattr(source, field), getattr(PolicySource, field))
    for name, value in source.args.items():
        yield from ("--policy-arg", f"{name}={value}")


def _option(key: str, value: Any, default: Any) -> list[str]:
    option = key.replace("_", "-")
    if isinstance(value, list):
        value = tuple(value)
    if value == default:
        return []
    if isinstance(value, bool):
        return [f"--{option}" if value else f"--no-{option}"]
    if key in _REPEATED:
        return [word for entry in _entries(key, value) for word in (_REPEATED[key], entry)]
    return [f"--{option}", _text(value)]


def _entries(key: str, value: Any) -> list[str]:
    if not isinstance(value, Mapping):
        return [value] if isinstance(value, str) else list(value)
    if key == "columns":
        return [f"{role}={each}" for role, named in value.items() for each in _entries(key, named)]
    return [f"{name}={_text(each, ':')}" for name, each in value.items()]


def _text(value: Any, separator: str = ",") -> str:
    if isinstance(value, tuple | list | range):
        return separator.join(map(str, value))
    return without_home(str(value))
