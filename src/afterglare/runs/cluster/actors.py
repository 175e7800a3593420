"""What runs on a cluster's nodes: the workers, and the replicas of a shared model.

Ray may restart an actor on any node. So an actor does no work until the driver has greeted it, and
has seen from its answer that it gives the same bits as the others.
"""

import hashlib
import os
import pickle
import platform
import threading
import uuid
from collections.abc import Sequence
from contextlib import suppress
from importlib.metadata import version
from multiprocessing.connection import Client, Connection, Listener
from pathlib import Path
from typing import Any

import numpy as np
import ray
from llvmlite.binding import get_host_cpu_name

import afterglare
from afterglare.errors import AfterglareError, PolicyError, describe
from afterglare.policies.loading import fingerprint, load_policy
from afterglare.policies.protocol import Policy, query_batch
from afterglare.policies.source import PolicySource
from afterglare.runs.cluster.nodes import NodeLost
from afterglare.runs.cluster.parcels import Parcel
from afterglare.runs.inference import SharedModel
from afterglare.runs.manifest import RESULT_LIBRARIES
from afterglare.runs.process import WorkerProcess, unpack
from afterglare.sim.state import Observation
from afterglare.storage import file_sha256
from afterglare.world import World

_CHUNK_BYTES = 32 << 20
_LOST = "A Ray node or one of its actors is lost."

Traits = dict[str, Any]


def software() -> Traits:
    package = Path(afterglare.__file__).parent
    own = [*sorted(package.rglob("*.py")), *sorted(package.rglob("*.safetensors"))]
    return {
        "Python": platform.python_version().rpartition(".")[0],
        "afterglare": hashlib.sha256("".join(map(file_sha256, own)).encode()).hexdigest()[:12],
        # Less its build: a node with no GPU may have torch's CPU one.
        **{name: version(name).partition("+")[0] for name in (*RESULT_LIBRARIES, "numpy", "numba")},
    }


def call(actor: Any, method: str, *arguments: object) -> Any:
    """An actor's answer, or its error as one line with no traceback."""
    try:
        return unpack_answer(ray.get(actor.answer.remote(method, *arguments)))
    except ray.exceptions.RayError:
        raise NodeLost(_LOST) from None


def unpack_answer(answer: tuple[Any, AfterglareError | None]) -> Any:
    result, error = answer
    if error:
        raise error
    return result


class Depot:
    """It stands beside the driver, and hands out its files."""

    def read(self, path: Path, offset: int) -> bytes:
        with path.open("rb") as file:
            file.seek(offset)
            return file.read(_CHUNK_BYTES)


class _Actor:
    def __init__(self) -> None:
        self._fetched = list[Parcel]()
        self._traits: Traits = {}
        self._greeting = threading.Lock()

    def answer(self, method: str, *arguments: object) -> tuple[Any, AfterglareError | None]:
        try:
            if not (self._traits or method == "greet"):
                raise NodeLost(_LOST)
            return getattr(self, method)(*arguments), None
        except AfterglareError as error:
            return None, error
        except Exception as error:
            return None, AfterglareError(f"On {platform.node()}: {describe(error)}")

    def greet(
        self, wanted: Traits, depot: Any, parcels: list[Parcel], settings: bytes
    ) -> tuple[str, Traits]:
        """Its node's name and its traits. Only the `wanted` software can read its `settings`."""
        with self._greeting:
            if not self._traits and (found := software()) != wanted:
                return platform.node(), found
            self._depot = depot
            self._fetch(parcels)
            self._traits = self._prepare(*pickle.loads(settings))
        return platform.node(), self._traits

    def _prepare(self, *settings: Any) -> Traits:
        raise NotImplementedError

    def _fetch(self, parcels: list[Parcel]) -> None:
        for parcel in (each for each in parcels if each not in self._fetched):
            parcel.fetch(lambda *at: ray.get(self._depot.read.remote(*at)))
            self._fetched.append(parcel)


class Worker(_Actor):
    """It hosts a worker process just as a driver does, so a death or a hang is handled alike."""

    def _prepare(
        self, world: World, number: int, scenes: int, patience: float, is_shared: bool, trial: bytes
    ) -> Traits:
        if self._traits:
            return self._traits
        traits = {"renderer": world.renderer(), "processor": get_host_cpu_name()}
        model, setup = None, world.worker_setup(number, not is_shared)
        if is_shared:
            model = (listener := Listener(family="AF_UNIX")).address
            threading.Thread(target=self._relay, args=(listener,), daemon=True).start()
        self._process = WorkerProcess(scenes, model, setup, patience)
        return traits | ({"policy": unpack(self._process.run_pickled(trial))} if trial else {})

    def run(self, request: bytes, parcels: list[Parcel], replica: Any) -> bytes:
        self._fetch(parcels)
        self._replica, self._has_lost_replica = replica, False
        reply = self._process.run_pickled(request)
        if self._has_lost_replica:
            raise NodeLost(_LOST)
        return reply

    def _relay(self, listener: Listener) -> None:
        """Between the worker process, whichever it is, and the replica of its episode."""
        while True:
            with listener.accept() as process, suppress(EOFError, OSError):
                while True:
                    self._relay_episode(process)

    def _relay_episode(self, process: Connection) -> None:
        asker, replica = uuid.uuid4().hex, None
        try:
            while request := process.recv():
                try:
                    answer = call(replica := self._replica, "ask", asker, request)
                except AfterglareError as error:
                    self._has_lost_replica, answer = True, PolicyError(str(error))
                process.send(answer)
        finally:
            if replica:
                replica.answer.remote("ask", asker, None)


class Replica(_Actor):
    """A model whose batches fill with the queries of workers on any nodes."""

    _policy: Policy | None = None
    _model: SharedModel | None = None
    _loaded: object = None

    def _prepare(
        self,
        source: PolicySource,
        threads: int,
        patience: float,
        probe: Observation | None,
        variables: dict[str, str],
    ) -> Traits:
        import torch

        torch.set_num_threads(threads)
        os.environ.update(variables)
        # A study may change the adapter between its stages.
        if self._loaded != (wanted := (source.adapter, source.defence, source.defence_args)):
            if self._model:
                self._model.close()
            self._policy = self._model = self._loaded = None  # Two copies may not fit.
            self._policy, self._loaded = load_policy(source), wanted
        assert self._policy is not None
        hardware = {"hardware": self._policy.spec.hardware}
        if probe is None:
            return hardware
        if self._model is None:
            self._found = fingerprint(source, self._policy, probe)[0]
            self._askers: dict[str, Connection] = {}
            self._model = SharedModel(self._policy, source.batch, patience)
        return hardware | {"policy": self._found}

    def spec(self) -> bytes:
        assert self._policy is not None
        return pickle.dumps(self._policy.spec)

    def act(self, observations: Sequence[Observation], seeds: Sequence[int]) -> np.ndarray:
        assert self._policy is not None
        return query_batch(self._policy, observations, seeds)

    def ask(self, asker: str, request: object) -> object:
        """A `request` of None ends the asker's episode, so that no batch waits for it."""
        assert self._model is not None
        if asker not in self._askers:
            self._askers[asker] = Client(self._model.address)
        if request is None:
            self._askers.pop(asker).close()
            return None
        self._askers[asker].send(request)
        return self._askers[asker].recv()
