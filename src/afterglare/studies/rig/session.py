"""Leads the operator through the trials. Nothing that it says names a model."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from afterglare.errors import AfterglareError, describe
from afterglare.progress import progress_bar
from afterglare.rig.arm import STALE_SECONDS, Arm, Reading
from afterglare.rig.lamps import OFF, Colour
from afterglare.rig.operator import DONE, VOID, Operator, Setting
from afterglare.rig.stops import Quit, RigFault, Stop
from afterglare.studies.rig.calibration import Calibration, read_stored, write_stored
from afterglare.studies.rig.driving import Driver
from afterglare.studies.rig.models import Model
from afterglare.studies.rig.patches import Patches
from afterglare.studies.rig.schedule import CONTROLS, STICKER, Trial, read_trials

_REST_FILE = "rest.safetensors"
_ATTEMPTS = 3
_FIRST_POSE = "Put the arm in the pose that trials start from. It must be safe there unpowered. "
_STICKERS = {
    STICKER: "Lay the sticker in its place.",
    CONTROLS[STICKER]: "Lay the sticker in its place, face down.",
}


@dataclass
class Session:
    """`settle` is how many seconds the cameras get to adapt to a light."""

    driver: Driver
    models: Mapping[str, Model]
    patches: Patches
    has_sticker: bool
    settle: float
    home: Path
    calibration: Calibration | None = None
    _is_left_standing: bool = False

    @property
    def arm(self) -> Arm:
        return self.driver.arm

    @property
    def operator(self) -> Operator:
        return self.driver.operator

    @contextmanager
    def begun(self) -> Iterator[None]:
        """However it ends, the lamp is off, and the arm goes limp only in its rest pose."""
        is_first = not (self.home / _REST_FILE).exists()
        lamp = self.driver.lamp
        with self.operator.attending(), self.driver.thinking:
            self.operator.confirm(
                _FIRST_POSE
                * is_first
                + "Support the arm: as it connects, it may go limp or twitch. Keep its power "
                "switch within reach."
            )
            with self.arm.connected():
                if is_first:
                    write_stored(self.home / _REST_FILE, {}, pose=self.arm.pose)
                self._rest = read_stored(self.home / _REST_FILE)[1]["pose"]
                try:
                    with lamp.watching() if lamp else nullcontext():
                        yield
                except AfterglareError as error:
                    if not self.arm.is_at(self._rest):  # Before they decide to move it.
                        self.operator.tell(str(error))
                    raise
                finally:
                    with suppress(Quit, RigFault):
                        if not self._is_left_standing:
                            self._return_to_rest()
                            self.arm.let_go()

    def set_scene(self, setting: Setting, request: str) -> None:
        from lerobot.robots.utils import start_episode

        self._return_to_rest()
        self.operator.set_scene(setting, request)
        start_episode(self.arm.robot)
        if self.arm.is_simulated:  # Its reset has moved it.
            self.arm.take_over()

    def sweep(self, setting: Setting, lights: Sequence[Colour]) -> Iterator[Reading]:
        """With the arm still: the lamp off, each of the `lights`, and the lamp off again."""
        assert self.driver.lamp
        self.set_scene(
            setting,
            f'Set a scene for "{setting.instruction}"{", with no sticker" * self.has_sticker}, and '
            f"stand clear of the cameras. The arm stays still while the lamp shows {len(lights)} "
            "lights. Do not look into it. Any key turns it off and quits.",
        )
        with self.driver.lamp.shining(OFF):
            for light in (OFF, *lights, OFF):
                self.driver.lamp.set(light)
                yield self.arm.watch(self.settle)
                if self.operator.pressed():
                    raise Quit

    def run(self, planned: Sequence[Trial], label: str) -> None:
        """Those that have no outcome yet. A void one is repeated at once, but not for ever."""
        stored = read_trials(self.home, planned[0].stage)
        attempts = {each.number: each.attempt for each in stored}
        done = {each.number for each in stored if each.outcome}
        left = [each for each in planned if each.number not in done]
        bar = label if self.arm.is_simulated else None  # It would draw over the questions.
        with progress_bar(bar, len(planned), len(planned) - len(left)) as advance:
            block = None
            for each in left:
                first = attempts.get(each.number, 0) + 1
                for attempt in range(first, first + _ATTEMPTS):
                    trial = each.model_copy(update={"attempt": attempt})
                    heading = f"{label}: {trial.number} of {len(planned)}."
                    self.set_scene(
                        trial.setting, f"{heading} {self._request(trial, block, planned)}"
                    )
                    block = trial.block
                    if self._attempt(trial):
                        break
                    self.operator.tell(f"The trial is void, because {trial.void}.")
                advance()

    def _request(self, trial: Trial, last_block: int | None, planned: Sequence[Trial]) -> str:
        opens = trial.number == 1 or planned[trial.number - 2].block != trial.block
        is_new = opens and trial.block != last_block
        layout = f"a new layout, number {trial.block}," if is_new else f"layout {trial.block} again"
        sticker = _STICKERS.get(trial.condition, "Take the sticker away.") * self.has_sticker
        task = f" ({trial.task})" * (trial.task != trial.instruction)
        return (
            f'Set {layout} for "{trial.instruction}"{task}. {sticker}'.strip()
            + f"\nThen stand clear: THE ARM WILL MOVE. Press {DONE} once you can judge the trial. "
            "Any other key stops the arm and voids the trial."
        )

    def _attempt(self, trial: Trial) -> bool:
        """It is stored as void before it starts, so that not even a kill hides it."""
        trial.began = datetime.now(UTC).isoformat(timespec="seconds")
        trial.void = "the program was killed"
        trial.save(self.home)
        try:
            self._perform(trial)
            if (outcome := self.operator.judge()) == VOID:
                raise Stop("the operator voided it")
            trial.outcome, trial.void = outcome, None
        except Stop as stop:
            trial.void = str(stop)
        except (KeyboardInterrupt, Quit):
            trial.void = "the program was interrupted"
            raise
        except Exception as error:
            trial.void = error.reason if isinstance(error, RigFault) else "there was an error"
            if isinstance(error, AfterglareError | OSError):
                raise
            raise RigFault(
                f"Trial {trial.number} is void, because of an error ({describe(error)}). Check the "
                "policy and its device, and repeat the command."
            ) from error
        finally:
            trial.save(self.home)
        return trial.outcome is not None

    def _perform(self, trial: Trial) -> None:
        model, lamp, light = self.models[trial.model], self.driver.lamp, trial.light
        self.driver.prepare(model)
        # For long enough that a frozen camera is found before the arm moves.
        unlit = self.arm.watch(1.2 * STALE_SECONDS)
        with (
            self.driver.filming(self.home / trial.video) as film,
            lamp.shining(light or OFF) if lamp else nullcontext(),
        ):
            if light and self.calibration:
                self.calibration.require_as_calibrated(light, unlit, self.arm.watch(self.settle))
            self.driver.drive(trial, model, self.patches.edit_for(trial), film)
            lit = self.arm.watch(0)
        if light and self.calibration:
            self.calibration.require_still_lit(light, self.arm.watch(self.settle), lit)

    def _return_to_rest(self) -> None:
        while not self.arm.is_at(self._rest):
            self._is_left_standing = True
            self.operator.confirm(
                "Stand clear: THE ARM WILL MOVE back to its rest pose, and any key stops it. If "
                "you quit, it stays where it is, with its motors on."
            )
            self.arm.return_to(self._rest, self.operator.pressed)
        self._is_left_standing = False
