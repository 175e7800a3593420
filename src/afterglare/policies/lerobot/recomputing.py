"""Keeps the backward pass of pi0 and pi0.5 within one GPU, by computing their layers twice.

LeRobot does that only in training mode, which would also change what the policy computes.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint


@contextmanager
def recomputing(backbone: Any, joint: bool = False) -> Iterator[None]:
    """A forward pass in this block keeps each layer's input, and none of its inner values.

    `joint` is for the loss, which runs the language model and the expert side by side. Sampling
    fills a cache from each attention layer, so there only the perceptrons can be computed again.
    """
    with ExitStack() as stack:
        if torch.is_grad_enabled() and hasattr(backbone, "paligemma"):
            model = backbone.paligemma.model
            layers = [each for each in model.vision_tower.modules() if hasattr(each, "self_attn")]
            if joint:
                stack.enter_context(_overridden(backbone, partial(_checkpointing, backbone)))
            else:
                towers = model.language_model, backbone.gemma_expert.model
                layers += [layer.mlp for tower in towers for layer in tower.layers]
            for layer in layers:
                again = partial(checkpoint, layer.forward, use_reentrant=False)
                stack.enter_context(_overridden(layer, again))
        yield


def _checkpointing(backbone: Any, **inputs: Any) -> Any:
    """The two flags that LeRobot reads as it runs the joint layers, set on this one module."""
    was_training, backbone.training, backbone.gradient_checkpointing = backbone.training, True, True
    try:
        return type(backbone).forward(backbone, **inputs)
    finally:
        backbone.training, backbone.gradient_checkpointing = was_training, False


@contextmanager
def _overridden(module: nn.Module, forward: Any) -> Iterator[None]:
    vars(module)["forward"] = forward
    try:
        yield
    finally:
        del vars(module)["forward"]
