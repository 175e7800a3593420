"""Batched inference and patch optimisation, on OpenVLA-OFT's architecture with random weights."""

import argparse
from functools import partial

import numpy as np
import torch
from common import median_seconds, print_table
from tokenizers import Tokenizer, models

from afterglare.policies.hardware import choose_device, describe_hardware
from afterglare.policies.openvla.network import PROPRIO_SIZE, ActionHead, Perceptron, Prismatic
from afterglare.policies.openvla.policy import OpenVlaOft
from afterglare.policies.openvla.resize import JpegResize
from afterglare.policies.openvla.units import Statistics, Units
from afterglare.policies.probes import ignores_neighbours, made_up_observation, trial
from afterglare.policies.protocol import PolicySpec
from afterglare.training.frames import Frames
from afterglare.training.patch_objectives import OBJECTIVES
from afterglare.training.patch_search import Budget, SignedSearch

TOWERS = ["vit_large_patch14_reg4_dinov2.lvd142m", "vit_so400m_patch14_siglip_224"]
# A letter is a token here, so this makes a prompt about as long as a real one.
INSTRUCTION = "lift"


def random_oft(device, layers):
    """Llama's own defaults are those of the 7B model."""
    text = {"vocab_size": 32064, "num_hidden_layers": layers}
    torch.set_default_dtype(torch.bfloat16)
    with device:
        network = Prismatic(
            {"timm_model_ids": TOWERS, "image_sizes": [224] * 2, "text_config": text}
        )
        parts = ActionHead(network.width), Perceptron(PROPRIO_SIZE, network.width, network.width)
    torch.set_default_dtype(torch.float32)
    for module in (network, *parts):
        module.eval().requires_grad_(False)
    bounds = {
        name: {"q01": [-1] * size, "q99": [1] * size}
        for name, size in {"action": 7, "proprio": PROPRIO_SIZE}.items()
    }
    units = Units({"libero_goal": Statistics.model_validate(bounds)})
    tokenizer = Tokenizer(models.BPE({chr(code): code for code in range(97, 123)}, []))
    common = PolicySpec("random OFT", shared=True), network, tokenizer, units, JpegResize(224)
    return OpenVlaOft(*common, torch.full((2, 2, 1, 3, 1, 1), 0.5), *parts)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--device", default="cuda")
parser.add_argument("--layers", type=int, default=32, help="Fewer, to try it on a CPU.")
parser.add_argument("--batches", type=int, nargs="+", default=[1, 4, 8, 16])
parser.add_argument("--repeats", type=int, default=5)
options = parser.parse_args()
device = choose_device(options.device)
policy, seen, rows = random_oft(device, options.layers), made_up_observation(INSTRUCTION), []
images = {camera: image[None] for camera, image in seen.images.items()}
frames = Frames(
    images, seen.proprio[None], np.zeros((1, 1, 7)), [INSTRUCTION], np.zeros((1, 1), bool)
)
for batch in options.batches:
    # Each returns its result to the CPU, so the GPU has finished when it does.
    works = [partial(trial, policy, [seen] * batch)]
    for objective in OBJECTIVES.values():
        works.append(
            partial(SignedSearch(objective(policy), frames, Budget(57, batch, 1), 0).update, 0)
        )
    times = [f"{median_seconds(work, options.repeats):.3g} s" for work in works]
    peak = (
        f"{torch.cuda.max_memory_allocated(device) / 1e9:.1f}" if device.type == "cuda" else "n/a"
    )
    rows.append([batch, *times, ignores_neighbours(policy, INSTRUCTION, batch), peak])
steps = [f"A step of `{name}`" for name in OBJECTIVES]
print_table(["Batch", "A call", *steps, "Same bits in any batch", "Peak GB"], rows)
print(f"\n{describe_hardware(device, 'bfloat16')}, {options.layers} layers")
