"""From what the user typed after `--policy` to a policy."""

import dataclasses
import functools
import importlib
import re
import sys
from pathlib import Path

from afterglare.errors import AfterglareError, InputError, PolicyError, describe
from afterglare.policies.protocol import Policy, PolicySpec
from afterglare.storage import file_sha256

BUILTIN = "builtin"
BUILTIN_FOLDER = Path(__file__).with_name("shipped")

_FACTORY = re.compile(r"([\w.]+):(\w+)")


def load_policy(source: str) -> Policy:
    """`builtin`, a folder that `afterglare train` wrote, or `module:factory`."""
    folder = BUILTIN_FOLDER if source == BUILTIN else Path(source).expanduser()
    if folder.is_dir():
        from afterglare.policies.builtin import BuiltinPolicy

        return BuiltinPolicy.load(folder, name=BUILTIN if source == BUILTIN else folder.name)
    if named := _FACTORY.fullmatch(source):
        return _from_factory(named[1], named[2])
    raise InputError(
        f"Unknown policy {source!r}. Give {BUILTIN}, a folder from `afterglare train`, "
        "or module:factory."
    )


def identify(source: str) -> PolicySpec:
    """The policy's spec. For a factory, the fingerprint also covers the module's own file."""
    spec = load_policy(source).spec
    named = _FACTORY.fullmatch(source)
    if named and (file := getattr(sys.modules.get(named[1]), "__file__", None)):
        code = f"{named[2]}@{file_sha256(Path(file))[:16]}"
        return dataclasses.replace(spec, fingerprint=f"{spec.fingerprint} {code}".strip())
    return spec


# A worker lives for one command, so its policy cannot go stale.
worker_policy = functools.lru_cache(maxsize=1)(load_policy)


def _from_factory(module_name: str, factory_name: str) -> Policy:
    source = f"{module_name}:{factory_name}"
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        policy = getattr(importlib.import_module(module_name), factory_name)()
    except AfterglareError:
        raise
    except Exception as error:
        raise PolicyError(
            f"Could not make the policy {source} ({describe(error)}). Check that "
            f"`from {module_name} import {factory_name}; {factory_name}()` works in this folder."
        ) from error
    if not (isinstance(policy, Policy) and isinstance(policy.spec, PolicySpec)):
        raise PolicyError(
            f"{source} returned a {type(policy).__name__}, which is not a policy. "
            "Give it `spec`, a PolicySpec, and `act(observations, seeds)`."
        )
    return policy
