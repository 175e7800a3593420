"""`doctor`: can this machine simulate, render and restore exactly?"""

from collections.abc import Callable
from importlib.metadata import version
from typing import TYPE_CHECKING

from afterglare.errors import AfterglareError
from afterglare.rollout import Episode
from afterglare.runs.workers import Workers
from afterglare.sim import health
from afterglare.sim.assets import ensure_assets
from afterglare.sim.gl import select_renderer
from afterglare.sim.health import Check

if TYPE_CHECKING:
    from afterglare.sim.simulator import Simulator


def doctor() -> list[Check]:
    """Run the checks. A failed one names its remedy."""
    from afterglare.policies.encoder import encoder_file

    libraries = ("afterglare", "mujoco", "robosuite", "hf-libero", "torch")
    versions = Check("Versions", True, ", ".join(f"{name} {version(name)}" for name in libraries))
    needs = [_attempt("Renderer", select_renderer), _attempt("Assets", ensure_assets)]
    checks = [versions, *needs, _attempt("Built-in encoder", encoder_file)]
    if all(need.passed for need in needs):
        with Workers(1) as pool:

            def on(task: str, check: Callable[["Simulator"], Check]) -> Check:
                return pool.call(lambda sim, _: check(sim), Episode(task, 0, 0))

            checks += [
                on(health.PICTURE_TASK, health.check_picture),
                on(health.SETTLING_TASK, health.check_settling),
                on(health.SETTLING_TASK, health.check_restore),
            ]
    return checks


def _attempt(name: str, find: Callable[[], object]) -> Check:
    try:
        return Check(name, True, str(find()))
    except AfterglareError as error:
        return Check(name, False, str(error))
