"""Set afterglare up beside this file, then run it. Needs only Python.

python3 run.py demo    any afterglare command, with its options
python3 run.py test    lint, type check and tests; further arguments go to pytest
"""

import ctypes.util
import hashlib
import importlib.util
import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
ENVIRONMENT = ROOT / ".venv"
PYTHON = str(ENVIRONMENT / "bin" / "python")
LOCK = ROOT / "requirements.lock"
TORCH = ("torch==2.13.0", "torchvision==0.28.0")
UV = "uv==0.13.15"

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
    manager = next((name for name in GL_PACKAGES if shutil.which(name)), None)
    packages = [] if has_headless_gl() else GL_PACKAGES[manager or "apt-get"]
    if importlib.util.find_spec("ensurepip") is None:  # Debian ships it apart from Python.
        packages = [*packages, f"python3.{sys.version_info.minor}-venv"]
    if not packages:
        return
    sudo = [] if os.geteuid() == 0 else ["sudo"]
    if manager is None or (sudo and not shutil.which("sudo")):
        sys.exit(f"run.py: install these system packages or their equals: {' '.join(packages)}")
    print(f"Installing {' '.join(packages)}", file=sys.stderr)
    if manager == "apt-get":
        call(*sudo, manager, "update", "-qq")
    call(*sudo, manager, "install", "-y", "-q", *packages)


def has_nvidia_gpu() -> bool:
    tool = shutil.which("nvidia-smi")
    return tool is not None and subprocess.run([tool, "-L"], capture_output=True).returncode == 0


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
    install = (PYTHON, "-m", "uv", "pip", "install", "--quiet", "--no-config")
    call(*install, "--no-deps", "--require-hashes", "-r", str(LOCK))
    # PyPI's torch for Linux brings 3 GB of CUDA libraries, so it comes second.
    cpu_build = (*install, "--no-deps", "--torch-backend", "cpu", *TORCH)
    if has_nvidia_gpu() or subprocess.run(cpu_build, capture_output=True).returncode:
        call(*install, *TORCH)
    call(*install, "--no-deps", "--no-build-isolation", "--editable", str(ROOT))
    stamp.write_text(wanted)


def main(arguments: list[str]) -> None:
    if not (3, 11) <= sys.version_info[:2] <= (3, 13):
        sys.exit("run.py: the lock file is for Python 3.11 to 3.13. Run this with one of those.")
    install_system_packages()
    install_packages()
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
