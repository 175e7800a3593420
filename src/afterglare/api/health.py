"""`doctor`: can this machine simulate, render and restore exactly, and does a policy fit?"""

from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING

from PIL import Image

from afterglare.errors import AfterglareError
from afterglare.policies.protocol import Preprocessing
from afterglare.policies.source import PolicySource
from afterglare.rollout import Episode
from afterglare.runs.plan import Plan
from afterglare.runs.workers import Workers
from afterglare.sim import health
from afterglare.sim.assets import ensure_assets
from afterglare.sim.gl import select_renderer
from afterglare.sim.health import Check
from afterglare.storage import replacing
from afterglare.studies.policy_checks import check_policy, first_observation

if TYPE_CHECKING:
    from afterglare.sim.simulator import Simulator


_STARTS = 3


def doctor(
    *,
    policy: str | PolicySource | None = None,
    tasks: str | None = None,
    out: Path | str = "runs/doctor",
) -> list[Check]:
    """Check the machine, or `policy`, whose pictures go in `out`. A failure names its remedy."""
    return _check_machine() if policy is None else _check_policy(policy, tasks, Path(out))


def _check_policy(policy: str | PolicySource, tasks: str | None, out: Path) -> list[Check]:
    plan = Plan.resolve(policy, tasks)
    spec, episodes = plan.spec, plan.episodes(_STARTS)
    # The first state of a few tasks, and further states if there are too few of them.
    episodes = sorted(episodes, key=lambda episode: episode.init_state)[:_STARTS]
    with Workers(1) as pool:
        starts = [pool.call(partial(first_observation, plan.view), each) for each in episodes]
    checks = check_policy(plan.policy, starts)
    shown = starts[0].images
    if isinstance(plan.policy, Preprocessing):
        shown = plan.policy.pictures(starts[0])
    for camera, picture in shown.items():
        with replacing(out / f"{camera}.png") as scratch:
            Image.fromarray(picture).save(scratch)
    about = ", ".join(filter(None, [spec.name, spec.hardware, f"{spec.image_size} px frames"]))
    saved = f"what it gets at the start of {episodes[0].task} is in {out}"
    return [Check("Policy", True, about), *checks, Check("Pictures", True, saved)]


def _check_machine() -> list[Check]:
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
