"""Records frames with an episode, and reads them back from its run folder."""

import tempfile
from collections.abc import Callable, Iterable
from functools import partial

import numpy as np

from afterglare.perturbations.base import UNPERTURBED, Perturbation
from afterglare.rollout import ForkPoint, Rollout
from afterglare.runs.folder import RunFolder
from afterglare.runs.plan import Plan
from afterglare.runs.records import Details, Outcome, branch_name
from afterglare.runs.results import collect_results
from afterglare.runs.workers import Workers
from afterglare.sim.state import Observation, View
from afterglare.storage import cache_dir
from afterglare.training.frames import Frames, chunks_from
from afterglare.world import Episode, Scene

FRAMES = "frames"
# Those of `training.choices`, among an episode's arrays. In `settings`, their number of layouts.
CHOICES = "choices"

_OWN_FRAME_EVERY = 4


class Told(Details):
    """The instruction that goes with a branch's frames."""

    instruction: str


def at_own_pace(step: int) -> bool:
    return step % _OWN_FRAME_EVERY == 0


def add_frames(
    outcome: Outcome,
    rollout: Rollout,
    origin: ForkPoint,
    view: View,
    keep: Callable[[int], bool],
    perturbation: Perturbation = UNPERTURBED,
    branch: tuple[str, int | None] = (FRAMES, None),
    parent: str | None = None,
) -> Outcome:
    """Run a `branch`, a condition and duration, with what `view` shows at each step to `keep`."""
    seen: dict[int, Observation] = {}

    def watch(step: int) -> None:
        if keep(step):
            seen[step - origin.step] = rollout.sim.observe(view)

    trajectory = rollout.run(origin, perturbation, watch=watch)
    (condition, duration), name = branch, branch_name(*branch)
    told = Told(instruction=rollout.sim.observe(View(cameras=())).instruction)
    told.add_to(outcome.add(condition, trajectory, duration=duration, parent=parent))
    outcome.arrays[f"{name}/steps"] = np.array(list(seen))
    outcome.arrays[f"{name}/proprio"] = np.array([frame.proprio for frame in seen.values()])
    for camera in view.cameras:
        images = [frame.images[camera] for frame in seen.values()]
        outcome.arrays[f"{name}/{camera}"] = np.array(images)
    return outcome


def run_own_episodes(
    plan: Plan, folder: RunFolder, pool: Workers, planned: list[Episode]
) -> list[Episode]:
    """Record frames from all along the policy's clean episodes. Returns those that succeeded."""
    pool.fill(folder, planned, partial(_record_own_frames, plan), "Frames")
    results = collect_results(folder, planned)
    results.raise_errors()
    return [episode for episode, found in results.finished.items() if found[FRAMES].success]


def load_frames(folder: RunFolder, episodes: Iterable[Episode], chunk_length: int) -> Frames:
    return load_branches(folder, demonstrated_branches(folder, episodes), chunk_length)


def demonstrated_branches(
    folder: RunFolder, episodes: Iterable[Episode]
) -> list[tuple[Episode, str]]:
    """Each episode's frames, and its choices if it has any."""
    return [
        (episode, name)
        for episode in episodes
        for name in (FRAMES, CHOICES)
        if name == FRAMES
        or (folder.manifest.settings.get(CHOICES) and folder.results[episode][0].has_decoy)
    ]


def stored_rows(folder: RunFolder, episode: Episode, branch: str, name: str) -> np.ndarray:
    """One row a frame. A choice is stored once, and is a frame for each of its two instructions."""
    (stack,) = folder.arrays(episode, [f"{branch}/{name}"]).values()
    return stack.repeat(2, axis=0) if branch == CHOICES else stack


def load_branches(
    folder: RunFolder, branches: Iterable[tuple[Episode, str]], chunk_length: int
) -> Frames:
    view, branches = folder.manifest.setup.view, list(branches)
    cameras, proprio, chunks, instructions = view.cameras, [], [], []

    def read(episode: Episode, name: str, *kept: str) -> list[np.ndarray]:
        return list(folder.arrays(episode, [f"{name}/{each}" for each in kept]).values())

    for episode, name in branches:
        proprio.append(stored_rows(folder, episode, name, "proprio"))
        if name == CHOICES:
            told, pairs = read(episode, name, "instructions", "actions")
            start = np.zeros(1, int)
            chunks += [chunks_from(each, start, chunk_length) for pair in pairs for each in pair]
            instructions += told.tolist() * len(pairs)
        else:
            steps, actions = read(episode, name, "steps", "actions")
            chunks.append(chunks_from(actions, steps, chunk_length))
            instructions += [Told.of(folder.results[episode][0]).instruction] * len(steps)
    stacks = (
        np.stack([stored_rows(folder, *branch, camera) for camera in cameras], axis=1)
        for branch in branches
    )
    pictures = on_disk(stacks, np.uint8, (len(instructions), len(cameras), view.size, view.size, 3))
    images = {camera: pictures[:, index] for index, camera in enumerate(cameras)}
    actions, beyond_end = map(np.concatenate, zip(*chunks, strict=True))
    return Frames(images, np.concatenate(proprio), actions, instructions, beyond_end)


def on_disk(stacks: Iterable[np.ndarray], kind: type, shape: tuple[int, ...]) -> np.ndarray:
    """The stacks end to end, in a file with no name, which goes when the result does."""
    cache_dir().mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=cache_dir()) as file:
        for stack in stacks:
            file.write(stack.tobytes())
        file.flush()
        return np.memmap(file, kind, "r", shape=shape)


def _record_own_frames(plan: Plan, sim: Scene, episode: Episode) -> Outcome:
    rollout = plan.rollout(sim, episode)
    return add_frames(Outcome(episode), rollout, rollout.start(), plan.view, at_own_pace)
