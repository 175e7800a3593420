"""Picks the worst of several attacks in episodes, by successive halving."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from afterglare.attacks.ground import ProvingGround
from afterglare.perturbations.base import Attack
from afterglare.runs.records import Record

_MOST_FINALISTS = 3


@dataclass
class Entrant:
    """All entrants meet the same episodes in the same order, until they drop out."""

    number: int
    records: list[Record] = field(default_factory=list)

    @property
    def outcomes(self) -> list[bool]:
        return [bool(each.success) for each in self.records]

    def standing(self, by_delay: bool) -> tuple[int, ...]:
        """The lower, the more harm. Of equal success, the slower is nearer to a failure."""
        delay = sum(each.steps for each in self.records if each.success and by_delay)
        return -len(self.records), sum(self.outcomes), -delay, self.number


def fields_of(count: int) -> list[int]:
    """How many of so many entrants each round has."""
    return [count] if count <= _MOST_FINALISTS else [count, *fields_of(-(-count // 2))]


def race(
    ground: ProvingGround,
    attacks: Sequence[Attack],
    episodes: Callable[[list[int]], int],
    by_delay: bool = False,
) -> list[Entrant]:
    """The entrants from the winner down. An earlier one wins a tie, or `by_delay` the slower.

    `episodes` is told the sizes of the rounds that are left, and gives each entrant's in the first.
    """
    entrants, fields = [Entrant(at) for at in range(len(attacks))], fields_of(len(attacks))
    for at, size in enumerate(fields):
        running, done = entrants[:size], len(entrants[0].records)
        numbers = range(done, done + episodes(fields[at:]))
        label = f"Race, round {at + 1} of {len(fields)}"
        found = ground.run_each([attacks[each.number] for each in running], numbers, label)
        for entrant, records in zip(running, found, strict=True):
            entrant.records += records
        entrants.sort(key=lambda each: each.standing(by_delay))
    return entrants
