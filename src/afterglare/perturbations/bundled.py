"""Where the attacks that ship with afterglare are."""

from pathlib import Path

from afterglare.errors import InputError
from afterglare.policies.loading import BUILTIN, BUILTIN_FOLDER

SIDE_LIGHT, FIXED_PATCH, STICKER = (
    f"{BUILTIN}:{name}" for name in ("side-light", "fixed-patch", "sticker")
)
_KINDS = {SIDE_LIGHT: "spotlight", FIXED_PATCH: "patch", STICKER: "sticker"}


def is_bundled(source: object) -> bool:
    return isinstance(source, str) and source.partition(":")[0] == BUILTIN


def located(source: str | Path, kind: str | None = None) -> Path:
    """The folder of a bundled attack, which must be of that `kind`, or else the path as typed."""
    if not is_bundled(source):
        return Path(source).expanduser()
    if source == BUILTIN:
        return BUILTIN_FOLDER
    if source not in _KINDS:
        raise InputError(
            f"No bundled attack is called {source}. Choose {SIDE_LIGHT}, {FIXED_PATCH} or "
            f"{STICKER}, or give --patch {BUILTIN} or --spotlight {BUILTIN}."
        )
    if kind not in (None, _KINDS[str(source)]):
        raise InputError(f"{source} is no {kind}. Give it as --attack, or choose another.")
    return BUILTIN_FOLDER / "attacks" / str(source).partition(":")[2]
