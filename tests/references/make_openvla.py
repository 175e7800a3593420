"""Writes tests/data/openvla from upstream's own evaluation code, on the tiny model.

    python make_openvla.py oft  CHECKOUT    # moojink/openvla-oft at 213c5ff
    python make_openvla.py base CHECKOUT    # openvla/openvla at c8f03f4

It needs upstream's pins on Python 3.10: torch 2.2.0, torchvision 0.17.0, timm 0.9.10,
tensorflow 2.15.0 and moojink/transformers-openvla-oft at bc339d9. frames.npz holds raw LIBERO
frames of libero_object:0 with the arm's state. It uses none of afterglare's code.
"""

import json
import sys
import types
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import MagicMock

import numpy as np
import torch
from transformers import PreTrainedTokenizerFast

variant, checkout = sys.argv[1], Path(sys.argv[2])
sys.path += [str(checkout), str(Path(__file__).parent.parent)]
sys.argv = ["libero"]  # OFT picks its constants by the words of the command line.

import tiny_openvla as tiny  # noqa: E402

# These packages' __init__ files would import the whole training stack.
for package in ("", ".models", ".training", ".vla", ".vla.datasets", ".vla.datasets.rlds"):
    module = sys.modules[f"prismatic{package}"] = types.ModuleType(f"prismatic{package}")
    module.__path__ = [str(checkout / f"prismatic{package}".replace(".", "/"))]
for unused in (
    "libero",
    "libero.libero",
    "libero.libero.envs",
    "wandb",
    "dlimp",
    "tensorflow_datasets",
):
    sys.modules[unused] = MagicMock(__spec__=ModuleSpec(unused, None))

from experiments.robot import openvla_utils, robot_utils  # noqa: E402
from experiments.robot.libero import libero_utils  # noqa: E402
from prismatic.extern.hf import configuration_prismatic as configuration  # noqa: E402
from prismatic.extern.hf import modeling_prismatic, processing_prismatic  # noqa: E402


def filled(module):
    shapes = {name: list(value.shape) for name, value in module.state_dict().items()}
    module.load_state_dict({name: tiny.weight(name, shape) for name, shape in shapes.items()})
    return module.eval(), shapes


configuration.VISION_BACKBONE_TO_TIMM_ID["dinosiglip-vit-so-224px"] = tiny.TOWERS
config = configuration.OpenVLAConfig(
    vision_backbone_id="dinosiglip-vit-so-224px",
    llm_backbone_id="llama2-7b-pure",
    arch_specifier="no-align+fused-gelu-mlp",
    image_resize_strategy="resize-naive",
    text_config=tiny.TEXT | {"vocab_size": 32064, "pad_token_id": 32000},
)
# The fork changes sdpa alone, so eager attention is that of stock 4.40.1, which base OpenVLA uses.
config._attn_implementation = "sdpa" if variant == "oft" else "eager"
model, shapes = filled(modeling_prismatic.OpenVLAForActionPrediction(config))
model.norm_stats = tiny.statistics()
pictures = processing_prismatic.PrismaticImageProcessor(
    use_fused_vision_backbone=True,
    image_resize_strategy="resize-naive",
    input_sizes=[(3, 224, 224)] * 2,
    interpolations=["bicubic"] * 2,
    means=[torch.tensor([0.485, 0.456, 0.406]).bfloat16().tolist(), [0.5] * 3],
    stds=[torch.tensor([0.229, 0.224, 0.225]).bfloat16().tolist(), [0.5] * 3],
)
words = PreTrainedTokenizerFast(
    tokenizer_object=tiny.tokenizer(), model_input_names=["input_ids", "attention_mask"]
)
processor = processing_prismatic.PrismaticProcessor(pictures, words)

frames, outputs, seen = np.load(tiny.REFERENCE / "frames.npz"), {}, []
raw = {"agentview_image": frames["agentview"], "robot0_eye_in_hand_image": frames["wrist"]}
preprocess = pictures.preprocess
pictures.preprocess = lambda image, **options: (
    seen.append(np.array(image)) or preprocess(image, **options)
)
model.projector.register_forward_hook(lambda _, __, tokens: outputs.update(tokens=tokens[0, ::8]))

if variant == "oft":
    from experiments.robot.libero import run_libero_eval
    from prismatic.models.action_heads import L1RegressionActionHead
    from prismatic.models.projectors import ProprioProjector

    width = tiny.TEXT["hidden_size"]
    head, head_shapes = filled(L1RegressionActionHead(width, width, 7))
    projector, projector_shapes = filled(ProprioProjector(width, 8))
    model.vision_backbone.set_num_images_in_input(2)
    written = {
        "config": json.loads(config.to_json_string()),
        "preprocessor": {"tvf_normalize_params": pictures.tvf_normalize_params},
        "shapes": shapes,
        "parts": {"action_head": head_shapes, "proprio_projector": projector_shapes},
    }
    (tiny.REFERENCE / "checkpoint.json").write_text(json.dumps(written) + "\n")

    def act(instruction, key):
        robot = {name: frames[name] for name in frames if name.startswith("robot0")}
        observation, _ = run_libero_eval.prepare_observation(raw | robot, 224)
        outputs["state"] = observation["state"]
        cfg = SimpleNamespace(
            num_images_in_input=2, center_crop=True, use_proprio=True, unnorm_key=key
        )
        chunk = openvla_utils.get_vla_action(
            cfg, model, processor, observation, instruction, head, projector
        )
        return {"actions": [run_libero_eval.process_action(row, "openvla") for row in chunk]}

else:
    generate, logits = model.generate, []
    # Upstream appends a token and not its mask bit, which only FlashAttention forgives.
    model.generate = lambda ids, attention_mask, **options: generate(
        ids, attention_mask=torch.ones_like(ids), **options
    )
    model.language_model.lm_head.register_forward_hook(lambda _, __, out: logits.append(out[0, -1]))

    def act(instruction, key):
        observation = {"full_image": libero_utils.get_libero_image(raw, 224)}
        outputs["resized"] = observation["full_image"][:64]
        with torch.no_grad():
            action = openvla_utils.get_vla_action(
                model, processor, "openvla", observation, instruction, key, center_crop=True
            )
        action = robot_utils.invert_gripper_action(robot_utils.normalize_gripper_action(action))
        chances = torch.stack(logits[-7:]).log_softmax(-1)[:, 31744:32000]
        return {"actions": [action], "log_chances": chances}


torch.bfloat16 = torch.float32  # Upstream names its number format at every call.
for suite, instruction in tiny.CASES.items():
    answer = act(instruction, f"{suite}_no_noops")
    outputs |= {f"{suite}/{name}": value for name, value in answer.items()}
if variant == "oft":
    outputs |= {"agentview": seen[0], "wrist": seen[1]}
else:
    assert np.array_equal(seen[0], np.load(tiny.REFERENCE / "oft.npz")["agentview"])
np.savez_compressed(tiny.REFERENCE / f"{variant}.npz", **outputs)
