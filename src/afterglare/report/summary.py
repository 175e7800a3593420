"""What the summaries of all studies share."""

from collections.abc import Mapping

from pydantic import BaseModel

from afterglare.report.answers import Answer, Finding, interval, percent
from afterglare.report.examples import Example, TaskHarm
from afterglare.stats import Rate

SUMMARY_FORMAT = 1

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
    """The conclusion of a run of episodes. `finding` is that of the last of its `answers`.

    `hurt` ranks the tasks by the harm of the worst attack.
    """

    answers: dict[str, Answer]
    planned: int
    finished: int
    errors: dict[str, int]
    examples: list[Example]
    published: list[Published] = []
    repeatable: bool = True
    hurt: list[TaskHarm] = []

    @property
    def filmed(self) -> list[Example]:
        return [*self.examples, *(each.example for each in self.hurt if each.example)]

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
