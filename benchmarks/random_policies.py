"""Each adapter on its real architecture with random weights. None needs a checkpoint."""

import torch
from tokenizers import Tokenizer, models

from afterglare.policies.checkpoints import CheckpointFolder
from afterglare.policies.protocol import PolicySpec
from afterglare.policies.source import PolicySource
from afterglare.sim.robot import CAMERAS

OPENVLAS = ("openvla", "openvla-oft")
LEROBOTS = ("smolvla", "pi0", "pi05", "act")

_TOWERS = ["vit_large_patch14_reg4_dinov2.lvd142m", "vit_so400m_patch14_siglip_224"]
# Llama's own defaults are those of the 7B model.
_FULL = {"timm_model_ids": _TOWERS, "text_config": {"vocab_size": 32064}}
_SMALL = {
    "timm_model_ids": ["test_vit"] * 2,
    "text_config": {
        "vocab_size": 32064,
        "hidden_size": 32,
        "intermediate_size": 32,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
    },
}
# PaliGemma's own tokenizer is gated, and any other makes prompts of the same padded length.
_TOKENIZER = "HuggingFaceTB/SmolVLM2-256M-Video-Instruct"


def random_openvla(kind, device, dtype, small):
    from afterglare.policies.openvla.network import PROPRIO_SIZE, ActionHead, Perceptron, Prismatic
    from afterglare.policies.openvla.policy import OpenVla, OpenVlaOft
    from afterglare.policies.openvla.resize import JpegResize
    from afterglare.policies.openvla.units import Bounds, Statistics, Units

    torch.set_default_dtype(getattr(torch, dtype))
    try:
        with device:
            network = Prismatic((_SMALL if small else _FULL) | {"image_sizes": [224] * 2})
            width = network.width
            parts = ActionHead(width), Perceptron(PROPRIO_SIZE, width, width)
    finally:
        torch.set_default_dtype(torch.float32)
    for module in (network, *parts):
        module.eval().requires_grad_(False)
    statistics = Statistics(*(Bounds([-1] * size, [1] * size) for size in (7, PROPRIO_SIZE)))
    # A letter is a token here, so a short instruction makes a prompt of a real one's length.
    tokenizer = Tokenizer(models.BPE({chr(code): code for code in range(97, 123)}, []))
    # Frames of the network's own size skip the JPEG step, which runs on the CPU.
    shape = (8, CAMERAS) if kind == "openvla-oft" else (1, CAMERAS[:1])
    common = PolicySpec(kind, *shape, image_size=224), network, tokenizer
    common += Units({"libero_goal": statistics}), JpegResize(224), True
    common += (torch.full((2, 2, 1, 3, 1, 1), 0.5),)
    return OpenVlaOft(*common, *parts) if kind == "openvla-oft" else OpenVla(*common)


def write_lerobot(kind, folder, device):
    """LeRobot's default configuration, saved as LeRobot saves it, so that our loader runs too."""
    from lerobot.configs import FeatureType, PolicyFeature
    from lerobot.policies import factory

    from afterglare.policies.lerobot.features import ACTION, IMAGE_KEYS, LIBERO_SIZES, STATE

    own = {"smolvla": {}, "act": {"pretrained_backbone_weights": None}}
    pictures = dict.fromkeys(IMAGE_KEYS.values(), PolicyFeature(FeatureType.VISUAL, (3, 256, 256)))
    config = factory.make_policy_config(
        kind,
        device=str(device),
        input_features=pictures | {STATE: PolicyFeature(FeatureType.STATE, (8,))},
        output_features={ACTION: PolicyFeature(FeatureType.ACTION, (7,))},
        **own.get(kind, {"text_tokenizer_name": _TOKENIZER, "empty_cameras": 1}),
    )
    shapes = LIBERO_SIZES | dict.fromkeys(pictures, (3, 1, 1))
    figures = {"mean": 0.0, "std": 1.0, "q01": -2.0, "q99": 2.0}
    statistics = {
        key: {name: figure * torch.ones(shape) for name, figure in figures.items()}
        for key, shape in shapes.items()
    }
    with device:
        policy = factory.get_policy_class(kind)(config)
    for name, weight in policy.named_parameters():
        # pi0.5's gates start shut, and would pass no gradient to the picture.
        if "norm.dense" in name:
            weight.data.normal_(0, 0.02)
    for part in (policy, *factory.make_pre_post_processors(config, dataset_stats=statistics)):
        part.save_pretrained(folder)
    return CheckpointFolder(kind, folder, {"type": kind})


def open_lerobot(checkpoint, device, dtype):
    from afterglare.policies.lerobot.policy import load_lerobot

    # LeRobot's ACT runs only in float32.
    dtype = None if checkpoint.name == "act" else dtype
    return load_lerobot(checkpoint, PolicySource(checkpoint.name, str(device), dtype))
