"""LeRobot's real policy classes at a few dozen channels, saved as LeRobot saves them."""

import contextlib
import importlib
import json
import shutil
from unittest import mock

import torch
from huggingface_hub import snapshot_download
from lerobot.configs import FeatureType, PolicyFeature
from lerobot.policies.factory import get_policy_class, make_policy_config, make_pre_post_processors

BACKBONE = "HuggingFaceTB/SmolVLM2-256M-Video-Instruct"
LIBERO_CAMERAS = ("image", "image2")
_TOWER = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2}
_VOCABULARY = 49_280


def write_backbone(folder):
    """SmolVLM2's own tokenizer and processor, with a config of two narrow layers."""
    stock = snapshot_download(BACKBONE, allow_patterns=["*.json", "*.txt"])
    shutil.copytree(stock, folder)
    config = json.loads((folder / "config.json").read_text())
    config["vision_config"] |= _TOWER | {"num_hidden_layers": 1, "image_size": 128}
    config["text_config"] |= {
        "hidden_size": 32,
        "intermediate_size": 48,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "num_key_value_heads": 1,
        "head_dim": 16,
    }
    (folder / "config.json").write_text(json.dumps(config))
    return folder


@contextlib.contextmanager
def narrow_gemmas():
    """pi0 and pi0.5 fix their sizes in code, so theirs can be narrow only while this lasts."""
    with contextlib.ExitStack() as stack:
        for kind in ("pi0", "pi05"):
            module = importlib.import_module(f"lerobot.policies.{kind}.modeling_{kind}")
            narrow = {
                "get_gemma_config": lambda _, module=module: module.GemmaConfig(32, 2, 48, 8, 1, 8),
                "PaliGemmaForConditionalGenerationWithPiGemma": _narrow_paligemma(module),
            }
            stack.enter_context(mock.patch.multiple(module, **narrow))
        yield


def _narrow_paligemma(module):
    stock = module.PaliGemmaForConditionalGenerationWithPiGemma

    def build(config):
        config.vision_config.update(_TOWER | {"num_hidden_layers": 1, "projection_dim": 32})
        config.text_config.vocab_size = _VOCABULARY
        return stock(config=config)

    return build


def write_checkpoint(
    folder, kind, backbone, cameras=LIBERO_CAMERAS, sizes=(8, 7), statistics=True, side=256, **more
):
    own = {
        "smolvla": {"vlm_model_name": str(backbone), "resize_imgs_with_padding": (128, 128)},
        "pi0": {"text_tokenizer_name": str(backbone), "empty_cameras": 1},
        "pi05": {"text_tokenizer_name": str(backbone), "empty_cameras": 1},
        "act": {
            "dim_model": 32,
            "dim_feedforward": 32,
            "n_encoder_layers": 1,
            "use_vae": False,
            "pretrained_backbone_weights": None,
        },
        "diffusion": {
            "horizon": 16,
            "down_dims": (16, 32),
            "diffusion_step_embed_dim": 16,
            "use_separate_rgb_encoder_per_camera": False,
            "pretrained_backbone_weights": None,
        },
        "vqbet": {
            "crop_shape": None,
            "gpt_n_layer": 1,
            **dict.fromkeys(("gpt_input_dim", "gpt_output_dim", "gpt_hidden_dim"), 32),
            "vqvae_embedding_dim": 16,
            "pretrained_backbone_weights": None,
        },
    }[kind]
    steps = {"smolvla": {"num_steps": 2}, "act": {}, "vqbet": {}}
    chunk = {"diffusion": {"n_action_steps": 6}, "vqbet": {}}
    own |= steps.get(kind, {"num_inference_steps": 2})
    own |= chunk.get(kind, {"chunk_size": 50, "n_action_steps": 8})
    images = {f"observation.images.{name}": (3, side, side) for name in cameras}
    config = make_policy_config(
        kind,
        device="cpu",
        input_features={
            key: PolicyFeature(FeatureType.VISUAL, each) for key, each in images.items()
        }
        | {"observation.state": PolicyFeature(FeatureType.STATE, sizes[:1])},
        output_features={"action": PolicyFeature(FeatureType.ACTION, sizes[1:])},
        **own | more,
    )
    with torch.random.fork_rng():
        torch.manual_seed(0)
        policy = get_policy_class(kind)(config).float()
        if kind == "vqbet":
            policy.vqbet.action_head.vqvae_model.discretized.fill_(True)
        # Freshly made layers hardly pass the picture on, and pi0.5's gates start shut.
        for weight in policy.parameters() if kind in ("smolvla", "pi0", "pi05") else ():
            if weight.ndim > 1:
                weight.data.normal_(0, weight[0].numel() ** -0.5)
            # LeRobot loads part of SmolVLA through bfloat16, in which it was released.
            weight.data = weight.data.bfloat16().float()
        shapes = {"observation.state": sizes[0], "action": sizes[1]}
        stats = {
            key: _statistics(shape)
            for key, shape in (shapes | dict.fromkeys(images, (3, 1, 1))).items()
        }
    processors = make_pre_post_processors(config, dataset_stats=stats if statistics else {})
    for part in (policy, *processors):
        part.save_pretrained(folder)
    return folder


def _statistics(shape):
    mean, std = 0.1 * torch.randn(shape), 0.1 + 0.1 * torch.rand(shape)
    low, high = mean - 2 * std, mean + 2 * std
    return {"mean": mean, "std": std, "q01": low, "q99": high, "min": low, "max": high}
