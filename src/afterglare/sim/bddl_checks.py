"""Whether LIBERO can build and judge a problem, as far as that shows without a scene."""

import difflib
from collections import Counter
from collections.abc import Collection

from afterglare.errors import InputError
from afterglare.sim.bddl import Fact, Problem, Region, written
from afterglare.sim.catalogue import (
    KINDS,
    LEVELS,
    PREDICATES,
    SURFACES,
    WITHOUT_ASSETS,
    Kind,
    Surface,
)

_MOST_THINGS = 100
_MOST_REGIONS = _MOST_FACTS = 1000
# The time, and a position and a velocity for each of the robot's nine joints.
_ROBOT_NUMBERS = 19
# A free joint has seven positions and six velocities.
_OBJECT_NUMBERS = 13


def check(problem: Problem) -> None:
    """An error's message does not name the file: the caller adds that."""
    for what, count, most in (
        ("objects and fixtures", len(problem.objects) + len(problem.fixtures), _MOST_THINGS),
        ("regions", len(problem.regions), _MOST_REGIONS),
        ("predicates", len(problem.init) + len(problem.goal), _MOST_FACTS),
    ):
        if count > most:
            raise InputError(f"It has {count} {what}. Use {most} or fewer.")
    _require(problem.problem_class, SURFACES, "problem class")
    scene = _Scene(problem, SURFACES[problem.problem_class])
    for name, region in problem.regions.items():
        scene.check_region(name, region)
    for fact in (*problem.init, *problem.goal):
        scene.check_fact(fact)
    for name in problem.of_interest:
        if name != scene.surface.name:
            scene.check_name(name, ":obj_of_interest")
    scene.check_placements()
    if set(problem.goal) <= set(problem.init):
        raise InputError("Its goal already holds at the start. Change :goal or :init.")


def state_width(problem: Problem) -> int:
    """How many numbers an initial state of a checked problem has."""
    kinds = (*problem.objects.values(), *problem.fixtures.values())
    joints = sum(KINDS[kind].joints for kind in kinds if kind in KINDS)
    return _ROBOT_NUMBERS + _OBJECT_NUMBERS * len(problem.objects) + 2 * joints


def _require(name: str, known: Collection[str], what: str) -> None:
    if name not in known:
        raise InputError(
            f"It needs the {what} {name}, which the installed LIBERO lacks, and a task file "
            f"cannot bring code or assets. Choose from {', '.join(sorted(known))}."
            f"{_offer(name, known)}"
        )


def _offer(name: str, known: Collection[str]) -> str:
    return "".join(f" Did you mean {near}?" for near in difflib.get_close_matches(name, known, 1))


class _Scene:
    def __init__(self, problem: Problem, surface: Surface) -> None:
        self.problem, self.surface = problem, surface
        if problem.fixtures.get(surface.name) != surface.kind:
            raise InputError(
                f"Its problem class works on the {surface.name}. "
                f"Declare `{surface.name} - {surface.kind}` in :fixtures."
            )
        self.things: dict[str, Kind] = {}
        for name, kind in (problem.fixtures | problem.objects).items():
            if name != surface.name:
                self.things[name] = self._kind(name, kind)

    def check_region(self, name: str, region: Region) -> None:
        if region.target != self.surface.name:
            # LIBERO takes any region with that word in its name for one of the surface.
            if self.surface.name in name:
                raise InputError(
                    f"LIBERO would take {name} for a region of the {self.surface.name}. "
                    f"Take the word {self.surface.name} out of its name."
                )
        elif not region.ranges or any(
            x > far_x or y > far_y for x, y, far_x, far_y in region.ranges
        ):
            raise InputError(
                f"The region {region.name} covers nothing. Give it "
                "(:ranges ((x_min y_min x_max y_max))), with each minimum below its maximum."
            )

    def check_name(self, name: str, where: str) -> None:
        """A region that nothing uses may be wrong: LIBERO passes over it."""
        if name in self.things:
            return
        if (region := self.problem.regions.get(name)) is None:
            raise InputError(
                f"{where} names {name}, which is no object, fixture or region of the file. Declare "
                "it, and name a region by its target and its own name, as in floor_left_spot."
                f"{_offer(name, [*self.things, *self.problem.regions])}"
            )
        if region.target == self.surface.name:
            return
        if region.target not in self.things:
            raise InputError(
                f"The region {region.name} has the target {region.target}, which is not declared. "
                "Add it to :objects or :fixtures."
            )
        if region.name not in (known := self.things[region.target].regions):
            raise InputError(
                f"LIBERO's model of {region.target} has no region {region.name}. "
                + (f"Choose from {', '.join(known)}." if known else "Name the thing itself.")
            )

    def check_fact(self, fact: Fact) -> None:
        (predicate, *names), shown, regions = fact, written(fact), self.problem.regions
        _require(predicate, PREDICATES, "predicate")
        if len(names) != PREDICATES[predicate]:
            raise InputError(f"{shown} has {len(names)} names. Give it {PREDICATES[predicate]}.")
        for name in names:
            self.check_name(name, shown)
        if predicate in ("on", "in"):
            if names[0] not in self.things:
                raise InputError(f"{shown} begins with a region. Name the object first.")
            if predicate == "in" and names[1] not in regions:
                raise InputError(
                    f"{shown} needs a region to be in. Name one such as basket_1_contain_region."
                )
        elif predicate != "up" and predicate not in self._states_of(names[0]):
            able = ", ".join(kind for kind in KINDS if predicate in KINDS[kind].states)
            raise InputError(
                f"LIBERO cannot judge {shown}. Use it on a fixture of one of the kinds {able}, "
                "or open and close on the region of a cabinet's drawer."
            )

    def check_placements(self) -> None:
        placed: Counter[str] = Counter()
        for fact in self.problem.init:
            if fact[0] in ("on", "in"):
                self._check_placement(fact)
                placed[fact[1]] += 1
        for name in self.things:
            if placed[name] != 1:
                raise InputError(f":init places {name} {placed[name]} times. Give it one On or In.")

    def _check_placement(self, fact: Fact) -> None:
        predicate, name, place = fact
        region = self.problem.regions.get(place)
        is_on_surface = region is not None and region.target == self.surface.name
        if is_on_surface:
            is_possible = predicate == "on"
        else:
            is_base = region is not None or (place in self.problem.objects and place != name)
            is_possible = name in self.problem.objects and is_base
        if not is_possible:
            raise InputError(
                f"LIBERO cannot start with {written(fact)}. Put it On a region of the "
                f"{self.surface.name}. An object may also start On another object, or On or In "
                "the region of an object or a fixture."
            )

    def _kind(self, name: str, kind: str) -> Kind:
        is_fixture = name in self.problem.fixtures
        if kind in WITHOUT_ASSETS:
            raise InputError(
                f"It needs the assets of {kind}, which LIBERO lacks. Use another kind."
            )
        _require(kind, KINDS, "fixture" if is_fixture else "object")
        if not (KINDS[kind].can_be_fixture if is_fixture else KINDS[kind].can_be_object):
            raise InputError(
                f"LIBERO cannot build {name}, of the kind {kind}, where it is declared. "
                f"Move it to {':objects' if is_fixture else ':fixtures'}."
            )
        return KINDS[kind]

    def _states_of(self, name: str) -> tuple[str, ...]:
        """LIBERO would read a loose thing's free joint as one more door."""
        if region := self.problem.regions.get(name):
            kind = self.things.get(region.target, Kind())
            return kind.states if region.name in LEVELS and kind.joints == len(LEVELS) else ()
        return self.things[name].states if name in self.problem.fixtures else ()
