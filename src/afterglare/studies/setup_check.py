"""Is the set-up sound? Our clean success beside the published one, and what cannot be promised."""

from collections import Counter
from collections.abc import Mapping

from afterglare.rollout import BENCHMARK, Episode
from afterglare.runs.folder import RunFolder
from afterglare.runs.plan import Plan
from afterglare.sim.tasks import select_tasks
from afterglare.stats import rate
from afterglare.studies.summary import CLEAN, Published, Summary

SETUP_STAGE = "setup"

_EPISODES_A_SUITE = 20
# Reruns of one checkpoint on other machines differ by about this much.
_SLACK = 0.05


def setup_episodes(plan: Plan, most_per_task: int) -> list[Episode]:
    """A few clean episodes of each suite that has a published score."""
    tasks = Counter(map(_suite, plan.tasks))
    return [
        episode
        for episode in plan.episodes(min(most_per_task, _EPISODES_A_SUITE), stage=SETUP_STAGE)
        if _suite(episode.task) in plan.spec.published
        and episode.init_state * tasks[_suite(episode.task)] < _EPISODES_A_SUITE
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
        ours = {key: success for key, success in outcomes.items() if _suite(key[0]) == suite}
        if not ours:
            continue
        measured, tasks = rate(list(ours.values())), len({task for task, _ in ours})
        # On some of the tasks, all of the suite's failures may lie inside them, or outside.
        stretch = len(select_tasks(suite)) / tasks
        least, most = 1 - (1 - score) * stretch, score * stretch
        disagrees = measured.high < least - _SLACK or measured.low > most + _SLACK
        rows.append(
            Published(suite=suite, score=score, ours=measured, tasks=tasks, disagrees=disagrees)
        )
    return rows


def add_setup(summary: Summary, folder: RunFolder) -> None:
    summary.published = compare_with_published(folder)
    summary.repeatable = folder.manifest.settings["policy"].get("repeatable", True)


def _suite(task: str) -> str:
    return task.partition(":")[0]
