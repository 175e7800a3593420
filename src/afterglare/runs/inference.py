"""One copy of a model, in the driver, that answers every worker."""

import contextlib
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from multiprocessing.connection import Client, Connection, Listener, wait
from typing import Any

import numpy as np

from afterglare import clock
from afterglare.errors import PolicyError, describe
from afterglare.policies.protocol import Policy, PolicySpec, query_batch
from afterglare.sim.state import Observation

_POLL_SECONDS = 0.05

# In a worker, once it has started.
_driver: Connection | None = None


class SharedModel:
    """Takes the requests that are waiting, and never waits for more to fill a batch."""

    def __init__(self, policy: Policy, batch: int) -> None:
        self._policy, self._batch = policy, batch
        # A socket file in a folder that only this user may enter.
        self._listener = Listener(family="AF_UNIX", backlog=1024)
        self.address = self._listener.address
        self._workers: list[Connection] = []
        self._closed = threading.Event()
        self._threads = [
            threading.Thread(target=job, daemon=True) for job in (self._admit, self._serve)
        ]
        for thread in self._threads:
            thread.start()

    def close(self) -> None:
        self._closed.set()
        Client(self.address).close()  # Wakes `_admit`.
        for thread in self._threads:
            thread.join()
        self._listener.close()

    def _admit(self) -> None:
        while not self._closed.is_set():
            self._workers.append(self._listener.accept())

    def _serve(self) -> None:
        while not self._closed.is_set():
            requests = {}
            ready: Any = wait(list(self._workers), _POLL_SECONDS)
            for worker in ready:
                try:
                    requests[worker] = worker.recv()
                except (EOFError, OSError):
                    self._workers.remove(worker)
            waiting = list(requests)
            for start in range(0, len(waiting), self._batch):
                group = waiting[start : start + self._batch]
                answers = self._answer([requests[worker] for worker in group])
                for worker, answer in zip(group, answers, strict=False):
                    with contextlib.suppress(OSError):
                        worker.send(answer)

    def _answer(self, requests: list[tuple[Observation, int]]) -> Sequence[np.ndarray | str]:
        padded = requests + requests[:1] * (self._batch - len(requests))
        observations, seeds = zip(*padded, strict=True)
        try:
            return list(query_batch(self._policy, observations, seeds))
        except (Exception, SystemExit) as error:
            if len(requests) == 1:
                return [describe(error)]
            # One episode's error must not become its neighbours'.
            return [self._answer([request])[0] for request in requests]


def join_driver(address: str) -> None:
    global _driver
    _driver = Client(address)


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
            if isinstance(chunks[-1], str):
                raise PolicyError(chunks[-1])
        return np.stack(chunks)
