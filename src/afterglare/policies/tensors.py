"""The one conversion from stored frames to what networks take."""

import numpy as np
import torch
from torch import Tensor


def image_tensor(images: np.ndarray) -> Tensor:
    """uint8 (batch, size, size, 3) to float (batch, 3, size, size) in [0, 1]."""
    return torch.tensor(images).permute(0, 3, 1, 2) / 255
