"""A stored branch, with what it takes to run it again and to check the result."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from afterglare.errors import SimulationError
from afterglare.rollout import Trajectory
from afterglare.runs.folder import RunFolder
from afterglare.runs.manifest import differences
from afterglare.runs.records import Record, start_hash


@dataclass(frozen=True)
class Recorded:
    record: Record
    actions: np.ndarray
    hand_path: np.ndarray

    @classmethod
    def read(cls, folder: RunFolder, record: Record) -> Self:
        names = f"{record.branch}/actions", f"{record.branch}/hand_path"
        return cls(record, *folder.arrays(record.episode, names).values())

    @classmethod
    def fresh(cls, record: Record, trajectory: Trajectory) -> Self:
        return cls(record, trajectory.actions, trajectory.hand_path.astype(np.float32))

    def differences(self, again: Trajectory) -> list[str]:
        now = {"start_hash": start_hash(again), "steps": again.steps, "success": again.success}
        found = differences(vars(self.record), now, now)
        if not np.array_equal(again.hand_path.astype(np.float32), self.hand_path):
            found.append("the hand takes another path")
        return found


def refuse_differences(record: Record, found: list[str]) -> None:
    if found:
        raise SimulationError(
            f"The stored actions of {record.episode.key}, {record.branch}, do not run as recorded "
            f"({'; '.join(found)}). Use the machine that stored them, and run `afterglare doctor`."
        )
