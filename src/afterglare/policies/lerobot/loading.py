"""Opens a LeRobot checkpoint, and stops where LeRobot would go on with a broken one."""

import contextlib
import io
import logging
from collections.abc import Iterator
from typing import Any

import torch
from lerobot.configs import PreTrainedConfig
from lerobot.policies.factory import get_policy_class, make_pre_post_processors
from lerobot.utils.import_utils import register_third_party_plugins

from afterglare.errors import AfterglareError, InputError, describe
from afterglare.policies.checkpoints import CheckpointFolder, read_json
from afterglare.policies.hardware import within_memory
from afterglare.policies.source import Dtype

PREPROCESSOR_FILE, POSTPROCESSOR_FILE = "policy_preprocessor.json", "policy_postprocessor.json"


def load_config(checkpoint: CheckpointFolder, device: torch.device) -> Any:
    register_third_party_plugins()
    with _explained(checkpoint):
        config = PreTrainedConfig.from_pretrained(checkpoint.path)
    if config.use_peft:
        raise InputError(
            f"{checkpoint.name} is a PEFT adapter. Merge it into its base policy, and name that."
        )
    config.device = str(device)
    # A compiled model would be compiled again for gradients, and choose its kernels by timing.
    config.compile_model = False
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
        _require_filled(network, set.intersection(*unfilled))
    return network.eval()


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
    logging.disable(logging.WARNING)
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
