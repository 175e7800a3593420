"""Finds a user's task files in what `--tasks` names, and reads them."""

import codecs
import os
import re
import unicodedata
from collections.abc import Callable
from itertools import count
from pathlib import Path

from afterglare.errors import InputError
from afterglare.sim.bddl import MOST_CHARACTERS, parse
from afterglare.sim.bddl_checks import check, state_width
from afterglare.sim.definition import Definition, naming
from afterglare.sim.initial_states import check_states, find_states, read_states
from afterglare.storage import refuse_pointers

_SUFFIX = ".bddl"
_MOST_FILES = 10_000
_MOST_WORDS_IN_A_PATH = 64


def name_paths(selection: str, is_suite: Callable[[str], bool]) -> tuple[str, dict[str, Path]]:
    """`selection` with a suite's name in place of each path, and the path of each such name."""
    words = list(re.finditer(r"[^,;\s]+", selection))
    paths: dict[str, Path] = {}
    named, done = "", 0
    for first, word in enumerate(words):
        is_task_number = ":" in selection[: word.start()] and re.fullmatch(r"[\d-]+", word[0])
        if word.start() < done or is_task_number:
            continue
        # A path may hold commas and spaces, so the longest that exists is meant.
        for last in reversed(words[first : first + _MOST_WORDS_IN_A_PATH]):
            typed = _without_numbers(selection[word.start() : last.end()])
            path = Path(os.path.expanduser(typed))  # noqa: PTH111
            if not is_suite(typed.lower()) and os.path.lexists(path):
                suite = _suite_for(path, paths, is_suite)
                paths[suite] = path
                named += f"{selection[done : word.start()]},{suite}"
                done = word.start() + len(typed)
                break
    named += selection[done:]
    if missing := re.search(r"[^,;]*(?:[/\\]|\.bddl\b)[^,;]*", named[:10_000], re.IGNORECASE):
        raise InputError(
            f"There is no task file or folder {_without_numbers(missing[0].strip())}. Check the "
            f"path, which is read from {Path.cwd()}."
        )
    return named, paths


def files_of(path: Path) -> list[Path]:
    """The file itself, or a folder's task files by name."""
    if not path.is_dir():
        if path.suffix.lower() != _SUFFIX:
            raise InputError(f"{path} is no task file. Give a {_SUFFIX} file, or a folder of them.")
        return [path]
    try:
        # macOS leaves a hidden twin beside each file on a foreign disk.
        names = sorted(each.name for each in path.iterdir() if not each.name.startswith("."))
    except OSError as error:
        raise InputError(f"Cannot list {path} ({error.strerror}). Check its permissions.") from None
    files = [path / name for name in names if name.lower().endswith(_SUFFIX)]
    if not files:
        inner = next(path.glob(f"*/*{_SUFFIX}"), None)
        example = f", such as {inner.parent}" if inner else ""
        raise InputError(f"{path} holds no {_SUFFIX} file. Name the folder that does{example}.")
    if len(files) > _MOST_FILES:
        raise InputError(f"{path} holds over {_MOST_FILES} tasks. Split it into several folders.")
    return files


def read_definition(path: Path) -> Definition:
    text = _text_of(path)
    with naming(path):
        problem, states = parse(text), None
        check(problem)
        if source := find_states(path):
            states = read_states(source)
            check_states(states, state_width(problem), str(source))
    return Definition(path.name, problem, states)


def _text_of(path: Path) -> str:
    try:
        refuse_pointers([path])
        if not path.is_file():
            raise InputError(f"{path} is not a plain file. Give a {_SUFFIX} file.")
        with path.open("rb") as file:
            content = file.read(4 * MOST_CHARACTERS + 8)
    except OSError as error:
        raise InputError(f"Cannot read {path} ({error.strerror}). Check its permissions.") from None
    is_wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    # What cannot be decoded does no harm in a comment, and is refused anywhere else.
    return content.decode("utf-16" if is_wide else "utf-8-sig", "replace")


def _without_numbers(typed: str) -> str:
    return re.sub(r"(?<=.)\s*:[\s\d-]*$", "", typed)


def _suite_for(path: Path, paths: dict[str, Path], is_suite: Callable[[str], bool]) -> str:
    whole = Path(os.path.abspath(path))  # noqa: PTH100
    given = whole.name if path.is_dir() else whole.stem
    letters = unicodedata.normalize("NFKD", given).encode("ascii", "ignore").decode().lower()
    name = "_".join(re.findall(r"[a-z0-9]+", letters))[:90].rstrip("_")
    if not name[:1].isalpha() or is_suite(name):
        name = f"own_{name}".rstrip("_")
    offers = (f"{name}_{number}" if number > 1 else name for number in count(1))
    return next(
        offer
        for offer in offers
        if not is_suite(offer)
        and os.path.realpath(paths.get(offer, path)) == os.path.realpath(path)
    )
