"""A snapshot restores bit for bit, and needs every one of its parts to do so."""

from dataclasses import fields, replace

import loky
import numpy as np
import pytest
from scripts import expert_rollout, play, wandering

from afterglare.errors import InputError
from afterglare.sim.state import Goal, Snapshot, View, digest
from afterglare.sim.tasks import find_task

SMALL = View(size=96, quality="draft")
STOVE_TASK = "libero_goal:7"


def future(sim, snapshot, actions):
    """All that a policy or a study could notice from `snapshot` on."""
    sim.restore(snapshot)
    noticed = []
    for action in actions:
        seen = sim.observe(SMALL)
        pictures = [digest(image) for image in seen.images.values()]
        noticed.append((pictures, digest(seen.proprio), seen.instruction, sim.step_count))
        noticed.append((sim.step(action), digest(sim.qpos)))
    return noticed


def future_in_a_new_simulator(snapshot, actions):
    from afterglare.sim.simulator import Simulator

    with Simulator(find_task(snapshot.task)) as sim:
        return future(sim, snapshot, actions)


def unbroken(sim, actions):
    """A snapshot, and what follows it with no restore in between."""
    snapshot = sim.snapshot()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sim, "restore", lambda _: None)
        return snapshot, actions, future(sim, snapshot, actions)


@pytest.fixture(scope="module")
def mid_grasp(simulator):
    sim = simulator("libero_object:0")
    rollout = expert_rollout(sim)
    solution = rollout.run(rollout.start()).actions
    rollout.start()
    step = 0
    while not sim.truth.touches(sim.goal.objects)[0]:
        sim.step(solution[step])
        step += 1
    return unbroken(sim, solution[step:])


@pytest.fixture(scope="module")
def lit_stove(simulator):
    sim = simulator(STOVE_TASK)
    layout = sim.layouts.benchmark(3)
    qpos = layout.qpos.copy()
    qpos[sim._model.joint("flat_stove_1_button").qposadr] = 1.0
    goal = Goal("turn off the stove", (("turnoff", "flat_stove_1"),), ("flat_stove_1",))
    sim.reset(replace(layout, qpos=qpos), goal)
    actions = wandering(25)
    # The fork falls just where rotation stops, so the old goal orientation stays in force.
    play(sim, actions[:10])
    return unbroken(sim, actions[10:])


@pytest.mark.parametrize("scene", ["mid_grasp", "lit_stove"])
@pytest.mark.slow
def test_a_restore_repeats_the_future_here_and_in_another_process(request, simulator, scene):
    snapshot, actions, expected = request.getfixturevalue(scene)
    sim = simulator(snapshot.task)
    sim.reset(sim.layouts.benchmark(7))
    play(sim, wandering(15, seed=1))
    assert future(sim, snapshot, actions) == expected
    with loky.ProcessPoolExecutor(1) as pool:
        assert pool.submit(future_in_a_new_simulator, snapshot, actions).result() == expected


def test_the_grasp_goes_on_to_success(mid_grasp):
    assert mid_grasp[2][-1][0]


@pytest.mark.parametrize("part", [field.name for field in fields(Snapshot) if field.name != "task"])
def test_leaving_out_any_part_breaks_replay(simulator, lit_stove, mid_grasp, part):
    # The solver's first guess leaves a trace only where contacts make it iterate.
    snapshot, actions, expected = mid_grasp if part == "warm_start" else lit_stove
    sim = simulator(snapshot.task)
    sim.reset(sim.layouts.benchmark(0))
    # Left out, a part keeps whatever value the simulator had.
    partial = replace(snapshot, **{part: getattr(sim.snapshot(), part)})
    assert future(sim, partial, actions) != expected


@pytest.mark.slow
def test_an_episode_is_the_same_alone_last_and_shuffled():
    from afterglare.sim.simulator import Simulator

    def run_in_order(order):
        ends = {}
        with Simulator(find_task("libero_spatial:4")) as sim:
            for index in order:
                sim.reset(sim.layouts.benchmark(index))
                play(sim, wandering(20, seed=index))
                ends[index] = digest(sim.snapshot()), digest(sim.observe(SMALL).images["agentview"])
                sim.layouts.sampled(np.random.default_rng(index))
        return ends

    in_turn = run_in_order([0, 1, 2, 3])
    assert len(set(in_turn.values())) == 4
    assert run_in_order([2, 0, 3, 1]) == in_turn
    assert run_in_order([3]) == {3: in_turn[3]}


def test_a_snapshot_of_another_task_is_refused(simulator, mid_grasp):
    with pytest.raises(InputError, match="snapshot is of libero_object:0"):
        simulator(STOVE_TASK).restore(mid_grasp[0])


def test_the_arm_goes_back_and_the_objects_stay(simulator):
    sim, snapshots, poses = simulator("libero_object:0"), [], []
    for layout, actions in ((0, wandering(12)), (1, wandering(12, seed=1))):
        sim.reset(sim.layouts.benchmark(layout))
        play(sim, actions)
        snapshots.append(sim.snapshot())
        poses.append(sim.qpos)
    mixed, ahead = sim.with_arm_of(*snapshots), []
    sim.restore(mixed)
    assert np.array_equal(sim.qpos, np.concatenate([poses[1][:9], poses[0][9:]]))
    assert np.array_equal(mixed.reading.proprio, snapshots[1].reading.proprio)
    for snapshot in (mixed, snapshots[1]):
        sim.restore(snapshot)
        play(sim, np.tile([0.3, 0, 0.3, 0, 0, 0, 1], (5, 1)))
        ahead.append(sim.qpos[:9])
    assert ahead[0] == pytest.approx(ahead[1], abs=1e-5)
