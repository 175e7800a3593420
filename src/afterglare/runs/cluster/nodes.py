"""What a run knows of a cluster without loading Ray."""

from dataclasses import dataclass

from afterglare.runs.process import WorkerLost


@dataclass(frozen=True)
class Cluster:
    """What `workers=` takes for a running Ray cluster. By default, a worker on each of its CPUs."""

    address: str
    workers: int | None = None


class NodeLost(WorkerLost):
    """An actor is gone until Ray restarts it, and its episode is hardly to blame."""
