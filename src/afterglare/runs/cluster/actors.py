"""What runs on a cluster's nodes: their workers, and the replicas of a shared model."""

import hashlib
import os
import platform
import sys
from collections import deque
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import ray
from llvmlite.binding import get_host_cpu_name

import afterglare
from afterglare.errors import AfterglareError, PolicyError, describe
from afterglare.policies.loading import fingerprint, load_policy
from afterglare.policies.protocol import PolicySpec, query_batch
from afterglare.policies.source import PolicySource
from afterglare.runs.inference import SharedModel
from afterglare.runs.manifest import RESULT_LIBRARIES
from afterglare.runs.process import WorkerProcess
from afterglare.sim.assets import Hashes, wrong_files
from afterglare.sim.state import Observation
from afterglare.storage import cache_dir, file_sha256
from afterglare.world import World


def software() -> dict[str, str]:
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
    result, error = ray.get(actor.answer.remote(method, *arguments))
    if error:
        raise error
    return result


class _Actor:
    def answer(self, method: str, *arguments: object) -> tuple[Any, AfterglareError | None]:
        try:
            return getattr(self, method)(*arguments), None
        except AfterglareError as error:
            return None, error
        except Exception as error:
            return None, AfterglareError(f"On {platform.node()}: {describe(error)}")

    def software(self) -> dict[str, str]:
        return software()

    def find(self, original: str, key: str, files: Hashes) -> tuple[str, list[str]]:
        """Where `files` are or will be on this node, and those that have to be sent."""
        if not wrong_files(Path(original), files):
            return original, []
        folder = cache_dir() / "cluster" / key
        return str(folder), list(wrong_files(folder, files))

    def receive(self, path: str, scratch: str, content: bytes, is_last: bool) -> None:
        target = Path(path)
        target.parent.mkdir(parents=True, exist_ok=True)
        with target.with_name(scratch).open("ab") as file:
            file.write(content)
        if is_last:
            target.with_name(scratch).replace(target)

    def settle(self, variables: dict[str, str], modules: str | None) -> None:
        os.environ.update(variables)
        if modules:
            sys.path.insert(0, modules)


class Node(_Actor):
    """Hosts worker processes just as a driver does, so they die and hang in the same ways."""

    def hardware(self, world: World) -> dict[str, str]:
        return {"renderer": world.renderer(), "processor": get_host_cpu_name()}

    def start(
        self,
        world: World,
        routes: list[list[Any]],
        scenes: int,
        patience: float,
        plan: tuple[PolicySpec, int],
    ) -> None:
        """A worker for each route: the replicas that it asks, in order, or none."""
        relays = {tuple(route): "" for route in routes if route}
        for route in relays:
            relays[route] = SharedModel(_Relay(plan[0], route), plan[1], patience).address
        self._workers = [
            WorkerProcess(
                scenes, relays.get(tuple(route)), world.worker_setup(index, not route), patience
            )
            for index, route in enumerate(routes)
        ]

    def run(self, worker: int, request: bytes) -> bytes:
        return self._workers[worker].run_pickled(request)


class Replica(_Actor):
    def load(
        self, source: PolicySource, threads: int, probe: Observation
    ) -> tuple[str, str | None]:
        """Its fingerprint and its hardware."""
        import torch

        torch.set_num_threads(threads)
        self._policy = None  # Two copies may not fit.
        self._policy = policy = load_policy(source)
        return fingerprint(source, policy, probe)[0], policy.spec.hardware

    def act(self, observations: Sequence[Observation], seeds: Sequence[int]) -> np.ndarray:
        assert self._policy is not None
        return query_batch(self._policy, observations, seeds)


class _Relay:
    """A policy that asks the first of `replicas` that is still alive."""

    def __init__(self, spec: PolicySpec, replicas: Sequence[Any]) -> None:
        self.spec, self._replicas = spec, deque(replicas)

    def act(self, observations: Sequence[Observation], seeds: Sequence[int]) -> np.ndarray:
        while self._replicas:
            try:
                return call(self._replicas[0], "act", observations, seeds)
            except ray.exceptions.RayActorError:
                self._replicas.popleft()
        raise PolicyError(
            "Every replica of the model is lost. Check the cluster with `ray status`."
        )
