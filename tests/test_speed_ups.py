"""What saves time must change nothing."""

import os
import subprocess
from types import SimpleNamespace

import numpy as np
import pytest
from scripts import wandering

from afterglare import clock
from afterglare.sim import gl
from afterglare.sim.light import Spotlight
from afterglare.sim.state import View


@pytest.mark.parametrize("task", ["libero_object:0", "libero_goal:3", "libero_90:75"])
def test_culled_and_cached_scenes_draw_as_a_whole_one_compiled_afresh(simulator, monkeypatch, task):
    sim, view = simulator(task), View(size=96, quality="draft")
    import mujoco

    from afterglare.sim.cameras import Cameras
    from afterglare.sim.scene_xml import picture_xml

    given = sim._env.full_xml, "draft", sim.layouts.fixture_bodies, sim.truth.workspace
    quick, whole = Cameras(*given), Cameras(*given)
    whole.close()
    model = mujoco.MjModel.from_xml_string(picture_xml(*given[:2]))
    whole._context = mujoco.MjrContext(model, mujoco.mjtFontScale.mjFONTSCALE_50)
    monkeypatch.setattr(whole._culling, "unseen", lambda _: [])

    sim.reset(sim.layouts.benchmark(0))
    hidden = 0
    for step, action in enumerate(wandering(60) * 1.5):
        sim.step(action)
        light = Spotlight(30, 1, 1, 2, 1, 60) if step % 20 == 0 else None
        if step % 4 == 0:
            state = view, sim.snapshot().reading, sim.layouts.fixture_poses(), light
            np.testing.assert_equal(quick.draw(*state), whole.draw(*state))
            hidden += len(quick._culling.unseen(quick._camera.fixedcamid))
    assert hidden > 100


def test_a_mesh_that_only_a_mirror_shows_is_kept(simulator):
    simulator("libero_object:0")
    import mujoco

    from afterglare.sim.culling import Culling

    scene = """<mujoco><asset><material name="m" reflectance="{}"/>
      <mesh name="t" vertex="0 0 0 .1 0 0 0 .1 0 0 0 .1"/></asset><worldbody>
      <camera pos="0 0 1"/><geom type="box" size="2 2 .1" material="m" group="1"/>
      <geom type="mesh" mesh="t" pos="0 0 2" group="1"/>
      <geom type="mesh" mesh="t" pos="3 0 2" group="1"/></worldbody></mujoco>"""
    for reflectance, unseen in {0: [1, 2], 0.5: [2]}.items():
        model = mujoco.MjModel.from_xml_string(scene.format(reflectance))
        mujoco.mj_forward(model, data := mujoco.MjData(model))
        assert Culling(model, data).unseen(0).tolist() == unseen


def test_the_cache_of_scenes_drops_the_one_used_longest_ago(simulator, monkeypatch, tmp_path):
    simulator("libero_object:0")
    from afterglare.errors import SetupError
    from afterglare.sim import compiled

    monkeypatch.setenv("AFTERGLARE_CACHE", str(tmp_path))
    old, used, new = (f'<mujoco model="{name}"/>' for name in "abc")
    paths = compiled.compiled([old, used])
    for path in paths:
        os.utime(path, (0, 0))
    monkeypatch.setattr(compiled, "_MOST_BYTES", 2 * paths[0].stat().st_size)
    kept = compiled.compiled([used, new])
    with pytest.raises(SetupError, match="Could not compile a scene"):
        compiled.compiled(["<mujoco><nonsense/></mujoco>"])
    assert set((tmp_path / "scenes").iterdir()) == set(kept)


def test_workers_take_turns_on_the_gpus_that_are_alike(monkeypatch):
    # A stand-in for NVIDIA's driver: no real one has been tried.
    def child(code, backend, gpu=None):
        said = "1 2 4 5" if code == gl._CUDA_DEVICES else {1: "A", 2: "B", 4: "A"}.get(gpu)
        return subprocess.CompletedProcess([], said is None, said, "")

    monkeypatch.setenv("MUJOCO_GL", "egl")
    monkeypatch.setattr(gl, "find_library", lambda _: "libEGL_nvidia.so.0")
    assert gl._in_child(gl._CUDA_DEVICES, "egl").returncode == 0
    monkeypatch.setattr(gl, "_in_child", child)
    monkeypatch.setattr(gl, "_selection", gl._selection.__wrapped__)
    assert (gl.select_renderer(), [gl.gpu_for(at) for at in range(3)]) == ("egl: A", [1, 4, 1])


def test_time_inside_a_block_is_not_counted_twice(monkeypatch):
    ticks = iter([0, 1, 4, 10])
    monkeypatch.setattr(clock, "time", SimpleNamespace(perf_counter=lambda: next(ticks)))
    monkeypatch.setattr(clock, "seconds", type(clock.seconds)())
    with clock.spent("outer"), clock.spent("inner"):
        pass
    assert clock.in_words(5) == "Took 5 s, with 10 s of work: outer 70%, inner 30%."
