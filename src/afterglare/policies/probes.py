"""What can be learnt of a policy from made-up observations, before any episode runs."""

from collections.abc import Sequence

import numpy as np

from afterglare.errors import AfterglareError, PolicyError, describe
from afterglare.policies.protocol import Policy, query_batch, reset
from afterglare.seeds import stream
from afterglare.sim.state import CAMERAS, Observation, digest

UNREPEATABLE = "unrepeatable"

_PROPRIO = np.array([-0.15, 0, 0.7, np.pi, 0, 0, 0.04, -0.04])
_REPEATS = 4


def made_up_observation(
    instruction: str, cameras: Sequence[str] = CAMERAS, size: int = 256, draw: str = "probe"
) -> Observation:
    noise = stream(draw).integers(256, size=(size, size, 3), dtype=np.uint8)
    return Observation(dict.fromkeys(cameras, noise), _PROPRIO, instruction)


def behaviour(policy: Policy, instruction: str) -> str:
    """A hash of the answer to one observation: new weights at an old path change it."""
    if not policy.spec.repeatable:
        return UNREPEATABLE
    probe = made_up_observation(instruction, policy.spec.cameras, policy.spec.image_size)
    # Rounded, as the last bits may vary with the number of threads. Adding 0 turns -0 into 0.
    first, *others = {digest(trial(policy, [probe])[0].round(3) + 0) for _ in range(_REPEATS)}
    return UNREPEATABLE if others else f"acts-{first}"


def repeats(policy: Policy, observation: Observation) -> bool:
    """Whether the same observation and seed give the same bits."""
    return len({digest(trial(policy, [observation])) for _ in range(_REPEATS)}) == 1


def ignores_neighbours(policy: Policy, instruction: str, batch: int) -> bool:
    """Whether an answer keeps its bits in every place of a batch, and beside any others."""
    shape = policy.spec.cameras, policy.spec.image_size
    probe = made_up_observation(instruction, *shape)
    other = made_up_observation(f"{instruction} and then stop", *shape, draw="neighbour")
    answers = [*trial(policy, [probe] * batch), trial(policy, [probe] + [other] * (batch - 1))[0]]
    return len(set(map(digest, answers))) == 1


def trial(policy: Policy, observations: Sequence[Observation]) -> np.ndarray:
    try:
        reset(policy)
        return query_batch(policy, observations, [0] * len(observations))
    except AfterglareError:
        raise
    except (Exception, SystemExit) as error:
        raise PolicyError(
            f"Policy {policy.spec.name} failed on a trial observation ({describe(error)}). "
            "Check it against docs/policies.md."
        ) from error
