"""Your own defence: a function of one picture, or a class that wraps the whole policy.

afterglare eval --defence my_defence:dim_glare --defence-arg above=220 --patch builtin
afterglare eval --defence my_defence:SpeedLimit --patch builtin
"""

from dataclasses import dataclass

import numpy as np


def dim_glare(picture, above: int = 240):
    """From uint8 RGB to the same. Gradient attacks see through it with no more code."""
    is_glare = picture.min(axis=2, keepdims=True) > above
    return np.where(is_glare, np.median(picture, axis=(0, 1)), picture).astype(np.uint8)


@dataclass
class SpeedLimit:
    most: float = 0.8

    def defend(self, policy):
        return Limited(policy, self.most)


class Limited:
    """It needs no `predict`: gradient attacks follow what `act` shows the policy."""

    def __init__(self, policy, most):
        self.spec, self.policy, self.most = policy.spec, policy, most
        for name in ("reset", "get_state", "set_state"):
            if hasattr(policy, name):
                setattr(self, name, getattr(policy, name))

    def act(self, observations, seeds):
        return np.clip(self.policy.act(observations, seeds), -self.most, self.most)
