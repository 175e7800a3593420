"""What NVIDIA's driver says of this machine, whether or not torch or OpenGL can use it."""

import ctypes
import functools
import os

# The last is what SLURM sets for a job that asked for no GPU.
_HIDDEN = ("", "-1", "NoDevFiles")


@functools.cache
def has_gpu() -> bool:
    """False too if the user has hidden every GPU."""
    if os.environ.get("CUDA_VISIBLE_DEVICES", "0").strip() in _HIDDEN:
        return False
    count = ctypes.c_uint()
    try:
        driver = ctypes.CDLL("libnvidia-ml.so.1")
    except OSError:
        return False
    failed = driver.nvmlInit_v2() or driver.nvmlDeviceGetCount_v2(ctypes.byref(count))
    return not failed and count.value > 0


def newest_cuda() -> str | None:
    """The newest version of CUDA that the driver runs, such as "12.8"."""
    version = ctypes.c_int()
    try:
        ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    except OSError:
        return None
    return f"{version.value // 1000}.{version.value % 1000 // 10}"
