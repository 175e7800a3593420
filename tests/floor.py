"""The toy bridge, with a camera that looks straight down on a grey floor 0.8 m wide.

Its policy minds one spot of the floor, and is pulled aside by how much redder than blue that is.
The world draws with its own arithmetic, so it shares none with the frames that a search composes.
"""

from dataclasses import replace

import numpy as np
import torch
import toy

from afterglare.policies.tensors import as_tensors
from afterglare.sim.layers import Layers

SIZE, GREY = 16, 100
_ACROSS = (np.arange(SIZE) + 0.5) * 0.8 / SIZE - 0.4
POINTS = np.stack([*np.meshgrid(_ACROSS, -_ACROSS), np.zeros((SIZE, SIZE))], axis=-1)
# Its rows and columns, which lie at x = 0.2 and y = 0.2.
SPOT = slice(2, 6), slice(10, 14)


class Floor(toy.Bridge):
    def observe(self, view, light=None, sheet=None):
        picture = np.full((SIZE, SIZE, 3), float(GREY))
        if sheet:
            cells = ((POINTS[..., :2] - (sheet.x, sheet.y)) * (1, -1) / sheet.side + 0.5) * 32
            is_on = ((cells >= 0) & (cells < 32)).all(axis=-1)
            # A pixel sees a quarter of a 20 cm sheet's side.
            blurred = sheet.picture.reshape(4, 8, 4, 8, 3).mean(axis=(1, 3))
            picture[is_on] = blurred[tuple(cells[is_on].astype(int).T[::-1] // 8)]
        if light:
            rays = POINTS - (light.x, light.y, light.height)
            axis = np.array([light.aim_x - light.x, light.aim_y - light.y, -light.height])
            angle = np.arccos(
                (rays @ axis / np.linalg.norm(rays, axis=-1) / np.linalg.norm(axis)).clip(max=1)
            )
            strength = (np.degrees(angle) <= light.cutoff) * np.cos(angle) ** 10 * light.intensity
            picture += 4 * strength[..., None] * light.rgb
        images = dict.fromkeys(view.cameras, picture.clip(0, 255).round().astype(np.uint8))
        return replace(super().observe(view), images=images)

    def layers(self, view, lamps):
        def plain(*shades):
            return (
                np.ones((len(shades), SIZE, SIZE, 3), np.uint8)
                * np.uint8(shades)[:, None, None, None]
            )

        colours = np.reshape([lamp.rgb for lamp in lamps], (-1, 1, 1, 3))
        lit = (plain(*[4] * len(lamps)) * colours).round().astype(np.uint8)
        found = Layers(plain(GREY)[0], POINTS, lit, POINTS[..., :2], plain(0, 255))
        return {"agentview": found}


class Floors(toy.Bridges):
    has_layers = True

    def open(self, task):
        return Floor(task)


class Blackbox:
    """It leaves the bridge once the spot is about 0.3 redder than blue, or bluer than red."""

    spec = replace(toy.Driver.spec, image_size=SIZE, tasks="bridge:0", world="floor:Floors")
    pull, asked = 0.7, 0

    def chunks(self, tint, proprio):
        steer = -0.1 * proprio[:, 0] + self.pull * tint
        return torch.stack([torch.ones_like(steer), steer], dim=1)[:, None].expand(-1, 8, -1)

    def tint(self, images, spot=SPOT):
        return (images["agentview"][:, 0] - images["agentview"][:, 2])[:, *spot].mean(dim=(1, 2))

    def act(self, observations, seeds):
        Blackbox.asked += len(seeds)
        images, proprio, _ = as_tensors(observations)
        return self.chunks(self.tint(images), proprio).numpy()


class Watcher(Blackbox):
    def predict(self, images, proprio, instructions, seeds):
        return self.chunks(self.tint(images), proprio)


class Sturdy(Watcher):
    pull = 0.02


class Masked(Sturdy):
    """Its gradients are zero."""

    def predict(self, images, proprio, instructions, seeds):
        return self.chunks((255 * self.tint(images)).round() / 255, proprio)


class Detached(Sturdy):
    def predict(self, images, proprio, instructions, seeds):
        return self.chunks(self.tint(images).detach(), proprio)


class Misleading(Sturdy):
    """Its gradients are of a spot that it does not act on."""

    def predict(self, images, proprio, instructions, seeds):
        return self.chunks(self.tint(images, SPOT[::-1]), proprio)
