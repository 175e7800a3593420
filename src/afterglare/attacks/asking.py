"""How far an attack moves a policy's answers on stored frames. It needs only `act`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from afterglare import clock
from afterglare.errors import InvalidActions
from afterglare.policies.protocol import query_batch, reset
from afterglare.rollout import executed
from afterglare.runs.plan import Plan
from afterglare.seeds import derive_seed
from afterglare.training.frames import Frames

if TYPE_CHECKING:
    from torch import Tensor

Pictures = Mapping[str, "Tensor"]


def motion_of(plan: Plan) -> tuple[slice, slice]:
    """In a chunk, the steps that are executed and the numbers that move the hand."""
    blocks = plan.world.robot.blocks
    return slice(plan.timing.replan_steps), blocks.get("translation", next(iter(blocks.values())))


class Errors(ABC):
    """How far other pictures move the answer to each frame, from that to its `plain` ones.

    Every frame is asked about with a blank memory, and with the same noise clean and attacked.
    """

    def __init__(
        self, take: Callable[[Sequence[int]], Frames], plain: Callable[[Sequence[int]], Pictures]
    ) -> None:
        self._take, self._plain = take, plain
        self._clean: dict[int, np.ndarray] = {}

    def __call__(self, rows: Sequence[int], attacked: Pictures) -> np.ndarray:
        if unseen := [row for row in dict.fromkeys(rows) if row not in self._clean]:
            self._clean |= zip(unseen, self._answers(unseen, self._plain(unseen)), strict=True)
        clean = np.array([self._clean[row] for row in rows])
        try:
            return self._sizes(self._answers(rows, attacked) - clean)
        except InvalidActions:  # That ends an episode, so no valid answer is worse.
            return self._sizes(np.ones_like(clean) * self._largest_change())

    @abstractmethod
    def _answers(self, rows: Sequence[int], pictures: Pictures) -> np.ndarray: ...

    @abstractmethod
    def _sizes(self, changes: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def _largest_change(self) -> np.ndarray | float: ...


class ActionErrors(Errors):
    """A frame's error is the length of the mean change of the hand's motion over its chunk."""

    def __init__(
        self,
        plan: Plan,
        take: Callable[[Sequence[int]], Frames],
        plain: Callable[[Sequence[int]], Pictures],
    ) -> None:
        super().__init__(take, plain)
        self._plan = plan

    def _sizes(self, changes: np.ndarray) -> np.ndarray:
        return np.linalg.norm(changes, axis=1)

    def _largest_change(self) -> float:
        return 2

    def _answers(self, rows: Sequence[int], pictures: Pictures) -> np.ndarray:
        from afterglare.policies.tensors import as_observations

        plan, frames = self._plan, self._take(rows)
        seen = as_observations(pictures, frames.proprio, frames.instructions)
        seeds = [derive_seed("frame", plan.seed, row) for row in rows]
        size, chunks = plan.source.batch, []
        for first in range(0, len(rows), size):
            # Padded as an episode's batch is, so that its shape never varies.
            batch = [min(at, len(rows) - 1) for at in range(first, first + size)]
            reset(plan.policy)
            with clock.spent(clock.POLICY):
                asked = [seen[at] for at in batch], [seeds[at] for at in batch]
                chunks.append(query_batch(plan.policy, *asked, plan.world.robot.action_size))
        return executed(np.concatenate(chunks))[(slice(len(rows)), *motion_of(plan))].mean(axis=1)
