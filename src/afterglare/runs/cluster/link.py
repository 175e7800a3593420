"""The connection to a Ray cluster, and what every actor gets through it."""

import logging
import os
import socket
from pathlib import Path

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from afterglare.errors import SetupError, describe
from afterglare.plugins import loose_modules
from afterglare.runs.cluster.actors import Depot
from afterglare.runs.cluster.parcels import IMPORTED, Parcel
from afterglare.runs.cluster.staff import actor_of

_CONNECT_SECONDS = 10
_REMEDY = (
    "Give `auto` or the head's HOST:PORT, on a machine where `ray start` has run, "
    "with the cluster's token."
)


class Link:
    def __init__(self, address: str) -> None:
        self._is_ours = not ray.is_initialized()
        if self._is_ours:
            _connect(address)
        node = ray.get_runtime_context().get_node_id()
        self.here = NodeAffinitySchedulingStrategy(node, soft=False)
        self.depot = actor_of(Depot, num_cpus=0, scheduling_strategy=self.here)

    def close(self) -> None:
        ray.kill(self.depot)
        if self._is_ours:
            ray.shutdown()


def own_modules() -> list[Parcel]:
    modules = sorted(filter(Path.exists, loose_modules))
    return [Parcel.of(each.parent, [each.name], IMPORTED) for each in modules]


def count(resource: str) -> int:
    return int(ray.cluster_resources().get(resource, 0))


def count_free(resource: str) -> int:
    return int(ray.available_resources().get(resource, 0))


def _connect(address: str) -> None:
    # Ray would start a cluster of its own for the first, and proxy every picture for the second.
    if address == "local" or "://" in address or "@" in address:
        raise SetupError(
            f"--ray cannot be `local` or an address with a scheme or a password. {_REMEDY}"
        )
    # Ray would keep trying a dead one for many minutes. With this, it gives up within one.
    os.environ.setdefault("RAY_gcs_server_port_wait_time_s", "1")
    try:
        if address != "auto":
            host, _, port = address.rpartition(":")
            socket.create_connection((host.strip("[]"), int(port)), _CONNECT_SECONDS).close()
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except (OSError, ValueError, OverflowError, RuntimeError, ray.exceptions.RayError) as error:
        reason = describe(error).partition(". ")[0]
        raise SetupError(f"No Ray cluster answers at {address} ({reason}). {_REMEDY}") from None
