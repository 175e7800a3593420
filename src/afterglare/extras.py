"""Whether the libraries of an optional part of afterglare are there, in versions that it knows."""

import importlib.metadata
import importlib.util
import sys

from packaging.requirements import Requirement

from afterglare.errors import SetupError

_MODULES = {
    "lerobot": ("lerobot", "transformers", "datasets", "num2words"),
    "openvla": ("simplejpeg", "timm", "transformers"),
    "ray": ("ray",),
    "rig": ("lerobot", "rustypot", "sacn", "so101_nexus", "wled"),
}


def require_extra(extra: str, needed_by: str) -> None:
    is_too_old = "lerobot" in _MODULES[extra] and sys.version_info < (3, 12)
    python = " on Python 3.12 or later" if is_too_old else ""
    remedy = f'Install afterglare again with it{python}, as in: pip install ".[{extra}]"'
    if not all(importlib.util.find_spec(module) for module in _MODULES[extra]):
        raise SetupError(
            f"{needed_by} needs afterglare's {extra} extra, which is not installed. {remedy}"
        )
    for wanted in map(Requirement, importlib.metadata.requires("afterglare") or []):
        if wanted.marker and wanted.marker.evaluate({"extra": extra}):
            try:
                found = importlib.metadata.version(wanted.name)
            except importlib.metadata.PackageNotFoundError:
                continue  # A checkout on the path, which has no version.
            if not wanted.specifier.contains(found, prereleases=True):
                raise SetupError(
                    f"{needed_by} needs {wanted.name}{wanted.specifier}, and this environment has "
                    f"{found}. The {extra} extra brings the right version. {remedy}"
                )


def require_library(module: str, extra: str, needed_by: str) -> None:
    """For a library that few users of the extra need, and that an older install of it lacks."""
    if not importlib.util.find_spec(module):
        raise SetupError(
            f"{needed_by} needs {module}, which is not installed. The {extra} extra brings it. "
            f'Install afterglare again, as in: pip install ".[{extra}]"'
        )
