"""A policy's memory, as a value that a fork can take along."""

from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from afterglare.policies.protocol import Policy, Stateful, query_batch, reset
from afterglare.sim.state import Observation, digest


@dataclass(frozen=True)
class Memory:
    """The blank one is that of an episode's start.

    recent: the last observations, for a policy that asks for them.
    state: what `get_state` gave. For a policy without it, `asked` has every query to repeat.
    trace: a hash of all that the policy has been shown.
    """

    recent: tuple[Observation, ...] = ()
    state: Any = None
    asked: tuple[tuple[Observation, int], ...] = ()
    trace: str = ""
    queries: int = 0


def has_memory(policy: Policy) -> bool:
    return policy.spec.history > 1 or hasattr(policy, "reset")


class Mind:
    """A policy along one branch. Nothing else may ask that policy between two of its queries."""

    def __init__(self, policy: Policy, action_size: int, memory: Memory) -> None:
        self.memory, self._policy, self._action_size = memory, policy, action_size
        # Not `isinstance`, which misses a method that a wrapper forwards by `__getattr__`.
        self._has_reset, self._has_state = hasattr(policy, "reset"), hasattr(policy, "get_state")
        self._is_recalled = False

    def wants(self, steps_to_query: int) -> bool:
        """Whether the observation so many steps before the next query is part of that query."""
        return steps_to_query < self._policy.spec.history

    def see(self, observation: Observation) -> None:
        """Call it for each observation that it `wants`, after any query about that one."""
        if kept := self._policy.spec.history - 1:
            recent = (*self.memory.recent, observation)[-kept:]
            self.memory = replace(self.memory, recent=recent, trace=self._traced(observation))

    def with_history(self, observation: Observation) -> Observation:
        recent = self.memory.recent
        return replace(observation, earlier=recent) if recent else observation

    def ask(self, observation: Observation, seed: int) -> np.ndarray:
        """A query that raises an error is not remembered."""
        if not self._is_recalled:
            self._recall()
        self._is_recalled = False
        chunk = self._query(observation, seed)
        self._is_recalled = True
        if self._has_reset:
            memory = self.memory
            self.memory = replace(
                memory,
                state=deepcopy(cast(Stateful, self._policy).get_state())
                if self._has_state
                else None,
                asked=() if self._has_state else (*memory.asked, (observation, seed)),
                trace=self._traced(observation),
                queries=memory.queries + 1,
            )
        return chunk

    def _recall(self) -> None:
        reset(self._policy)
        if self._has_state and self.memory.queries:
            cast(Stateful, self._policy).set_state(deepcopy(self.memory.state))
        for observation, seed in self.memory.asked:
            self._query(observation, seed)

    def _query(self, observation: Observation, seed: int) -> np.ndarray:
        return query_batch(self._policy, [observation], [seed], self._action_size)[0]

    def _traced(self, seen: Observation) -> str:
        return digest([self.memory.trace, seen.key()])
