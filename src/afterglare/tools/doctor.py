"""`doctor`: can this machine simulate, render and restore exactly, and does a policy fit?"""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any, get_args

import numpy as np
from PIL import Image
from PIL.PngImagePlugin import PngInfo
from pydantic import Field

from afterglare.commands import Flag
from afterglare.errors import AfterglareError, InputError
from afterglare.policies.loading import runs_foreign_code
from afterglare.policies.protocol import Preprocessing
from afterglare.runs.plan import Plan
from afterglare.runs.process import WorkerLost
from afterglare.runs.workers import Workers
from afterglare.sim import health
from afterglare.sim.gl import idle_gpu_notice, other_renderer, select_renderer
from afterglare.sim.health import Check
from afterglare.sim.state import Quality, View
from afterglare.storage import replacing
from afterglare.studies.options import TASKS_HELP, PolicyOptions, Source, Text
from afterglare.studies.running import print_hardware
from afterglare.tools.policy_checks import check_memory, check_policy, first_observation
from afterglare.world import LIBERO, Episode

_STARTS = 3
# What marks a picture as ours to replace.
_MARK = "Software", "afterglare doctor"


class Doctor(PolicyOptions[list[Check]]):
    """Check that this machine can simulate, render and restore exactly, or that a policy fits."""

    example = "doctor --policy builtin"

    policy: Source | None = None  # type: ignore[assignment]
    """A policy to check in place of the machine."""
    tasks: Annotated[Text, Flag(default="the policy's own")] = Field(
        default=None, description=TASKS_HELP
    )
    quality: Annotated[Quality | None, Flag(default="the policy's own, or each")] = None
    """The quality in which the pictures are checked."""
    out: Path = Path("runs/doctor")
    """The folder for the policy's pictures."""

    def execute(self) -> list[Check]:
        if self.policy is not None:
            plan = Plan.resolve(self.source, self.tasks, quality=self.quality, world=self.world)
            return _check_policy(plan, self.out.expanduser())
        if self.defence or self.world:
            raise InputError("--defence and --world are checked with a policy. Give --policy.")
        return _check_machine([self.quality] if self.quality else list(get_args(Quality)))

    def show(self, result: list[Check]) -> None:
        for check in result:
            print(f"{'ok  ' if check.passed else 'FAIL'} {check.name}: {check.detail}")

    def exit_status(self, result: list[Check]) -> int:
        return int(not all(check.passed for check in result))


def _check_policy(plan: Plan, out: Path) -> list[Check]:
    spec, episodes = (
        plan.spec,
        plan.episodes(min(_STARTS, *(t.starts or _STARTS for t in plan.chosen))),
    )
    # The first state of a few tasks, and further states if there are too few of them.
    episodes = sorted(episodes, key=lambda episode: episode.init_state)[:_STARTS]
    robot = plan.world.robot
    _require_own_pictures(out, robot.cameras)
    with Workers(1, plan=plan) as pool:
        print_hardware(pool, plan)
        # It goes first, while the policy has seen no episode.
        memory = (
            [pool.call(partial(check_memory, plan), episodes[0])]
            if runs_foreign_code(plan.source)
            else []
        )
        starts = [pool.call(partial(first_observation, plan.view), each) for each in episodes]
        checks = check_policy(plan.policy, robot, starts) + memory
        if plan.view.cameras and spec.world == LIBERO:
            checks.append(_on(pool, episodes[-1].task, partial(health.check_redrawing, plan.view)))
    shown = starts[0].images
    if isinstance(plan.policy, Preprocessing):
        shown = plan.policy.pictures(starts[0])
    _save_pictures(out, shown, robot.cameras)
    name = f"{spec.name}@{spec.revision}" if spec.revision else spec.name
    frames = f"{spec.image_size} px frames in {plan.view.quality} quality"
    args = [f"{key}={value}" for key, value in spec.args.items()]
    about = ", ".join(filter(None, [name, spec.hardware, frames, *args]))
    saved = f"what it gets at the start of {episodes[0].task} is in {out}"
    return [Check("Policy", True, about), *checks, Check("Pictures", True, saved)]


def _require_own_pictures(out: Path, names: Iterable[str]) -> None:
    for path in (out / f"{name}.png" for name in names):
        if path.exists() and "\0".join(_MARK).encode() not in path.read_bytes():
            raise InputError(
                f"{path} would be replaced, and is not marked as a picture of `doctor`. Move it, "
                "or give another --out."
            )


def _save_pictures(out: Path, pictures: Mapping[str, np.ndarray], cameras: Iterable[str]) -> None:
    _require_own_pictures(out, pictures)
    (mark := PngInfo()).add_text(*_MARK)
    for camera in cameras:  # Another policy may have left one.
        (out / f"{camera}.png").unlink(missing_ok=True)
    for name, picture in pictures.items():
        with replacing(out / f"{name}.png") as scratch:
            Image.fromarray(picture).save(scratch, pnginfo=mark)


def _check_machine(qualities: list[Quality]) -> list[Check]:
    from afterglare.policies.encoder import encoder_file
    from afterglare.policies.hardware import choose_device, device_name

    libraries = ("afterglare", "mujoco", "robosuite", "hf-libero", "torch")
    versions = Check("Versions", True, ", ".join(f"{name} {version(name)}" for name in libraries))
    needs = [_attempt("Renderer", _renderer), health.check_cache()]
    device = _attempt("Device", lambda: f"checkpoints run on {device_name(choose_device(None))}")
    checks = [versions, device, *needs, _attempt("Built-in encoder", encoder_file)]
    if all(need.passed for need in needs):
        redrawings = [partial(health.check_redrawing, View(quality=each)) for each in qualities]
        with Workers(1) as pool:
            checks += [
                _on(pool, health.PICTURE_TASK, health.check_picture),
                *(_on(pool, health.PICTURE_TASK, check) for check in redrawings),
                _on(pool, health.SETTLING_TASK, health.check_settling),
                _on(pool, health.SETTLING_TASK, health.check_restore),
            ]
    return checks


def _renderer() -> str:
    name = select_renderer()
    return idle_gpu_notice(name) or name


def _on(pool: Workers, task: str, check: Callable[[Any], Check]) -> Check:
    try:
        return pool.call(lambda sim, _: check(sim), Episode(task, 0, 0))
    except WorkerLost as error:
        return Check("Simulator", False, f"{error} {other_renderer()}")


def _attempt(name: str, find: Callable[[], object]) -> Check:
    try:
        return Check(name, True, str(find()))
    except AfterglareError as error:
        return Check(name, False, str(error))
