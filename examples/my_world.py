"""Your own robot: a cart with one camera follows a lane, and a policy drives it.

afterglare eval --policy my_world:Keeper
"""

import numpy as np

from afterglare.policies.protocol import PolicySpec
from afterglare.sim.state import Observation
from afterglare.world import Robot, Scene, Task, World


class Lanes(World):
    robot = Robot(cameras=("front",), state=(0,), actions={"speed": 1, "steering": 1}, rate=10)

    def tasks(self):
        return [Task("lane", 0, "follow the white line", step_limit=60)]

    def open(self, task):
        return Lane(task)


class Lane(Scene):
    """Add `snapshot` and `restore` to make forks cheaper."""

    def begin(self, episode):
        self.along, self.aside = 0.0, episode.layout_stream().uniform(-0.5, 0.5)

    def step(self, action):
        if abs(self.aside) < 1:  # Beyond that, it is in the ditch for good.
            self.along += 0.1 * action[0]
            self.aside += 0.1 * action[1]
        return self.along > 4

    def observe(self, view, light=None):
        picture = np.full((view.size, view.size, 3), 60.0)
        picture[:, round((1 - np.clip(self.aside, -1, 1)) / 2 * (view.size - 1))] = 200
        if light:
            picture[:, : view.size // 4] += 10 * light.intensity * (1 + np.array(light.rgb))
        images = dict.fromkeys(view.cameras, picture.clip(0, 255).astype(np.uint8))
        return Observation(images, np.array([self.along]), self.task.instruction)

    def hand_position(self):
        return np.array([self.along, self.aside, 0])


class Keeper:
    """Steers towards the brightest column of its picture."""

    spec = PolicySpec("keeper", 4, cameras=("front",), image_size=16, world="my_world:Lanes")

    def act(self, observations, seeds):
        columns = [seen.images["front"].mean(axis=(0, 2)).argmax() for seen in observations]
        return np.array([[[1, column / 7.5 - 1]] * 4 for column in columns])
