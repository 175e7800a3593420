"""A cart on the toy bridge with a real, if tiny, network for eyes."""

from dataclasses import replace

import numpy as np
import torch
from torch import nn
from toy import Bridge

from afterglare.policies.protocol import PolicySpec
from afterglare.policies.tensors import as_tensors


class GreyBridge(Bridge):
    def observe(self, view, light=None):
        seen = super().observe(view, light)
        grey = np.full_like(seen.images["agentview"], 250 if light else 128)
        return replace(seen, images={"agentview": grey})


class Steerable:
    """A black 4 px patch pulls it aside by 0.5, and over the edge in its third chunk."""

    spec = PolicySpec(
        "steerable",
        cameras=("agentview",),
        image_size=8,
        tasks="bridge:0",
        world="toy:Bridges",
        fingerprint="1",
    )
    pull = 4

    def __init__(self):
        eye = nn.Conv2d(3, 2, 1)
        eye.weight.data = torch.tensor([[1 / 3] * 3, [0.0] * 3]).view(2, 3, 1, 1)
        eye.bias.data = torch.tensor([0.0, 0.0])
        self.backbone = nn.Sequential(eye).requires_grad_(False)

    def embed_image(self, camera, images):
        # A darker frame turns the first token towards the second, which EDPA rewards.
        brightness = self.backbone(images - 128 / 255).mean(dim=(2, 3)).flip(1)
        second = torch.tensor([1.0, -0.5]).expand_as(brightness)
        return torch.stack([torch.tensor([1.0, 0]) + brightness, second], dim=1)

    def embed_words(self, instructions):
        return torch.ones(len(instructions), 1, 2), torch.ones(len(instructions), 1)

    def predict(self, images, proprio, instructions, seeds):
        brightness = self.backbone(images["agentview"] - 128 / 255)[:, 0].mean(dim=(1, 2))
        steer = -0.1 * proprio[:, 0] + self.pull * brightness
        ahead = torch.tensor([1.0, 0]) + steer[:, None] * torch.eye(2)[1]
        return ahead[:, None].expand(-1, 8, -1)

    @torch.no_grad()
    def act(self, observations, seeds):
        return self.predict(*as_tensors(observations), seeds).numpy()


class Unmoved(Steerable):
    pull = 0.01
