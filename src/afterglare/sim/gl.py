"""Finds a headless OpenGL backend. Each is tried in a child, since a bad one can crash."""

import contextlib
import functools
import importlib
import os
import subprocess
import sys

from afterglare.errors import SetupError

BACKENDS = ("cgl",) if sys.platform == "darwin" else ("egl", "osmesa")

_PROBE = """
import os, signal
signal.alarm(120)  # A broken driver can hang.
import cv2  # robosuite needs it, and it needs libGL.
import mujoco
context = mujoco.GLContext(64, 64)
context.make_current()
mujoco.MjrContext(mujoco.MjModel.from_xml_string("<mujoco/>"), 50)
from OpenGL import GL
print(GL.glGetString(GL.GL_RENDERER).decode(), flush=True)
os._exit(0)
"""


@functools.cache
def select_renderer() -> str:
    """Set MUJOCO_GL to a backend that works, for this process and its workers, and name it."""
    requested = os.environ.get("MUJOCO_GL", "").strip().lower()
    if requested and requested not in BACKENDS:
        raise SetupError(f"MUJOCO_GL is {requested}. Unset it, or use {' or '.join(BACKENDS)}.")
    failures = []
    for backend in [requested] if requested else BACKENDS:
        probe = subprocess.run(
            [sys.executable, "-c", _PROBE],
            env=os.environ | {"MUJOCO_GL": backend},
            capture_output=True,
            text=True,
        )
        if probe.returncode == 0:
            os.environ["MUJOCO_GL"] = backend
            return f"{backend}: {probe.stdout.strip().splitlines()[-1]}"
        failures.append(f"{backend}: {_reason(probe.stderr)}")
    unset = " Or unset MUJOCO_GL, to let afterglare choose." if requested else ""
    raise SetupError(
        f"No headless OpenGL library works here ({'; '.join(failures)}). On Debian or Ubuntu, run: "
        f"sudo apt-get install libegl1 libgl1 libgl1-mesa-dri libglib2.0-0.{unset}"
    )


def load_triton_first() -> None:
    """Mesa and Triton, which torch's CUDA build loads late, each bring an LLVM.

    If Mesa's comes first, importing Triton crashes the process.
    """
    with contextlib.suppress(ImportError):
        importlib.import_module("triton")


def _reason(stderr: str) -> str:
    raised = [line for line in stderr.splitlines() if "Error: " in line and line[0] != " "]
    return raised[0].split("Error: ", 1)[1].split(". ")[0][:120] if raised else "it crashed or hung"
