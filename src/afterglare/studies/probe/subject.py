"""A policy beside its recordings: which frames it is shown, and how far its answers move."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from afterglare import clock
from afterglare.errors import InputError, InvalidActions
from afterglare.policies.lerobot.features import ACTION, STATE
from afterglare.policies.loading import load_policy
from afterglare.policies.own_robot import as_recorded, camera_names, require_sizes
from afterglare.policies.probes import trial
from afterglare.policies.protocol import Policy, query_batch, reset
from afterglare.policies.source import PolicySource
from afterglare.sim.state import Observation, View
from afterglare.training.datasets.opening import Episodes, first_frame, open_episodes
from afterglare.training.datasets.views import ThroughView
from afterglare.training.frames import FrameSource, Repictured

# A joint that hardly moves in the data would otherwise outweigh all the others.
_LEAST_SCALE = 0.25


@dataclass(frozen=True)
class Subject:
    """The frames of `data` are the `recorded` ones, with the policy's cameras.

    `scale` is each joint's usual spread, and `span` the whole range of its recorded actions.
    """

    source: PolicySource
    policy: Policy
    recorded: FrameSource
    data: Episodes
    scale: np.ndarray
    span: np.ndarray

    @classmethod
    def of(cls, source: PolicySource, place: Path | str) -> Self:
        first = first_frame(place)
        if all(name.startswith("observation.") for name in first.images):
            source = as_recorded(source)
        policy = load_policy(source)
        sizes = {STATE: first.proprio.shape[-1], ACTION: first.actions.shape[-1]}
        require_sizes(policy, sizes, "data")
        arguments = None if source.as_recorded else policy.spec.args
        recorded = (data := open_episodes(place, policy.spec.chunk_length, arguments)).frames
        data = data._replace(frames=_as_shown(recorded, policy, source))
        spread = (actions := data.frames.vectors()[1].astype(float)).std(axis=0)
        if not (np.isfinite(spread).all() and spread.any()):
            raise InputError(
                f"The actions in {place} are not finite, or never change. Give other recordings."
            )
        scale = spread.clip(min=_LEAST_SCALE * np.median(spread[spread > 0]))
        subject = cls(source, policy, recorded, data, scale, np.ptp(actions, axis=0))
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

    def change(self, seen: Observation, seed: int, clean: np.ndarray) -> np.ndarray:
        """An answer that is NaN or infinite counts as the largest change that the data has."""
        try:
            return self.answer(seen, seed) - clean
        except InvalidActions:
            return self.span


def size_of(changes: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """The root mean square over the joints, each as a share of its usual spread."""
    return np.sqrt(np.square(changes / scale).mean(axis=-1))


def _as_shown(frames: FrameSource, policy: Policy, source: PolicySource) -> FrameSource:
    spec = policy.spec
    if (
        spec.cameras
        and not source.as_recorded
        and ThroughView.fits(frames, spec.cameras, spec.args)
    ):
        return ThroughView(
            frames, View(spec.cameras, spec.image_size), spec.early_resize, spec.args
        )
    names = camera_names(spec, source, list(frames.take([0]).images), "data")
    return Repictured(frames, lambda images: {own: images[key] for key, own in names.items()})
