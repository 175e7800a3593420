"""The public functions. Each command is a thin call to one of them."""

from afterglare.api.demonstrations import collect, train
from afterglare.api.health import doctor
from afterglare.api.patches import optimise_patch
from afterglare.api.studies import demo, evaluate, persist, report

__all__ = [
    "collect",
    "demo",
    "doctor",
    "evaluate",
    "optimise_patch",
    "persist",
    "report",
    "train",
]
