"""LoRA adapters on a policy's backbone, stored as ordinary PEFT folders."""

import json
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import peft
from safetensors import safe_open
from torch import nn

from afterglare.errors import InputError, describe
from afterglare.policies.checkpoints import ABOUT_FILE, ADAPTER_FILES, read_json
from afterglare.policies.protocol import Adaptable, Policy
from afterglare.storage import check_format, refuse_pointers, replacing_folder, write_text

RANK = 32

_ALPHA = 16  # As OpenVLA-OFT's own fine-tuning has it.
_ADAPTER_FORMAT = 1
_SHAPE = (
    "r",
    "lora_alpha",
    "target_modules",
    "exclude_modules",
    "rank_pattern",
    "alpha_pattern",
    "use_rslora",
    "use_dora",
    "modules_to_save",
)


def backbone_of(policy: Policy) -> nn.Module:
    if not isinstance(policy, Adaptable):
        raise InputError(
            f"{policy.spec.name} has no `backbone` for an adapter to change. Use a bundled policy, "
            "SmolVLA, pi0, pi0.5 or OpenVLA, or add one (docs/policies.md)."
        )
    return policy.backbone


@contextmanager
def new_adapter(policy: Policy) -> Iterator[Any]:
    """On every linear layer and convolution of the backbone, until the block ends."""
    backbone = backbone_of(policy)
    layers = [
        name
        for name, layer in backbone.named_modules()
        if type(layer) in (nn.Linear, nn.Conv2d) and not name.endswith("lm_head")
    ]
    config = peft.LoraConfig(r=RANK, lora_alpha=_ALPHA, target_modules=layers)
    adapter = peft.get_peft_model(backbone, config)
    try:
        yield adapter
    finally:
        _detach(adapter, backbone)


def save_adapter(adapter: Any, policy: Policy, folder: Path) -> None:
    with replacing_folder(folder) as scratch:
        adapter.save_pretrained(scratch, save_embedding_layers=False)
        (scratch / "README.md").unlink(missing_ok=True)  # An empty form.
        about = {"format": _ADAPTER_FORMAT, "policy": policy.spec.fingerprint}
        write_text(scratch / ABOUT_FILE, json.dumps(about) + "\n")


def attach_adapter(policy: Policy, folder: Path) -> Any:
    backbone = backbone_of(policy)
    if not all((folder / name).is_file() for name in ADAPTER_FILES):
        raise InputError(
            f"{folder} is no adapter. Name a folder with {' and '.join(ADAPTER_FILES)}, such as "
            "adapters/recovery-0 in the --out of `afterglare recover`."
        )
    if (folder / ABOUT_FILE).exists():
        about = read_json(folder / ABOUT_FILE)
        check_format(folder / ABOUT_FILE, about.get("format"), _ADAPTER_FORMAT)
        if about.get("policy") != policy.spec.fingerprint:
            raise InputError(
                f"The adapter {folder} was trained on other weights than {policy.spec.name}'s. "
                "Give the --policy that `recover` had."
            )
    return load_lora(backbone, folder, policy.spec.name)


def load_lora(network: nn.Module, folder: Path, owner: str) -> Any:
    refuse_pointers(folder / name for name in ADAPTER_FILES)
    try:
        # Only the shape is taken from the file: other keys could name code to import.
        stored = read_json(folder / ADAPTER_FILES[0])
        shape = {name: stored[name] for name in _SHAPE if name in stored}
        with warnings.catch_warnings(action="ignore"):
            adapter = peft.PeftModel.from_pretrained(
                network, folder, config=peft.LoraConfig(**shape, inference_mode=True)
            )
        with safe_open(folder / ADAPTER_FILES[1], "pt") as file:
            expected = peft.get_peft_model_state_dict(adapter, save_embedding_layers=False)
            # PEFT only warns of a gap, and the policy would then run undefended.
            if set(file.keys()) != set(expected):
                raise ValueError("its weights are not those of the layers that it names")
    except Exception as error:  # Each library has its own errors for a broken file.
        raise InputError(
            f"{folder} does not fit {owner} ({describe(error)[:200]}). "
            "Give a whole LoRA adapter that was made for this policy's backbone."
        ) from error
    return adapter


@contextmanager
def adapted(policy: Policy, folder: Path) -> Iterator[None]:
    adapter = attach_adapter(policy, folder)
    try:
        yield
    finally:
        _detach(adapter, backbone_of(policy))


def _detach(adapter: Any, backbone: nn.Module) -> None:
    adapter.unload()
    vars(backbone).pop("peft_config", None)
