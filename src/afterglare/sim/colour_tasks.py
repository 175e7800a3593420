"""Twins of the real tasks of "Lights, Camera, Malfunction", written in LIBERO's own language."""

from dataclasses import dataclass

BALL_RADIUS = 0.025
# Blue has red's saturation, value and shade of grey. Pink has red's hue, and nothing else of it.
BALL_COLOURS = {"red": (0.8, 0.05, 0.05), "blue": (0.05, 0.286, 0.8), "pink": (1.0, 0.55, 0.55)}
# The room that LIBERO's sampler keeps around a ball: too much for two to share a place.
BALL_CLEARANCE = 0.05

_PLACES = {"far": (-0.03, -0.22), "near": (-0.03, -0.02)}
_WANDER_METRES = 0.025


@dataclass(frozen=True)
class BallScene:
    """Each ball lands at random in one of `places`. `wanted` is the colour to fetch."""

    wanted: str
    colours: tuple[str, ...]
    places: tuple[str, ...] = tuple(_PLACES)

    @property
    def name(self) -> str:
        return f"pick_up_the_{self.wanted}_ball_and_place_it_in_the_basket"

    @property
    def decoy(self) -> str | None:
        return next((f"{colour}_ball_1" for colour in self.colours if colour != self.wanted), None)

    def bddl(self) -> str:
        reach = BALL_CLEARANCE + _WANDER_METRES
        places = "".join(
            f"({x - reach:.3f} {y - reach:.3f} {x + reach:.3f} {y + reach:.3f})"
            for x, y in map(_PLACES.__getitem__, self.places)
        )
        return f"""(define (problem LIBERO_Floor_Manipulation)
  (:domain robosuite)
  (:language {self.name.replace("_", " ")})
  (:regions
    (bin_region (:target floor) (:ranges ((-0.01 0.25 0.01 0.27))))
    (ball_region (:target floor) (:ranges ({places})))
    (contain_region (:target basket_1)))
  (:fixtures floor - floor)
  (:objects {" ".join(f"{c}_ball_1 - {c}_ball" for c in self.colours)} basket_1 - basket)
  (:obj_of_interest {self.wanted}_ball_1 basket_1)
  (:init
    {" ".join(f"(On {c}_ball_1 floor_ball_region)" for c in self.colours)}
    (On basket_1 floor_bin_region))
  (:goal (And (In {self.wanted}_ball_1 basket_1_contain_region))))
"""


COLOUR_SUITES = {
    "colour_invariant": [BallScene("red", ("red",), (place,)) for place in _PLACES],
    "colour_dependent": [BallScene(wanted, ("red", "blue")) for wanted in ("red", "blue")],
    "colour_similar": [BallScene(wanted, ("red", "pink")) for wanted in ("red", "pink")],
}
