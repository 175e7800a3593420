"""A scripted expert that puts an object into the basket. It reads the simulator, not cameras."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from scipy.spatial.transform import Rotation

from afterglare.policies.protocol import PolicySpec
from afterglare.sim.state import Observation

if TYPE_CHECKING:
    from afterglare.sim.simulator import Simulator

_OPEN, _CLOSE = -1.0, 1.0
_POINTING_DOWN = np.array([[0.0, 1, 0], [1, 0, 0], [0, 0, -1]])

_GAIN = 18.0
# Low, because at long reach the controller's turning torque also pushes the hand off course.
_TURN_GAIN = 0.3

# Lengths are in metres.
_CRUISE_HEIGHT = 0.22
_CARRY_CLEARANCE = 0.19
_GRASP_DEPTH = 0.025
_LOWEST_GRASP = 0.008
_FLAT = 0.035
_ALIGNED = 0.012
_OPEN_GAP = 0.07
_EMPTY_GAP = 0.008


class Expert:
    """Keeps no phase of its own: it reacts to the scene, so it recovers from any push."""

    spec = PolicySpec("expert", chunk_length=1, cameras=())

    def __init__(self, sim: "Simulator") -> None:
        self._sim = sim

    def act(self, observations: Sequence[Observation], seeds: Sequence[int]) -> np.ndarray:
        (observation,) = observations
        truth = self._sim.truth
        target, basket = self._sim.goal.objects
        hand, orientation = truth.hand_pose()
        low, high = truth.bounds(target)
        basket_low, basket_high = truth.bounds(basket)
        to_basket = (basket_low + basket_high - low - high)[:2] / 2
        gap = observation.proprio[6] - observation.proprio[7]
        holding = truth.touches((target,))[0]
        if np.abs(to_basket).max() < (0.02 if holding else 0.06) and low[2] < basket_high[2]:
            # Down to the rim as it opens, since a carton can stay hooked on a finger.
            move, gripper = np.append(to_basket, basket_high[2] + 0.015 - hand[2]), _OPEN
        elif holding:
            move, gripper = _carry(to_basket, low[2], basket_high[2]), _CLOSE
        else:
            move, gripper = _fetch(hand, low, high, gap)
        push = _GAIN * move
        turn = _TURN_GAIN * Rotation.from_matrix(_POINTING_DOWN @ orientation.T).as_rotvec()
        return np.clip([[[*push, *turn, gripper]]], -1, 1)


def _carry(to_basket: np.ndarray, bottom: float, rim: float) -> np.ndarray:
    distance = np.linalg.norm(to_basket)
    height = np.interp(distance, [0.02, 0.06], [rim - 0.04, _CARRY_CLEARANCE])
    # Sideways only once clear of the other objects.
    freedom = np.interp(bottom, [0.08, 0.15], [0, 1]) if distance > 0.05 else 1.0
    return np.append(_limited(to_basket) * freedom, height - bottom)


def _fetch(
    hand: np.ndarray, low: np.ndarray, high: np.ndarray, gap: float
) -> tuple[np.ndarray, float]:
    offset = (low + high)[:2] / 2 - hand[:2]
    if high[2] - low[2] < _FLAT:
        # By its near end, or the wide hand would come down on the carton beyond it.
        offset[0] -= 0.2 * (high[0] - low[0])
    distance = np.linalg.norm(offset)
    grasp_height = max(high[2] - _GRASP_DEPTH, _LOWEST_GRASP)
    around_it = distance < _ALIGNED * (1 if gap > _OPEN_GAP else 2) and gap > _EMPTY_GAP
    if around_it and hand[2] < grasp_height + 0.008:
        return np.append(offset, grasp_height - hand[2]), _CLOSE
    # A funnel: the nearer the hand is, the lower it may go.
    hover = high[2] + 0.03
    floor = grasp_height if gap > _OPEN_GAP else hover
    height = np.interp(distance, [0.008, 0.02, 0.08], [floor, hover, _CRUISE_HEIGHT])
    freedom = np.interp(height - hand[2], [0.03, 0.08], [1, 0.1])
    return np.append(_limited(offset) * freedom, height - hand[2]), _OPEN


def _limited(offset: np.ndarray) -> np.ndarray:
    """`offset`, no longer than a full-speed action, so that scaling it slows the hand."""
    return offset / max(1.0, _GAIN * float(np.linalg.norm(offset)))
