"""The round trip that OpenVLA's training data took. Free of torch, as workers paste after it."""

import io
from dataclasses import dataclass

import numpy as np
from PIL import Image

_JPEG_QUALITY = 95


@dataclass(frozen=True)
class JpegResize:
    """JPEG and back, then a Lanczos resize. Frames go in and come out upright."""

    size: int

    def __call__(self, frame: np.ndarray) -> np.ndarray:
        if frame.shape[:2] == (self.size, self.size):
            return frame
        import simplejpeg  # Not above: the GPU checks run without it.

        encoded = io.BytesIO()
        # JPEG's rounding is not symmetric, so it meets the frame the way round that it did then.
        Image.fromarray(frame[:, ::-1]).save(encoded, "JPEG", quality=_JPEG_QUALITY)
        # TensorFlow decodes with the fast transform, which darkens by a grey level. Pillow cannot.
        decoded = simplejpeg.decode_jpeg(encoded.getvalue(), fastdct=True)
        resized = Image.fromarray(decoded).resize((self.size, self.size), Image.Resampling.LANCZOS)
        return np.ascontiguousarray(np.asarray(resized)[:, ::-1])

    def weights(self, source: int) -> np.ndarray:
        """The resize of one axis as a matrix, (size, source)."""
        identity = Image.fromarray(np.eye(source, dtype=np.float32))
        return np.asarray(identity.resize((source, self.size), Image.Resampling.LANCZOS))
