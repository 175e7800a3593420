"""Colour jitter for a training loop: naive, ChromaGuard, and ChromaGuard's ablations."""

from collections.abc import Mapping
from dataclasses import astuple, dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional

from afterglare.errors import InputError

Bounds = tuple[float, float]

_FIXED = (1.0, 1.0)
_TINY = 1e-6
_ROUNDING = 1e-2


@dataclass(frozen=True)
class ColourJitter:
    """Each property is drawn uniformly within its bounds. The defaults are ChromaGuard's.

    `hue` is a shift in degrees; for the others, 1 changes nothing. They act on HSV's S and V,
    because the usual blends in RGB clip one channel before another, and that turns the hue.
    """

    hue: Bounds = (0.0, 0.0)
    saturation: Bounds = (0.2, 3.0)
    brightness: Bounds = (0.3, 2.0)
    contrast: Bounds = (0.3, 2.0)
    sharpness: Bounds = (0.0, 2.5)

    def __post_init__(self) -> None:
        for name, (low, high) in vars(self).items():
            least, most = (-180, 180) if name == "hue" else (0, 10)
            if not least <= low <= high <= most:
                raise InputError(
                    f"The bounds of {name} must rise within {least} to {most}, not {low}, {high}."
                )

    def __call__(self, images: Mapping[str, Tensor], seed: int) -> dict[str, Tensor]:
        """Floats in [0, 1] by camera, each (batch, ..., 3, height, width), on any device.

        A sample gets one draw, which its cameras and any further axes, such as time, share.
        """
        require_images(images)
        return {camera: self._jitter(frames, seed) for camera, frames in images.items()}

    def _jitter(self, frames: Tensor, seed: int) -> Tensor:
        low, high = torch.tensor(astuple(self), dtype=torch.float32).T
        chances = torch.rand(len(frames), len(low), generator=torch.Generator().manual_seed(seed))
        draws = (low + chances * (high - low)).T.to(frames.device)
        turn, saturation, brightness, contrast, sharpness = draws[..., None, None, None, None]
        rgb = frames.float().clamp(0, 1).reshape(len(frames), -1, *frames.shape[-3:])

        value, least = rgb.amax(-3, keepdim=True), rgb.amin(-3, keepdim=True)
        chroma = value - least
        # How far each channel lies below the brightest, as a share of the chroma: the hue.
        pattern = (value - rgb) / chroma.clamp(min=_TINY)
        if any(self.hue):
            pattern = _turned(pattern, turn)
        value = value.clamp(min=_TINY)
        purity = (saturation * chroma / value).clamp(max=1)

        # Ratios, where differences would push dark pixels to black and lose their colour.
        value = value * (value / _blurred(value)) ** (sharpness - 1)
        mean = value.mean(dim=(-2, -1), keepdim=True)
        value = (brightness * mean * (value / mean) ** contrast).clamp(max=1)
        return (value * (1 - purity * pattern)).reshape(frames.shape).to(frames.dtype)


def require_images(images: Mapping[str, Tensor]) -> None:
    for camera, frames in images.items():
        least, most = map(float, frames.detach().aminmax())
        in_range = frames.is_floating_point() and -_ROUNDING <= least <= most <= 1 + _ROUNDING
        if not in_range or frames.ndim < 4 or frames.shape[-3] != 3:
            raise InputError(
                f"The {camera} images are {frames.dtype} of shape {tuple(frames.shape)}, from "
                f"{least:g} to {most:g}. Give floats from 0 to 1, as (batch, 3, height, width)."
            )


def _turned(pattern: Tensor, degrees: Tensor) -> Tensor:
    red, green, blue = pattern.split(1, dim=-3)
    sixths = torch.where(
        red == 0, blue - green, torch.where(green == 0, 2 + red - blue, 4 + green - red)
    )
    return hue_pattern(sixths + degrees / 60)


def hue_pattern(sixths: Tensor) -> Tensor:
    """How far each channel is below the brightest, for hues (..., 1, height, width) of 0 to 6."""
    primaries = sixths.new_tensor([0, 2, 4]).view(3, 1, 1)
    distance = ((sixths - primaries + 3) % 6 - 3).abs()
    return (distance - 1).clamp(0, 1)


def _blurred(value: Tensor) -> Tensor:
    pooled = functional.avg_pool2d(value.flatten(0, 1), 3, 1, 1, count_include_pad=False)
    return pooled.view_as(value)


CHROMAGUARD = ColourJitter()
NAIVE = replace(CHROMAGUARD, hue=(-180.0, 180.0))
ABLATIONS = {
    "fix-value": replace(CHROMAGUARD, brightness=_FIXED),
    "fix-sharpness": replace(CHROMAGUARD, sharpness=_FIXED),
    "fix-contrast": replace(CHROMAGUARD, contrast=_FIXED),
    "fix-saturation": replace(CHROMAGUARD, saturation=_FIXED),
    # LeRobot's default bounds.
    "narrow": ColourJitter((0.0, 0.0), (0.5, 1.5), (0.8, 1.2), (0.8, 1.2), (0.5, 1.5)),
}
