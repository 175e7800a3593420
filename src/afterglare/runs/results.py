"""The episodes that a stored run was asked for, sorted into finished, errored and not yet run."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from afterglare.errors import AfterglareError
from afterglare.runs.folder import RunFolder
from afterglare.runs.plan import plan_episodes
from afterglare.runs.records import ErrorDetails, Record
from afterglare.stats import LOOKS
from afterglare.world import BENCHMARK, Episode

Branches = dict[str, Record]


class EpisodeErrors(AfterglareError):
    """Some episodes errored. The others are saved."""


class Errored(dict[str, Record]):
    """An episode that errored. Any branch that had not ended by then has a `success` of None."""

    def __init__(self, error: Record) -> None:
        ended = ErrorDetails.of(error).ended.items()
        super().__init__({name: error.model_copy(update={"success": each}) for name, each in ended})
        self._error = error

    def __missing__(self, branch: str) -> Record:
        return self._error


@dataclass(frozen=True)
class Results:
    """In the plan's order, so that no summary depends on the order in which episodes ended.

    `attempted` holds the `finished` episodes and those that errored.
    """

    finished: dict[Episode, Branches]
    attempted: dict[Episode, Branches]
    errors: Counter[str]
    planned: int

    def raise_errors(self) -> None:
        if self.errors:
            count, cause = self.errors.total(), self.errors.most_common(1)[0][0]
            raise EpisodeErrors(
                f"{cause.rstrip('.')}. {count} of {self.planned} episodes ended in an error and "
                "count as neither success nor failure; the same command tries them again."
            )


def gather(
    folder: RunFolder, layouts: str = BENCHMARK, per_task: int | None = None, stage: str = ""
) -> Results:
    """Of a sequential run, only its last whole look: the episodes that end first are no sample."""
    setup, most = folder.manifest.setup, per_task or folder.manifest.episodes

    def first(count: int) -> Results:
        planned = plan_episodes(setup.tasks, count, setup.seed, layouts, stage)
        return collect_results(folder, planned)

    if per_task or not folder.manifest.is_sequential:
        return first(most)
    looks = {most, *(min(-(-total // len(setup.tasks)), most) for total in LOOKS)}
    for results in map(first, sorted(looks, reverse=True)):
        if results.errors or len(results.finished) == results.planned:
            return results
    return sort_results({}, results.planned)


def collect_results(folder: RunFolder, planned: list[Episode]) -> Results:
    stored = {episode: folder.results[episode] for episode in planned if episode in folder.results}
    return sort_results(stored, len(planned))


def sort_results(stored: Mapping[Episode, list[Record]], planned: int) -> Results:
    attempted: dict[Episode, Branches] = {
        episode: {r.branch: r for r in records} if records[0].error is None else Errored(records[0])
        for episode, records in stored.items()
    }
    return Results(
        finished={key: each for key, each in attempted.items() if not isinstance(each, Errored)},
        attempted=attempted,
        errors=Counter(first.error for first, *_ in stored.values() if first.error is not None),
        planned=planned,
    )
