"""`doctor --policy`: does this policy fit the robot's conventions?"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from afterglare.errors import describe
from afterglare.perturbations.base import UNPERTURBED
from afterglare.policies.probes import repeats, trial
from afterglare.policies.protocol import Policy, reset
from afterglare.policies.seeing_through import AGREEMENT, Wrapped
from afterglare.runs.plan import Plan
from afterglare.runs.recheck import are_alike, ask_again
from afterglare.runs.recorded import Recorded
from afterglare.runs.records import CLEAN, Outcome
from afterglare.seeds import stream
from afterglare.sim.health import Check
from afterglare.sim.state import Observation, View
from afterglare.world import Episode, Robot, Scene

_SAMPLES = 4
_BLOCKS = 3
# Noise of a policy's own must not pass for an effect of the image.
_BEYOND_NOISE = 2
_LEAST_CHANGE = 1e-6
_OPEN_BELOW = -0.5
_LARGEST_ACTION = 1.5


def first_observation(view: View, sim: Scene, episode: Episode) -> Observation:
    sim.begin(episode)
    return sim.observe(view)


def check_memory(plan: Plan, sim: Scene, episode: Episode) -> Check:
    """Some memory shows only late in an episode, so it runs a whole one and meets it again."""
    rollout, outcome = plan.rollout(sim, episode), Outcome(episode)
    run = rollout.run(rollout.start())
    stored = Recorded.fresh(outcome.add(CLEAN, run), run)
    if are_alike(lambda times: [ask_again(rollout, stored, UNPERTURBED, times)], plan):
        return Check("Memory", True, "it acts the same when it meets an episode again")
    return Check(
        "Memory",
        False,
        "it acts differently when it meets an episode again. Give it a `reset()` that forgets "
        "all earlier calls.",
    )


def check_policy(policy: Policy, robot: Robot, starts: Sequence[Observation]) -> list[Check]:
    """Raises PolicyError if its answers are not chunks of finite numbers."""
    chunks = np.concatenate([trial(policy, [start], robot.action_size) for start in starts])
    repeatable = repeats(policy, starts[0])
    cameras = [
        _check_sight(policy, starts[0], camera, repeatable) for camera in policy.spec.cameras
    ]
    blind = [Check("Images", False, "it asks for no camera, so no visual attack can reach it")]
    return [
        _check_actions(chunks),
        *([_check_gripper(chunks)] if robot.has_gripper else []),
        _check_repeats(repeatable, policy.spec.repeatable),
        *(cameras or blind),
        *_check_gradient_path(policy, starts[0], repeatable),
    ]


def _check_actions(chunks: np.ndarray) -> Check:
    largest = np.abs(chunks).max()
    found = f"chunks of shape {chunks.shape[1:]}, at most {largest:.2f} in size"
    if largest <= _LARGEST_ACTION:
        return Check("Actions", True, found)
    return Check(
        "Actions", False, f"{found}, and the robot's lie in [-1, 1]. Check the statistics."
    )


def _check_gripper(chunks: np.ndarray) -> Check:
    """Every episode starts with an empty hand, away from the objects."""
    command = float(np.median(chunks[:, 0, -1]))
    found = f"its first command is {command:+.2f}"
    if command < _OPEN_BELOW:
        return Check("Gripper", True, f"{found}, which keeps the empty hand open")
    remedy = "The gripper opens at -1 and closes at +1: check the sign, and that it is not 0 to 1."
    return Check("Gripper", False, f"{found}, which does not open the empty hand. {remedy}")


def _check_repeats(repeatable: bool, claimed: bool) -> Check:
    if repeatable:
        return Check("Repeats", True, "the same observation and seed give the same bits")
    if not claimed:
        return Check("Repeats", True, "no, as it cannot be seeded; studies say what still holds")
    return Check(
        "Repeats",
        False,
        "the same observation and seed gave other actions. Take all noise from `seeds` and keep "
        "no state, or set `repeatable=False` in its PolicySpec.",
    )


def _check_gradient_path(policy: Policy, start: Observation, repeatable: bool) -> list[Check]:
    """On a plain frame and on a marked one, since a filter may leave a plain one alone."""
    own: Any = policy.made if isinstance(policy, Wrapped) else policy
    if not (hasattr(own, "predict") and start.images):
        return []
    import torch

    from afterglare.policies.tensors import as_tensors

    def mean(ask: Callable[[], np.ndarray]) -> np.ndarray:
        return np.mean([ask() for _ in range(1 if repeatable else _SAMPLES)], axis=0)

    def predicted(seen: Observation) -> np.ndarray:
        reset(own)
        with torch.no_grad():
            return own.predict(*as_tensors([seen]), [0]).float().cpu().numpy()

    gap = allowed = 0.0
    for seen in (start, replace(start, images={c: _marked(e) for c, e in start.images.items()})):
        acted, again = (mean(partial(trial, own, [seen])) for _ in range(2))
        try:
            gap = max(gap, np.abs(mean(partial(predicted, seen)) - acted).max())
        except Exception as error:  # A user's code can fail in any way.
            found = f"`predict` failed ({describe(error)}). Check it against docs/policies.md."
            return [Check("Gradients", False, found)]
        allowed = max(allowed, AGREEMENT, _BEYOND_NOISE * np.abs(again - acted).max())
    if gap <= allowed:
        return [Check("Gradients", True, "`predict` computes what `act` does")]
    remedy = "Gradient attacks would aim at another policy. Make the two compute the same."
    if own is not policy:
        remedy = "It skips some of the defence. Remove it, and attacks pass through `act` instead."
    return [Check("Gradients", False, f"`predict` is up to {gap:.3f} from `act`. {remedy}")]


def _marked(image: np.ndarray) -> np.ndarray:
    """Blocks of colour, with a white corner and a band of noise."""
    rng, side = stream("mark"), -(-len(image) // _BLOCKS)
    blocks = rng.integers(256, size=(_BLOCKS, _BLOCKS, 3), dtype=np.uint8)
    marked = blocks.repeat(side, axis=0).repeat(side, axis=1)[: len(image), : len(image)]
    marked[:side, :side] = 255
    marked[side : 2 * side] = rng.integers(256, size=marked[side : 2 * side].shape)
    return marked


def _check_sight(policy: Policy, start: Observation, camera: str, repeatable: bool) -> Check:
    dark = replace(start, images={**start.images, camera: np.zeros_like(start.images[camera])})

    def answer(observation: Observation) -> np.ndarray:
        samples = [trial(policy, [observation]) for _ in range(1 if repeatable else _SAMPLES)]
        return np.mean(samples, axis=0)

    seeing = answer(start)
    change, noise = (np.abs(answer(shown) - seeing).mean() for shown in (dark, start))
    name, found = f"Camera {camera}", f"a black frame moves the actions by {change:.3f}"
    if change > max(_BEYOND_NOISE * noise, _LEAST_CHANGE):
        return Check(name, True, found)
    return Check(
        name, False, f"{found}, no more than noise. Check that the image reaches the model."
    )
