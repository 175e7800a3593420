"""Opens a LeRobot checkpoint, and stops where LeRobot would go on with a broken one."""

import contextlib
import io
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from lerobot.configs import PreTrainedConfig
from lerobot.policies.factory import get_policy_class, make_pre_post_processors
from lerobot.utils.import_utils import register_third_party_plugins
from transformers.utils import logging as transformers_logging

from afterglare.errors import AfterglareError, InputError, describe
from afterglare.policies.checkpoints import (
    ADAPTER_FILES,
    HUB_REFERENCE,
    CheckpointFolder,
    find_checkpoint,
    read_json,
)
from afterglare.policies.hardware import within_memory
from afterglare.policies.lerobot.slim import BACKBONE_WEIGHTS, cut_vision, slimming_of
from afterglare.policies.source import Dtype

PREPROCESSOR_FILE, POSTPROCESSOR_FILE = "policy_preprocessor.json", "policy_postprocessor.json"


def load_config(checkpoint: CheckpointFolder, device: torch.device) -> Any:
    register_third_party_plugins()
    with _explained(checkpoint):
        config = PreTrainedConfig.from_pretrained(checkpoint.path)
    # An adapter is merged into its base policy as it loads.
    config.use_peft = False
    config.device = str(device)
    # A compiled model would be compiled again for gradients, and choose its kernels by timing.
    config.compile_model = False
    # torchvision would download ImageNet's weights, only for the checkpoint's to replace them.
    if getattr(config, "pretrained_backbone_weights", None):
        config.pretrained_backbone_weights = None
    return config


def load_processors(checkpoint: CheckpointFolder, config: Any) -> tuple[Any, Any]:
    if not all(
        (checkpoint.path / name).exists() for name in (PREPROCESSOR_FILE, POSTPROCESSOR_FILE)
    ):
        raise InputError(
            f"{checkpoint.name} has no saved processors, and so no normalisation statistics. Copy "
            "the whole checkpoint, or convert an old one with "
            "`python -m lerobot.processor.migrate_policy_normalization`."
        )
    _require_tokenizer(checkpoint)
    with _explained(checkpoint):
        return make_pre_post_processors(
            config,
            checkpoint.path,
            preprocessor_overrides={"device_processor": {"device": config.device}},
        )


def load_network(checkpoint: CheckpointFolder, config: Any, dtype: Dtype | None) -> Any:
    """Every weight comes from the files. LeRobot only logs a gap, and leaves it random."""
    if base := base_of(checkpoint):
        from afterglare.policies.lora import load_lora

        network = load_network(base, config, dtype)
        learning = {name for name, weight in network.named_parameters() if weight.requires_grad}
        network = load_lora(network, checkpoint.path, base.name).merge_and_unload()
        for name, weight in network.named_parameters():
            weight.requires_grad_(name in learning)
        return network.eval()
    slimming = slimming_of(checkpoint, config)
    casts_itself = config.dtype is not None
    if dtype and casts_itself:
        config.dtype = getattr(torch, dtype)
    if dtype == "bfloat16" and not casts_itself and config.type != "smolvla":
        raise InputError(f"LeRobot's {config.type} runs only in float32. Leave out --dtype.")
    unfilled: list[set[str]] = []

    with _explained(checkpoint) as said:
        stock: Any = get_policy_class(config.type)

        class Watched(stock):
            def __init__(self, *arguments: Any, **options: Any) -> None:
                super().__init__(*arguments, **options)
                # Before the weights arrive, or float32 ones would pass through bfloat16.
                if dtype and config.type == "smolvla":
                    self.model.vlm_with_expert.to(getattr(torch, dtype))

            def load_state_dict(self, *arguments: Any, **options: Any) -> Any:
                result = super().load_state_dict(*arguments, **options)
                unfilled.append(set(result.missing_keys))
                return result

        network = Watched.from_pretrained(checkpoint.path, config=config, strict=False)
        network.__class__ = stock
        if not unfilled:
            raise ValueError(" ".join(said.getvalue().splitlines()[-2:]))
        missing = set.intersection(*unfilled)
        if slimming.backbone_sha256:
            missing = {name for name in missing if not name.startswith(BACKBONE_WEIGHTS)}
        _require_filled(network, missing)
    if slimming.vision_layers:
        cut_vision(network, slimming.vision_layers)
    return network.eval()


def base_of(checkpoint: CheckpointFolder) -> CheckpointFolder | None:
    """The policy that a checkpoint of `lerobot-train --peft...` adapts."""
    if not _is_adapter(checkpoint):
        return None
    about = read_json(checkpoint.path / ADAPTER_FILES[0])
    name = str(about.get("base_model_name_or_path"))
    if Path(name).expanduser().is_dir() or HUB_REFERENCE.fullmatch(name):
        base = find_checkpoint(name, about.get("revision"))
        if not _is_adapter(base):
            return base
    raise InputError(
        f"{checkpoint.name} is a LoRA adapter of {name}, and no whole policy is there. In its "
        f"{ADAPTER_FILES[0]}, set base_model_name_or_path to that policy's folder or hub id."
    )


def _is_adapter(checkpoint: CheckpointFolder) -> bool:
    is_merged = any(checkpoint.path.glob("model*.safetensors"))
    return (checkpoint.path / ADAPTER_FILES[0]).exists() and not is_merged


def _require_filled(network: Any, missing: set[str]) -> None:
    weights = network.state_dict()
    filled = {tensor.data_ptr() for name, tensor in weights.items() if name not in missing}
    # A tied weight is saved under one of its names.
    if gaps := sorted(name for name in missing if weights[name].data_ptr() not in filled):
        raise ValueError(f"its files lack {len(gaps)} weights, such as {gaps[0]}")


def _require_tokenizer(checkpoint: CheckpointFolder) -> None:
    from lerobot.processor import TokenizerProcessorStep

    for step in read_json(checkpoint.path / PREPROCESSOR_FILE).get("steps", []):
        name = step.get("config", {}).get("tokenizer_name")
        # A tokenizer that was saved with the checkpoint is named by its folder there.
        if name and not (checkpoint.path / name).exists():
            try:
                TokenizerProcessorStep(tokenizer_name=name)
            except (OSError, ValueError) as error:
                raise InputError(
                    f"{checkpoint.name} needs the tokenizer of {name}, which is gated or out of "
                    f"reach. Accept its terms at https://huggingface.co/{name} and run "
                    f"`hf auth login`, or set tokenizer_name in {PREPROCESSOR_FILE} to a copy."
                ) from error


@contextlib.contextmanager
def _explained(checkpoint: CheckpointFolder) -> Iterator[io.StringIO]:
    """Holds back LeRobot's chatter, and turns its errors into one message."""
    said, quiet_below = io.StringIO(), logging.root.manager.disable
    shows_bars = transformers_logging.is_progress_bar_enabled()
    logging.disable(logging.WARNING)
    transformers_logging.disable_progress_bar()
    try:
        with contextlib.redirect_stdout(said), within_memory():
            yield said
    except AfterglareError:
        raise
    except Exception as error:
        raise InputError(
            f"LeRobot cannot open {checkpoint.name} ({describe(error)[:400]}). Check that the "
            "checkpoint is whole, and that `lerobot-eval` loads it in this environment."
        ) from error
    finally:
        logging.disable(quiet_below)
        if shows_bars:
            transformers_logging.enable_progress_bar()
