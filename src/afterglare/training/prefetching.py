"""Decodes the coming steps' frames in other processes, while the model works on this step's."""

from collections.abc import Iterator

import loky
import torch
from torch.utils.data import DataLoader, Dataset

from afterglare.errors import AfterglareError, InputError, describe
from afterglare.seeds import stream
from afterglare.training.frames import Frames, FrameSource

_MOST_READERS = 8


class Batches(Dataset):
    """A step's frames depend on the seed and the step alone, so they can be read ahead."""

    def __init__(self, frames: FrameSource, batch_size: int, seed: int) -> None:
        self._frames, self._batch_size, self._seed = frames, batch_size, seed

    def __getitem__(self, step: int) -> Frames | AfterglareError:
        """An error is returned: raised in a reader, it would arrive with a traceback as text."""
        rows = stream("frames", self._seed, step).integers(len(self._frames), size=self._batch_size)
        try:
            return self._frames.take(rows.tolist())
        except AfterglareError as error:
            return error
        except Exception as error:  # Each decoder has its own errors.
            return InputError(
                f"A frame of the data cannot be read ({describe(error)[:200]}). Copy or download "
                "the data again, and the same command resumes."
            )

    def of(self, steps: range) -> Iterator[Frames]:
        loader = DataLoader(
            self,
            batch_size=None,
            sampler=steps,
            collate_fn=lambda batch: batch,
            num_workers=min(max(loky.cpu_count() - 1, 1), _MOST_READERS),
            # Recorded frames lie in a file with no name, which only a forked process can read.
            multiprocessing_context="fork",
            generator=torch.Generator(),  # Or it would draw from the step's own generator.
        )
        for batch in loader:
            if isinstance(batch, AfterglareError):
                raise batch
            yield batch
