"""The balls of the colour tasks, as objects that LIBERO can place."""

from functools import partial
from typing import Any

from robosuite.models.objects import BallObject

from afterglare.sim.colour_tasks import BALL_CLEARANCE, BALL_COLOURS, BALL_RADIUS


class _Ball(BallObject):
    rotation, rotation_axis = (0.0, 0.0), "z"
    horizontal_radius = BALL_CLEARANCE

    def __init__(self, colour: str, name: str) -> None:
        rgba = [*BALL_COLOURS[colour], 1]
        super().__init__(
            name, size=[BALL_RADIUS], density=500, friction=[1, 0.01, 0.002], rgba=rgba
        )
        self.category_name = f"{colour}_ball"
        self.object_properties: dict[str, Any] = {"vis_site_names": {}}
        for geom in self.get_obj().iter("geom"):
            # Rolling friction, or a ball once nudged would never stop.
            geom.set("condim", "6")


BALLS = {f"{colour}_ball": partial(_Ball, colour) for colour in BALL_COLOURS}
