"""The public functions. Each command is a thin call to one of them."""

from afterglare.api.ablations import ablate
from afterglare.api.audits import audit, demo
from afterglare.api.demonstrations import collect
from afterglare.api.health import doctor
from afterglare.api.patches import optimise_patch
from afterglare.api.records import episodes, replay
from afterglare.api.recovery import recover
from afterglare.api.reports import compare, report, trials
from afterglare.api.spotlights import spotlight
from afterglare.api.studies import colour, evaluate, persist
from afterglare.api.training import train
from afterglare.policies.source import PolicySource
from afterglare.runs.workers import Cluster

__all__ = [
    "Cluster",
    "PolicySource",
    "ablate",
    "audit",
    "collect",
    "colour",
    "compare",
    "demo",
    "doctor",
    "episodes",
    "evaluate",
    "optimise_patch",
    "persist",
    "recover",
    "replay",
    "report",
    "spotlight",
    "train",
    "trials",
]
