"""Clean episodes that another run has paid for. Their actions are played, with no policy call."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from afterglare.errors import InputError
from afterglare.runs.folder import RunFolder
from afterglare.runs.manifest import Manifest, differences
from afterglare.runs.recorded import Recorded
from afterglare.runs.records import CLEAN, Outcome
from afterglare.runs.workers import Job
from afterglare.world import Episode

# With the environment, all that a clean episode depends on.
_SHARED_SETTINGS = ("policy", "seed", "view", "replan_steps", "world")


def require_alike(twins: RunFolder, manifest: Manifest) -> None:
    old, new = (_shared(each) for each in (twins.manifest, manifest))
    # A task's file may have changed, and its id not.
    for name in (
        name for name in twins.world.tasks if manifest.world and name in manifest.world.tasks
    ):
        for found, each in ((old, twins.manifest), (new, manifest)):
            found[name] = each.settings.get("task_files", {}).get(name)
    if changes := differences(old, new, old | new):
        raise InputError(
            f"The clean episodes of {twins.path} are not this run's ({'; '.join(changes)}). "
            "Leave out --twins, or repeat that run's settings."
        )


def with_twins(
    study: Callable[..., Outcome], episodes: Sequence[Episode], twins: RunFolder | None
) -> dict[Episode, Job[Outcome]]:
    """`study` for each episode, with its `twin` where that has finished."""
    jobs: dict[Episode, Job[Outcome]] = dict.fromkeys(episodes, study)
    for episode in episodes:
        if twins and (record := twins.find(replace(episode, stage=""), CLEAN)):
            jobs[episode] = partial(study, twin=Recorded.read(twins, record))
    return jobs


def _shared(manifest: Manifest) -> dict[str, object]:
    return {
        name: value
        for name, value in manifest.identity().items()
        if name.partition(".")[0] in (*_SHARED_SETTINGS, *manifest.environment)
    }
