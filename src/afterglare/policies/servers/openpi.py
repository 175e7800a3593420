"""openpi's protocol, with the conventions of its LIBERO example."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from afterglare.policies.protocol import PolicySpec
from afterglare.policies.servers.channel import Channel, packed_array
from afterglare.policies.servers.chunks import shortest_chunk
from afterglare.sim.robot import CAMERAS
from afterglare.sim.state import Observation

_SIDE = 224


class OpenpiServer:
    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        horizon, self.probe = shortest_chunk(lambda probe: len(self._infer(probe)), CAMERAS)
        self.spec = PolicySpec(channel.source.name, horizon, shared=True)

    def act(self, observations: Sequence[Observation], seeds: Sequence[int]) -> np.ndarray:
        return np.stack([self._infer(each)[: self.spec.chunk_length] for each in observations])

    def pictures(self, observation: Observation) -> dict[str, np.ndarray]:
        return {
            camera: np.asarray(
                Image.fromarray(image[:, ::-1]).resize((_SIDE, _SIDE), Image.Resampling.BILINEAR)
            )
            for camera, image in observation.images.items()
        }

    def _infer(self, observation: Observation) -> np.ndarray:
        channel, pictures = self._channel, self.pictures(observation)
        if not channel.is_open:
            channel.receive()  # The server's metadata.
        channel.send(
            {
                "observation/image": _array(pictures["agentview"]),
                "observation/wrist_image": _array(pictures["wrist"]),
                "observation/state": _array(observation.proprio),
                "prompt": observation.instruction,
            }
        )
        return channel.actions(channel.receive().get("actions"))


def _array(array: np.ndarray) -> dict[bytes, Any]:
    return {key.encode(): value for key, value in packed_array(array).items()}
