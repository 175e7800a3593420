"""A recovery adapter as a defence that is always on."""

from dataclasses import dataclass
from pathlib import Path

from afterglare.policies.lora import attach_adapter
from afterglare.policies.protocol import Policy


@dataclass(frozen=True)
class Adapter:
    folder: Path

    def defend(self, policy: Policy) -> Policy:
        attach_adapter(policy, self.folder)
        return policy
