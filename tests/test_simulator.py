import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from scripts import BLIND, expert_rollout, play, wandering

from afterglare.errors import InputError, SimulationError
from afterglare.sim import health
from afterglare.sim.light import Spotlight
from afterglare.sim.state import View, digest
from afterglare.sim.tasks import INITIAL_STATES_PER_TASK, STEP_LIMITS, find_task, select_tasks

SMALL = View(size=96, quality="draft")
ALL_TASKS = select_tasks(",".join(STEP_LIMITS))
LIBERO_TASKS = [task for task in ALL_TASKS if not task.balls]


def test_there_are_130_tasks_with_50_different_states_each():
    assert len(LIBERO_TASKS) == 130
    for task in LIBERO_TASKS:
        assert task.bddl_file.is_file()
        assert len(np.unique(task.initial_states(), axis=0)) == INITIAL_STATES_PER_TASK


def test_names_and_instructions_are_liberos_own(simulator):
    simulator("libero_object:0")
    from libero.libero.benchmark import task_maps

    for task in LIBERO_TASKS:
        theirs = list(task_maps[task.suite].values())[task.index]
        assert (task.name, task.instruction) == (theirs.name, theirs.language)


@pytest.mark.parametrize(
    "typed",
    ["libero_goal:0,1,2", "LIBERO_GOAL: 0, 1, 2", "libero-goal:0-2", "libero_goal:2;1;0;0,"],
)
def test_a_selection_is_read_as_people_type_it(typed):
    assert [task.id for task in select_tasks(typed)] == [f"libero_goal:{i}" for i in range(3)]


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ("libero_objects", "Choose from libero_spatial"),
        ("libero_object:10", "numbered 0 to 9"),
        ("libero_object:-1", "numbered 0 to 9"),
        ("libero_object:", "numbered 0 to 9"),
        ("libero_object:3-1", "numbered 0 to 9"),
        ("libero_object,3", "after a colon"),
        ("3", "Unknown task suite"),
        (" ", "No task was named"),
    ],
)
def test_a_bad_selection_says_what_is_valid(typed, message):
    with pytest.raises(InputError, match=message):
        select_tasks(typed)


@pytest.mark.sweep
@pytest.mark.parametrize("task", ALL_TASKS, ids=lambda task: task.id)
def test_every_task_resets_steps_draws_and_restores(task):
    from afterglare.sim.simulator import Simulator

    with Simulator(task) as sim:
        for layout in (sim.layouts.sampled(np.random.default_rng(0)), sim.layouts.benchmark(49)):
            sim.reset(layout)
            assert not sim.truth.lost_objects()
            assert not any(play(sim, wandering(2)))
        assert all(image.std() > 5 for image in sim.observe(SMALL).images.values())
        plain = sim.observe(SMALL).images["agentview"]
        for height in (0.6, 2):
            lit = sim.observe(SMALL, Spotlight(120, 1, 1, 2, height, 30)).images["agentview"]
            assert (lit[..., 1] > plain[..., 1] + 10.0).mean() > 0.02
        assert health.check_restore(sim).passed


def test_sampled_layouts_are_seeded_and_none_is_the_benchmarks(simulator):
    sim = simulator("libero_object:0")
    np.random.seed(5)
    layouts = [sim.layouts.sampled(np.random.default_rng(seed)) for seed in (0, 1, 0)]
    assert np.random.rand() == np.random.RandomState(5).rand()
    assert digest(layouts[0]) == digest(layouts[2]) != digest(layouts[1])
    benchmark = sim.task.initial_states()[:, 1 : 1 + len(sim.qpos)]
    assert all(np.abs(benchmark - layout.qpos).max(axis=1).min() > 1e-3 for layout in layouts)


def test_cameras_are_drawn_only_when_asked_and_once(simulator, monkeypatch):
    from afterglare.sim.cameras import Cameras

    drawn, draw = [], Cameras._draw_one
    monkeypatch.setattr(Cameras, "_draw_one", lambda *args: drawn.append(args[1]) or draw(*args))
    sim = simulator("libero_object:0")
    sim.reset(sim.layouts.benchmark(0))
    play(sim, wandering(5))
    sim.observe(BLIND)
    assert drawn == []
    for _ in range(2):
        sim.observe(replace(SMALL, cameras=("wrist",)))
    assert drawn == ["wrist"]


def test_draft_looks_like_exact_and_neither_touches_the_physics(simulator):
    sim, ends, pictures = simulator("libero_spatial:0"), set(), {}
    for view in (BLIND, SMALL, replace(SMALL, quality="exact")):
        sim.reset(sim.layouts.benchmark(0))
        pictures[view] = sim.observe(view).images.get("agentview")
        play(sim, wandering(10))
        ends.add(digest(sim.snapshot()))
    assert len(ends) == 1
    _, draft, exact = pictures.values()
    assert 0 < np.abs(draft.astype(int) - exact).mean() < 8


def test_two_scenes_in_one_process_keep_their_own_pictures(simulator):
    first, second = simulator("libero_object:0"), simulator("libero_goal:7")
    for sim in (first, second):
        sim.reset(sim.layouts.benchmark(0))
    before = first.observe(SMALL).images["agentview"]
    assert second.observe(replace(SMALL, size=700)).images["agentview"][:50, -50:].mean() > 20
    first.restore(first.snapshot())
    assert np.array_equal(first.observe(SMALL).images["agentview"], before)


def test_invalid_physics_is_an_error_and_not_a_silent_reset(simulator):
    sim = simulator("libero_object:0")
    layout = sim.layouts.benchmark(0)
    with pytest.raises(SimulationError, match="became invalid"):
        sim.reset(replace(layout, qvel=layout.qvel + 1e12))
    sim.reset(layout)
    with pytest.raises(InputError, match="7 finite numbers"):
        sim.step(np.full(7, np.nan))


def test_ground_truth_tells_a_grasp_from_a_collision_and_a_lost_object(simulator):
    sim = simulator("libero_object:0")
    rollout = expert_rollout(sim)
    tally = rollout.run(rollout.start()).end.tally
    assert (tally.has_grasped, tally.contact_steps, tally.object_lost) == (True, 0, False)

    rollout.start()
    play(sim, np.tile([0, 0, -1, 0, 0, 0, -1], (30, 1)))
    assert sim.truth.touches(sim.goal.objects) == (False, True)

    layout = sim.layouts.benchmark(0)
    far = layout.qpos.copy()
    far[9] += 1.0
    sim.reset(replace(layout, qpos=far))
    assert sim.truth.lost_objects() == ["alphabet_soup_1"]


@pytest.mark.slow
def test_the_picture_check_catches_the_dark_floor_of_a_plain_install(monkeypatch):
    from afterglare.sim import cameras
    from afterglare.sim.simulator import Simulator

    monkeypatch.setattr(cameras, "picture_xml", lambda xml, _: xml)
    with Simulator(find_task(health.PICTURE_TASK)) as sim:
        assert not health.check_picture(sim).passed


def test_a_policy_can_import_triton_after_a_frame_is_drawn():
    pytest.importorskip("triton", reason="only torch's CUDA build has it")
    script = (
        "from afterglare.sim.gl import select_renderer; select_renderer();"
        "from afterglare.sim.cameras import _gl_context; _gl_context().make_current();"
        "import triton"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
