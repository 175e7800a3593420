"""A policy with a memory: it blends each chunk of another policy with its own last one.

afterglare persist --policy my_memory:Smoothed --policy-arg keep=0.3 --patch builtin --mechanisms
"""

from dataclasses import replace

from afterglare.policies.loading import load_policy


class Smoothed:
    def __init__(self, inner: str = "builtin", keep: float = 0.5):
        self.inner, self.keep = load_policy(inner), keep
        self.spec = replace(self.inner.spec, name=f"smoothed {inner}", shared=False)

    def reset(self):
        """This alone is enough for every study."""
        self.last = None

    def act(self, observations, seeds):
        chunk = self.inner.act(observations, seeds)
        self.last = chunk if self.last is None else self.keep * self.last + (1 - self.keep) * chunk
        return self.last

    def get_state(self):
        """With this pair, a fork need not repeat the episode's earlier queries."""
        return self.last

    def set_state(self, state):
        self.last = state
