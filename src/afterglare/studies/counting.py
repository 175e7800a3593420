"""Successes and paired differences, counted over episodes."""

from afterglare.runs.records import CLEAN
from afterglare.runs.results import Branches
from afterglare.stats import Difference, Rate, paired_difference, rate
from afterglare.world import suite_of


def has_decoy(episodes: list[Branches]) -> bool:
    return any(each[CLEAN].has_decoy for each in episodes)


def wrong_colour_share(episodes: list[Branches], branch: str) -> Rate:
    """Of the failures."""
    records = [branches[branch] for branches in episodes if branches[branch].error is None]
    return rate([record.ending == "wrong colour" for record in records if not record.success])


def success_rate(episodes: list[Branches], branch: str) -> Rate:
    return rate([branches[branch].success for branches in episodes])


def contrast(episodes: list[Branches], first: str, second: str) -> Difference:
    """The success of branch `first` less that of `second`, paired by episode."""
    return paired_difference(
        [branches[first].success for branches in episodes],
        [branches[second].success for branches in episodes],
    )


def by_task(episodes: list[Branches]) -> dict[str, list[Branches]]:
    groups: dict[str, list[Branches]] = {}
    for branches in episodes:
        groups.setdefault(branches[CLEAN].task, []).append(branches)
    return groups


def by_suite(episodes: list[Branches]) -> dict[str, list[Branches]]:
    groups: dict[str, list[Branches]] = {}
    for task, group in by_task(episodes).items():
        groups.setdefault(suite_of(task), []).extend(group)
    return groups
