"""The public functions. Each command is a thin call to one of them."""

from afterglare.api.demonstrations import collect
from afterglare.api.health import doctor
from afterglare.api.patches import optimise_patch
from afterglare.api.recovery import recover
from afterglare.api.reports import compare, report, trials
from afterglare.api.spotlights import spotlight
from afterglare.api.studies import colour, evaluate, persist
from afterglare.api.tours import ablate, demo
from afterglare.api.training import train
from afterglare.policies.source import PolicySource
from afterglare.runs.workers import Cluster

__all__ = [
    "Cluster",
    "PolicySource",
    "ablate",
    "collect",
    "colour",
    "compare",
    "demo",
    "doctor",
    "evaluate",
    "optimise_patch",
    "persist",
    "recover",
    "report",
    "spotlight",
    "train",
    "trials",
]
