"""One copy of a model, in the driver, that answers every worker."""

import contextlib
import queue
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from multiprocessing.connection import Client, Connection, Listener, wait
from typing import Any

import numpy as np

from afterglare import clock
from afterglare.errors import InvalidActions, PolicyError, describe
from afterglare.policies.protocol import Policy, PolicySpec, query_batch
from afterglare.sim.state import Observation

PATIENCE_VARIABLE = "AFTERGLARE_PATIENCE"

_POLL_SECONDS = 0.05
# How long a command that is ending waits for the model's last answer.
_CLOSING_SECONDS = 5

_Request = tuple[Observation, int]
_Answers = Sequence[np.ndarray | PolicyError]

# In a worker, once it has started.
_driver: Connection | None = None


class SharedModel:
    """A batch that is not full costs as much as a full one, so it may wait briefly for more."""

    def __init__(self, policy: Policy, batch: int, patience: float) -> None:
        self._policy, self._batch, self._patience = policy, batch, patience
        self._questions = queue.SimpleQueue[list[_Request]]()
        self._answers = queue.SimpleQueue[_Answers]()
        self._is_stuck = False
        # A socket file in a folder that only this user may enter.
        self._listener = Listener(family="AF_UNIX", backlog=1024)
        self.address = self._listener.address
        self._workers: list[Connection] = []
        self._closed = threading.Event()
        self._threads = [
            threading.Thread(target=job, daemon=True) for job in (self._admit, self._serve)
        ]
        self._model = threading.Thread(target=self._think, daemon=True)
        for thread in (*self._threads, self._model):
            thread.start()

    def close(self) -> None:
        self._closed.set()
        Client(self.address).close()  # Wakes `_admit`.
        for thread in self._threads:
            thread.join()
        self._listener.close()
        self._questions.put([])
        self._model.join(0 if self._is_stuck else _CLOSING_SECONDS)

    def _admit(self) -> None:
        while not self._closed.is_set():
            self._workers.append(self._listener.accept())

    def _serve(self) -> None:
        waiting: dict[Connection, _Request] = {}
        # Those in an episode, whose next request will come soon.
        asking: set[Connection] = set()
        since, call_seconds = 0.0, 0.0
        while not self._closed.is_set():
            # Each missing request would gain a whole call, and each present one loses the wait.
            filled = len(waiting) / max(min(self._batch, len(asking)), 1)
            left = since + call_seconds * max(1 - filled, 0) - time.monotonic()
            timeout = min(max(left, 0), _POLL_SECONDS) if waiting else _POLL_SECONDS
            ready: Any = wait(list(self._workers), timeout)
            for worker in ready:
                since = since if waiting else time.monotonic()
                if request := self._receive(worker):
                    waiting[worker] = request
                    asking.add(worker)
                else:
                    waiting.pop(worker, None)
                    asking.discard(worker)
            if len(waiting) >= self._batch or (waiting and left <= 0 and not ready):
                began = time.monotonic()
                self._reply({each: waiting.pop(each) for each in list(waiting)[: self._batch]})
                call_seconds = (since := time.monotonic()) - began

    def _receive(self, worker: Connection) -> _Request | None:
        """None from a worker whose job has ended, or that is gone."""
        try:
            return worker.recv()
        except (EOFError, OSError):
            self._workers.remove(worker)
            return None

    def _reply(self, requests: dict[Connection, _Request]) -> None:
        for worker, answer in zip(requests, self._in_time(list(requests.values())), strict=False):
            with contextlib.suppress(OSError):
                worker.send(answer)

    def _in_time(self, requests: list[_Request]) -> _Answers:
        """A thread cannot be killed, so a model that hangs is given up for good."""
        if not self._is_stuck:
            self._questions.put(requests)
            # Counted and not read off a clock, so that a suspended laptop is not taken for a hang.
            for _ in range(round(self._patience / _POLL_SECONDS)):
                if self._closed.is_set():
                    return []
                with contextlib.suppress(queue.Empty):
                    return self._answers.get(timeout=_POLL_SECONDS)
            self._is_stuck = True
        error = PolicyError(
            f"The policy gave no answer for {self._patience:g} s. If it is that slow, set "
            f"{PATIENCE_VARIABLE} to more seconds."
        )
        return [error] * len(requests)

    def _think(self) -> None:
        while requests := self._questions.get():
            self._answers.put(self._answer(requests))

    def _answer(self, requests: list[_Request]) -> _Answers:
        padded = requests + requests[:1] * (self._batch - len(requests))
        observations, seeds = zip(*padded, strict=True)
        try:
            return list(query_batch(self._policy, observations, seeds))
        except (Exception, SystemExit) as error:
            if len(requests) == 1:
                kind = InvalidActions if isinstance(error, InvalidActions) else PolicyError
                return [kind(describe(error))]
            # One episode's error must not become its neighbours'.
            return [self._answer([request])[0] for request in requests]


def join_driver(address: str) -> None:
    global _driver
    _driver = Client(address)


def pause_asking() -> None:
    """After a job, so that no batch waits for this worker."""
    if _driver:
        _driver.send(None)


@dataclass(frozen=True)
class DriversPolicy:
    """What a worker holds in place of a shared model."""

    spec: PolicySpec

    def act(self, observations: Sequence[Observation], seeds: Sequence[int]) -> np.ndarray:
        if _driver is None:
            raise RuntimeError("A shared policy needs Workers that were given its plan.")
        chunks = []
        for request in zip(observations, seeds, strict=True):
            _driver.send(request)
            is_answered = False
            while not is_answered:
                with clock.spent(clock.POLICY):  # Waiting one's turn is no hang.
                    is_answered = _driver.poll(_POLL_SECONDS)
            chunks.append(_driver.recv())
            if isinstance(chunks[-1], PolicyError):
                raise chunks[-1]
        return np.stack(chunks)
