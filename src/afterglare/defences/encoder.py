"""An image encoder that `harden` has fine-tuned, as a defence, and its file."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from afterglare.errors import InputError
from afterglare.policies.defence import ENCODER_FILE
from afterglare.policies.protocol import Embedding, Encoding, Policy
from afterglare.storage import read_tensors, refuse_pointers, write_tensors

_ENCODER_FORMAT = 1


def encoder_weights(policy: Policy) -> dict[str, Tensor]:
    if not (isinstance(policy, Encoding) and isinstance(policy, Embedding)):
        raise InputError(
            f"{policy.spec.name} has no image `encoder` to change. Use a bundled policy, SmolVLA, "
            "pi0, pi0.5 or OpenVLA, or add one (docs/policies.md)."
        )
    return dict(policy.encoder.named_parameters())


def save_encoder(weights: Mapping[str, Tensor], policy: Policy, folder: Path) -> None:
    arrays = {
        name: each.detach().float().cpu().contiguous().numpy() for name, each in weights.items()
    }
    about = {"policy": policy.spec.fingerprint}
    write_tensors(folder / ENCODER_FILE, "encoder", _ENCODER_FORMAT, arrays, about)


@dataclass(frozen=True)
class TunedEncoder:
    folder: Path

    def defend(self, policy: Policy) -> Policy:
        weights, path = encoder_weights(policy), self.folder / ENCODER_FILE
        refuse_pointers([path])
        try:
            arrays, about = read_tensors(path, "encoder", _ENCODER_FORMAT)
        except ValueError:
            raise InputError(f"{path} is damaged. Restore it, or run `harden` again.") from None
        shapes = [{name: tuple(e.shape) for name, e in each.items()} for each in (arrays, weights)]
        if about.get("policy") != policy.spec.fingerprint or shapes[0] != shapes[1]:
            raise InputError(
                f"The encoder in {self.folder} was tuned from other weights than "
                f"{policy.spec.name}'s. Give the --policy that `harden` had."
            )
        for name, weight in weights.items():
            weight.data.copy_(torch.tensor(arrays[name]))
        return policy
