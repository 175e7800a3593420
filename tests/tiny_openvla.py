"""OpenVLA's real architecture at a few dozen channels, with weights that follow from their names.

references/make_openvla.py imports this too, on upstream's old libraries.
"""

import json
import string
import zlib
from pathlib import Path

import numpy as np
import timm
import torch
from safetensors.torch import save_file
from timm.models import register_model
from tokenizers import Tokenizer, models, processors

REFERENCE = Path(__file__).parent / "data" / "openvla"
TOWERS = ["tiny_dinov2", "tiny_siglip"]
TEXT = {
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
}
CASES = {
    "libero_object": "Pick up the alphabet soup and place it in the basket",
    "libero_goal": "turn on the stove",
}
# One under which both variants open the gripper in some case, and close it in another.
_SALT = 3


def _shrunk(name, width, options):
    for added_by_timm in ("pretrained_cfg", "pretrained_cfg_overlay"):
        options.pop(added_by_timm, None)
    return timm.create_model(name, embed_dim=width, depth=3, num_heads=2, **options)


@register_model
def tiny_dinov2(**options):
    return _shrunk("vit_large_patch14_reg4_dinov2.lvd142m", 16, options)


@register_model
def tiny_siglip(**options):
    return _shrunk("vit_so400m_patch14_siglip_224", 24, options)


def weight(name, shape):
    values = np.random.RandomState(zlib.crc32(name.encode(), _SALT)).standard_normal(shape)
    if len(shape) == 1:
        values = 0.2 * values + (not name.endswith("bias"))
    elif name.endswith("weight") and "embed_tokens" not in name:
        values /= np.sqrt(np.prod(shape[1:]))
    if "q_proj" in name or "patch_embed" in name:
        values *= 3  # Or attention would average the picture away.
    if "lm_head" in name:
        values[31744:32000] *= 2  # So that greedy decoding picks action tokens.
    return torch.tensor(values).bfloat16()


def tokenizer():
    letters = ["<unk>", "<s>", "</s>", *string.printable]
    made = Tokenizer(models.BPE({letter: index for index, letter in enumerate(letters)}, []))
    made.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    return made


def statistics(suites=tuple(CASES)):
    def bounds(name, size):
        low, high = np.random.RandomState(zlib.crc32(name.encode())).uniform(0.2, 0.9, (2, size))
        return {"q01": list(-low), "q99": list(high), "min": [-1] * size, "max": [1] * size}

    return {
        f"{suite}_no_noops": {
            "action": bounds(suite, 7) | {"mask": [True] * 6 + [False]},
            "proprio": bounds(f"{suite} proprio", 8),
        }
        for suite in suites
    }


def write_checkpoint(folder, oft, suites=tuple(CASES)):
    """A folder laid out as the released ones, from the files and shapes that upstream wrote."""
    folder.mkdir(parents=True)
    written = json.loads((REFERENCE / "checkpoint.json").read_text())
    names = list(written["shapes"])
    shards = {f"model-0000{index + 1}-of-00002.safetensors": names[index::2] for index in range(2)}
    for shard, held in shards.items():
        save_file({name: weight(name, written["shapes"][name]) for name in held}, folder / shard)
    files = {
        "config.json": written["config"],
        "preprocessor_config.json": written["preprocessor"],
        "dataset_statistics.json": statistics(suites),
        "model.safetensors.index.json": {
            "weight_map": {name: shard for shard, held in shards.items() for name in held}
        },
    }
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
    tokenizer().save(str(folder / "tokenizer.json"))
    for part, shapes in written["parts"].items() if oft else ():
        state = {f"module.{name}": weight(name, shape) for name, shape in shapes.items()}
        torch.save(state, folder / f"{part}--150000_checkpoint.pt")
    return folder
