"""One chunk length for a server that may choose its own by suite."""

from collections.abc import Callable, Sequence

from afterglare.policies.probes import made_up_observation
from afterglare.policies.servers.channel import ServerFailure
from afterglare.sim.robot import PANDA
from afterglare.sim.state import Observation
from afterglare.sim.tasks import STANDARD_SUITES, find_task


def shortest_chunk(
    measure: Callable[[Observation], int], cameras: Sequence[str]
) -> tuple[int, Observation]:
    """The least length over the suites that the server answers, and a query that it answers.

    A longer chunk can be cut to it, whereas padding a shorter one would invent actions.
    """
    answered, failures = [], []
    for suite in STANDARD_SUITES:
        probe = made_up_observation(PANDA, find_task(f"{suite}:0").instruction, cameras)
        try:
            answered.append((measure(probe), probe))
        except ServerFailure as failure:  # It may be set up for the other suites only.
            failures.append(failure)
    if not answered:
        raise failures[0]
    return min(answered, key=lambda answer: answer[0])
