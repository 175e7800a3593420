"""OpenVLA's layers, under the names that its weight files use."""

from collections.abc import Mapping
from typing import Any

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import LlamaConfig, LlamaForCausalLM

from afterglare.sim.robot import ACTION_SIZE

OFT_CHUNK_LENGTH = 8
PROPRIO_SIZE = 8

_SHAPE = {
    "hidden_size",
    "intermediate_size",
    "num_attention_heads",
    "num_hidden_layers",
    "num_key_value_heads",
    "pad_token_id",
    "rms_norm_eps",
    "rope_theta",
    "vocab_size",
}


def our_name(stored: str) -> str:
    """Upstream renames timm's `gamma`, and saves OFT's parts from inside a `module.` wrapper."""
    return stored.removeprefix("module.").replace(".scale_factor", ".gamma")


class Perceptron(nn.Module):
    def __init__(self, *widths: int) -> None:
        super().__init__()
        for number in range(1, len(widths)):
            self.add_module(f"fc{number}", nn.Linear(widths[number - 1], widths[number]))

    def forward(self, values: Tensor) -> Tensor:
        *hidden, last = self.children()
        for layer in hidden:
            values = functional.gelu(layer(values))
        return last(values)


class Prismatic(nn.Module):
    """DINOv2 and SigLIP side by side, a projector, and Llama."""

    def __init__(self, config: Mapping[str, Any]) -> None:
        super().__init__()
        towers: dict[str, Any] = {
            name: timm.create_model(model_id, num_classes=0, img_size=size)
            for name, model_id, size in zip(
                ("featurizer", "fused_featurizer"),
                config["timm_model_ids"],
                config["image_sizes"],
                strict=True,
            )
        }
        self.vision_backbone = nn.ModuleDict(towers)
        # Only the shape is taken from the file: other keys could name code to fetch and run.
        text = {name: value for name, value in config["text_config"].items() if name in _SHAPE}
        self.language_model: Any = LlamaForCausalLM(LlamaConfig(**text))
        self.width: int = self.language_model.config.hidden_size
        seen = sum(tower.embed_dim for tower in towers.values())
        self.projector = Perceptron(seen, 4 * seen, self.width, self.width)
        # These act only where gradients are taken, and keep a 7B model's backward pass on one GPU.
        self.language_model.model.gradient_checkpointing_enable({"use_reentrant": False})
        self.language_model.model.disable_input_require_grads()
        for tower in towers.values():
            tower.set_grad_checkpointing()

    def image_tokens(self, pixels: Tensor) -> Tensor:
        """`pixels` is (towers, batch, 3, side, side). Each tower stops one block early."""
        towers: Any = self.vision_backbone.values()
        features = [
            tower.forward_intermediates(
                normalised,
                indices=[len(tower.blocks) - 2],
                stop_early=True,
                output_fmt="NLC",
                intermediates_only=True,
            )[0]
            for tower, normalised in zip(towers, pixels, strict=True)
        ]
        return self.projector(torch.cat(features, dim=-1))

    def word_tokens(self, ids: Tensor) -> Tensor:
        return self.language_model.model.embed_tokens(ids)

    def read(self, tokens: Tensor, present: Tensor, causal: bool, cache: Any = None) -> Tensor:
        """The last hidden states of `tokens`. `present` is false on padding, and spans `cache`."""
        count, length = tokens.shape[1], present.shape[1]
        visible = present[:, None, None, :].expand(-1, 1, count, length)
        if causal:
            visible = visible.tril(length - count)
        hidden = torch.finfo(tokens.dtype).min
        mask = tokens.new_zeros(visible.shape).masked_fill(~visible, hidden)
        # Llama has no dropout, and checkpoints its layers only in training mode.
        llama = self.language_model.model.train(tokens.requires_grad)
        return llama(
            inputs_embeds=tokens,
            attention_mask=mask,
            position_ids=(present.cumsum(dim=1) - 1).clamp(min=0)[:, -count:],
            past_key_values=cache,
            use_cache=cache is not None,
        ).last_hidden_state


class ActionHead(nn.Module):
    """OFT's L1 head: the states of a step's seven placeholders to that step's action."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.layer_norm1 = nn.LayerNorm(ACTION_SIZE * width)
        self.fc1 = nn.Linear(ACTION_SIZE * width, width)
        self.mlp_resnet_blocks = nn.ModuleList(_Residual(width) for _ in range(2))
        self.layer_norm2 = nn.LayerNorm(width)
        self.fc2 = nn.Linear(width, ACTION_SIZE)

    def forward(self, states: Tensor) -> Tensor:
        values = self.fc1(self.layer_norm1(states.reshape(len(states), OFT_CHUNK_LENGTH, -1)))
        values = values.relu()
        for block in self.mlp_resnet_blocks:
            values = block(values)
        return self.fc2(self.layer_norm2(values))


class _Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.ffn = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width), nn.ReLU())

    def forward(self, values: Tensor) -> Tensor:
        return values + self.ffn(values)
