"""vla-eval's protocol, with the conventions of its LIBERO benchmark.

Its server keeps a chunk and hands out one action a step, which a fork could not restore. So each
query is an episode of its own: one observation, then empty ones that draw out the chunk.
"""

import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from afterglare.policies.protocol import PolicySpec
from afterglare.policies.servers.channel import Channel, ServerFailure, packed_array
from afterglare.policies.servers.chunks import shortest_chunk
from afterglare.sim.robot import CAMERAS
from afterglare.sim.state import Observation
from afterglare.sim.tasks import STANDARD_SUITES, nearest_suite

_HELLO = {"harness_version": "afterglare", "protocol_version": 1}
_LONGEST_CHUNK = 128
_LIBERO_FORMATS = {"position": "delta_xyz", "gripper": "binary_close_positive"}


class VlaEvalServer:
    def __init__(self, channel: Channel) -> None:
        self._channel, self._sent = channel, 0
        self._send("hello", _HELLO)
        hello = self._receive("hello")
        self._wishes = hello.get("observation_params") or {}
        formats = {name: part.get("format") for name, part in hello.get("action_spec", {}).items()}
        if self._wishes.get("absolute_action") or any(
            formats.get(part, "raw") not in (ours, "raw") for part, ours in _LIBERO_FORMATS.items()
        ):
            raise channel.stranger("its actions are not deltas with +1 closing the gripper")
        cameras = CAMERAS if self._wishes.get("send_wrist_image") else ("agentview",)
        length, self.probe = shortest_chunk(self._chunk_length, cameras)
        self.spec = PolicySpec(channel.source.name, length, cameras)

    def act(self, observations: Sequence[Observation], seeds: Sequence[int]) -> np.ndarray:
        chunks = np.stack([self._chunk(observation) for observation in observations])
        chunks[..., 6] = np.where(chunks[..., 6] < 0, -1, 1)
        return chunks

    def pictures(self, observation: Observation) -> dict[str, np.ndarray]:
        return {camera: image[:, ::-1] for camera, image in observation.images.items()}

    def _chunk(self, observation: Observation) -> np.ndarray:
        rows = list(self._begin(observation))
        while len(rows) < self.spec.chunk_length:
            rows.extend(self._ask(None))
        self._end(len(rows))
        return np.array(rows[: self.spec.chunk_length])

    def _chunk_length(self, observation: Observation) -> int:
        """The protocol does not say. An empty observation fails once the model has to read it."""
        first = count = len(self._begin(observation))
        try:
            while count <= _LONGEST_CHUNK:
                count += len(self._ask(None))
        except ServerFailure:
            return count
        self._end(count)
        return first  # It never fails, so nothing shows that it keeps a chunk.

    def _begin(self, observation: Observation) -> np.ndarray:
        if not self._channel.is_open:
            self._send("hello", _HELLO)
            self._receive("hello")
        text = observation.instruction
        task = {"name": text, "suite": nearest_suite(text, STANDARD_SUITES)}
        self._send("episode_start", {"task": task})
        images = {name: packed_array(image) for name, image in self.pictures(observation).items()}
        payload = {"images": images, "task_description": text}
        if self._wishes.get("send_state"):
            payload["states"] = packed_array(self._state(observation.proprio))
        return self._ask(payload)

    def _end(self, steps: int) -> None:
        self._send("episode_end", {"metrics": {}, "steps": steps, "elapsed_sec": 0.0})

    def _state(self, proprio: np.ndarray) -> np.ndarray:
        """Unless asked not to, the harness flips a quaternion with w < 0: a turn of over 180°."""
        state, angle = proprio.copy(), np.linalg.norm(proprio[3:6])
        if angle > np.pi and not self._wishes.get("quat_no_antipodal"):
            state[3:6] *= 1 - 2 * np.pi / angle
        return state

    def _ask(self, payload: dict[str, Any] | None) -> np.ndarray:
        self._send("observation", payload)
        reply = self._receive("action")
        return self._channel.actions(reply.get("actions", reply.get("action")))

    def _send(self, kind: str, payload: dict[str, Any] | None) -> None:
        self._sent += 1
        self._channel.send(
            {"type": kind, "payload": payload, "seq": self._sent, "timestamp": time.time()}
        )

    def _receive(self, kind: str) -> dict[str, Any]:
        message = self._channel.receive()
        payload = message.get("payload")
        is_map = isinstance(payload, dict)
        if is_map and (message.get("type"), message.get("seq")) == (kind, self._sent):
            return dict(message["payload"])
        self._channel.close()
        if is_map and message.get("type") == "error":
            raise self._channel.failure(message["payload"].get("error"))
        raise self._channel.stranger(f"it did not answer with the {kind} that was due")
