"""What a run knows of a cluster without loading Ray."""

from dataclasses import dataclass

from afterglare.runs.process import WorkerLost


@dataclass(frozen=True)
class Cluster:
    """What `workers=` takes for a running Ray cluster. By default, a worker on each of its CPUs."""

    address: str
    workers: int | None = None


class NodeLost(WorkerLost):
    """The worker is gone for good, and its episode is not to blame."""
