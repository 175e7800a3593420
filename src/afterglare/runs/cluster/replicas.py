"""The copies of a shared model on a cluster."""

import pickle
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import ray

from afterglare.policies.protocol import PolicySpec
from afterglare.policies.servers.api_key import KEY_VARIABLE, api_key
from afterglare.policies.source import PolicySource
from afterglare.runs.cluster.actors import Replica, call
from afterglare.runs.cluster.link import Link, count, count_free, own_modules
from afterglare.runs.cluster.nodes import NodeLost
from afterglare.runs.cluster.parcels import Parcel, SentSource
from afterglare.runs.cluster.staff import Member, Staff, actor_of
from afterglare.runs.plan import Plan
from afterglare.runs.process import patience
from afterglare.sim.state import Observation

# Each query that waits for its batch holds a thread.
_MOST_QUERIES = 512


class Replicas:
    """One on each GPU; on each node, for a model that runs on CPUs; beside us, for a server.

    It is also a policy, which stands in for the driver's own copy where that would only be asked.
    """

    spec: PolicySpec

    def __init__(self, link: Link, source: PolicySource, on_gpus: bool) -> None:
        self.link, self._source, self._on_gpus = link, source, on_gpus
        self._probe: Observation | None = None
        self._episodes, self._lock = Counter[Member](), threading.Lock()
        place = link.here if source.is_server else "SPREAD"
        options = {"num_cpus": 0, "num_gpus": int(on_gpus), "max_concurrency": _MOST_QUERIES}
        hire = partial(actor_of, Replica, scheduling_strategy=place, **options)
        self.staff = Staff("replica of the model", link.depot, hire, self._settings, {})

    def start(self, plan: Plan, workers: int) -> None:
        """From now on it answers the workers of `plan`."""
        self._source, self._probe = plan.source, plan.probe
        self.staff.traits |= {"policy": plan.spec.fingerprint, "hardware": plan.spec.hardware}
        room = len(self.staff.members) + count_free("GPU") if self._on_gpus else workers
        self._greet_all()
        self.resize(workers)
        self.staff.start(min(room, len(self.staff.members)))

    def resize(self, workers: int) -> None:
        if self._on_gpus:
            # One batch of workers simulates while another is answered.
            needed, gpus = -(-workers // (2 * self._source.batch)), count("GPU")
            wanted = min(max(needed, gpus), 2 * gpus)
        else:
            wanted = 1 if self._source.is_server else sum(node["Alive"] for node in ray.nodes())
        self.staff.resize(max(min(wanted, workers), 1))

    @contextmanager
    def least_busy(self, source: PolicySource | None = None) -> Iterator[Any]:
        """Its actor, for one episode. A study may change the adapter between its stages."""
        with self._lock:
            if source and source != self._source:
                self._source = source
                self.staff.traits.pop("policy", None)
                self._greet_all()
            member = min(self.staff.wait(), key=self._episodes.__getitem__)
            self._episodes[member] += 1
        try:
            yield member.actor
        except NodeLost:
            self.staff.greet(member)
            raise
        finally:
            with self._lock:
                self._episodes[member] -= 1

    def act(self, observations: Sequence[Observation], seeds: Sequence[int]) -> np.ndarray:
        while True:  # A replica is restarted only so often, and with none left the wait raises.
            with suppress(NodeLost), self.least_busy() as actor:
                return call(actor, "act", observations, seeds)

    def _greet_all(self) -> None:
        for member in (each for each in self.staff.members if not each.refusal):
            self.staff.greet(member)

    def _settings(self, _: int) -> tuple[list[Parcel], tuple]:
        import torch

        source = self._source
        # A replica sees one GPU, whatever its number.
        sent = SentSource.of(replace(source, device=None) if self._on_gpus else source)
        # In a call, since Ray writes an actor's runtime_env to its logs.
        variables = {KEY_VARIABLE: api_key()} if source.is_server else {}
        settings = sent, torch.get_num_threads(), patience(), self._probe, variables
        return [*own_modules(), *sent.parcels], settings


def on_a_replica(source: PolicySource, address: str) -> PolicySource:
    """With a replica as its `loaded` policy, if there is a GPU and the model can be shared."""
    with ExitStack() as stack:
        stack.callback((link := Link(address)).close)
        if not count("GPU"):
            return source
        replicas = Replicas(link, source, on_gpus=True)
        stack.callback(replicas.staff.close)
        replicas.resize(1)
        with replicas.least_busy() as actor:
            replicas.spec = pickle.loads(call(actor, "spec"))
        if not replicas.spec.shared:
            return source
        stack.pop_all()  # The run's workers take it over.
    return replace(source, loaded=replicas)
