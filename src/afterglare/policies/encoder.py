"""The built-in policy's frozen eyes: ImageNet's ResNet-18 up to its third stage.

Written out, so that the bundled policies need none of the extras.
"""

import os
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional

from afterglare.errors import SetupError, describe
from afterglare.storage import file_sha256

ENCODER_VARIABLE = "AFTERGLARE_ENCODER"
ENCODER_ID = "timm/resnet18.a1_in1k"
FEATURE_WIDTH = 256
STRIDE = 16

_REVISION = "491b427b45c94c7fb0e78b5474cc919aff584bbf"
_SHA256 = "80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612"
_REMEDY = f"pass --encoder with a folder that holds model.safetensors of {ENCODER_ID}"
_MEAN = torch.tensor([0.485, 0.456, 0.406]).view(3, 1, 1)
_STD = torch.tensor([0.229, 0.224, 0.225]).view(3, 1, 1)


class _Block(nn.Module):
    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        stride = after // before
        self.conv1 = nn.Conv2d(before, after, 3, stride, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(after)
        self.conv2 = nn.Conv2d(after, after, 3, 1, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(after)
        self.downsample = nn.Sequential()
        if stride > 1:
            self.downsample += nn.Sequential(
                nn.Conv2d(before, after, 1, stride, bias=False), nn.BatchNorm2d(after)
            )

    def forward(self, x: Tensor) -> Tensor:
        inner = self.bn1(self.conv1(x)).relu()
        return (self.bn2(self.conv2(inner)) + self.downsample(x)).relu()


class Encoder(nn.Module):
    """Images (batch, 3, size, size) in [0, 1] to features (batch, (size / 16)^2, 256)."""

    def __init__(self) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False)
        self.bn1 = nn.BatchNorm2d(64)
        self.layer1 = nn.Sequential(_Block(64, 64), _Block(64, 64))
        self.layer2 = nn.Sequential(_Block(64, 128), _Block(128, 128))
        self.layer3 = nn.Sequential(_Block(128, 256), _Block(256, 256))

    def forward(self, images: Tensor) -> Tensor:
        x = ((images - _MEAN) / _STD).contiguous(memory_format=torch.channels_last)
        x = functional.max_pool2d(self.bn1(self.conv1(x)).relu(), 3, 2, 1)
        return self.layer3(self.layer2(self.layer1(x))).flatten(2).transpose(1, 2)


def load_encoder() -> Encoder:
    encoder = Encoder()
    weights = load_file(encoder_file())
    encoder.load_state_dict({name: weights[name] for name in encoder.state_dict()})
    for module in encoder.modules():
        if isinstance(module, nn.Conv2d):
            module.weight.data = module.weight.data.contiguous(memory_format=torch.channels_last)
    return encoder.eval().requires_grad_(False)


def encoder_file() -> Path:
    """The pretrained weights, from the user's folder if they named one, or else from the hub."""
    if named := os.environ.get(ENCODER_VARIABLE):
        path = Path(named).expanduser() / "model.safetensors"
    else:
        path = _download(again=False)
        if _is_whole(path):
            return path
        path.unlink(missing_ok=True)  # Where it is a copy and no link, the hub would leave it.
        path = _download(again=True)
    if not _is_whole(path):
        raise SetupError(
            f"{path} is missing, damaged or another model. Download it again, or {_REMEDY}."
        )
    return path


def _download(again: bool) -> Path:
    from huggingface_hub import hf_hub_download

    try:
        return Path(
            hf_hub_download(
                ENCODER_ID, "model.safetensors", revision=_REVISION, force_download=again
            )
        )
    except Exception as error:
        why = " in place of a damaged copy" if again else ""
        raise SetupError(
            f"Could not download {ENCODER_ID}{why} ({describe(error)[:200]}). "
            f"Check the network, or {_REMEDY}."
        ) from error


def _is_whole(path: Path) -> bool:
    return path.is_file() and file_sha256(path) == _SHA256
