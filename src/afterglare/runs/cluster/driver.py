"""A run's workers on a Ray cluster. Their number follows the work and the cluster's size."""

import io
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import cloudpickle

from afterglare.policies.loading import fingerprint, is_factory, worker_policy
from afterglare.policies.source import PolicySource
from afterglare.progress import console
from afterglare.runs.cluster.actors import Worker, call
from afterglare.runs.cluster.link import Link, count, count_free, own_modules
from afterglare.runs.cluster.nodes import Cluster, NodeLost
from afterglare.runs.cluster.parcels import Parcel, SentSource
from afterglare.runs.cluster.replicas import Replicas
from afterglare.runs.cluster.staff import Member, Staff, actor_of
from afterglare.runs.plan import Plan
from afterglare.runs.process import Request, patience, unpack
from afterglare.sim.state import Observation
from afterglare.world import World

# Ray would hide a node's GPUs from an actor that only draws with them.
_KEEP_GPUS_VISIBLE = {"env_vars": {"RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES": "1"}}


@dataclass(frozen=True)
class RemoteWorker:
    staff: Staff
    member: Member
    replicas: Replicas | None

    def run(self, request: Request) -> Any:
        pickled, sources, parcels = _pickled(request, self.replicas is None)
        # A job that only plays stored actions names no policy.
        source = next(reversed(sources), None)
        with self.replicas.least_busy(source) if self.replicas else nullcontext() as replica:
            try:
                return unpack(call(self.member.actor, "run", pickled, parcels, replica))
            except NodeLost:
                self.staff.greet(self.member)
                raise


@contextmanager
def join(
    cluster: Cluster, scenes: int, plan: Plan | None, world: World, threads: Executor
) -> Iterator[tuple[str, Callable[[int], list[RemoteWorker]]]]:
    """The nodes' renderer, and a function from the number of jobs to the workers that are ready."""
    lent = plan and plan.source.loaded
    replicas = lent if isinstance(lent, Replicas) else None
    with ExitStack() as stack:
        stack.callback((link := replicas.link if replicas else Link(cluster.address)).close)
        # Those that call the workers end first. Once Ray is shut down, a call would start it anew.
        stack.callback(threads.shutdown)
        if plan and plan.spec.shared:
            is_on_cpu = str(plan.spec.hardware).startswith("cpu") or plan.source.is_server
            replicas = replicas or Replicas(link, plan.source, count("GPU") > 0 and not is_on_cpu)
            stack.callback(replicas.staff.close)
        stack.callback((staff := _workers(link, scenes, plan, world)).close)

        def wanted(jobs: int) -> int:
            cpus = count("CPU")
            return cluster.workers or max(min(jobs, 2 * cpus), cpus, 1)

        def ready(jobs: int) -> list[RemoteWorker]:
            staff.resize(wanted(jobs))
            members = staff.wait()
            if replicas:
                replicas.resize(len(members))
                replicas.staff.wait()
            return [RemoteWorker(staff, each, replicas) for each in members]

        expected = min(wanted(0), count_free("CPU"))
        staff.resize(wanted(0))
        if plan and replicas:
            replicas.start(plan, expected)
        staff.start(expected)
        console.print(f"Ray has started {len(staff.ready())} of {len(staff.members)} workers.")
        yield staff.traits["renderer"], ready


def _workers(link: Link, scenes: int, plan: Plan | None, world: World) -> Staff:
    parcels, trial, traits = own_modules(), b"", {}
    if assets := world.assets():
        parcels.append(Parcel(assets.folder, dict(assets.hashes), assets.variable))
    if plan and not plan.spec.shared:
        parcels += SentSource.of(plan.source).parcels
        if is_factory(plan.source.name):
            # Only the module is sent, so whatever it loads may differ from node to node.
            job = partial(_fingerprint, plan.source, plan.probe)
            trial = _pickled(Request(job, plan.episodes(1)[0], world, plan.chosen[0]), True)[0]
            traits["policy"] = plan.spec.fingerprint
    settings = scenes, patience(), bool(plan and plan.spec.shared), trial
    hire = partial(actor_of, Worker, num_cpus=1, runtime_env=_KEEP_GPUS_VISIBLE)
    return Staff(
        "worker", link.depot, hire, lambda number: (parcels, (world, number, *settings)), traits
    )


def _pickled(request: Request, is_sent: bool) -> tuple[bytes, list[PolicySource], list[Parcel]]:
    """With the policies that it names. If they are sent, the node reads the names of its copies."""
    sources: list[PolicySource] = []
    parcels: list[Parcel] = []

    class Pickler(cloudpickle.Pickler):
        def reducer_override(self, value: object) -> Any:
            if isinstance(value, PolicySource):
                sources.append(value)
                if is_sent:
                    parcels.extend((sent := SentSource.of(value)).parcels)
                    return sent.__reduce__()
            return super().reducer_override(value)

    Pickler(buffer := io.BytesIO()).dump(request)
    return buffer.getvalue(), sources, parcels


def _fingerprint(source: PolicySource, probe: Observation, *_: object) -> str:
    return fingerprint(source, worker_policy(source), probe)[0]
