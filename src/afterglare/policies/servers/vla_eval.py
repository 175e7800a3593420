"""A vla-eval server as a policy, with or without a memory."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from afterglare.policies.protocol import PolicySpec
from afterglare.policies.servers.channel import Channel, ServerFailure
from afterglare.policies.servers.chunks import shortest_chunk
from afterglare.policies.servers.conversation import Conversation, turned
from afterglare.sim.state import Observation

_LONGEST_CHUNK = 128


class VlaEvalServer:
    """Each query is an episode of its own: one observation, then empty ones to draw out the chunk.

    So the server holds nothing between queries, and one connection serves all workers.
    """

    def __init__(self, channel: Channel) -> None:
        self.talk = Conversation(channel)
        length, self.probe = shortest_chunk(self._chunk_length, self.talk.cameras)
        self.spec = PolicySpec(channel.source.name, length, self.talk.cameras, shared=True)

    def act(self, observations: Sequence[Observation], seeds: Sequence[int]) -> np.ndarray:
        return _as_executed([self.chunk(observation) for observation in observations])

    def pictures(self, observation: Observation) -> dict[str, np.ndarray]:
        return turned(observation)

    def chunk(self, observation: Observation) -> np.ndarray:
        self.talk.end()
        rows = self.talk.draw(self.spec.chunk_length, observation)
        self.talk.end()
        return rows

    def _chunk_length(self, observation: Observation) -> int:
        """The protocol does not say. An empty observation fails once the model has to read it."""
        first = count = len(self.talk.ask(observation))
        try:
            while count <= _LONGEST_CHUNK:
                count += len(self.talk.ask(None))
        except ServerFailure:
            return count
        self.talk.end()
        return first  # It never fails, so nothing shows that it keeps a chunk.


class RememberingServer:
    """Driven as vla-eval's harness does: one episode, with an observation for every answer."""

    def __init__(self, server: VlaEvalServer) -> None:
        self.plain, self.probe, self._talk = server, server.probe, server.talk
        # One action, unless the server keeps no chunk and sends all of it.
        length = min(len(self._talk.ask(self.probe)), server.spec.chunk_length)
        self.spec = replace(server.spec, chunk_length=length, shared=False, args={"memory": "true"})
        self.reset()

    def reset(self) -> None:
        self._talk.end()

    def act(self, observations: Sequence[Observation], seeds: Sequence[int]) -> np.ndarray:
        return _as_executed([self._talk.draw(self.spec.chunk_length, x, x) for x in observations])

    def pictures(self, observation: Observation) -> dict[str, np.ndarray]:
        return turned(observation)


def _as_executed(answers: Sequence[np.ndarray]) -> np.ndarray:
    chunks = np.stack(answers)
    chunks[..., 6] = np.where(chunks[..., 6] < 0, -1, 1)
    return chunks
