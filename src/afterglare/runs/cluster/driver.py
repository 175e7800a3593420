"""Joins a Ray cluster, refuses nodes that would give other results, and hands out its workers."""

import io
import logging
import socket
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import astuple, dataclass, replace
from functools import partial
from typing import Any

import cloudpickle
import ray
from ray._private.services import canonicalize_bootstrap_address
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from afterglare.errors import SetupError, describe
from afterglare.policies.loading import fingerprint, is_factory, worker_policy
from afterglare.policies.servers.api_key import KEY_VARIABLE, api_key
from afterglare.policies.source import PolicySource
from afterglare.progress import console
from afterglare.runs.cluster.actors import Node, Replica, call, software
from afterglare.runs.cluster.nodes import Cluster, NodeLost
from afterglare.runs.cluster.shipping import Courier
from afterglare.runs.plan import Plan
from afterglare.runs.process import Request, patience, unpack
from afterglare.sim.state import Observation
from afterglare.world import World

_CONNECT_SECONDS = 10
_START_SECONDS = 120
# Ray would hide a node's GPUs from an actor that only draws with them.
_KEEP_GPUS_VISIBLE = {"RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES": "1"}


class _Place:
    """An actor, on the node that it was started for."""

    def __init__(self, kind: type, node: Mapping[str, Any], **resources: Any) -> None:
        self.name = f"{node['NodeManagerHostname']} ({node['NodeID'][:8]})"
        there = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
        self.actor = ray.remote(kind).options(scheduling_strategy=there, **resources).remote()
        self.courier, self.lock = Courier(self.actor), threading.Lock()

    def software(self) -> dict[str, str]:
        if not ray.wait([self.actor.answer.remote("software")], timeout=_START_SECONDS)[0]:
            raise SetupError(
                f"Ray gave nothing on {self.name} within {_START_SECONDS} s. Free its CPUs and "
                "GPUs (`ray status` shows them), or lower --workers."
            )
        return call(self.actor, "software")


class _Replicas:
    """One on each GPU; on each node, for a model that runs on CPUs; beside us, for a server."""

    def __init__(self, plan: Plan | None, nodes: list[dict], most: int) -> None:
        self.places: list[_Place] = []
        self._loaded: PolicySource | None = None
        self._lock = threading.Lock()
        if plan is None or not plan.spec.shared:
            return
        self._plan = plan
        gpus = [node for node in nodes for _ in range(int(node["Resources"].get("GPU", 0)))]
        self._on_gpus = bool(gpus) and not str(plan.spec.hardware).startswith("cpu")
        if plan.source.is_server:
            here = ray.get_runtime_context().get_node_id()
            nodes, self._on_gpus = [node for node in nodes if node["NodeID"] == here], False
        self.places = [
            _Place(Replica, node, num_cpus=0, num_gpus=int(self._on_gpus))
            for node in (gpus if self._on_gpus else nodes)[:most]
        ]

    def route(self, worker: int) -> list[Any]:
        first = worker % (len(self.places) or 1)
        return [place.actor for place in self.places[first:] + self.places[:first]]

    def serve(self, source: PolicySource) -> None:
        """A study may change the adapter between its stages."""
        with self._lock:
            if source != self._loaded:
                _each(self.places, partial(self._load, source))
            self._loaded = source

    def _load(self, source: PolicySource, place: _Place) -> None:
        import torch

        plan, is_first = self._plan, self._loaded is None
        try:
            if source.is_server:
                # In a call, since Ray writes an actor's runtime_env to its logs.
                call(place.actor, "settle", {KEY_VARIABLE: api_key()}, None)
            own = place.courier.copy_of(source)
            # A replica sees one GPU, whatever its number.
            own = replace(own, device=None) if self._on_gpus else own
            found = call(place.actor, "load", own, torch.get_num_threads(), plan.probe)
        except ray.exceptions.RayActorError:
            if is_first:
                raise
            return  # The workers go to the next replica.
        if is_first:
            ours = {"policy": plan.spec.fingerprint, "hardware": plan.spec.hardware}
            _require_same(place.name, dict(zip(ours, found, strict=True)), "this process", ours)


@dataclass(frozen=True, eq=False)
class _RemoteWorker:
    place: _Place
    index: int
    replicas: _Replicas

    def run(self, request: Request) -> Any:
        try:
            buffer = io.BytesIO()
            _Pickler(buffer, self._copy_of).dump(request)
            return unpack(call(self.place.actor, "run", self.index, buffer.getvalue()))
        except ray.exceptions.RayError:
            raise NodeLost(f"The Ray node {self.place.name} is lost.") from None

    def _copy_of(self, source: PolicySource) -> PolicySource:
        if self.replicas.places:
            self.replicas.serve(source)
            return source
        with self.place.lock:
            return self.place.courier.copy_of(source)


class _Pickler(cloudpickle.Pickler):
    """Wherever a job names a policy, the node reads the name of its own copy."""

    def __init__(self, file: io.BytesIO, copy_of: Callable[[PolicySource], PolicySource]) -> None:
        super().__init__(file)
        self._copy_of = copy_of

    def reducer_override(self, value: object) -> Any:
        if isinstance(value, PolicySource):
            return PolicySource, astuple(replace(self._copy_of(value), loaded=None))
        return super().reducer_override(value)


@contextmanager
def join(
    cluster: Cluster, scenes: int, plan: Plan | None, world: World
) -> Iterator[tuple[str, list[_RemoteWorker]]]:
    """The nodes' renderer, and their workers."""
    with ExitStack() as stack:
        if not ray.is_initialized():
            _connect(cluster.address)
            stack.callback(ray.shutdown)
        nodes = sorted((node for node in ray.nodes() if node["Alive"]), key=lambda n: n["NodeID"])
        counts = _spread([int(node["Resources"].get("CPU", 0)) for node in nodes], cluster.workers)
        environment = {"env_vars": _KEEP_GPUS_VISIBLE}
        hosts = {
            _Place(Node, node, num_cpus=n, max_concurrency=n + 1, runtime_env=environment): n
            for node, n in zip(nodes, counts, strict=True)
            if n
        }
        replicas = _Replicas(plan, nodes, sum(counts))
        for place in (*hosts, *replicas.places):
            stack.callback(ray.kill, place.actor)
        try:
            renderer = _check(list(hosts), replicas.places, world)
            workers = _start(hosts, replicas, scenes, plan, world)
        except ray.exceptions.RayError as error:
            raise SetupError(
                f"A Ray node could not start its workers ({describe(error)[-300:]}). Install this "
                "afterglare on every node, and start Ray from that environment."
            ) from None
        spread = f"{len(hosts)} nodes" if len(hosts) > 1 else "one node"
        console.print(f"Ray: {len(workers)} workers on {spread}.")
        yield renderer, workers


def _connect(address: str) -> None:
    remedy = (
        "Give `auto` or the head's HOST:PORT, on a machine where `ray start` has run, "
        "with the cluster's token."
    )
    # Ray would start a cluster of its own for the first, and proxy every picture for the second.
    if address == "local" or "://" in address or "@" in address:
        raise SetupError(
            f"--ray cannot be `local` or an address with a scheme or a password. {remedy}"
        )
    try:
        # Ray would keep trying a dead one for many minutes, and `auto` can name a dead one.
        host, _, port = str(canonicalize_bootstrap_address(address)).rpartition(":")
        socket.create_connection((host.strip("[]"), int(port)), _CONNECT_SECONDS).close()
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except (OSError, ValueError, OverflowError, RuntimeError, ray.exceptions.RayError) as error:
        reason = describe(error).partition(". ")[0]
        raise SetupError(f"No Ray cluster answers at {address} ({reason}). {remedy}") from None


def _spread(cpus: list[int], wanted: int | None) -> list[int]:
    """Workers for each node, as evenly as their CPUs allow."""
    slots = sorted((rank, node) for node, count in enumerate(cpus) for rank in range(count))
    if len(slots) < (wanted or 1):
        raise SetupError(
            f"The Ray cluster has {len(slots)} CPUs, and each worker needs one. "
            "Lower --workers, or add a node."
        )
    chosen = [node for _, node in slots[:wanted]]
    return [chosen.count(node) for node in range(len(cpus))]


def _check(hosts: list[_Place], replicas: list[_Place], world: World) -> str:
    """A pair's two episodes may run on any two nodes, so all must give the same bits."""
    ours = software()
    for place in (*hosts, *replicas):
        _require_same(place.name, place.software(), "this process", ours)
        place.courier.bring_modules()
    found = _each(hosts, lambda place: call(place.actor, "hardware", world))
    for place, hardware in zip(hosts, found, strict=True):
        _require_same(place.name, hardware, hosts[0].name, found[0])
    return found[0]["renderer"]


def _start(
    hosts: dict[_Place, int], replicas: _Replicas, scenes: int, plan: Plan | None, world: World
) -> list[_RemoteWorker]:
    workers = [_RemoteWorker(place, at, replicas) for place, n in hosts.items() for at in range(n)]
    if plan:
        replicas.serve(plan.source)

    def start(place: _Place) -> None:
        place.courier.bring_assets(world)
        routes = [replicas.route(at) for at, each in enumerate(workers) if each.place is place]
        # The spec's resize is of no use to a relay.
        model = plan and (replace(plan.spec, early_resize=None), plan.source.batch)
        call(place.actor, "start", world, routes, scenes, patience(), model)
        if plan and not plan.spec.shared and is_factory(plan.source.name):
            # Only the module is sent, so whatever it loads may differ from node to node.
            job = partial(_fingerprint, plan.source, plan.probe)
            request = Request(job, plan.episodes(1)[0], world, plan.chosen[0])
            found = _RemoteWorker(place, 0, replicas).run(request)
            ours = {"policy": plan.spec.fingerprint}
            _require_same(place.name, {"policy": found}, "this process", ours)

    _each(list(hosts), start)
    return workers


def _fingerprint(source: PolicySource, probe: Observation, *_: object) -> str:
    return fingerprint(source, worker_policy(source), probe)[0]


def _require_same(name: str, found: Mapping, other: str, wanted: Mapping) -> None:
    if changes := [f"{k} is {found[k]}, not {v}" for k, v in wanted.items() if found[k] != v]:
        raise SetupError(
            f"The Ray node {name} differs from {other} ({'; '.join(changes)}), so its results "
            "would too. Make them alike, or start that node with --num-cpus 0 or not at all."
        )


def _each(places: list[_Place], work: Callable[[_Place], Any]) -> list[Any]:
    with ThreadPoolExecutor(len(places) or 1) as threads:
        return list(threads.map(work, places))
