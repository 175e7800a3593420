"""Films a study's example episode by playing its stored actions again."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from afterglare.errors import SimulationError
from afterglare.perturbations.base import UNPERTURBED
from afterglare.rollout import Episode, Rollout
from afterglare.runs.folder import RunFolder
from afterglare.runs.inference import DriversPolicy
from afterglare.runs.records import Record
from afterglare.runs.workers import Workers
from afterglare.sim.state import CONTROL_HZ
from afterglare.storage import replacing
from afterglare.studies.evaluate import Evaluation
from afterglare.studies.summary import Example

if TYPE_CHECKING:
    from afterglare.sim.simulator import Simulator

_STEPS_A_FRAME = 2
_LEAST_WIDTH = 192


def clip_path(folder: RunFolder, example: Example, branch: str) -> Path:
    return folder.path / "clips" / f"{example.episode.key}_{branch}.mp4"


def film_example(folder: RunFolder, pool: Workers, study: Evaluation, example: Example) -> None:
    """Leave in the folder the clips of `example` and no others."""
    if not study.plan.view.cameras:
        return
    paths = {branch: clip_path(folder, example, branch) for branch in example.branches}
    arrays = folder.arrays(example.episode)
    for record in folder.results[example.episode]:
        if record.branch in paths and not paths[record.branch].exists():
            before = arrays[f"{record.condition}/actions"][: record.first_step]
            actions = np.concatenate([before, arrays[f"{record.branch}/actions"]])
            frames = pool.call(partial(_film, study, record, actions), example.episode)
            _encode(frames, paths[record.branch])
    for stale in set((folder.path / "clips").glob("*.mp4")) - set(paths.values()):
        stale.unlink()


def _film(
    study: Evaluation, record: Record, actions: np.ndarray, sim: "Simulator", episode: Episode
) -> list[np.ndarray]:
    """What the policy's cameras show, one above the other."""
    plan = study.plan
    shown = study.conditions(sim, episode).get(record.condition, UNPERTURBED)
    frames = []

    def shoot(step: int) -> None:
        removed = record.parent is not None and step >= record.first_step
        images = (UNPERTURBED if removed else shown).observe(sim, plan.view).images
        # A patch may have met the frames after the policy's resize.
        resize = plan.spec.early_resize or (lambda image: image)
        frames.append(np.vstack([resize(image) for image in images.values()]))

    # No query is made, so a worker need not load the policy.
    rollout = Rollout(sim, DriversPolicy(plan.spec), episode, plan.view, plan.timing)
    again = rollout.play(
        rollout.start(), actions, lambda step: None if step % _STEPS_A_FRAME else shoot(step)
    )
    shoot(again.steps)
    if (again.success, again.steps) != (record.success, record.steps):
        raise SimulationError(
            f"The stored actions of {episode.key} no longer end as recorded. "
            "Run `afterglare doctor`."
        )
    return frames


def _encode(frames: list[np.ndarray], path: Path) -> None:
    import imageio.v2 as imageio

    zoom = -(-_LEAST_WIDTH // frames[0].shape[1])
    with replacing(path) as scratch:
        imageio.mimwrite(
            scratch,
            [frame.repeat(zoom, axis=0).repeat(zoom, axis=1) for frame in frames],
            fps=CONTROL_HZ // _STEPS_A_FRAME,
            quality=6,
            macro_block_size=2,
            ffmpeg_log_level="error",
            # The report's player seeks to each frame, which is quick only near a key frame.
            output_params=["-g", "5"],
        )
