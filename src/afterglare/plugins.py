"""Finds a piece of the bench by name. Ours are entry points, just as an installed package's are."""

import ast
import functools
import importlib
import importlib.metadata
import importlib.util
import inspect
import json
import re
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from afterglare.errors import AfterglareError, InputError, describe

# The files of the users' modules that this process has loaded and that belong to no package.
loose_modules: set[Path] = set()

_ADDRESS = re.compile(r"([\w.]+):(\w+)")
_SECRET = re.compile(r"password|secret|api.?key|(^|[_-])token$", re.IGNORECASE)
_NAMED = inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY


@dataclass(frozen=True)
class Plugins:
    """One kind of piece. `group` is that of its entry points, and `flag` gives it arguments."""

    noun: str
    group: str
    flag: str = "argument"
    failure: type[AfterglareError] = InputError

    @property
    def installed(self) -> dict[str, str]:
        """Each name's `module:factory`."""
        return _entry_points(self.group)

    def address(self, name: str) -> tuple[str, str] | None:
        """The module and the factory, if `name` is an entry point or spells them out."""
        found = _ADDRESS.fullmatch(self.installed.get(name, name))
        return found and (found[1], found[2])

    def name_of(self, factory: Any) -> str:
        address = f"{factory.__module__}:{factory.__qualname__}"
        return next((name for name, each in self.installed.items() if each == address), address)

    def summary(self, name: str) -> str:
        """The first line of its class's docstring, read without running its module."""
        with suppress(ImportError, OSError, SyntaxError, TypeError):
            module, wanted = self.address(name) or ("", "")
            source = Path(getattr(importlib.util.find_spec(module), "origin", "")).read_bytes()
            for node in ast.parse(source).body:
                if isinstance(node, ast.ClassDef) and node.name == wanted:
                    return (ast.get_docstring(node) or "").partition("\n")[0]
        return ""

    def find(self, name: str) -> Any:
        if not (address := self.address(name)):
            choices = "".join(f"{each}, " for each in self.installed)
            raise InputError(f"Unknown {self.noun} {name!r}. Give {choices}or module:name.")
        if str(Path.cwd()) not in sys.path:
            sys.path.append(str(Path.cwd()))
        module = self._guarded(name, importlib.import_module, address[0])
        if not module.__package__ and (file := getattr(module, "__file__", None)):
            loose_modules.add(Path(file))
        return self._guarded(name, getattr, module, address[1])

    def find_stored(self, name: str) -> Any:
        """For a name from a file, which must not choose code to import. None if it would."""
        if name in self.installed:
            return self.find(name)
        module, _, factory = name.partition(":")
        return getattr(sys.modules.get(module), factory, None)

    def make(self, name: str, args: Mapping[str, Any] | None = None, *given: object) -> Any:
        """Call the factory with `given`, and with `args` as keywords."""
        factory = self.find(name)
        keywords = self.keywords(name, factory, args or {}, len(given))
        return self._guarded(name, factory, *given, **keywords)

    def keywords(
        self, name: str, function: Callable, args: Mapping[str, Any], skipped: int = 0
    ) -> dict[str, Any]:
        """`args` under the function's own spelling of their names, and of the types it wants."""
        if not args:
            return {}
        parameters = list(self._guarded(name, inspect.signature, function).parameters.values())
        known = {plain_name(p.name): p for p in parameters[skipped:] if p.kind in _NAMED}
        takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters)
        found = {}
        for key, value in args.items():
            if not ((parameter := known.get(plain_name(key))) or takes_any):
                names = ", ".join(each.name for each in known.values())
                remedy = f"Choose from {names}." if known else "Leave it out."
                raise InputError(f"{name} takes no {self.flag} {key}. {remedy}")
            try:
                found[parameter.name if parameter else key] = _typed(value, parameter)
            except ValueError:
                raise InputError(
                    f"{name} cannot take {self.flag} {key}={value}. Give a value for `{parameter}`."
                ) from None
        return found

    def code(self, name: str) -> str | None:
        """A hash of a user's module, so that a run never resumes under other code."""
        address = self.address(name)
        return address and module_hash(address[0])

    def _guarded(self, name: str, function: Callable, /, *given: Any, **keywords: Any) -> Any:
        try:
            return function(*given, **keywords)
        except AfterglareError:
            raise
        except (Exception, SystemExit) as error:
            module, factory = self.address(name) or ("", "")
            raise self.failure(
                f"Could not make the {self.noun} {module}:{factory} ({describe(error)}). Check "
                f"that `from {module} import {factory}` works in this folder, and that each "
                f"{self.flag} that it needs is given."
            ) from error


COMMANDS = Plugins("command", "afterglare.commands")


def plain_name(name: str) -> str:
    return name.strip().lower().replace("-", "_").replace("centre", "center")


def without_secrets(args: Mapping[str, Any]) -> dict[str, Any]:
    """As a run may record them. Its report gets passed around."""
    return {name: "HIDDEN" if _SECRET.search(name) else value for name, value in args.items()}


def module_hash(module: str) -> str | None:
    """None for our own modules, whose results a release does not change unannounced."""
    from afterglare.storage import file_sha256  # Not above: it loads NumPy, and --help needs none.

    file = Path(getattr(sys.modules.get(module), "__file__", None) or "")
    is_ours = module.partition(".")[0] == __package__
    return file_sha256(file)[:16] if file.is_file() and not is_ours else None


@functools.cache
def _entry_points(group: str) -> dict[str, str]:
    """Where a name is declared twice, ours wins, so that a stored run keeps its meaning."""
    found = importlib.metadata.entry_points(group=group)
    ordered = sorted(found, key=lambda each: each.module.startswith(f"{__package__}."))
    return dict(sorted({each.name: each.value for each in ordered}.items()))


def _typed(value: Any, parameter: inspect.Parameter | None) -> Any:
    """Text becomes the type of the annotation or of the default, or else what JSON makes of it."""
    from pydantic import PydanticUserError, TypeAdapter

    if not isinstance(value, str):
        return value
    wanted = parameter.annotation if parameter else inspect.Parameter.empty
    if parameter and wanted is parameter.empty and type(parameter.default) in (bool, str):
        wanted = type(parameter.default)
    if wanted is not inspect.Parameter.empty:
        with suppress(PydanticUserError):  # An annotation that it cannot read.
            try:
                return TypeAdapter(wanted).validate_python(value)
            except ValueError:
                return TypeAdapter(wanted).validate_json(value)
    with suppress(ValueError, RecursionError):
        return json.loads(value)
    return value
