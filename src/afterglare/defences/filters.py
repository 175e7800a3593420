"""Two plain input filters, as baselines for a user's own defence."""

import io
from typing import Annotated

import numpy as np
from PIL import Image
from pydantic import Field


def jpeg(picture: np.ndarray, quality: Annotated[int, Field(ge=1, le=95)] = 50) -> np.ndarray:
    Image.fromarray(picture).save(stored := io.BytesIO(), "JPEG", quality=quality)
    return np.asarray(Image.open(stored))


def median(picture: np.ndarray, size: Annotated[int, Field(ge=1, le=31)] = 3) -> np.ndarray:
    """Each pixel becomes the median of the square of `size` px around it."""
    from scipy import ndimage

    return ndimage.median_filter(picture, (size, size, 1))
