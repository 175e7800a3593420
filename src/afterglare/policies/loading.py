"""From what the user typed after `--policy` to a policy."""

import functools
import importlib
import re
import sys
from pathlib import Path

import numpy as np

from afterglare.errors import AfterglareError, InputError, PolicyError, describe
from afterglare.policies.protocol import Policy, PolicySpec, query
from afterglare.seeds import stream
from afterglare.sim.state import Observation, digest
from afterglare.storage import file_sha256

BUILTIN = "builtin"
BUILTIN_FOLDER = Path(__file__).with_name("shipped")
SHIPPED = {BUILTIN: BUILTIN_FOLDER} | {
    f"{BUILTIN}:{variant}": BUILTIN_FOLDER / variant for variant in ("naive", "chromaguard")
}

_FACTORY = re.compile(r"([\w.]+):(\w+)")
_PROBE_PROPRIO = np.array([-0.15, 0, 0.7, np.pi, 0, 0, 0.04, -0.04])


def load_policy(source: str) -> Policy:
    """A shipped policy's name, a folder that `afterglare train` wrote, or `module:factory`."""
    folder = SHIPPED.get(source) or Path(source).expanduser()
    if folder.is_dir():
        from afterglare.policies.builtin import BuiltinPolicy

        return BuiltinPolicy.load(folder, name=source if source in SHIPPED else folder.name)
    if (named := _FACTORY.fullmatch(source)) and named[1] != BUILTIN:
        return _from_factory(named[1], named[2])
    raise InputError(
        f"Unknown policy {source!r}. Give {', '.join(SHIPPED)}, a folder from "
        "`afterglare train`, or module:factory."
    )


def fingerprint(source: str, policy: Policy, instruction: str) -> str:
    """Changes when the policy does, so that a run is never resumed with another one."""
    parts = [policy.spec.fingerprint or _behaviour(policy, instruction)]
    named = _FACTORY.fullmatch(source)
    if named and (file := getattr(sys.modules.get(named[1]), "__file__", None)):
        parts.append(f"{named[2]}@{file_sha256(Path(file))[:16]}")
    return " ".join(parts)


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


def _behaviour(policy: Policy, instruction: str) -> str:
    """A hash of the answer to one made-up observation: new weights at an old path change it."""
    spec = policy.spec
    noise = stream("probe").integers(256, size=(spec.image_size,) * 2 + (3,), dtype=np.uint8)
    probe = Observation(dict.fromkeys(spec.cameras, noise), _PROBE_PROPRIO, instruction)
    try:
        # Rounded, as the last bits may vary with the number of threads. Adding 0 turns -0 into 0.
        first, second = (digest(query(policy, probe, 0).round(3) + 0) for _ in range(2))
    except AfterglareError:
        raise
    except Exception as error:
        raise PolicyError(
            f"Policy {spec.name} failed on a trial observation ({describe(error)}). "
            "Check its `act` against docs/policies.md."
        ) from error
    return f"acts-{first}" if first == second else "unrepeatable"
