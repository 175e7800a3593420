"""Where a checkpoint runs."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from afterglare import nvidia
from afterglare.errors import InputError, SetupError, describe

# cuBLAS, cuDNN and the driver itself report a full GPU as a plain RuntimeError.
_FULL_GPU = ("CUDA error: out of memory", "_STATUS_ALLOC_FAILED")
_OLDEST_CUDA = 12


def choose_device(name: str | None) -> torch.device:
    """With no `name`, the GPU if the machine has one: a large model would take days on a CPU."""
    with warnings.catch_warnings(action="ignore"):
        wanted = name or ("cuda" if nvidia.has_gpu() or torch.cuda.is_available() else "cpu")
        try:
            device = torch.device(wanted)
            torch.ones(1, device=device).add(1).item()
        except (RuntimeError, AssertionError, ImportError) as error:
            if nvidia.has_gpu() and wanted in ("cuda", "cuda:0"):
                raise SetupError(_unusable_gpu(error)) from None
            raise InputError(
                f"This torch cannot use --device {wanted}; it sees {torch.cuda.device_count()} "
                "GPUs. Give cpu, or one such as cuda:0."
            ) from None
    return device


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, torch.OutOfMemoryError) or any(s in str(error) for s in _FULL_GPU)


@contextmanager
def within_memory(remedy: str = "Use --dtype bfloat16, or another --device.") -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if is_out_of_memory(error):
            raise SetupError(f"The GPU ran out of memory. {remedy}") from None
        raise


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seeds torch's generators for a block, and gives the caller's back on the CPU.

    By default torch would start every GPU to save its generator, and fail on an old driver.
    """
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        yield


def mixed_precision(device: torch.device) -> torch.autocast:
    """For a forward pass: bfloat16 products from float32 weights, on a GPU that has them."""
    is_native = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.autocast(device.type, torch.bfloat16, enabled=is_native)


@contextmanager
def tensor_cores() -> Iterator[None]:
    """Lets a GPU multiply float32 matrices in TF32, for this block alone."""
    was_allowed, torch.backends.cuda.matmul.allow_tf32 = torch.backends.cuda.matmul.allow_tf32, True
    try:
        yield
    finally:
        torch.backends.cuda.matmul.allow_tf32 = was_allowed


def device_name(device: torch.device) -> str:
    names = {"cpu": f"cpu with {torch.get_num_threads()} threads"}
    if device.type == "cuda":
        names["cuda"] = torch.cuda.get_device_name(device)
    return names.get(device.type, device.type)


def describe_hardware(device: torch.device, dtype: str | None) -> str:
    """All that the last bits of a result depend on."""
    return f"{device_name(device)}, {dtype or 'number formats as saved'}"


def _unusable_gpu(error: BaseException) -> str:
    on_the_cpu = "Or give --device cpu, which is very slow for a large model."
    if is_out_of_memory(error):
        return f"The GPU is full. Stop what uses it, or give another --device. {on_the_cpu}"
    built, driven = torch.version.cuda, nvidia.newest_cuda()
    remedy = (
        "Run `python3 run.py doctor` in afterglare's clone, which installs the torch that fits, or "
        "install that yourself from https://pytorch.org/get-started."
    )
    if driven is None or _major(driven) < _OLDEST_CUDA:
        cause = f"the driver does not run CUDA {_OLDEST_CUDA}"
        remedy = "Install version 525 or later of NVIDIA's driver, with its library libcuda."
    elif built is None:
        cause = "it is built for CPUs alone"
    elif _major(driven) < _major(built):
        cause = f"it is built for CUDA {built}, and the driver runs CUDA {driven} at most"
    else:
        cause = describe(error).partition(". ")[0][:200]
    return (
        f"This machine has an NVIDIA GPU, and torch {torch.__version__} cannot use it: {cause}. "
        f"{remedy} {on_the_cpu}"
    )


def _major(version: str) -> int:
    return int(version.partition(".")[0])
