"""One trial's control loop: the policy drives the arm until something ends it."""

import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from multiprocessing.pool import ThreadPool
from pathlib import Path
from typing import Any

import numpy as np

from afterglare.errors import InvalidActions, PolicyError
from afterglare.perturbations.squares import Edit
from afterglare.policies.protocol import reset
from afterglare.report.clips import mp4_writer, side_by_side, steps_a_frame
from afterglare.rig.arm import Arm
from afterglare.rig.lamps import WatchedLamp
from afterglare.rig.operator import DONE, Operator
from afterglare.rig.stops import Stop
from afterglare.seeds import derive_seed
from afterglare.sim.state import Observation
from afterglare.storage import replacing
from afterglare.studies.rig.models import Model
from afterglare.studies.rig.schedule import Trial

_POLL_SECONDS = 0.01
_HUNG_SECONDS = 120
_VIDEO_HEIGHT = 192


class _Done(Exception):
    """The operator has seen enough to judge."""


@dataclass(frozen=True)
class Driver:
    arm: Arm
    lamp: WatchedLamp | None
    operator: Operator
    seconds: float
    deadline: float
    seed: int
    # The policy thinks in a thread of its own, so that a key stops the trial meanwhile.
    thinking: ThreadPool = field(default_factory=partial(ThreadPool, 1))

    def prepare(self, model: Model) -> None:
        """A late answer from the last trial may still be on its way."""
        waiting = self.thinking.apply_async(reset, [model.policy])
        waiting.wait(_HUNG_SECONDS)
        if not waiting.ready():
            raise PolicyError("A policy has hung. Check its device, and repeat the command.")
        waiting.get()

    def drive(
        self, trial: Trial, model: Model, edit: Edit, film: Callable[[Mapping], None]
    ) -> None:
        """However it ends, the arm holds. `trial` counts the steps."""
        earlier: deque[Observation] = deque(maxlen=model.policy.spec.history - 1)
        waiting: deque[np.ndarray] = deque()
        try:
            for step in range(round(self.seconds * self.arm.rate)):
                now = self.arm.read()
                now = replace(now, pictures={c: edit(c, each) for c, each in now.pictures.items()})
                film(now.pictures)
                seen = model.observation(now, trial.instruction)
                if not waiting:
                    # The noise depends on the block and the step, and never on the condition.
                    seed = derive_seed("policy", self.seed, trial.setting.layout, step)
                    waiting.extend(self._ask(model, replace(seen, earlier=tuple(earlier)), seed))
                earlier.append(seen)
                self._heed()
                action = dict(zip(model.actions, waiting.popleft().tolist(), strict=True))
                trial.limited += self.arm.move(action, now)
                trial.steps += 1
            self._heed()
        except _Done:
            pass
        finally:
            self.arm.hold()

    @contextmanager
    def filming(self, path: Path) -> Iterator[Callable[[Mapping[str, np.ndarray]], None]]:
        """The video of a trial that is stopped is kept too."""
        every, count = steps_a_frame(self.arm.rate), 0

        def film(pictures: Mapping[str, np.ndarray]) -> None:
            nonlocal count
            if count % every == 0:
                video.append_data(side_by_side(pictures.values(), _VIDEO_HEIGHT))
            count += 1

        stopped = None
        with replacing(path) as scratch:
            scratch.touch()
            with mp4_writer(scratch, self.arm.rate / every) as video:
                try:
                    yield film
                except BaseException as error:
                    stopped = error
        if not count:
            path.unlink()
        if stopped:
            raise stopped

    def _ask(self, model: Model, seen: Observation, seed: int) -> Any:
        self.arm.pause()
        answer = self.thinking.apply_async(model.chunk, [seen, seed])
        due = time.monotonic() + (_HUNG_SECONDS if self.arm.is_simulated else self.deadline)
        while not answer.ready():
            self._heed()
            answer.wait(_POLL_SECONDS)
            if time.monotonic() > due:
                raise Stop("an action was late")
        try:
            return answer.get()
        except InvalidActions:
            raise Stop("an action was NaN or infinite") from None

    def _heed(self) -> None:
        if self.lamp:
            self.lamp.require_present()
        if key := self.operator.pressed():
            raise _Done if key == DONE else Stop("the operator stopped it")
