"""What can be learnt of a policy from made-up observations, before any episode runs."""

from collections.abc import Sequence

import numpy as np

from afterglare.errors import AfterglareError, PolicyError, describe
from afterglare.policies.protocol import Policy, query_batch, reset
from afterglare.seeds import stream
from afterglare.sim.state import Observation, digest
from afterglare.world import Robot

_REPEATS = 4


def made_up_observation(
    robot: Robot, instruction: str, cameras: Sequence[str], size: int = 256
) -> Observation:
    noise = stream("probe").integers(256, size=(size, size, 3), dtype=np.uint8)
    return Observation(dict.fromkeys(cameras, noise), np.array(robot.state, float), instruction)


def behaviour(policy: Policy, probe: Observation) -> str | None:
    """A hash of its answer, which new weights at an old path change. None if it never repeats."""
    if not policy.spec.repeatable:
        return None
    # Rounded, as the last bits may vary with the number of threads. Adding 0 turns -0 into 0.
    first, *others = {digest(trial(policy, [probe])[0].round(3) + 0) for _ in range(_REPEATS)}
    return None if others else f"acts-{first}"


def repeats(policy: Policy, observation: Observation) -> bool:
    """Whether the same observation and seed give the same bits."""
    return len({digest(trial(policy, [observation])) for _ in range(_REPEATS)}) == 1


def ignores_neighbours(policy: Policy, probe: Observation, batch: int) -> bool:
    """Whether an answer keeps its bits in every place of a batch, and beside any others."""
    noise = stream("neighbour").integers(256, size=(policy.spec.image_size,) * 2 + (3,), dtype="u1")
    images = dict.fromkeys(probe.images, noise)
    other = Observation(images, probe.proprio, f"{probe.instruction} and then stop")
    others = [other] * (batch - 1)
    answers = [*trial(policy, [probe] * batch), trial(policy, [probe, *others])[0]]
    answers.append(trial(policy, [*others, probe])[-1])
    return len(set(map(digest, answers))) == 1


def trial(
    policy: Policy, observations: Sequence[Observation], action_size: int | None = None
) -> np.ndarray:
    try:
        reset(policy)
        return query_batch(policy, observations, [0] * len(observations), action_size)
    except AfterglareError:
        raise
    except (Exception, SystemExit) as error:
        raise PolicyError(
            f"Policy {policy.spec.name} failed on a trial observation ({describe(error)}). "
            "Check it against docs/policies.md."
        ) from error
