"""Any LIBERO data, as a policy's cameras would have shown it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from PIL import Image

from afterglare.errors import InputError
from afterglare.policies.lerobot.features import LIBERO_SIZES, libero_cameras
from afterglare.policies.protocol import Resize
from afterglare.sim.robot import CAMERAS
from afterglare.sim.state import View
from afterglare.training.frames import Frames, FrameSource


class ThroughView:
    """Upright frames of `view`'s cameras and size, and then through `resize`.

    `arguments` are the policy's, which may name the cameras of the data that it was trained on.
    """

    def __init__(
        self,
        source: FrameSource,
        view: View,
        resize: Resize | None = None,
        arguments: Mapping[str, str] | None = None,
    ) -> None:
        self._source, self._size, self._resize = source, view.size, resize
        first = source.take([0])
        remedy = "Give --data that was recorded on LIBERO."
        keys = libero_cameras(first.images, "The data", remedy, arguments)
        sizes = [first.proprio.shape[-1], first.actions.shape[-1]]
        if sizes != list(LIBERO_SIZES.values()) or not set(view.cameras) <= set(keys):
            raise InputError(
                f"The data has cameras {list(keys)}, and states and actions of {sizes} numbers. "
                f"The policy needs {list(view.cameras)} and {list(LIBERO_SIZES.values())}. {remedy}"
            )
        self._keys = {camera: keys[camera] for camera in view.cameras}

    @classmethod
    def fits(
        cls, source: FrameSource, cameras: tuple[str, ...], arguments: Mapping[str, str]
    ) -> bool:
        """Whether the data is LIBERO's, and has those cameras."""
        try:
            return bool(cls(source, View(cameras), None, arguments))
        except InputError:
            return False

    def __len__(self) -> int:
        return len(self._source)

    def vectors(self) -> tuple[np.ndarray, np.ndarray]:
        return self._source.vectors()

    def take(self, rows: Sequence[int]) -> Frames:
        frames = self._source.take(rows)
        images = {
            camera: np.stack([self._shown(image, key) for image in frames.images[key]])
            for camera, key in self._keys.items()
        }
        return replace(frames, images=images)

    def _shown(self, image: np.ndarray, key: str) -> np.ndarray:
        upright = Image.fromarray(image if key in CAMERAS else image[:, ::-1])
        frame = np.asarray(upright.resize((self._size, self._size), Image.Resampling.BILINEAR))
        return self._resize(frame) if self._resize else frame
