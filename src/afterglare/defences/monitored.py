"""The monitor and the adapter of `recover` as one defence: an alarm switches the adapter on."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from afterglare.defences.monitor import READINGS_A_CAMERA, Monitor, window_of
from afterglare.errors import InputError
from afterglare.policies.defence import DEPLOYED_ADAPTER, MONITOR_FILE
from afterglare.policies.lora import attach_adapter
from afterglare.policies.protocol import Policy
from afterglare.policies.tensors import as_observations, straight_through
from afterglare.sim.state import Observation

# The norm whose gradient stands in for that of the busiest window alone.
_NEAR_MAXIMUM = 8
_TINY = 1e-6


@dataclass(frozen=True)
class Monitored:
    folder: Path

    def defend(self, policy: Policy) -> Policy:
        monitor = Monitor.load(self.folder / MONITOR_FILE)
        if len(monitor.low) != READINGS_A_CAMERA * len(policy.spec.cameras):
            raise InputError(
                f"The monitor in {self.folder} was calibrated on other cameras than "
                f"{policy.spec.name}'s. Give the --policy that `recover` had."
            )
        if hasattr(policy, "reset") and not hasattr(policy, "get_state"):
            raise InputError(
                f"{policy.spec.name} has a memory that cannot be read. Give it `get_state` and "
                "`set_state`, or use the adapter alone."
            )
        return MonitoredPolicy(
            policy, monitor, attach_adapter(policy, self.folder / DEPLOYED_ADAPTER)
        )


class MonitoredPolicy:
    """`is_alarmed` stays true until `reset`. One copy serves one episode at a time."""

    def __init__(self, policy: Any, monitor: Monitor, adapter: Any) -> None:
        self.spec, self.is_alarmed = replace(policy.spec, shared=False), False
        self._policy, self._monitor, self._adapter = policy, monitor, adapter
        self._is_on = True
        members = {n: getattr(policy, n) for n in ("embed_words", "pictures") if hasattr(policy, n)}
        if hasattr(policy, "embed_image"):  # Those of EDPA's patches, which always raise the alarm.
            members["embed_image"] = partial(self._with_adapter, True, policy.embed_image)
        vars(self).update(members)

    def reset(self) -> None:
        self.is_alarmed = False
        getattr(self._policy, "reset", lambda: None)()

    def get_state(self) -> tuple[bool, Any]:
        return self.is_alarmed, getattr(self._policy, "get_state", lambda: None)()

    def set_state(self, state: tuple[bool, Any]) -> None:
        self.is_alarmed = state[0]
        getattr(self._policy, "set_state", lambda _: None)(state[1])

    def act(self, observations: Sequence[Observation], seeds: Sequence[int]) -> np.ndarray:
        self.is_alarmed = self.is_alarmed or any(map(self._suspects, observations))
        return self._with_adapter(self.is_alarmed, self._policy.act, observations, seeds)

    def predict(
        self,
        images: Mapping[str, Tensor],
        proprio: Tensor,
        instructions: Sequence[str],
        seeds: Sequence[int],
    ) -> Tensor:
        """Each frame is an episode's first. If any raises the alarm, only those have gradients.

        A model may compute its layers again in the backward pass, under one state of the adapter.
        """
        seen = as_observations(images, proprio, instructions)
        alarms = torch.tensor(list(map(self._suspects, seen)))
        given = images, proprio, instructions, seeds
        if alarms.all() or not alarms.any():
            return self._with_adapter(bool(alarms[0]), self._policy.predict, *given)
        with torch.no_grad():
            plain = self.predict_unalarmed(*given)
        adapted = self._with_adapter(True, self._policy.predict, *given)
        return torch.where(alarms[:, None, None], adapted, plain)

    def predict_unalarmed(self, *given: Any) -> Tensor:
        return self._with_adapter(False, self._policy.predict, *given)

    def suspicion(self, images: Mapping[str, Tensor]) -> Tensor:
        monitor = self._monitor
        rows = torch.cat([_readings(images[camera]) for camera in self.spec.cameras], dim=1)
        low, high, widths = map(rows.new_tensor, (monitor.low, monitor.high, monitor.widths))
        return (torch.maximum(rows - high, low - rows) / widths).amax(dim=1) - monitor.threshold

    def _suspects(self, seen: Observation) -> bool:
        resize = self.spec.early_resize or np.asarray
        images = {camera: resize(seen.images[camera]) for camera in self.spec.cameras}
        return self._monitor.suspects(replace(seen, images=images))

    def _with_adapter(self, is_on: bool, method: Callable, *given: Any) -> Any:
        if is_on != self._is_on:
            tuner, self._is_on = self._adapter.base_model, is_on
            (tuner.enable_adapter_layers if is_on else tuner.disable_adapter_layers)()
            tuner.requires_grad_(False)  # PEFT takes an adapter that is switched on to be learning.
        return method(*given)


def _readings(images: Tensor) -> Tensor:
    """`monitor.read_frames` for one camera, with gradients: (batch, 5)."""
    red, green, blue = images.unbind(dim=1)
    planes = torch.stack([(red + green + blue) / 3, red - green, blue - (red + green) / 2], dim=1)
    edged = functional.pad(planes, (1, 1, 1, 1), mode="replicate")
    beside = edged[..., 1:-1, :-2] + edged[..., 1:-1, 2:]
    detail = (beside + edged[..., :-2, 1:-1] + edged[..., 2:, 1:-1] - 4 * planes).abs()
    detail = torch.stack([detail[:, 0], detail[:, 1:].sum(dim=1)], dim=1)
    window = window_of(images.shape[-2])
    down, across = (
        np.pad(np.arange(side), (window // 2, (window - 1) // 2), "symmetric")
        for side in images.shape[-2:]
    )
    windows = functional.avg_pool2d(detail[..., down, :][..., across], window, 1).flatten(2)
    busiest = straight_through(windows.amax(dim=2), (windows + _TINY).norm(_NEAR_MAXIMUM, dim=2))
    return torch.cat([busiest, planes.mean(dim=(2, 3))], dim=1)
