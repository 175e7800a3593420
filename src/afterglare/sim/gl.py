"""Finds a headless OpenGL backend. Each is tried in a child, since a bad one can crash."""

import contextlib
import functools
import importlib
import os
import subprocess
import sys
from ctypes.util import find_library

from afterglare import nvidia
from afterglare.errors import SetupError

BACKENDS = ("cgl",) if sys.platform == "darwin" else ("egl", "osmesa")

_DEVICE_VARIABLE = "MUJOCO_EGL_DEVICE_ID"
# Debian's and Ubuntu's. GL and GLib are for OpenCV, which robosuite imports.
_PACKAGES = {
    "egl": "libegl1 libegl-mesa0 libgl1 libgl1-mesa-dri libglib2.0-0",
    "osmesa": "libosmesa6 libgl1 libglib2.0-0",
}

_PROBE = """
import cv2  # robosuite needs it, and it needs libGL.
import mujoco
context = mujoco.GLContext(64, 64)
context.make_current()
mujoco.MjrContext(mujoco.MjModel.from_xml_string("<mujoco/>"), 50)
from OpenGL import GL
print(GL.glGetString(GL.GL_RENDERER).decode())
"""
# EGL numbers the GPUs in its own order, and ignores CUDA_VISIBLE_DEVICES. EGL_NV_device_cuda gives
# a CUDA number (attribute 0x323A) to just those that this process may use.
_CUDA_DEVICES = """
import ctypes as c
from mujoco.egl import egl_ext as EGL
kind = c.CFUNCTYPE(c.c_uint, EGL.EGLDeviceEXT, c.c_int, c.POINTER(c.c_ssize_t))
ask, number = kind(EGL.eglGetProcAddress("eglQueryDeviceAttribEXT")), c.c_ssize_t()
devices = enumerate(EGL.eglQueryDevicesEXT())
print(*(at for at, each in devices if ask(each, 0x323A, number) and number.value >= 0))
"""

# What `configure_worker` was told.
_gpu: int | None = None
_may_load_torch = True


def select_renderer() -> str:
    """Set MUJOCO_GL to a backend that works, for this process and its workers, and name it."""
    return _selection()[0]


def idle_gpu_notice(renderer: str) -> str | None:
    """What to tell the user whose NVIDIA GPU does not draw."""
    if "nvidia" in renderer.lower() or not nvidia.has_gpu():
        return None
    return (
        f"This machine has an NVIDIA GPU, but pictures are drawn by {renderer}, which is much "
        "slower. To draw on the GPU, leave MUJOCO_GL unset and install the EGL library of your "
        "driver's version, such as libnvidia-gl-580 on Ubuntu or libegl-nvidia0 on Debian. In a "
        "container, set NVIDIA_DRIVER_CAPABILITIES=all."
    )


def other_renderer() -> str:
    """The advice for a renderer that draws wrongly."""
    other = "egl" if os.environ.get("MUJOCO_GL") == "osmesa" else "osmesa"
    return (
        f"Try another renderer: run `sudo apt-get install {_PACKAGES[other]}`, or its equal on "
        f"your system, and set MUJOCO_GL={other}."
    )


def gpu_for(worker: int) -> int | None:
    """Workers take the GPUs in turn. None leaves the choice to MuJoCo."""
    gpus = _selection()[1]
    return gpus[worker % len(gpus)] if gpus else None


def configure_worker(gpu: int | None, may_load_torch: bool) -> None:
    """`gpu` is the EGL device to draw on."""
    global _gpu, _may_load_torch
    _gpu, _may_load_torch = gpu, may_load_torch
    _load_triton_first()  # OSMesa comes in with MuJoCo itself, before any camera.


def prepare_context() -> None:
    _load_triton_first()
    if _gpu is not None:
        # Not earlier: as it is imported, robosuite takes this for a CUDA number and checks it.
        os.environ[_DEVICE_VARIABLE] = str(_gpu)


@functools.cache
def _selection() -> tuple[str, list[int]]:
    """The renderer's name, and the GPUs of that name: another model may draw other bits."""
    requested = os.environ.get("MUJOCO_GL", "").strip().lower()
    if requested and requested not in BACKENDS:
        raise SetupError(f"MUJOCO_GL is {requested}. Unset it, or use {' or '.join(BACKENDS)}.")
    failures = []
    for backend in [requested] if requested else BACKENDS:
        names = {}
        for gpu in _gpus(backend) or [None]:
            probe = _in_child(_PROBE, backend, gpu)
            if probe.returncode == 0:
                names[gpu] = probe.stdout.strip().splitlines()[-1]
        if names:
            os.environ["MUJOCO_GL"], name = backend, next(iter(names.values()))
            alike = [gpu for gpu in names if gpu is not None and names[gpu] == name]
            return f"{backend}: {name}", alike
        failures.append(f"{backend}: {_reason(probe.stderr)}")
    unset = " Or unset MUJOCO_GL, to let afterglare choose." if requested else ""
    raise SetupError(
        f"No headless OpenGL library works here ({'; '.join(failures)}). On Debian or Ubuntu, run: "
        f"sudo apt-get install {_PACKAGES.get(requested, _PACKAGES['egl'])}.{unset}"
    )


def _gpus(backend: str) -> list[int | None]:
    if backend != "egl" or _DEVICE_VARIABLE in os.environ or not find_library("EGL_nvidia"):
        return []
    return list(map(int, _in_child(_CUDA_DEVICES, backend).stdout.split()))


def _in_child(code: str, backend: str, gpu: int | None = None) -> subprocess.CompletedProcess:
    # A broken driver can hang, and its destructors can fail.
    guarded = f"import os, signal; signal.alarm(120)\n{code}\nos._exit(0)"
    chosen = {"MUJOCO_GL": backend} | ({} if gpu is None else {_DEVICE_VARIABLE: str(gpu)})
    command = [sys.executable, "-u", "-c", guarded]
    return subprocess.run(command, env=os.environ | chosen, capture_output=True, text=True)


def _load_triton_first() -> None:
    """Mesa and Triton, which torch's CUDA build loads late, each bring an LLVM.

    If Mesa's comes first, importing Triton crashes the process.
    """
    with contextlib.suppress(ImportError):
        if _may_load_torch:
            importlib.import_module("triton")


def _reason(stderr: str) -> str:
    raised = [line for line in stderr.splitlines() if "Error: " in line and line[0] != " "]
    return raised[0].split("Error: ", 1)[1].split(". ")[0][:120] if raised else "it crashed or hung"
