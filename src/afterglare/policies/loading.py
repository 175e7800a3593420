"""From what the user typed after `--policy` to a policy."""

import functools
from dataclasses import replace
from pathlib import Path

from afterglare.errors import InputError, PolicyError
from afterglare.extras import require_extra
from afterglare.plugins import Plugins, without_secrets
from afterglare.policies.checkpoints import (
    ADAPTER_FILES,
    HUB_REFERENCE,
    POLICY_FILE,
    CheckpointFolder,
    find_checkpoint,
)
from afterglare.policies.defence import DEFENCES, defence_folder, defended, stored_kind
from afterglare.policies.probes import behaviour
from afterglare.policies.protocol import Policy, PolicySpec
from afterglare.policies.source import PolicySource
from afterglare.sim.state import Observation, digest
from afterglare.storage import file_sha256, refuse_pointers

BUILTIN = "builtin"
BUILTIN_FOLDER = Path(__file__).with_name("shipped")
_VARIANTS = "naive", "chromaguard", "exposed", "exposed-naive", "exposed-chromaguard", "relit"
SHIPPED = {BUILTIN: BUILTIN_FOLDER} | {f"{BUILTIN}:{v}": BUILTIN_FOLDER / v for v in _VARIANTS}
SMOLVLA = f"{BUILTIN}:smolvla"
POLICIES = Plugins("policy", "afterglare.policies", "--policy-arg", PolicyError)


def load_policy(policy: str | PolicySource) -> Policy:
    """A shipped policy, a folder, a hub id, a server, an entry point or `module:factory`."""
    source = PolicySource.of(policy)
    return _equipped(_load_base(source), source)


def _equipped(loaded: Policy, source: PolicySource) -> Policy:
    if source.adapter is not None:
        from afterglare.policies.lora import attach_adapter

        attach_adapter(loaded, Path(source.adapter).expanduser())
    return defended(loaded, source.defence, source.defence_args) if source.defence else loaded


def builtin_folder(name: str) -> Path | None:
    """Its folder, if `name` is a shipped policy or one that `train` made like them."""
    folder = SHIPPED.get(name) or Path(name).expanduser()
    return folder if (folder / POLICY_FILE).exists() else None


def is_checkpoint(name: str) -> bool:
    """Whether `name` is for LeRobot or OpenVLA to open."""
    is_named = name == SMOLVLA or Path(name).expanduser().is_dir() or HUB_REFERENCE.fullmatch(name)
    return bool(is_named) and not builtin_folder(name)


def runs_foreign_code(source: PolicySource) -> bool:
    """Whether the policy is more than weights that our adapters load."""
    return bool(source.defence) or not (is_checkpoint(source.name) or builtin_folder(source.name))


def checkpoint_of(source: PolicySource) -> CheckpointFolder:
    if source.copy_of:
        return replace(find_checkpoint(source.name), name=source.copy_of, revision=source.revision)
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
    if is_factory(name):
        return _from_factory(source)
    if source.is_server:
        from afterglare.policies.servers.detection import connect

        return connect(source)
    source.arguments(known=())
    if folder := builtin_folder(name):
        from afterglare.policies.builtin import BuiltinPolicy

        refuse_pointers([folder / POLICY_FILE])
        return BuiltinPolicy.load(folder, name=name if name in SHIPPED else folder.name)
    names = [*SHIPPED, SMOLVLA, *POLICIES.installed]
    raise InputError(
        f"Unknown policy {source.name!r}. Give {', '.join(names)}, a checkpoint's folder or hub "
        "id, ws://HOST:PORT, or module:factory."
    )


def fingerprint(source: PolicySource, policy: Policy, probe: Observation) -> tuple[str, bool]:
    """What changes when the policy does, so that a run is never resumed with another one.

    It comes with whether the policy's answers repeat, as far as that shows.
    """
    own = policy.spec.fingerprint
    acts = behaviour(policy, probe) if source.defence or not own else own
    parts = [own or acts or "unrepeatable"]
    if is_factory(source.name) and (code := POLICIES.code(source.name)):
        parts.append(f"{(POLICIES.address(source.name) or '_')[-1]}@{code}")
    if source.defence and (stored := defence_folder(source.defence)):
        hashes = [file_sha256(stored / name) for name in stored_kind(stored)[1]]
        parts.append(f"defence@{digest(hashes)}")
    elif source.defence:
        given = sorted(
            (name, str(each)) for name, each in without_secrets(source.defence_args).items()
        )
        parts.append(f"defence@{digest([source.defence, given, DEFENCES.code(source.defence)])}")
    if source.adapter is not None:
        folder = Path(source.adapter).expanduser()
        parts.append(f"adapter@{digest([file_sha256(folder / name) for name in ADAPTER_FILES])}")
    return " ".join(parts), policy.spec.repeatable and acts is not None


# A worker lives for one command, so its policy cannot go stale.
@functools.lru_cache(maxsize=1)
def worker_policy(source: PolicySource) -> Policy:
    if not source.is_server:
        return load_policy(source)
    from afterglare.policies.servers.sharing import connect_worker

    return _equipped(connect_worker(source), source)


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


def is_factory(name: str) -> bool:
    """Whether `name` is for a user's code to make."""
    is_ours = name.startswith(f"{BUILTIN}:") or builtin_folder(name) or is_checkpoint(name)
    return not is_ours and POLICIES.address(name) is not None


def _from_factory(source: PolicySource) -> Policy:
    policy = POLICIES.make(source.name, source.args)
    if not (isinstance(policy, Policy) and isinstance(policy.spec, PolicySpec)):
        raise PolicyError(
            f"{source.name} returned a {type(policy).__name__}, which is not a policy. "
            "Give it `spec`, a PolicySpec, and `act(observations, seeds)`."
        )
    return policy
