"""Is the set-up sound? Our clean success beside the published one."""

from collections import Counter
from collections.abc import Mapping

from afterglare.progress import console
from afterglare.report.summary import Published
from afterglare.runs.folder import RunFolder
from afterglare.runs.plan import Plan
from afterglare.runs.records import CLEAN
from afterglare.stats import rate
from afterglare.world import BENCHMARK, Episode, suite_of

SETUP_STAGE = "setup"

_EPISODES_A_SUITE = 20
# Reruns of one checkpoint on other machines differ by about this much.
_SLACK = 0.05


def setup_episodes(plan: Plan, most_per_task: int) -> list[Episode]:
    """A few clean episodes of each suite that has a published score."""
    tasks = Counter(map(suite_of, plan.tasks))
    return [
        episode
        for episode in plan.episodes(min(most_per_task, _EPISODES_A_SUITE), stage=SETUP_STAGE)
        if suite_of(episode.task) in plan.spec.published
        and episode.init_state * tasks[suite_of(episode.task)] < _EPISODES_A_SUITE
    ]


def compare_with_published(folder: RunFolder) -> list[Published]:
    """From every initial state of the benchmark that has a clean run in `folder`, once each."""
    outcomes = {
        (record.task, record.init_state): bool(record.success)
        for records in folder.results.values()
        for record in records
        if (record.layouts, record.branch) == (BENCHMARK, CLEAN)
    }
    scores: Mapping[str, float] = folder.manifest.analysis.get("published", {})
    rows = []
    for suite, score in scores.items():
        ours = {key: success for key, success in outcomes.items() if suite_of(key[0]) == suite}
        if not ours:
            continue
        measured, tasks = rate(list(ours.values())), len({task for task, _ in ours})
        # On some of the tasks, all of the suite's failures may lie inside them, or outside.
        stretch = folder.world.suite_sizes.get(suite, tasks) / tasks
        least, most = 1 - (1 - score) * stretch, score * stretch
        disagrees = measured.high < least - _SLACK or measured.low > most + _SLACK
        rows.append(
            Published(suite=suite, score=score, ours=measured, tasks=tasks, disagrees=disagrees)
        )
    return rows


def print_published(folder: RunFolder) -> None:
    for row in compare_with_published(folder):
        console.print(row.sentence(), style="bold red" if row.disagrees else None)
