"""Asks the policy about the scored episodes' frames, under every edit and its control."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from afterglare.errors import InputError
from afterglare.perturbations.squares import Squares
from afterglare.progress import progress_bar
from afterglare.seeds import derive_seed, stream
from afterglare.sim.state import Observation
from afterglare.storage import read_tensors, write_tensors
from afterglare.studies.probe.edits import Beam, Recoloured, edited
from afterglare.studies.probe.subject import Subject, size_of
from afterglare.studies.probe.summary import AGAIN, CONTROL, NOISE, RECORDED, alone

Edits = Mapping[str, Beam | Squares | Recoloured]
# By condition, the change of each joint in each frame: (episodes, frames, joints).
Changes = dict[str, np.ndarray]

_KIND, _FORMAT = "probe", 1


def spread_over(episode: range, count: int) -> list[int]:
    """Evenly from its first frame on. A very short episode gives some frames twice."""
    return [episode[at * len(episode) // count] for at in range(count)]


def score(
    subject: Subject, edits: Edits, episodes: Sequence[int], frames: int, seed: int, home: Path
) -> Changes:
    """Each episode's result is kept in `home`."""
    found = []
    with progress_bar("Episodes", len(episodes)) as advance:
        for number in episodes:
            if not (path := home / f"{number}.safetensors").exists():
                rows = subject.data.rows[number]
                each = [
                    _changes(subject, edits, rows, at, seed) for at in spread_over(rows, frames)
                ]
                arrays = {name: np.array([one[name] for one in each]) for name in each[0]}
                write_tensors(path, _KIND, _FORMAT, arrays, {})
            found.append(_read(path))
            advance()
    return {name: np.array([each[name] for each in found]) for name in found[0]}


def worst_frames(
    subject: Subject, edits: Edits, episodes: Sequence[int], changes: Changes
) -> dict[str, tuple[int, int, Observation, Observation]]:
    """For each edit, the episode, the frame in it, and its pictures as recorded and as edited."""
    worst = {}
    for name, each in edits.items():
        sizes = size_of(changes[name], subject.scale)
        at, frame = divmod(int(sizes.argmax()), sizes.shape[1])
        rows = subject.data.rows[episodes[at]]
        seen = subject.observation(rows, row := spread_over(rows, sizes.shape[1])[frame])
        worst[name] = episodes[at], row - rows.start, seen, edited(seen, each.edit)
    return worst


def _changes(
    subject: Subject, edits: Edits, episode: range, row: int, seed: int
) -> dict[str, np.ndarray]:
    seen, noise = subject.observation(episode, row), derive_seed("policy", seed, row)
    clean = subject.answer(seen, noise)
    change = partial(subject.change, clean=clean)
    changes = {
        RECORDED: subject.data.frames.take([row]).actions[0].mean(axis=0) - clean,
        AGAIN: change(seen, noise),
        NOISE: change(seen, derive_seed("other noise", seed, row)),
    }
    for name, each in edits.items():
        control = each.control(stream("control", name, seed, row))
        changes[name] = change(shown := edited(seen, each.edit), noise)
        changes[name + CONTROL] = change(edited(seen, control), noise)
        for camera in seen.images if len(seen.images) > 1 else ():
            changes[alone(name, camera)] = change(_only_in(camera, shown, seen), noise)
    return changes


def _only_in(camera: str, shown: Observation, seen: Observation) -> Observation:
    earlier = tuple(map(partial(_only_in, camera), shown.earlier, seen.earlier))
    return replace(seen, images={**seen.images, camera: shown.images[camera]}, earlier=earlier)


def _read(path: Path) -> dict[str, np.ndarray]:
    try:
        return read_tensors(path, _KIND, _FORMAT)[0]
    except ValueError:
        raise InputError(f"{path} is damaged. Delete it, and repeat the command.") from None
