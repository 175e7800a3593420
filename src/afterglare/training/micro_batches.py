"""How many frames go through a model at a time, which trades memory for time."""

import gc
from collections.abc import Callable
from typing import TypeVar

import torch

from afterglare.policies.hardware import is_out_of_memory
from afterglare.progress import console

Result = TypeVar("Result")


class MicroBatch:
    def __init__(self, size: int | None, batch_size: int) -> None:
        self.size = min(size or batch_size, batch_size)

    def fit(self, attempt: Callable[[int], Result]) -> Result:
        """`attempt(size)`, at half the size each time that the GPU runs out of memory.

        Each attempt gets the same random draws on the CPU, and must first clear the gradients.
        """
        draws = torch.get_rng_state()
        while True:
            try:
                return attempt(self.size)
            except RuntimeError as error:
                if self.size == 1 or not is_out_of_memory(error):
                    raise
            # Only here, with the error gone, are the failed attempt's tensors free.
            gc.collect()
            torch.cuda.empty_cache()
            torch.set_rng_state(draws)
            self.size = -(-self.size // 2)
            console.print(f"The GPU ran out of memory. Going on with --micro-batch {self.size}.")
