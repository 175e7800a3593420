"""What the summaries of all studies share."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel

from afterglare.runs.records import CLEAN
from afterglare.runs.results import Branches
from afterglare.sim.colour_tasks import COLOUR_SUITES
from afterglare.sim.tasks import find_task
from afterglare.stats import Difference, Rate, paired_difference, rate
from afterglare.studies.answers import Answer, Finding, interval, percent
from afterglare.studies.examples import Example

SUMMARY_FORMAT = 1

ADVERSARIAL, RANDOM = "adversarial", "random"
GRAYSCALE, HUE_ROTATED = "grayscale", "hue_rotated"

UNREPEATABLE = (
    "This policy's answers do not repeat: it samples without our seeds, or the members of a batch "
    "affect each other. Still exact: starts, perturbations and forks, which are checked by "
    "replaying recorded actions. Rates and intervals hold. Not promised: the same numbers on a "
    "rerun, or shared noise between conditions; so deviations and path errors include its noise."
)

NOTHING_FINISHED = Finding(verdict="inconclusive", sentence="No episode has finished.")


class Published(BaseModel):
    """A suite's published clean success, and ours on `tasks` of its tasks."""

    suite: str
    score: float
    ours: Rate
    tasks: int
    disagrees: bool

    def sentence(self) -> str:
        figures = (
            f"On {self.tasks} of {self.suite}'s tasks, clean success is {percent(self.ours)} (95% "
            f"CI {interval(self.ours)}, n = {self.ours.n}); {100 * self.score:.1f}% is "
            "published for the suite."
        )
        alarm = (
            f"THE SET-UP MAY BE BROKEN. {figures} Run `afterglare doctor --policy` with this "
            "policy before you trust any attack's result."
        )
        return alarm if self.disagrees else figures


class Conclusion(BaseModel):
    """What every summary.json holds."""

    format: int = SUMMARY_FORMAT
    finding: Finding

    def warnings(self) -> list[str]:
        """What a reader must know before trusting the finding."""
        return []


class Summary(Conclusion):
    """The conclusion of a run of episodes. `finding` is that of the last of its `answers`."""

    answers: dict[str, Answer]
    planned: int
    finished: int
    errors: dict[str, int]
    examples: list[Example]
    published: list[Published] = []
    repeatable: bool = True

    def warnings(self) -> list[str]:
        notes = [row.sentence() for row in self.published if row.disagrees]
        notes += [] if self.repeatable else [UNREPEATABLE]
        notes += [
            f"{count} episodes ended in an error, and every interval allows for their going "
            f"either way. {message}"
            for message, count in self.errors.items()
        ]
        if missing := self.planned - self.finished - sum(self.errors.values()):
            notes.append(f"{missing} episodes have not run. The same command resumes them.")
        return notes


def last_finding(answers: Mapping[str, Answer]) -> Finding:
    return [NOTHING_FINISHED, *(each.finding for each in answers.values())][-1]


def attack_kind(settings: Mapping[str, Any]) -> str | None:
    """The word for a run's attack. Ours have a key each; a user's own is under `attack`."""
    if "attack" in settings:
        return settings["attack"]["kind"]
    return next((kind for kind in ("patch", "spotlight") if kind in settings), None)


def has_decoy(branches: Branches) -> bool:
    task = branches[CLEAN].task
    return task.partition(":")[0] in COLOUR_SUITES and find_task(task).decoy is not None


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
        groups.setdefault(task.partition(":")[0], []).extend(group)
    return groups
