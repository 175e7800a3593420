"""From what the user typed after `--policy` to a policy."""

import functools
import importlib
import importlib.metadata
import re
import sys
from dataclasses import replace
from pathlib import Path

from afterglare.errors import AfterglareError, InputError, PolicyError, describe
from afterglare.extras import require_extra
from afterglare.policies.checkpoints import (
    ADAPTER_FILES,
    HUB_REFERENCE,
    POLICY_FILE,
    CheckpointFolder,
    find_checkpoint,
)
from afterglare.policies.probes import behaviour
from afterglare.policies.protocol import Policy, PolicySpec
from afterglare.policies.source import PolicySource
from afterglare.sim.state import digest
from afterglare.storage import file_sha256, refuse_pointers

BUILTIN = "builtin"
BUILTIN_FOLDER = Path(__file__).with_name("shipped")
SHIPPED = {BUILTIN: BUILTIN_FOLDER} | {
    f"{BUILTIN}:{variant}": BUILTIN_FOLDER / variant for variant in ("naive", "chromaguard")
}
SMOLVLA = f"{BUILTIN}:smolvla"
ENTRY_POINTS = "afterglare.policies"

_FACTORY = re.compile(rf"(?!{BUILTIN}:)([\w.]+):(\w+)")


def load_policy(policy: str | PolicySource) -> Policy:
    """A shipped policy, a folder, a hub id, a server, an entry point or `module:factory`."""
    source = PolicySource.of(policy)
    loaded = _load_base(source)
    if source.adapter is not None:
        from afterglare.policies.lora import attach_adapter

        attach_adapter(loaded, Path(source.adapter).expanduser())
    return loaded


def builtin_folder(name: str) -> Path | None:
    """Its folder, if `name` is a shipped policy or one that `train` made like them."""
    folder = SHIPPED.get(name) or Path(name).expanduser()
    return folder if (folder / POLICY_FILE).exists() else None


def is_checkpoint(name: str) -> bool:
    """Whether `name` is for LeRobot or OpenVLA to open."""
    is_named = name == SMOLVLA or Path(name).expanduser().is_dir() or HUB_REFERENCE.fullmatch(name)
    return bool(is_named) and not builtin_folder(name)


def runs_foreign_code(source: PolicySource) -> bool:
    """Whether the policy is a server or a user's own, and not weights that our adapters load."""
    return not (is_checkpoint(source.name) or builtin_folder(source.name))


def checkpoint_of(source: PolicySource) -> CheckpointFolder:
    if source.name != SMOLVLA:
        return find_checkpoint(source.name, source.revision)
    require_extra("lerobot", SMOLVLA)
    return replace(find_checkpoint(str(BUILTIN_FOLDER / "smolvla")), name=SMOLVLA)


def _load_base(source: PolicySource) -> Policy:
    name = source.name
    if is_checkpoint(name):
        return _from_checkpoint(source)
    if source.device or source.dtype:
        raise InputError(
            f"--device and --dtype are for LeRobot and OpenVLA checkpoints, and {source.name} is "
            "neither. Leave them out."
        )
    source.arguments(known=())
    if folder := builtin_folder(name):
        from afterglare.policies.builtin import BuiltinPolicy

        refuse_pointers([folder / POLICY_FILE])
        return BuiltinPolicy.load(folder, name=name if name in SHIPPED else folder.name)
    if source.is_server:
        from afterglare.policies.servers.detection import connect

        return connect(source)
    if named := factory_name(name):
        return _from_factory(named[1], named[2])
    names = [*SHIPPED, SMOLVLA, *sorted(importlib.metadata.entry_points(group=ENTRY_POINTS).names)]
    raise InputError(
        f"Unknown policy {source.name!r}. Give {', '.join(names)}, a checkpoint's folder or hub "
        "id, ws://HOST:PORT, or module:factory."
    )


def fingerprint(source: PolicySource, policy: Policy, instruction: str) -> str:
    """Changes when the policy does, so that a run is never resumed with another one."""
    parts = [policy.spec.fingerprint or behaviour(policy, instruction)]
    named = factory_name(source.name)
    if named and (file := getattr(sys.modules.get(named[1]), "__file__", None)):
        parts.append(f"{named[2]}@{file_sha256(Path(file))[:16]}")
    if source.adapter is not None:
        folder = Path(source.adapter).expanduser()
        parts.append(f"adapter@{digest([file_sha256(folder / name) for name in ADAPTER_FILES])}")
    return " ".join(parts)


# A worker lives for one command, so its policy cannot go stale.
worker_policy = functools.lru_cache(maxsize=1)(load_policy)


def _from_checkpoint(source: PolicySource) -> Policy:
    checkpoint = checkpoint_of(source)
    if checkpoint.family == "openvla":
        from afterglare.policies.openvla.loading import load_openvla

        return load_openvla(checkpoint, source)
    from afterglare.policies.lerobot.policy import load_lerobot

    if source.name != SMOLVLA:
        return load_lerobot(checkpoint, source)
    policy = load_lerobot(checkpoint, replace(source, device=source.device or "cpu"))
    policy.spec = replace(policy.spec, quality="draft", tasks="colour_dependent")
    if not (source.device or source.dtype or source.batch > 1):
        # It is small enough for each worker to hold a copy, which keeps every core busy.
        policy.spec = replace(policy.spec, shared=False, hardware="cpu")
    return policy


def factory_name(name: str) -> re.Match[str] | None:
    registered = importlib.metadata.entry_points(group=ENTRY_POINTS, name=name)
    return _FACTORY.fullmatch(next((entry.value for entry in registered), name))


def _from_factory(module_name: str, factory: str) -> Policy:
    source = f"{module_name}:{factory}"
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        policy = getattr(importlib.import_module(module_name), factory)()
    except AfterglareError:
        raise
    except (Exception, SystemExit) as error:
        raise PolicyError(
            f"Could not make the policy {source} ({describe(error)}). Check that "
            f"`from {module_name} import {factory}; {factory}()` works in this folder."
        ) from error
    if not (isinstance(policy, Policy) and isinstance(policy.spec, PolicySpec)):
        raise PolicyError(
            f"{source} returned a {type(policy).__name__}, which is not a policy. "
            "Give it `spec`, a PolicySpec, and `act(observations, seeds)`."
        )
    return policy
