"""Wrap your own policy: copy this file, and put your model behind `act`.

afterglare doctor --policy my_policy:TowardsRed
afterglare audit --policy my_policy:TowardsRed --size quick
"""

import numpy as np

from afterglare.policies.protocol import PolicySpec

ABOVE_BASKET = np.array([0.0, 0.26, 0.22])
OPEN, CLOSE = -1, 1


class TowardsRed:
    """Fetches the reddest thing that its wrist camera sees. It keeps no state between calls."""

    spec = PolicySpec(
        "towards red",
        chunk_length=4,
        cameras=("wrist",),
        image_size=64,
        quality="draft",  # Leave this out for a model that was trained on LIBERO's pictures.
        tasks="colour_invariant",
    )

    def act(self, observations, seeds):
        """Returns (batch, chunk_length, 7). Take any sampling noise from `seeds`."""
        actions = [self.action(seen.images["wrist"], seen.proprio) for seen in observations]
        return np.repeat(np.array(actions)[:, None], self.spec.chunk_length, axis=1)

    def action(self, image, proprio):
        hand, finger_gap = proprio[:3], proprio[6] - proprio[7]
        if 0.03 < finger_gap < 0.06:  # It holds the ball.
            move = ABOVE_BASKET - hand
            gripper = OPEN if np.linalg.norm(move) < 0.03 else CLOSE
            move[:2] *= hand[2] > 0.15
        else:
            red, green, blue = image.astype(float).transpose(2, 0, 1)
            redness = red - np.maximum(green, blue)
            row, column = np.argwhere(redness >= redness.max() - 30).mean(axis=0) / 32 - 1
            reach = 0.77 * (hand[2] + 0.072)  # Half of the view's width, at the ball's height.
            aside = np.array([0.05 - reach * row, -reach * column])
            move = np.append(aside, 0.025 + 1.5 * np.linalg.norm(aside) - hand[2])
            gripper = CLOSE if hand[2] < 0.045 and finger_gap > 0.03 else OPEN
        return np.clip([*(12 * move), 0, 0, 0, gripper], -1, 1)
