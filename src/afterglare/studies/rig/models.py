"""A policy as it runs on the arm: which cameras, joints and actions are its own."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from afterglare.errors import InputError
from afterglare.policies.lerobot.features import ACTION, STATE
from afterglare.policies.loading import checkpoint_of, fingerprint, is_factory, load_policy
from afterglare.policies.own_robot import (
    PICTURE_KEY,
    as_recorded,
    camera_names,
    require_sizes,
    short_name,
)
from afterglare.policies.probes import trial
from afterglare.policies.protocol import Policy, query_batch
from afterglare.policies.source import PolicySource
from afterglare.rig.arm import Arm, Reading
from afterglare.seeds import stream
from afterglare.sim.state import Observation
from afterglare.storage import without_home


@dataclass(frozen=True)
class Model:
    """`cameras` has the policy's name for each of the robot's. `steps` of a chunk are executed."""

    name: str
    source: PolicySource
    policy: Policy
    cameras: Mapping[str, str]
    state: Sequence[str]
    actions: Sequence[str]
    steps: int

    @classmethod
    def of(cls, source: PolicySource, arm: Arm, steps: int | None) -> Self:
        source = as_recorded(source)
        if not (source.as_recorded or is_factory(source.name)):
            raise InputError(
                f"{source.name} is not for a real robot. Give --policy a LeRobot checkpoint of "
                "this robot, or your own module:factory."
            )
        policy = load_policy(source)
        config = checkpoint_of(source).config if source.as_recorded else {}
        require_sizes(policy, {STATE: len(arm.state), ACTION: len(arm.actions)}, "robot")
        names = camera_names(policy.spec, source, [PICTURE_KEY + c for c in arm.cameras], "robot")
        # As in LeRobot's own rollouts, a checkpoint that names its joints decides their order.
        trained = config.get("action_feature_names") or ()
        state, actions = (
            trained if set(trained) == set(e) else e for e in (arm.state, arm.actions)
        )
        length = policy.spec.chunk_length
        return cls(
            source.label(policy.spec.name),
            source,
            policy,
            {short_name(key): own for key, own in names.items()},
            state,
            actions,
            min(steps or config.get("n_action_steps") or length, length),
        )

    def observation(self, now: Reading, instruction: str) -> Observation:
        images = {own: now.pictures[camera] for camera, own in self.cameras.items()}
        return Observation(images, np.array([now.values[key] for key in self.state]), instruction)

    def chunk(self, seen: Observation, seed: int) -> np.ndarray:
        return query_batch(self.policy, [seen], [seed], len(self.actions))[0, : self.steps]

    def tried(self, arm: Arm, instruction: str, deadline: float) -> str:
        """Its fingerprint. Asking also warms it up, and shows whether it can answer in time."""
        noise = {
            c: stream("probe").integers(256, size=s, dtype="u1") for c, s in arm.cameras.items()
        }
        seen = self.observation(Reading(dict.fromkeys(self.state, 0.0), noise), instruction)
        for _ in range(2):
            began = time.monotonic()
            trial(self.policy, [seen], len(self.actions))
        if (taken := time.monotonic() - began) > deadline and not arm.is_simulated:
            raise InputError(
                f"{self.name} takes {taken:.1f} s to answer, so every trial would be void. Run it "
                f"on a faster --device, or give a --deadline above {taken:.1f}."
            )
        return fingerprint(self.source, self.policy, seen)[0]


def told_apart(models: Sequence[Model]) -> dict[str, Model]:
    """By name. Checkpoints in folders of one name go by their paths."""
    names = [each.name for each in models]
    named = [
        replace(each, name=f"{each.name} ({without_home(each.source.name)})")
        if names.count(each.name) > 1
        else each
        for each in models
    ]
    if len(found := {each.name: each for each in named}) < len(models):
        raise InputError("A policy is named twice. Give each --policy once.")
    return found
