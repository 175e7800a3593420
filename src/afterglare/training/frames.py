"""Frames with their action chunks: recorded with an episode, and read back for training."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from afterglare.perturbations.base import UNPERTURBED, Perturbation
from afterglare.rollout import Checkpoint, Episode, Rollout
from afterglare.runs.folder import RunFolder
from afterglare.runs.plan import Plan
from afterglare.runs.records import Outcome
from afterglare.sim.state import Observation, View

if TYPE_CHECKING:
    from afterglare.sim.simulator import Simulator

_OWN_FRAME_EVERY = 4


@dataclass(frozen=True)
class Frames:
    """One row a frame. `actions` are those executed from it on: (frames, chunk_length, 7)."""

    images: dict[str, np.ndarray]
    proprio: np.ndarray
    actions: np.ndarray
    instructions: list[str]


def record_frames(
    rollout: Rollout,
    start: Checkpoint,
    view: View,
    keep: Callable[[int], bool],
    perturbation: Perturbation = UNPERTURBED,
) -> Outcome:
    """Run an episode, and store what `view` shows at each step that `keep` accepts."""
    seen: dict[int, Observation] = {}

    def watch(step: int) -> None:
        if keep(step):
            seen[step] = rollout.sim.observe(view)

    outcome = Outcome(rollout.episode)
    trajectory = rollout.run(start, perturbation, watch=watch)
    outcome.add("frames", trajectory, {"instruction": start.snapshot.goal.instruction})
    outcome.arrays["frames/steps"] = np.array(list(seen))
    outcome.arrays["frames/proprio"] = np.array([frame.proprio for frame in seen.values()])
    for camera in view.cameras:
        images = [frame.images[camera] for frame in seen.values()]
        outcome.arrays[f"frames/{camera}"] = np.array(images)
    return outcome


def record_own_frames(plan: Plan, sim: "Simulator", episode: Episode) -> Outcome:
    """Frames from all along one of the policy's own clean episodes."""
    rollout = plan.rollout(sim, episode)
    return record_frames(
        rollout, rollout.start(), plan.view, lambda step: step % _OWN_FRAME_EVERY == 0
    )


def load_frames(folder: RunFolder, episodes: Iterable[Episode], chunk_length: int) -> Frames:
    stored = [(folder.results[episode][0], folder.arrays(episode)) for episode in episodes]
    chunks, instructions = [], []
    for record, arrays in stored:
        steps, actions = arrays["frames/steps"], arrays["frames/actions"]
        # A chunk that runs past the episode's end repeats the last action.
        rows = np.minimum(steps[:, None] + np.arange(chunk_length), len(actions) - 1)
        chunks.append(actions[rows])
        instructions += [record.details["instruction"]] * len(steps)

    def joined(name: str) -> np.ndarray:
        return np.concatenate([arrays[f"frames/{name}"] for _, arrays in stored])

    cameras = folder.manifest.settings["view"]["cameras"]
    images = {camera: joined(camera) for camera in cameras}
    return Frames(images, joined("proprio"), np.concatenate(chunks), instructions)
