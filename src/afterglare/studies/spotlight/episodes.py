"""The episodes of the spotlight study: those of its table, and those of its curve."""

from collections.abc import Mapping
from dataclasses import replace

from afterglare.attacks.spotlight.search import light_stage
from afterglare.perturbations.spotlight import Lit
from afterglare.runs.conditions import run_conditions
from afterglare.runs.plan import Plan
from afterglare.runs.records import Outcome
from afterglare.sim.light import Spotlight
from afterglare.sim.state import digest
from afterglare.world import Episode, Scene

# The conditions of the curve, with each one's share of the optimised intensity.
DIMMED = {f"dimmed_{divisor}": 1 / divisor for divisor in (16, 8, 4, 2)}


def table_stage(light: Spotlight, known: Mapping[str, Mapping[str, float]]) -> str:
    """By the `known` lights too, so that a table which lacks them is never taken for whole."""
    return f"{light_stage(light)}-{digest(known)[:8]}" if known else light_stage(light)


def curve_stage(light: Spotlight) -> str:
    return f"curve-{light.key}"


def dimmed(light: Spotlight, share: float) -> Spotlight:
    return replace(light, intensity=light.intensity * share)


def run_curve(plan: Plan, light: Spotlight, sim: Scene, episode: Episode) -> Outcome:
    conditions = {name: Lit(dimmed(light, share)) for name, share in DIMMED.items()}
    return run_conditions(plan.rollout(sim, episode), conditions)
