"""Set afterglare up beside this file, then run it. Needs only Python.

python3 run.py demo    any afterglare command, with its options
python3 run.py test    lint, type check and tests; further arguments go to pytest
"""

import contextlib
import ctypes.util
import hashlib
import importlib.util
import os
import re
import subprocess
import sys
import venv
from ctypes import CDLL, byref, c_int
from pathlib import Path
from shutil import which

ROOT = Path(__file__).resolve().parent
ENVIRONMENT = ROOT / ".venv"
PYTHON = str(ENVIRONMENT / "bin" / "python")
LOCK = ROOT / "requirements.lock"
TORCH = ("torch==2.13.0", "torchvision==0.28.0")
# For each: its major version of CUDA, and the oldest and latest compute capability that it has.
CUDA_BUILDS = {"cu130": (13, 7.5, 99.0), "cu126": (12, 5.0, 9.0), "cu129": (12, 7.5, 99.0)}
PYPI_BUILD = "cu130"
TORCH_VARIABLE = "AFTERGLARE_TORCH"
UV = "uv==0.13.15"
INSTALL = (PYTHON, "-m", "uv", "pip", "install", "--quiet", "--no-config")

# GL and GLib are for OpenCV, which robosuite imports.
GL_PACKAGES = {
    "apt-get": ["libegl1", "libegl-mesa0", "libgl1", "libgl1-mesa-dri", "libglib2.0-0"],
    "dnf": ["mesa-libEGL", "mesa-libGL", "mesa-dri-drivers", "glib2"],
}


def call(*command: str, cwd: Path | None = None) -> None:
    status = subprocess.run(command, cwd=cwd).returncode
    if status:
        print(f"run.py: `{' '.join(command)}` failed; see above.", file=sys.stderr)
        sys.exit(status)


def has_headless_gl() -> bool:
    find = ctypes.util.find_library
    has_driver = find("EGL_mesa") or find("EGL_nvidia")
    return bool(has_driver) and all(find(name) for name in ("EGL", "GL", "glib-2.0"))


def install_system_packages() -> None:
    if sys.platform != "linux":
        return
    manager = next((name for name in GL_PACKAGES if which(name)), None)
    packages = [] if has_headless_gl() else GL_PACKAGES[manager or "apt-get"]
    if importlib.util.find_spec("ensurepip") is None:  # Debian ships it apart from Python.
        packages = [*packages, f"python3.{sys.version_info.minor}-venv"]
    if not packages:
        return
    sudo = [] if os.geteuid() == 0 else ["sudo"]
    if manager is None or (sudo and not which("sudo")):
        sys.exit(f"run.py: install these system packages or their equals: {' '.join(packages)}")
    print(f"Installing {' '.join(packages)}", file=sys.stderr)
    if manager == "apt-get":
        call(*sudo, manager, "update", "-qq")
    call(*sudo, manager, "install", "-y", "-q", *packages)


def fitting_builds() -> list[str]:
    """The builds of torch that can use this machine's NVIDIA GPU, best first; none without one."""
    asked, version = ["nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader"], c_int()
    said = subprocess.run(asked, capture_output=True, text=True).stdout if which(asked[0]) else ""
    capability = min(map(float, re.findall(r"^\d+\.\d+", said, re.MULTILINE)), default=None)
    with contextlib.suppress(OSError):
        CDLL("libcuda.so.1").cuDriverGetVersion(byref(version))
    # A driver runs every build of its own major version of CUDA, and of older ones.
    newest = version.value // 1000
    return [
        build
        for build, (cuda, oldest, latest) in CUDA_BUILDS.items()
        if cuda <= newest and oldest <= (capability or 8.0) <= latest
    ]


def installed_build() -> str | None:
    for file in ENVIRONMENT.glob("lib/python*/site-packages/torch/version.py"):
        cuda = re.search(r"^cuda\b.*'(\d+)\.(\d+)'", file.read_text(), re.MULTILINE)
        return f"cu{cuda[1]}{cuda[2]}" if cuda else "cpu"
    return None


def install_torch() -> None:
    """Checked at every start, as a cluster's login node and its GPU nodes share one folder."""
    named, present = os.environ.get(TORCH_VARIABLE), installed_build()
    if named and named not in ("cpu", *CUDA_BUILDS):
        sys.exit(f"run.py: set {TORCH_VARIABLE} to one of cpu, {', '.join(CUDA_BUILDS)}.")
    fitting = [named] if named else fitting_builds()
    if present and (present in fitting or not fitting):
        return
    build = fitting[0] if fitting else "cpu"
    print(f"Installing torch's {build} build", file=sys.stderr)
    command = [*INSTALL, *TORCH, *([] if build == PYPI_BUILD else ["--torch-backend", build])]
    # These share their folders with their other CUDA versions, so the last one installed counts.
    shared = [f"nvidia-{name}-{build[:4]}" for name in ("cudnn", "cusparselt", "nccl", "nvshmem")]
    command += [f"--reinstall-package={name}" for name in ("torch", "torchvision", *shared)]
    if not subprocess.run(command, capture_output=not fitting).returncode:
        return
    if fitting:
        print(
            f"run.py: torch's {build} build could not be installed, so the GPU cannot be used. If "
            f"this machine has no network, run `{TORCH_VARIABLE}={build} python3 run.py doctor` in "
            "this folder on one that has.",
            file=sys.stderr,
        )
    if not present:
        call(*INSTALL, *TORCH)  # Where only PyPI can be reached. Its build runs on a CPU too.


def install_packages() -> None:
    recipe = b"".join(path.read_bytes() for path in (LOCK, ROOT / "pyproject.toml"))
    wanted = hashlib.sha256(recipe + f"{TORCH}{ROOT}{sys.version}".encode()).hexdigest()
    stamp = ENVIRONMENT / "installed"
    if stamp.exists() and stamp.read_text() == wanted:
        return
    print(f"Installing Python packages into {ENVIRONMENT}", file=sys.stderr)
    if sys.version_info < (3, 12):
        print("LeRobot is left out: run this with Python 3.12 to have it.", file=sys.stderr)
    venv.create(ENVIRONMENT, clear=True, with_pip=True, symlinks=True)
    call(PYTHON, "-m", "pip", "install", "--quiet", UV)
    call(*INSTALL, "--no-deps", "--require-hashes", "-r", str(LOCK))
    call(*INSTALL, "--no-deps", "--no-build-isolation", "--editable", str(ROOT))
    stamp.write_text(wanted)


def main(arguments: list[str]) -> None:
    if not (3, 11) <= sys.version_info[:2] <= (3, 13):
        sys.exit("run.py: the lock file is for Python 3.11 to 3.13. Run this with one of those.")
    install_system_packages()
    install_packages()
    install_torch()
    # uv leaves compiling to the first import. Without that, each worker starts seconds later.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    tools = ENVIRONMENT / "bin"
    if arguments[:1] != ["test"]:
        os.execv(tools / "afterglare", ["afterglare", *arguments])
    for check in ("ruff check", "ruff format --check", "mypy", "lint-imports"):
        tool, *options = check.split()
        call(str(tools / tool), *options, cwd=ROOT)
    call(str(tools / "pytest"), *arguments[1:], cwd=ROOT)


if __name__ == "__main__":
    main(sys.argv[1:])
