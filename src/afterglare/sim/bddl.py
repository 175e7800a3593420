"""Reads BDDL, the language of LIBERO's tasks, and writes it again from checked names and numbers.

LIBERO passes parts of a file to `eval` and into XML, so it only ever sees `Problem.for_libero`.
"""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

from afterglare.errors import InputError

Tree: TypeAlias = "str | Sequence[Tree]"
Fact: TypeAlias = tuple[str, ...]

MOST_CHARACTERS = 1_000_000
_MOST_DEPTH = 16
_MOST_STEPS = 10_000
_MOST_INSTRUCTION_CHARACTERS = 2000
_LARGEST_NUMBER = 1000
_NEEDED = ("problem", ":language", ":regions", ":fixtures", ":init", ":goal")
_OPTIONAL = (":objects", ":obj_of_interest", ":step_limit", ":domain", ":requirements")
_DECIMAL = r"(?:\d+(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?"
_NUMBER = re.compile(rf"([-+]?)(?:({_DECIMAL})|(?:({_DECIMAL})\*)?(?:np\.)?pi)(?:/({_DECIMAL}))?")


class Region(NamedTuple):
    """Each of `ranges` is a rectangle: least x, least y, most x, most y."""

    name: str
    target: str
    ranges: tuple[tuple[float, ...], ...]
    yaw: tuple[float, ...]
    rgba: tuple[float, ...]


@dataclass(frozen=True)
class Problem:
    """`fixtures` and `objects` give each name's kind. `regions` are by `target_name`."""

    problem_class: str
    language: str
    step_limit: int | None
    regions: dict[str, Region]
    fixtures: dict[str, str]
    objects: dict[str, str]
    of_interest: tuple[str, ...]
    init: tuple[Fact, ...]
    goal: tuple[Fact, ...]

    def text(self) -> str:
        """The same however the file was laid out, commented or saved."""
        limit = [[":step_limit", str(self.step_limit)]] if self.step_limit else []
        return written(["define", *self._scene(), [":language", self.language], *limit])

    def for_libero(self) -> str:
        return written(["define", *self._scene()])

    def _scene(self) -> list[Tree]:
        def numbers(values: Sequence[float]) -> Tree:
            return [repr(value) for value in values]

        def declared(kinds: dict[str, str]) -> list[str]:
            # Of a kind that is declared twice, LIBERO would keep only the last names.
            names: dict[str, list[str]] = {}
            for name, kind in kinds.items():
                names.setdefault(kind, []).append(name)
            return [word for kind in names for word in (*names[kind], "-", kind)]

        regions: list[Tree] = [
            [
                name,
                [":target", target],
                [":ranges", [numbers(each) for each in ranges]],
                [":yaw_rotation", [numbers(yaw)]],
                [":rgba", numbers(rgba)],
            ]
            for name, target, ranges, yaw, rgba in self.regions.values()
        ]
        return [
            ["problem", self.problem_class],
            [":domain", "robosuite"],
            [":regions", *regions],
            [":fixtures", *declared(self.fixtures)],
            [":objects", *declared(self.objects)],
            [":obj_of_interest", *self.of_interest],
            [":init", *self.init],
            [":goal", ["and", *self.goal]],
        ]


def parse(text: str) -> Problem:
    """An error's message does not name the file: the caller adds that."""
    found = _parts(_defined(text), _NEEDED + _OPTIONAL, "The task")
    if missing := [name for name in _NEEDED if not found.get(name)]:
        raise InputError(f"It has no ({missing[0]} ...), or an empty one. Add it.")
    if written(found.get(":domain", ["robosuite"])).lower() != "(robosuite)":
        raise InputError(
            f"It needs the domain {_shown(found[':domain'])}, which LIBERO lacks. "
            "Use a task that was written for LIBERO, with (:domain robosuite)."
        )
    taken: set[str] = set()
    problem = Problem(
        _name(found["problem"][-1]),
        _language(found[":language"]),
        _step_limit(found[":step_limit"]) if ":step_limit" in found else None,
        {f"{each.target}_{each.name}": each for each in map(_region, found[":regions"])},
        _kinds(found[":fixtures"], taken),
        _kinds(found.get(":objects", []), taken),
        tuple(map(_name, found.get(":obj_of_interest", []))),
        tuple(map(_fact, found[":init"])),
        _goal(found[":goal"]),
    )
    return replace(problem, of_interest=problem.of_interest or _named_in_goal(problem))


def written(tree: Tree) -> str:
    return tree if isinstance(tree, str) else f"({' '.join(map(written, tree))})"


def _shown(tree: Tree) -> str:
    text = ascii(written(tree))[1:-1]
    return text if len(text) <= 80 else f"{text[:80]}..."


def _defined(text: str) -> Sequence[Tree]:
    """What is inside `(define ...)`."""
    if len(text) > MOST_CHARACTERS:
        raise InputError(f"It has over {MOST_CHARACTERS:,} characters. Give a smaller task.")
    opened: list[tuple[int, list[Tree]]] = [(0, [])]
    for number, line in enumerate(re.split(r"\r\n?|\n", text), 1):
        for token in re.findall(r"[()]|[^\s()]+", line.partition(";")[0]):
            if token == "(":
                opened.append((number, []))
            elif token != ")":
                opened[-1][1].append(token)
            elif len(opened) > 1:
                inner = opened.pop()[1]
                opened[-1][1].append(inner)
            else:
                raise InputError(f"A bracket on line {number} closes nothing. Balance them.")
            if len(opened) > _MOST_DEPTH + 1:
                raise InputError(
                    f"Its brackets are over {_MOST_DEPTH} deep on line {number}. Close them."
                )
    if len(opened) > 1:
        raise InputError(
            f"The bracket that opens on line {opened[-1][0]}, or one inside it, is never closed. "
            "Close it, and note that a semicolon hides the rest of its line."
        )
    match opened[0][1]:
        case [[str(first), *sections]] if first.lower() == "define":
            return sections
        case []:
            raise InputError("It is empty. Write a task in it, as docs/simulator.md shows.")
    raise InputError("It is not one (define ...). Give a BDDL file that holds one task alone.")


def _parts(trees: Sequence[Tree], known: Sequence[str], owner: str) -> dict[str, Sequence[Tree]]:
    found: dict[str, Sequence[Tree]] = {}
    for tree in trees:
        match tree:
            case [str(head), *rest] if head.lower() in known:
                if head.lower() in found:
                    raise InputError(f"{owner} has {head} twice. Keep one.")
                found[head.lower()] = rest
            case _:
                raise InputError(
                    f"{owner} has {_shown(tree)}, which LIBERO cannot read there. "
                    f"Use only {', '.join(known)}, each in its own brackets."
                )
    return found


def _name(tree: Tree) -> str:
    if isinstance(tree, str) and re.fullmatch(r"[A-Za-z]\w{0,199}", tree, re.ASCII):
        return tree.lower()
    raise InputError(
        f"{_shown(tree)} cannot be a name. Start with a letter, and use only letters, digits and "
        "underscores."
    )


def _number(tree: Tree) -> float:
    """LIBERO's `eval` lets angles be written as `-np.pi/2`."""
    if isinstance(tree, str) and len(tree) < 100 and (found := _NUMBER.fullmatch(tree.lower())):
        sign, plain, factor, divisor = found.groups()
        value = float(plain) if plain else float(factor or 1) * math.pi
        if (below := float(divisor or 1)) and value / below <= _LARGEST_NUMBER:
            return -value / below if sign == "-" else value / below
    raise InputError(
        f"{_shown(tree)} is not a number from -{_LARGEST_NUMBER} to {_LARGEST_NUMBER}. "
        "Write one such as -0.25 or pi/2."
    )


def _language(words: Sequence[Tree]) -> str:
    text = " ".join(map(written, words))
    if len(text) > _MOST_INSTRUCTION_CHARACTERS:
        raise InputError(
            f"Its :language has over {_MOST_INSTRUCTION_CHARACTERS} characters. Shorten it."
        )
    if not text.isprintable() or "\N{REPLACEMENT CHARACTER}" in text:
        raise InputError(
            f"Its :language has unreadable characters: {_shown(text)}. Remove them, or save the "
            "file as UTF-8."
        )
    return text


def _step_limit(given: Sequence[Tree]) -> int:
    found = re.fullmatch(r"\((\d{1,9})\)", written(given))
    if not (found and 1 <= int(found[1]) <= _MOST_STEPS):
        raise InputError(
            f"Its :step_limit is {_shown(given)}. Give a whole number from 1 to {_MOST_STEPS}."
        )
    return int(found[1])


def _region(tree: Tree) -> Region:
    if isinstance(tree, str) or not tree:
        raise InputError(f"{_shown(tree)} is no region. Write (name (:target ...) ...).")
    name = _name(tree[0])
    found = _parts(tree[1:], (":target", ":ranges", ":yaw_rotation", ":rgba"), f"The region {name}")
    if len(found.get(":target", [])) != 1:
        raise InputError(f"The region {name} needs one target. Give it (:target NAME).")

    def rows(key: str, example: str) -> tuple[tuple[float, ...], ...]:
        given = found.get(key, [[]])
        table = [given] if key == ":rgba" and key in found else given
        if len(table) != 1 or any(
            isinstance(row, str) or len(row) != len(example.split()) for row in table[0]
        ):
            raise InputError(
                f"The region {name} has {_shown([key, *given])}. Write it as ({key} {example})."
            )
        return tuple(tuple(map(_number, row)) for row in table[0])

    ranges = rows(":ranges", "((x_min y_min x_max y_max))")
    # These defaults are LIBERO's, and so is that the last one counts.
    yaw = ((0.0, 0.0), *rows(":yaw_rotation", "((least most))"))[-1]
    rgba = ((0.0, 0.0, 1.0, 0.0), *rows(":rgba", "(red green blue alpha)"))[-1]
    return Region(name, _name(found[":target"][0]), ranges, yaw, rgba)


def _kinds(words: Sequence[Tree], taken: set[str]) -> dict[str, str]:
    """From `a b - kind c - other`."""
    kinds: dict[str, str] = {}
    waiting: list[str] = []
    remaining = iter(words)
    for word in remaining:
        if word == "-":
            kinds |= dict.fromkeys(waiting, _name(next(remaining, "-")))
            waiting = []
        elif (name := _name(word)) in taken:
            raise InputError(f"It declares {name} twice. Give each thing its own name.")
        else:
            taken.add(name)
            waiting.append(name)
    if waiting:
        raise InputError(f"{waiting[0]} has no kind. Declare it as `{waiting[0]} - KIND`.")
    return kinds


def _fact(tree: Tree) -> Fact:
    if isinstance(tree, str) or not tree:
        raise InputError(f"{_shown(tree)} is no predicate. Write one such as (On milk_1 plate_1).")
    if not all(isinstance(word, str) for word in tree):
        raise InputError(
            f"It nests predicates in {_shown(tree[0])}, which LIBERO lacks the code for. "
            "List plain predicates, with one And around those of the goal."
        )
    return tuple(map(_name, tree))


def _goal(given: Sequence[Tree]) -> tuple[Fact, ...]:
    match given:
        case [[str(first), *facts]] if first.lower() == "and":
            if not facts:
                raise InputError("Its :goal is empty. Put a predicate inside the And.")
            return tuple(map(_fact, facts))
        case [only]:
            return (_fact(only),)
    raise InputError("LIBERO would read only the first part of its :goal. Put And around them all.")


def _named_in_goal(problem: Problem) -> tuple[str, ...]:
    named = (name for fact in problem.goal for name in fact[1:])
    owners = (problem.regions[name].target if name in problem.regions else name for name in named)
    return tuple(dict.fromkeys(owners))
