"""Clean episodes that another run has paid for. Their actions are played, with no policy call."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from afterglare.errors import InputError
from afterglare.rollout import Checkpoint, Episode, Rollout, Trajectory
from afterglare.runs.folder import Manifest, RunFolder, differences
from afterglare.runs.recorded import Recorded, refuse_differences
from afterglare.runs.records import CLEAN, Outcome
from afterglare.runs.workers import Job

# With the environment, all that a clean episode depends on.
_SHARED_SETTINGS = ("policy", "seed", "view", "replan_steps")


def require_alike(twins: RunFolder, manifest: Manifest) -> None:
    old, new = (_shared(each) for each in (twins.manifest, manifest))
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


def play_twin(twin: Recorded, rollout: Rollout, start: Checkpoint) -> Trajectory:
    again = rollout.play(start, twin.actions)
    refuse_differences(twin.record, twin.differences(again))
    return again


def _shared(manifest: Manifest) -> dict[str, object]:
    return {
        name: value
        for name, value in manifest.identity().items()
        if name.partition(".")[0] in (*_SHARED_SETTINGS, *manifest.environment)
    }
