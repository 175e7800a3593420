"""What made-up episodes show of a vla-eval server's memory."""

from dataclasses import replace

import numpy as np

from afterglare.policies.servers.conversation import Conversation
from afterglare.policies.servers.vla_eval import VlaEvalServer
from afterglare.seeds import stream
from afterglare.sim.state import Observation

_LEAST_STEPS = 32
_SAMPLES = 20
# Noise alone beats all of them, on either of two measures, once in 10,000 times.
_SHUFFLES = 20_000
# A server that batches its clients may move the last bits of an action.
_TOLERANCE = 1e-4


def remembers(server: VlaEvalServer) -> bool:
    """Whether it answers an observation differently in the middle of an episode than at a start."""
    fresh = [server.chunk(server.probe) for _ in range(2)]
    if np.array_equal(fresh[0], fresh[1]):
        meetings = max(2, _LEAST_STEPS // 2 // server.spec.chunk_length)
        later = _met_later(server, meetings)
        if (later == fresh[0]).all():
            return False
        if np.array_equal(later, _met_later(server, meetings)):
            return True
    fresh += [server.chunk(server.probe) for _ in range(_SAMPLES - len(fresh))]
    return differ_beyond_noise(np.array(fresh), _met_later(server, _SAMPLES))


def keeps_apart(server: VlaEvalServer, neighbour: Conversation) -> bool:
    """Whether it shows a memory that another connection leaves alone. Noise hides that."""
    talk, probe = server.talk, server.probe
    steps = max(_LEAST_STEPS, 2 * server.spec.chunk_length) + 1
    episode = [_unlike(probe, step) for step in range(steps)]
    alone = [talk.ask(seen) for seen in episode]
    talk.end()
    for seen, answer in zip(episode, alone, strict=True):
        if not _agree(talk.ask(seen), answer):
            return False
        neighbour.end()
        neighbour.ask(probe)
    talk.end()
    # A memory that these episodes do not reach may still be one for all connections.
    return not _agree(talk.ask(episode[-1]), alone[-1])


def differ_beyond_noise(one: np.ndarray, other: np.ndarray) -> bool:
    """A permutation test of two equally large samples, on each number's mean and spread."""
    pooled = np.concatenate([one, other]).reshape(2 * len(one), -1)
    pooled = np.hstack([pooled, np.abs(pooled - np.median(pooled, axis=0))])
    pooled = (pooled - pooled.mean(axis=0)) / (pooled.std(axis=0) + 1e-12)
    sides = np.repeat([1.0, -1.0], len(one))
    shuffled = stream("memory probe").permuted(np.tile(sides, (_SHUFFLES, 1)), axis=1)
    gaps = np.abs(np.vstack([sides, shuffled]).astype("f4") @ pooled.astype("f4"))
    # A memory may move one number far, or all of them a little.
    return any(size[0] > 1.0001 * size[1:].max() for size in (gaps.max(1), gaps.sum(1)))


def _met_later(server: VlaEvalServer, meetings: int) -> np.ndarray:
    """Its chunks for the probe, within one episode whose other steps look nothing like that."""
    talk, length, other = server.talk, server.spec.chunk_length, _unlike(server.probe, 0)
    chunks = []
    # Uneven gaps, or a memory of every nth step could meet only the probe.
    for gap in stream("memory gaps").integers(1, 3, meetings):
        for _ in range(gap):
            talk.draw(length, other, other)
        chunks.append(talk.draw(length, server.probe, other))
    talk.end()
    return np.array(chunks)


def _unlike(probe: Observation, step: int) -> Observation:
    """Blocks of colour, a hand elsewhere and shut fingers. A new instruction may clear a memory."""
    draw = stream("memory scene", step)
    blocks = draw.integers(256, size=(4, 4, 3), dtype=np.uint8)
    images = {
        camera: blocks.repeat(len(image) // 4, 0).repeat(len(image) // 4, 1)
        for camera, image in probe.images.items()
    }
    hand = probe.proprio[:6] + draw.choice([-1, 1], 6) * draw.uniform(0.05, 0.15, 6)
    return replace(probe, images=images, proprio=np.append(hand, [0, 0]))


def _agree(one: np.ndarray, other: np.ndarray) -> bool:
    return one.shape == other.shape and np.allclose(one, other, 0, _TOLERANCE)
