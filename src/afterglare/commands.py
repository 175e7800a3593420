"""A command is a model whose fields are its options, its Python keywords and its settings."""

import re
import shlex
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from typing import Annotated, Any, ClassVar, Generic, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, ValidationError
from pydantic_core import to_jsonable_python

from afterglare.errors import InputError
from afterglare.plugins import COMMANDS, plain_name, without_secrets
from afterglare.policies.source import PolicySource
from afterglare.storage import without_home

Result = TypeVar("Result")
Marker = TypeVar("Marker")


class Kept(Enum):
    """Where a run keeps an option. One with no such mark is a `SETTING`."""

    # In `settings`, so the run resumes only under the same value.
    SETTING = "settings"
    # In `analysis`, since it changes no stored episode.
    FREE = "analysis"
    # Only in the command. The run stores what it stands for, such as a file's hash.
    RESOLVED = "resolved"
    # Nowhere, since it changes no result.
    LOCAL = "local"


@dataclass(frozen=True)
class Flag:
    """How an option is typed and shown, where its name and its type do not say.

    repeated: it is given once for each entry.
    default: the words for a default that is worked out later.
    """

    name: str | None = None
    positional: bool = False
    repeated: bool = False
    metavar: str | None = None
    default: str | None = None
    panel: str | None = None


def between(least: float, most: float) -> AfterValidator:
    def check(value: Any) -> Any:
        for each in value if isinstance(value, tuple) else [value]:
            if each is not None and not least <= each <= most:
                raise ValueError(f"must be from {least} to {most}, not {each}")
        return value

    return AfterValidator(check)


def typed_as(entry: Callable[[str], tuple[str, Any]], example: str) -> BeforeValidator:
    """Takes a mapping as the command line gives it: a list of texts, each read by `entry`."""

    def read(value: Any) -> Any:
        if not isinstance(value, list | tuple | str):
            return {} if value is None else value
        found: dict[str, Any] = {}
        for text in [value] if isinstance(value, str) else value:
            try:
                found |= dict([entry(text)])
            except (ValueError, AttributeError):
                raise ValueError(f"takes {example}, one at a time, not {text!r}") from None
        return found

    return BeforeValidator(read)


def _pairs(value: Any) -> Any:
    if not isinstance(value, list):
        return {} if value is None else value
    found: dict[str, str] = {}
    for text in value:
        name, _, given = map(str.strip, text.partition("="))
        if not (name and given) or plain_name(name) in map(plain_name, found):
            raise ValueError(f"takes NAME=VALUE, with each name once, not {name!r}")
        found[name] = given
    return found


def _whole_numbers(value: Any) -> Any:
    if not isinstance(value, str):
        return list(value) if isinstance(value, Iterable) else value
    try:
        return [int(part) for part in re.split(r"[,;\s]+", value) if part]
    except ValueError:
        raise ValueError(f"takes whole numbers, such as 0,1,2,5, not {value!r}") from None


Pairs = Annotated[dict[str, Any], BeforeValidator(_pairs), Kept.RESOLVED]
WholeNumbers = Annotated[
    Sequence[int],
    BeforeValidator(_whole_numbers),
    AfterValidator(lambda numbers: tuple(sorted(set(numbers)))),
]


class Command(BaseModel, Generic[Result]):
    """Its docstring's first line is its summary, and a field's docstring is that option's help."""

    # For --help: what follows `afterglare` in a typical use.
    example: ClassVar[str] = ""

    model_config = ConfigDict(
        extra="forbid",
        use_attribute_docstrings=True,
        arbitrary_types_allowed=True,
        validate_default=True,
        defer_build=True,
    )

    def __init__(self, **options: Any) -> None:
        try:
            super().__init__(**options)
        except ValidationError as error:
            raise InputError(type(self)._refusal(error.errors()[0])) from None

    @abstractmethod
    def execute(self) -> Result: ...

    @abstractmethod
    def show(self, result: Result) -> None:
        """Print it on the terminal."""

    def returned(self, result: Result) -> Any:
        """What its Python function gives back."""
        return result

    def as_json(self, result: Result) -> Any:
        return to_jsonable_python(result)

    def exit_status(self, result: Result) -> int:
        return 0

    @classmethod
    def name(cls) -> str:
        return COMMANDS.name_of(cls)

    @classmethod
    def marker(cls, field: str, default: Marker) -> Marker:
        marks = cls.model_fields[field].metadata
        return next((each for each in reversed(marks) if type(each) is type(default)), default)

    @classmethod
    def flag(cls, field: str) -> str:
        typed = cls.marker(field, Flag())
        return field.upper() if typed.positional else typed.name or f"--{field.replace('_', '-')}"

    @classmethod
    def in_keywords(cls, message: str) -> str:
        """For Python: each of its flags becomes the keyword, except within a quoted command."""
        keywords = {cls.flag(field): f"`{field}`" for field in cls.model_fields}
        found = re.compile(r"`afterglare [^`]*`|`?(?<![\w-])(--[a-z-]+)`?(?![\w-])")
        return found.sub(lambda each: keywords.get(each[1], each[0]), message)

    def kept(self, where: Kept) -> dict[str, Any]:
        fields = {n for n in type(self).model_fields if self.marker(n, Kept.SETTING) is where}
        return self.model_dump(mode="json", include=fields)

    def command_line(self) -> str | None:
        """What repeats it. None if an option is a Python object, which has no spelling."""
        words = ["afterglare", self.name()]
        for field, declared in type(self).model_fields.items():
            value, typed = getattr(self, field), self.marker(field, Flag())
            is_usual = value == declared.default or value in (None, {}, [])
            if is_usual or self.marker(field, Kept.SETTING) is Kept.LOCAL:
                continue
            if isinstance(value, bool):
                words.append(self.flag(field) if value else f"--no-{self.flag(field)[2:]}")
                continue
            for entry in _entries(value) if typed.repeated else [value]:
                if not isinstance(entry, str | Path | int | float | tuple | PolicySource):
                    return None
                words += [_text(entry)] if typed.positional else [self.flag(field), _text(entry)]
        # A shell expands a tilde only outside quotes.
        return " ".join(
            f"~/{shlex.quote(w[2:])}" if w.startswith("~/") else shlex.quote(w) for w in words
        )

    @classmethod
    def _refusal(cls, error: Any) -> str:
        field = str(next(iter(error["loc"]), ""))
        if field not in cls.model_fields:
            cause = f"There is no option {field!r}" if field else error["msg"]
            return f"{cause}. The options are {', '.join(map(cls.flag, cls.model_fields))}."
        flag, kind = cls.flag(field), error["type"]
        if kind == "literal_error":
            choices = error["ctx"]["expected"].replace("'", "")
            return f"Unknown {flag} {error['input']!r}. Choose {choices}."
        if kind == "value_error":
            return f"{flag} {error['ctx']['error']}."
        return f"Give {flag}." if kind == "missing" else f"{flag} cannot be used. {error['msg']}."


def _entries(value: Any) -> Iterator[Any]:
    if not isinstance(value, Mapping):
        yield from value
        return
    for name, given in without_secrets(value).items():
        for each in given if isinstance(given, list) else [given]:
            yield f"{name}={_text(each, ':')}"


def _text(value: Any, separator: str = ",") -> str:
    if isinstance(value, tuple):
        return separator.join(map(str, value))
    return without_home(value.pinned_name if isinstance(value, PolicySource) else str(value))
