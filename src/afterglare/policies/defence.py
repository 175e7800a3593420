"""What afterglare asks of a defence, and how a function of one picture becomes one."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import numpy as np

from afterglare.errors import InputError, PolicyError
from afterglare.plugins import Plugins, plain_name
from afterglare.policies.checkpoints import ADAPTER_FILES
from afterglare.policies.protocol import Policy, PolicySpec
from afterglare.policies.seeing_through import Filtered, Tap, Wrapped

DEFENCES = Plugins("defence", "afterglare.defences", "--defence-arg")

MONITOR_FILE, ENCODER_FILE = "monitor.json", "encoder.safetensors"
# In a folder from `recover`, the adapter that its monitor switches on.
DEPLOYED_ADAPTER = "adapters/recovery-0"
# By the class that opens such a folder, the files of a stored defence. The first tells its kind.
_STORED = {
    "afterglare.defences.monitored:Monitored": (
        MONITOR_FILE,
        *(f"{DEPLOYED_ADAPTER}/{name}" for name in ADAPTER_FILES),
    ),
    "afterglare.defences.encoder:TunedEncoder": (ENCODER_FILE,),
    "afterglare.defences.adapter:Adapter": ADAPTER_FILES,
}


@runtime_checkable
class Defence(Protocol):
    def defend(self, policy: Policy) -> Policy:
        """The defended policy. Every process that runs the policy calls this once."""


@dataclass(frozen=True)
class PictureFilter:
    """Passes every picture through `function`, from uint8 RGB to the same."""

    function: Callable[[np.ndarray], np.ndarray]

    def defend(self, policy: Policy) -> Policy:
        return Filtered(policy, self.function)


def defence_folder(name: str) -> Path | None:
    """Its folder, if `name` is that of a stored defence."""
    folder = Path(name).expanduser()
    return folder if not DEFENCES.address(name) and folder.is_dir() else None


def stored_kind(folder: Path) -> tuple[str, tuple[str, ...]]:
    """The class that opens it, and its files."""
    for address, files in _STORED.items():
        if (folder / files[0]).is_file():
            return address, files
    raise InputError(
        f"{folder} holds no defence. Give an adapter's folder, or the --out of a finished "
        f"`harden` or `recover`. If that has no {MONITOR_FILE}, repeat its command to write one."
    )


def load_defence(name: str, args: Mapping[str, Any]) -> Defence:
    """A stored defence, a factory's, or a function of one picture, which takes `args` after it."""
    if folder := defence_folder(name):
        if args:
            raise InputError(f"The defence in {folder} takes no --defence-arg. Leave it out.")
        return DEFENCES.find(stored_kind(folder)[0])(folder)
    if not DEFENCES.address(name):
        raise InputError(
            f"Unknown defence {name!r}. Give {', '.join(DEFENCES.installed)}, module:name, or a "
            "folder from `recover` or `harden`."
        )
    found = DEFENCES.find(name)
    if _takes_a_picture(found, args):
        return PictureFilter(partial(found, **DEFENCES.keywords(name, found, args, skipped=1)))
    defence = DEFENCES.make(name, args)
    if isinstance(defence, Defence):
        return defence
    if callable(defence):
        return PictureFilter(defence)
    raise InputError(
        f"{name} is no defence. Give a function of one uint8 RGB picture, or a class with "
        "`defend(policy)`."
    )


def defended(policy: Policy, name: str, args: Mapping[str, Any]) -> Policy:
    """With the policy's gradients, whether or not the defence passes them on."""
    defence = load_defence(name, args)
    if isinstance(defence, PictureFilter) or defence_folder(name):
        return defence.defend(policy)
    tap = Tap(policy)
    made = defence.defend(policy)
    if not (isinstance(made, Policy) and isinstance(made.spec, PolicySpec)):
        raise PolicyError(
            f"The `defend` of {name} returned a {type(made).__name__}, which is not a policy. "
            "Return one with `spec` and `act`."
        )
    # Otherwise the policy inside would carry one episode's memory into the next.
    if hasattr(policy, "reset") and not hasattr(made, "reset"):
        raise PolicyError(
            f"{policy.spec.name} has a memory, and what {name} makes of it has no `reset`. Give it "
            "one that calls the policy's."
        )
    return made if made is policy and policy.act is tap else Wrapped(made, tap)


def _takes_a_picture(found: Any, args: Mapping[str, Any]) -> bool:
    if isinstance(found, type) or not callable(found):
        return False
    try:
        first = next(iter(inspect.signature(found).parameters.values()), None)
    except ValueError:  # A compiled function, which no factory is.
        return True
    is_given = first and plain_name(first.name) in map(plain_name, args)
    return bool(first and first.default is first.empty and not is_given)
