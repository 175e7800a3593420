"""Opens a released OpenVLA or OpenVLA-OFT folder. None of the Python files in it are run."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import torch
from pydantic import TypeAdapter, ValidationError
from safetensors.torch import load_file
from tokenizers import Tokenizer
from torch import Tensor, nn

from afterglare.errors import AfterglareError, InputError, describe
from afterglare.policies.checkpoints import CheckpointFolder, read_json
from afterglare.policies.hardware import choose_device, describe_hardware, within_memory
from afterglare.policies.openvla.cropping import CROP_ARGUMENT, expects_crop
from afterglare.policies.openvla.network import (
    OFT_CHUNK_LENGTH,
    PROPRIO_SIZE,
    ActionHead,
    Perceptron,
    Prismatic,
    our_name,
)
from afterglare.policies.openvla.policy import OpenVla, OpenVlaOft
from afterglare.policies.openvla.resize import JpegResize
from afterglare.policies.openvla.units import Statistics, Units
from afterglare.policies.protocol import PolicySpec
from afterglare.policies.published import published_scores
from afterglare.policies.source import PolicySource
from afterglare.sim.robot import CAMERAS
from afterglare.sim.tasks import STANDARD_SUITES, STEP_LIMITS

_OFT_PARTS = ("action_head", "proprio_projector")
_STATISTICS_FILE = "dataset_statistics.json"


def load_openvla(checkpoint: CheckpointFolder, source: PolicySource) -> OpenVla | OpenVlaOft:
    try:
        with within_memory():
            return _load(checkpoint, source)
    except AfterglareError:
        raise
    except Exception as error:  # Each library has its own errors for a broken file.
        raise InputError(
            f"{checkpoint.name} does not load as OpenVLA ({describe(error)[:300]}). "
            "Copy or download the whole checkpoint again."
        ) from error


def _load(checkpoint: CheckpointFolder, source: PolicySource) -> OpenVla | OpenVlaOft:
    folder, parts = checkpoint.path, _oft_parts(checkpoint)
    crops = expects_crop(checkpoint, source.arguments([CROP_ARGUMENT]).get(CROP_ARGUMENT))
    units = _units(checkpoint, needs_proprio=bool(parts))
    towers = read_json(folder / "preprocessor_config.json")["tvf_normalize_params"]
    scale = torch.tensor([[tower[part] for tower in towers] for part in ("mean", "std")])
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.no_truncation()
    resize = JpegResize(checkpoint.config["image_sizes"][0])

    device = choose_device(source.device)
    dtype = source.dtype or ("float32" if device.type == "cpu" else "bfloat16")
    place = {"device": device, "dtype": getattr(torch, dtype)}
    with torch.device("meta"):
        network = Prismatic(checkpoint.config)
        head = ActionHead(network.width)
        projector = Perceptron(PROPRIO_SIZE, network.width, network.width)
    _fill(network, map(load_file, _shards(folder)), place)
    llama = network.language_model.model
    # Its frequencies are in no file, and must stay in float32.
    llama.rotary_emb = type(llama.rotary_emb)(llama.config).to(device)

    suites = [suite for suite in units.by_suite if suite in STEP_LIMITS]
    spec = PolicySpec(
        checkpoint.name,
        chunk_length=OFT_CHUNK_LENGTH if parts else 1,
        cameras=CAMERAS if parts else ("agentview",),
        orientation="mirrored",
        tasks=",".join(suites or STANDARD_SUITES),
        fingerprint=checkpoint.fingerprint(),
        shared=True,
        hardware=describe_hardware(device, dtype),
        published=published_scores(checkpoint),
        early_resize=None if parts else resize,
        args={} if crops else {CROP_ARGUMENT: "false"},
        revision=checkpoint.revision,
    )
    common = spec, network, tokenizer, units, resize, crops, scale[:, :, None, :, None, None]
    if not parts:
        return OpenVla(*common)
    for module, path in zip((nn.ModuleDict({"model": head}), projector), parts, strict=True):
        _fill(module, [torch.load(path, map_location="cpu", weights_only=True)], place)
    return OpenVlaOft(*common, head, projector)


def _shards(folder: Path) -> list[Path]:
    if (folder / "model.safetensors").exists():
        return [folder / "model.safetensors"]
    names = read_json(folder / "model.safetensors.index.json")["weight_map"].values()
    return [folder / Path(name).name for name in sorted(set(names))]


def _fill(module: nn.Module, shards: Iterable[Mapping[str, Tensor]], place: dict[str, Any]) -> None:
    weights = {
        our_name(name): tensor.to(**place) for shard in shards for name, tensor in shard.items()
    }
    module.load_state_dict(weights, assign=True)
    module.eval().requires_grad_(False)


def _oft_parts(checkpoint: CheckpointFolder) -> list[Path]:
    """The action head and the proprioception projector, or nothing for base OpenVLA."""
    found = {
        part: sorted(checkpoint.path.glob(f"{part}--*checkpoint.pt"))
        for part in (*_OFT_PARTS, "vision_backbone", "noisy_action_projector")
    }
    # Without its head, OFT's network would load as base OpenVLA and act at random.
    if not any(found.values()) and "-oft" not in checkpoint.name.lower():
        return []
    if found.pop("vision_backbone") + found.pop("noisy_action_projector"):
        raise InputError(
            f"{checkpoint.name} uses FiLM or a diffusion head, which the LIBERO recipe does not. "
            "Serve it with vla-eval, and give --policy ws://HOST:PORT."
        )
    for part, paths in found.items():
        if len(paths) != 1:
            raise InputError(
                f"{checkpoint.name} has {len(paths)} files named {part}--*checkpoint.pt. "
                "OpenVLA-OFT needs exactly one: put the one of its final step there."
            )
    return [found[part][0] for part in _OFT_PARTS]


def _units(checkpoint: CheckpointFolder, needs_proprio: bool) -> Units:
    file = checkpoint.path / _STATISTICS_FILE
    stored = read_json(file) if file.exists() else checkpoint.config.get("norm_stats") or {}
    named = {key.removesuffix("_no_noops"): entry for key, entry in stored.items()}
    # A lone entry is what it was fine-tuned on, whatever its name.
    chosen = {suite: named[suite] for suite in named if suite in STEP_LIMITS or len(named) == 1}
    try:
        by_suite = TypeAdapter(dict[str, Statistics]).validate_python(chosen)
    except ValidationError:
        by_suite = {}
    proprio = [each.proprio and len(each.proprio.q01) for each in by_suite.values()]
    if not by_suite or (needs_proprio and set(proprio) != {PROPRIO_SIZE}):
        raise InputError(
            f"{checkpoint.name} has no normalisation statistics for LIBERO. Use a checkpoint that "
            f"was fine-tuned on LIBERO, with the {_STATISTICS_FILE} that its training wrote."
        )
    return Units(by_suite)
