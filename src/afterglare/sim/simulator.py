"""One LIBERO task that steps as stock does, draws only when asked, and forks exactly."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import numpy as np

from afterglare import clock
from afterglare.errors import InputError, SimulationError
from afterglare.sim.expert_draws import DEMONSTRATION, SPREAD_METRES, Draws, draws
from afterglare.sim.layers import Layers, Sheet
from afterglare.sim.light import Spotlight
from afterglare.sim.robot import ACTION_SIZE
from afterglare.sim.state import Goal, Layout, Observation, Quality, Reading, Snapshot, View
from afterglare.sim.stock import build_environment, import_libero
from afterglare.sim.tasks import LiberoTask
from afterglare.world import BENCHMARK, Contacts, Episode, Scene

# MuJoCo, numba and robosuite read their settings as they are first imported.
import_libero()

import mujoco  # noqa: E402
from robosuite.utils.transform_utils import quat2axisangle  # noqa: E402

from afterglare.sim.cameras import Cameras  # noqa: E402
from afterglare.sim.controller import SUBSTEPS, ArmState, Controller  # noqa: E402
from afterglare.sim.layouts import Layouts  # noqa: E402
from afterglare.sim.truth import GroundTruth  # noqa: E402

# The default handler writes MUJOCO_LOG.TXT into the working folder.
mujoco.set_mju_user_warning(logging.getLogger("afterglare.mujoco").debug)

SETTLING_STEPS = 10
IDLE_ACTION = np.array([0.0, 0, 0, 0, 0, 0, -1])

# `reset` and `set_init_state` each advance robosuite's sensor clock by one substep.
_SENSOR_SUBSTEP = 23
_PHYSICS = mujoco.mjtState.mjSTATE_INTEGRATION.value & ~mujoco.mjtState.mjSTATE_WARMSTART.value


class Simulator(Scene):
    """`reset` or `restore` it first. `step_count` counts control steps since the scene settled."""

    task: LiberoTask

    def __init__(self, task: LiberoTask) -> None:
        super().__init__(task)
        self._env = env = build_environment(task)
        self._model, self._data = env.sim.model._model, env.sim.data._data
        self._model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_SENSOR
        robot = env.robots[0]
        self._hand_site = robot.eef_site_id
        self._hand_body = self._model.body(robot.robot_model.eef_name).id
        self._finger_joints = robot._ref_gripper_joint_pos_indexes
        self._controller = Controller(robot, self._model, self._data)
        self._first_site_colours = self._model.site_rgba.copy()
        self._cameras: dict[Quality, Cameras] = {}
        self._last_seen: tuple[Reading, object, Observation] | None = None
        self.layouts = Layouts(task, env)
        self.truth = GroundTruth(env)
        self.task_goal = Goal(
            task.instruction,
            tuple(map(tuple, env.parsed_problem["goal_state"])),
            tuple(env.obj_of_interest),
        )

    def begin(self, episode: Episode) -> None:
        if episode.layouts == BENCHMARK:
            self.reset(self.layouts.benchmark(episode.init_state))
        elif episode.layouts == DEMONSTRATION:
            layout = self.layouts.sampled(episode.layout_stream(), SPREAD_METRES)
            self.reset(layout, self.demonstration(episode).goal)
        else:
            self.reset(self.layouts.sampled(episode.layout_stream()))

    def demonstration(self, episode: Episode) -> Draws:
        return draws(episode, self.task, self.task_goal, self.truth.object_names)

    def reset(self, layout: Layout, goal: Goal | None = None) -> None:
        """Start an episode from `layout` and let it settle. Nothing of the last one remains."""
        mujoco.mj_resetData(self._model, self._data)
        self.layouts.set_fixture_poses(layout.fixture_poses)
        self._model.site_rgba[:] = self._first_site_colours
        self._data.qpos[:], self._data.qvel[:] = layout.qpos, layout.qvel
        self._controller.reset()
        self._set_goal(goal or self.task_goal)
        # Stock's first substep still believes the arm is at home, which shifts it for good.
        self._advance(IDLE_ACTION, believed=self._controller.home)
        for _ in range(SETTLING_STEPS - 1):
            self._advance(IDLE_ACTION)
        self.step_count = 0

    def step(self, action: np.ndarray) -> bool:
        """Run one control step, and say whether the goal is now met.

        action: hand translation (3) and rotation (3) in [-1, 1], gripper (-1 open, +1 closed).
        """
        action = np.asarray(action, dtype=float)
        if action.shape != (ACTION_SIZE,) or not np.isfinite(action).all():
            raise InputError(f"An action must be {ACTION_SIZE} finite numbers, not {action}.")
        self._advance(action)
        self.step_count += 1
        return bool(self._env._check_success())

    def observe(
        self, view: View, light: Spotlight | None = None, sheet: Sheet | None = None
    ) -> Observation:
        """The sensors' last reading. Looking twice draws once, so the arrays are read-only.

        A `light` or a `sheet` is there for this one look, and touches no physics or later picture.
        """
        reading, look = self._reading, (view, light, sheet)
        if self._last_seen and self._last_seen[0] is reading and self._last_seen[1] == look:
            return self._last_seen[2]
        images = self._draw(view, light, sheet) if view.cameras else {}
        observation = Observation(images, reading.proprio, self.goal.instruction)
        for array in (*observation.images.values(), observation.proprio):
            array.flags.writeable = False
        self._last_seen = (reading, look, observation)
        return observation

    @clock.spent(clock.PICTURES)
    def layers(
        self, view: View, lamps: Sequence[Spotlight], *, sheets: bool = True
    ) -> dict[str, Layers]:
        """Leaving out the `sheets` saves two pictures of each camera."""
        return self._cameras_for(view).layers(
            view, self._reading, self.layouts.fixture_poses(), lamps, sheets
        )

    def hand_position(self) -> np.ndarray:
        return self.truth.hand_pose()[0]

    def contacts(self) -> Contacts:
        truth, decoy = self.truth, self.task.decoy
        holding, colliding = truth.touches(self.goal.objects)
        holding_decoy = bool(decoy and colliding and truth.touches((decoy,))[0])
        return Contacts(holding, holding_decoy, colliding, bool(truth.lost_objects()))

    def other_instruction(self, rng: np.random.Generator) -> str:
        goal, names = self.task_goal, self.truth.object_names
        target = names.get(goal.objects[0], "")
        others = sorted({name for name in names.values() if name not in goal.instruction})
        if not (target and target in goal.instruction and others):
            raise InputError(
                f"The instruction of {self.task.id} names no object that could be swapped for "
                "another in its scene. Use --ablations with tasks such as libero_object."
            )
        return goal.instruction.replace(target, others[rng.integers(len(others))])

    def snapshot(self) -> Snapshot:
        physics = np.empty(mujoco.mj_stateSize(self._model, _PHYSICS))
        mujoco.mj_getState(self._model, self._data, physics, _PHYSICS)
        return Snapshot(
            task=self.task.id,
            goal=self.goal,
            physics=physics,
            warm_start=self._data.qacc_warmstart.copy(),
            gripper_command=self._controller.gripper_command,
            goal_orientation=self._controller.goal_orientation,
            fixture_poses=self.layouts.fixture_poses(),
            site_colours=self._model.site_rgba.copy(),
            reading=self._reading,
            step=self.step_count,
        )

    def restore(self, snapshot: Snapshot) -> None:
        if snapshot.task != self.task.id:
            raise InputError(
                f"This snapshot is of {snapshot.task} and the simulator runs {self.task.id}. "
                "Restore it into a simulator of its own task."
            )
        mujoco.mj_resetData(self._model, self._data)
        mujoco.mj_setState(self._model, self._data, snapshot.physics, _PHYSICS)
        self._data.qacc_warmstart[:] = snapshot.warm_start
        self._controller.gripper_command = snapshot.gripper_command
        self._controller.goal_orientation = snapshot.goal_orientation
        self.layouts.set_fixture_poses(snapshot.fixture_poses)
        self._model.site_rgba[:] = snapshot.site_colours
        self._reading, self._last_seen = snapshot.reading, None
        self._set_goal(snapshot.goal)
        self.step_count = snapshot.step
        mujoco.mj_fwdPosition(self._model, self._data)

    def with_arm_of(self, snapshot: Snapshot, donor: Snapshot) -> Snapshot:
        """`snapshot`'s objects, with `donor`'s arm, fingers and controller. It moves the scene."""
        data, robot = self._data, self._env.robots[0]
        joints = [*robot._ref_joint_pos_indexes, *self._finger_joints]
        dofs = [*robot._ref_joint_vel_indexes, *robot._ref_gripper_joint_vel_indexes]
        self.restore(donor)
        positions, velocities, warm_start = (
            data.qpos[joints],
            data.qvel[dofs],
            donor.warm_start[dofs],
        )
        self.restore(snapshot)
        data.qpos[joints], data.qvel[dofs], data.qacc_warmstart[dofs] = (
            positions,
            velocities,
            warm_start,
        )
        seen = snapshot.reading.qpos.copy()
        seen[joints] = donor.reading.qpos[joints]
        return replace(
            self.snapshot(),
            gripper_command=donor.gripper_command,
            goal_orientation=donor.goal_orientation,
            reading=Reading(donor.reading.proprio, seen, snapshot.reading.site_colours),
        )

    @property
    def qpos(self) -> np.ndarray:
        """Every joint's position, the objects' too."""
        return self._data.qpos.copy()

    @clock.spent(clock.PICTURES)
    def check_renderer(self) -> None:
        """Raises RendererError if it has broken since it first drew this scene."""
        for cameras in self._cameras.values():
            cameras.canary.check()

    def close(self) -> None:
        while self._cameras:
            self._cameras.popitem()[1].close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _set_goal(self, goal: Goal) -> None:
        self.goal = goal
        self._env.parsed_problem["goal_state"] = goal.predicates

    @clock.spent(clock.PHYSICS)
    def _advance(self, action: np.ndarray, believed: ArmState | None = None) -> None:
        model, data, controller = self._model, self._data, self._controller
        for substep in range(SUBSTEPS):
            mujoco.mj_step1(model, data)
            arm = controller.measure()
            if substep == 0:
                arm = believed or arm
                controller.aim(action, arm)
            controller.drive(arm, substep)
            if substep == _SENSOR_SUBSTEP:
                posed = data.qpos.copy()
            mujoco.mj_step2(model, data)
            if substep == _SENSOR_SUBSTEP:
                self._reading = Reading(self._proprio(), posed, model.site_rgba.copy())
        # MuJoCo would silently reset the scene and carry on.
        if data.warning.number.any():
            warning = mujoco.mjtWarning(int(data.warning.number.argmax())).name
            raise SimulationError(
                f"The physics of {self.task.id} became invalid ({warning}). "
                "The episode has no outcome; leave this task or seed out."
            )
        self._env._post_process()  # Lights the stove.

    def _proprio(self) -> np.ndarray:
        w, x, y, z = self._data.xquat[self._hand_body]
        return np.concatenate(
            [
                self._data.site_xpos[self._hand_site],
                quat2axisangle(np.array([x, y, z, w])),
                self._data.qpos[self._finger_joints],
            ]
        )

    @clock.spent(clock.PICTURES)
    def _draw(
        self, view: View, light: Spotlight | None, sheet: Sheet | None
    ) -> dict[str, np.ndarray]:
        poses = self.layouts.fixture_poses()
        return self._cameras_for(view).draw(view, self._reading, poses, light, sheet)

    def _cameras_for(self, view: View) -> Cameras:
        if view.quality not in self._cameras:
            self._cameras[view.quality] = Cameras(
                self._env.full_xml, view.quality, self.layouts.fixture_bodies, self.truth.workspace
            )
        return self._cameras[view.quality]
