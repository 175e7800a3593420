"""The lines of episodes.jsonl, and what a worker hands back for one episode."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Literal, Self, get_args

import numpy as np
from pydantic import BaseModel

from afterglare.errors import AfterglareError, InputError, RendererError, describe
from afterglare.perturbations.base import Cue
from afterglare.rollout import Grasp, Trajectory
from afterglare.sim.state import digest
from afterglare.storage import without_home
from afterglare.world import Episode

Failure = Literal[
    "never grasped", "let go", "still holding", "object lost", "wrong colour", "invalid action"
]
Ending = Literal["success", Failure, "error"]
FAILURE_ENDINGS = get_args(Failure)
CLEAN, ADVERSARIAL, RANDOM = "clean", "adversarial", "random"


def branch_name(condition: str, duration: int | None) -> str:
    return condition if duration is None else f"{condition}+{duration}"


class Script(BaseModel):
    """How a branch came about. It leaves the branch `parent` at the record's `first_step`.

    parent_stage: that of the parent, if it is not the record's own.
    cues, defence: what perturbs it and what defends the policy from there on.
    arm_of: the branch whose arm it takes at the fork.
    """

    parent: str | None = None
    parent_stage: str | None = None
    cues: list[Cue] = []
    defence: str | None = None
    arm_of: str | None = None


class Details(BaseModel):
    """Some of a record's `details`. A study declares those that it writes and reads."""

    @classmethod
    def of(cls, record: "Record") -> Self:
        return cls.model_validate(record.details)

    def add_to(self, record: "Record") -> None:
        record.details |= self.model_dump(exclude_unset=True)


class Effect(Details):
    """Whether the attack changed any observation or action."""

    perturbed: bool | None = None


class ErrorDetails(Details):
    """The `branch` that erred, and the success of those that had `ended`."""

    branch: str | None = None
    ended: dict[str, bool | None] = {}


class Record(BaseModel):
    """One branch of one episode. docs/run-format.md explains each field."""

    task: str
    init_state: int
    seed: int
    layouts: str
    stage: str = ""
    condition: str
    duration: int | None = None
    success: bool | None
    steps: int
    ending: Ending
    error: str | None = None
    parent: str | None = None
    first_step: int = 0
    start_hash: str | None = None
    contact_steps: int = 0
    object_lost: bool = False
    first_grasp: Grasp | None = None
    has_decoy: bool = False
    script: Script = Script()
    details: dict[str, Any] = {}
    branches: int = 1

    @property
    def episode(self) -> Episode:
        return Episode(self.task, self.init_state, self.seed, self.layouts, self.stage)

    @property
    def branch(self) -> str:
        return branch_name(self.condition, self.duration)


class BranchError(AfterglareError):
    details: ErrorDetails


@dataclass
class Outcome:
    """All branches of one episode. They are stored together or not at all."""

    episode: Episode
    records: list[Record] = field(default_factory=list)
    arrays: dict[str, np.ndarray] = field(default_factory=dict)

    @contextmanager
    def running(self, branch: str) -> Iterator[None]:
        """An error in the block is put down to `branch`."""
        try:
            yield
        except RendererError:
            raise
        except (Exception, SystemExit) as cause:
            error = BranchError(f"In the {branch} branch: {describe(cause)}")
            ended = {record.branch: record.success for record in self.records}
            error.details = ErrorDetails(branch=branch, ended=ended)
            raise error from cause

    def add(
        self,
        condition: str,
        trajectory: Trajectory,
        details: dict[str, Any] | None = None,
        duration: int | None = None,
        **script: Any,
    ) -> Record:
        """Record a branch. `script` holds the fields of `Script` that `trajectory` does not."""
        tally, parent = trajectory.end.tally, script.get("parent")
        if trajectory.first_step and parent is None:
            raise InputError(f"The branch {condition} is a fork. Give `Outcome.add` its `parent`.")
        record = Record(
            **vars(self.episode),
            condition=condition,
            duration=duration,
            success=trajectory.success,
            steps=trajectory.steps,
            ending=_ending(trajectory),
            parent=parent if duration is None else condition,
            first_step=trajectory.first_step,
            start_hash=start_hash(trajectory),
            contact_steps=tally.contact_steps,
            object_lost=tally.object_lost,
            first_grasp=tally.first_grasp,
            has_decoy=tally.has_decoy,
            script=Script.model_validate(
                {"cues": trajectory.cues, "defence": trajectory.defence} | script
            ),
            details=details or {},
        )
        if trajectory.perturbed is not None:
            Effect(perturbed=trajectory.perturbed).add_to(record)
        self.records.append(record)
        self.arrays[f"{record.branch}/actions"] = trajectory.actions
        self.arrays[f"{record.branch}/hand_path"] = trajectory.hand_path.astype(np.float32)
        if len(trajectory.deviations):
            self.arrays[f"{record.branch}/deviations"] = trajectory.deviations
        return record

    def record(self, branch: str) -> Record:
        return next(record for record in self.records if record.branch == branch)

    def pack(self) -> tuple[list[Record], bytes]:
        """The records, each knowing how many there are, and the arrays as an .npz file."""
        buffer = io.BytesIO()
        np.savez_compressed(buffer, allow_pickle=False, **self.arrays)
        count = {"branches": len(self.records)}
        return [record.model_copy(update=count) for record in self.records], buffer.getvalue()


def error_record(episode: Episode, error: AfterglareError) -> Record:
    """An episode that errored has no outcome: `success` is null, never false."""
    return Record(
        **vars(episode),
        condition="error",
        success=None,
        steps=0,
        ending="error",
        error=without_home(describe(error)),
        details=error.details.model_dump() if isinstance(error, BranchError) else {},
    )


def start_hash(trajectory: Trajectory) -> str:
    return digest(trajectory.origin.snapshot)


def _ending(trajectory: Trajectory) -> Ending:
    tally = trajectory.end.tally
    if trajectory.success:
        return "success"
    if trajectory.ends_invalid:
        return "invalid action"
    if tally.first_grasp == "decoy":
        return "wrong colour"
    if tally.object_lost:
        return "object lost"
    if tally.holding:
        return "still holding"
    return "let go" if tally.has_grasped else "never grasped"
