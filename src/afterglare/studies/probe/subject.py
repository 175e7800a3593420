"""A policy beside its recordings: which frames it is shown, and how far its answers move."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from afterglare import clock
from afterglare.errors import InputError
from afterglare.policies.lerobot.features import ACTION, STATE, matched_cameras
from afterglare.policies.loading import checkpoint_of, is_checkpoint, load_policy
from afterglare.policies.probes import trial
from afterglare.policies.protocol import Policy, query_batch, reset
from afterglare.policies.source import PolicySource
from afterglare.sim.state import Observation, View
from afterglare.training.datasets.opening import Episodes, open_episodes
from afterglare.training.datasets.views import ThroughView
from afterglare.training.frames import Frames, FrameSource

_KEY = "observation.images."
# A joint that hardly moves in the data would otherwise outweigh all the others.
_LEAST_SCALE = 0.25


@dataclass(frozen=True)
class _Renamed:
    """`names` has the policy's name for each of the data's cameras that it uses."""

    source: FrameSource
    names: Mapping[str, str]

    def __len__(self) -> int:
        return len(self.source)

    def vectors(self) -> tuple[np.ndarray, np.ndarray]:
        return self.source.vectors()

    def take(self, rows: Sequence[int]) -> Frames:
        frames = self.source.take(rows)
        return replace(frames, images={own: frames.images[key] for key, own in self.names.items()})


@dataclass(frozen=True)
class Subject:
    """The frames of `data` are the `recorded` ones, with the policy's cameras.

    `scale` is each joint's usual spread.
    """

    source: PolicySource
    policy: Policy
    recorded: FrameSource
    data: Episodes
    scale: np.ndarray

    @classmethod
    def of(cls, source: PolicySource, place: Path | str) -> Self:
        first = open_episodes(place, 1).frames.take([0])
        is_lerobots = is_checkpoint(source.name) and checkpoint_of(source).family != "openvla"
        has_keys = all(name.startswith("observation.") for name in first.images)
        source = replace(source, as_recorded=is_lerobots and has_keys)
        policy = load_policy(source)
        if not policy.spec.cameras:
            raise InputError("The policy uses no camera, so no picture can reach it. Give another.")
        _require_sizes(policy, first)
        arguments = None if source.as_recorded else policy.spec.args
        recorded = (data := open_episodes(place, policy.spec.chunk_length, arguments)).frames
        data = data._replace(frames=_as_shown(recorded, policy, source.as_recorded))
        spread = data.frames.vectors()[1].astype(float).std(axis=0)
        if not (np.isfinite(spread).all() and spread.any()):
            raise InputError(
                f"The actions in {place} are not finite, or never change. Give other recordings."
            )
        scale = spread.clip(min=_LEAST_SCALE * np.median(spread[spread > 0]))
        subject = cls(source, policy, recorded, data, scale)
        trial(policy, [subject.observation(data.rows[0], 0)], len(scale))
        return subject

    @property
    def is_of_libero(self) -> bool:
        return ThroughView.fits(self.recorded, (), self.policy.spec.args)

    def observation(self, episode: range, row: int) -> Observation:
        """With the frames before it in its `episode`, for a policy that sees several at once."""
        first = max(episode.start, row - self.policy.spec.history + 1)
        frames = self.data.frames.take(range(first, row + 1))
        *earlier, now = (
            Observation({name: each[at] for name, each in frames.images.items()}, state, told)
            for at, (state, told) in enumerate(
                zip(frames.proprio, frames.instructions, strict=True)
            )
        )
        return replace(now, earlier=tuple(earlier))

    def answer(self, seen: Observation, seed: int) -> np.ndarray:
        """The mean of the chunk, in which errors that cancel count for nothing."""
        reset(self.policy)
        with clock.spent(clock.POLICY):
            return query_batch(self.policy, [seen], [seed], len(self.scale))[0].mean(axis=0)


def size_of(changes: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """The root mean square over the joints, each as a share of its usual spread."""
    return np.sqrt(np.square(changes / scale).mean(axis=-1))


def short_name(camera: str) -> str:
    return camera.removeprefix(_KEY)


def _require_sizes(policy: Any, first: Frames) -> None:
    recorded = {STATE: first.proprio.shape[-1], ACTION: first.actions.shape[-1]}
    for key, size in getattr(policy, "sizes", {}).items():
        if size != recorded[key]:
            raise InputError(
                f"{policy.spec.name} was trained on an {key} of {size} numbers, and the data's has "
                f"{recorded[key]}. Give --data that was recorded on its own robot."
            )


def _as_shown(frames: FrameSource, policy: Policy, as_recorded: bool) -> FrameSource:
    spec, recorded = policy.spec, list(frames.take([0]).images)
    if as_recorded:
        names = matched_cameras(spec.cameras, recorded, spec.args)
    elif ThroughView.fits(frames, spec.cameras, spec.args):
        view = View(spec.cameras, spec.image_size)
        return ThroughView(frames, view, spec.early_resize, spec.args)
    else:
        names = {k: own for k in recorded for own in spec.cameras if own in (k, short_name(k))}
    if len(names) < len(spec.cameras):
        raise InputError(
            f"{spec.name} needs the cameras {', '.join(map(short_name, spec.cameras))}, and the "
            f"data has {', '.join(map(short_name, recorded))}. Give --data that was recorded on "
            "its own robot, with its cameras under the same names."
        )
    return _Renamed(frames, names)
