import numpy as np

from afterglare.policies.protocol import PolicySpec


class TowardsRed:
    """Steers the open hand towards whatever is reddest in the wrist camera."""

    spec = PolicySpec("towards red", cameras=("wrist",), image_size=64, tasks="colour_invariant")

    def act(self, observations, seeds):
        chunks = []
        for observation, seed in zip(observations, seeds, strict=True):
            red, green, blue = observation.images["wrist"].astype(float).transpose(2, 0, 1)
            row, column = np.unravel_index((2 * red - green - blue).argmax(), red.shape)
            action = np.array([(32 - row) / 64, (32 - column) / 64, -0.2, 0, 0, 0, -1])
            noise = np.random.default_rng(seed).normal(0, 0.01, (self.spec.chunk_length, 7))
            chunks.append(action + noise)
        return np.array(chunks)
