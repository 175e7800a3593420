"""Where a checkpoint runs."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from afterglare.errors import InputError, SetupError


def choose_device(name: str | None) -> torch.device:
    try:
        device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
        torch.zeros(1, device=device).item()
    except (RuntimeError, AssertionError, ImportError):
        raise InputError(
            f"This torch cannot use --device {name}; it sees {torch.cuda.device_count()} GPUs. "
            "Give cpu, or one such as cuda:0."
        ) from None
    return device


@contextmanager
def within_memory(remedy: str = "Use --dtype bfloat16, or another --device.") -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError:
        raise SetupError(f"The GPU ran out of memory. {remedy}") from None


def describe_hardware(device: torch.device, dtype: str | None) -> str:
    """All that the last bits of a result depend on."""
    names = {"cpu": f"cpu with {torch.get_num_threads()} threads"}
    if device.type == "cuda":
        names["cuda"] = torch.cuda.get_device_name(device)
    return f"{names.get(device.type, device.type)}, {dtype or 'number formats as saved'}"
