"""vla-eval's protocol, with the conventions of its LIBERO benchmark."""

import time
from typing import Any

import numpy as np

from afterglare.policies.servers.channel import Channel, packed_array
from afterglare.sim.robot import CAMERAS
from afterglare.sim.state import Observation
from afterglare.sim.tasks import STANDARD_SUITES, nearest_suite

_HELLO = {"harness_version": "afterglare", "protocol_version": 1}
_LIBERO_FORMATS = {"position": "delta_xyz", "gripper": "binary_close_positive"}


class Conversation:
    """One connection, and one episode at a time. An error closes both."""

    def __init__(self, channel: Channel) -> None:
        self.channel, self._sent, self._steps = channel, 0, 0
        hello = self._greet()
        self._wishes = hello.get("observation_params") or {}
        formats = {name: part.get("format") for name, part in hello.get("action_spec", {}).items()}
        if self._wishes.get("absolute_action") or any(
            formats.get(part, "raw") not in (ours, "raw") for part, ours in _LIBERO_FORMATS.items()
        ):
            raise channel.stranger("its actions are not deltas with +1 closing the gripper")
        self.cameras = CAMERAS if self._wishes.get("send_wrist_image") else ("agentview",)

    def ask(self, observation: Observation | None) -> np.ndarray:
        """The server's next actions. It starts an episode if none is running."""
        if not self.channel.is_open:
            self._steps = 0
            self._greet()
        if observation and not self._steps:
            text = observation.instruction
            task = {"name": text, "suite": nearest_suite(text, STANDARD_SUITES)}
            self._send("episode_start", {"task": task})
        self._send("observation", self._payload(observation) if observation else None)
        reply = self._receive("action")
        self._steps += 1
        return self.channel.actions(reply.get("actions", reply.get("action")))

    def draw(self, length: int, first: Observation, rest: Observation | None = None) -> np.ndarray:
        """The next `length` actions. The server hands out a chunk one observation at a time."""
        rows = list(self.ask(first))
        while len(rows) < length:
            rows.extend(self.ask(rest))
        return np.array(rows[:length])

    def end(self) -> None:
        steps, self._steps = self._steps, 0
        if steps and self.channel.is_open:
            self._send("episode_end", {"metrics": {}, "steps": steps, "elapsed_sec": 0.0})

    def close(self) -> None:
        self.end()
        self._greet()  # The end has no reply, and must not land in another connection's episode.
        self.channel.close()

    def _greet(self) -> dict[str, Any]:
        self._send("hello", _HELLO)
        return self._receive("hello")

    def _payload(self, observation: Observation) -> dict[str, Any]:
        images = {name: packed_array(image) for name, image in turned(observation).items()}
        payload = {"images": images, "task_description": observation.instruction}
        if self._wishes.get("send_state"):
            payload["states"] = packed_array(self._state(observation.proprio))
        return payload

    def _state(self, proprio: np.ndarray) -> np.ndarray:
        """Unless asked not to, the harness flips a quaternion with w < 0: a turn of over 180°."""
        state, angle = proprio.copy(), np.linalg.norm(proprio[3:6])
        if angle > np.pi and not self._wishes.get("quat_no_antipodal"):
            state[3:6] *= 1 - 2 * np.pi / angle
        return state

    def _send(self, kind: str, payload: dict[str, Any] | None) -> None:
        self._sent += 1
        self.channel.send(
            {"type": kind, "payload": payload, "seq": self._sent, "timestamp": time.time()}
        )

    def _receive(self, kind: str) -> dict[str, Any]:
        message = self.channel.receive()
        payload = message.get("payload")
        is_map = isinstance(payload, dict)
        if is_map and (message.get("type"), message.get("seq")) == (kind, self._sent):
            return dict(message["payload"])
        self.channel.close()
        if is_map and message.get("type") == "error":
            raise self.channel.failure(message["payload"].get("error"))
        raise self.channel.stranger(f"it did not answer with the {kind} that was due")


def turned(observation: Observation) -> dict[str, np.ndarray]:
    return {camera: image[:, ::-1] for camera, image in observation.images.items()}
