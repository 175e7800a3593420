"""Which policy to load, and how to run it."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, get_args

from afterglare.errors import InputError
from afterglare.plugins import plain_name, without_secrets
from afterglare.policies.address import Address, parse_address
from afterglare.policies.defence import defence_folder
from afterglare.policies.protocol import Policy

Dtype = Literal["float32", "bfloat16"]

_LARGEST_BATCH = 256


@dataclass(frozen=True)
class PolicySource:
    """What `policy=` takes where a name alone will not do.

    device, dtype: for a checkpoint. By default a GPU if there is one, and float32 on a CPU.
    batch: observations in each call of a shared model, padded so that the shape never varies.
    timeout: seconds to wait for a server's answer.
    adapter: a PEFT folder to put on the policy's backbone.
    args: your factory's keywords, or what a checkpoint leaves open, such as {"wrist": "cam_b"}.
    defence, defence_args: what defends it, as `--defence` takes it.
    revision: the hub's commit to load, once a run has fixed it.
    loaded: this process's copy, once a plan has loaded one. It is never sent to a worker.
    address: a server's, read from `name`, which then loses its password and query.
    as_recorded: whether a LeRobot checkpoint takes its own robot's pictures, and not LIBERO's.
    copy_of: what the checkpoint is called, where `name` is a node's copy of it.
    """

    name: str
    device: str | None = None
    dtype: Dtype | None = None
    batch: int = 1
    timeout: float = 120
    adapter: str | None = None
    args: Mapping[str, Any] = field(default_factory=dict, hash=False)
    defence: str | None = None
    defence_args: Mapping[str, Any] = field(default_factory=dict, hash=False)
    revision: str | None = None
    loaded: Policy | None = field(default=None, compare=False, repr=False)
    address: Address | None = field(default=None, repr=False)
    copy_of: str | None = None
    as_recorded: bool = False

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"loaded": None}

    def __post_init__(self) -> None:
        # `replace` hands back the name without its secrets, and they must not be lost.
        if self.address is None or self.address.shown != self.name:
            address = parse_address(str(self.name))
            object.__setattr__(self, "address", address)
            if address:
                object.__setattr__(self, "name", address.shown)
        if self.dtype not in (None, *get_args(Dtype)):
            raise InputError(f"Unknown --dtype {self.dtype!r}. Choose float32 or bfloat16.")
        if not 1 <= self.batch <= _LARGEST_BATCH:
            raise InputError(
                f"--inference-batch must be from 1 to {_LARGEST_BATCH}, not {self.batch}."
            )
        if self.defence_args and not self.defence:
            raise InputError("--defence-arg is for a defence. Give --defence, or leave it out.")
        if not 0 < self.timeout <= 86_400:
            raise InputError(f"--timeout must be above 0 and at most a day, not {self.timeout} s.")

    @classmethod
    def of(cls, policy: "str | PolicySource") -> "PolicySource":
        if isinstance(policy, Policy):
            raise InputError(
                "Each worker makes its own policy, so give its name and not the object: "
                '"module:factory".'
            )
        return policy if isinstance(policy, PolicySource) else cls(str(policy))

    def arguments(self, known: Collection[str]) -> dict[str, str]:
        """`args` as text. Raises InputError for one that is not among `known`."""
        given = {plain_name(name): str(value) for name, value in self.args.items()}
        if unknown := [name for name in given if name not in known]:
            remedy = f"Choose from {', '.join(known)}." if known else "Leave it out."
            raise InputError(f"{self.name} takes no --policy-arg {unknown[0]}. {remedy}")
        return given

    @property
    def pinned_name(self) -> str:
        return f"{self.name.partition('@')[0]}@{self.revision}" if self.revision else self.name

    @property
    def defended_by(self) -> str | None:
        """Its adapter and its defence, in a word."""
        adapter = self.adapter and Path(self.adapter).resolve().name
        given = without_secrets(self.defence_args)
        args = ",".join(f"{name}={value}" for name, value in sorted(given.items()))
        defence = self.defence and self.defence + (f"({args})" if args else "")
        if self.defence and (folder := defence_folder(self.defence)):
            defence = folder.resolve().name
        return "+".join(filter(None, [adapter, defence])) or None

    def label(self, policy_name: str) -> str:
        """What a run calls the policy, with its adapter and its defence."""
        return "+".join(filter(None, [policy_name, self.defended_by]))

    @property
    def is_server(self) -> bool:
        return self.address is not None
