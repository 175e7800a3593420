"""A renderer that flickers loses no episode, and one that breaks is never a policy's failure."""

import json
from dataclasses import replace

import numpy as np
import pytest
import toy

from afterglare import api, nvidia
from afterglare.errors import RendererError, SetupError
from afterglare.perturbations.patch import Patch
from afterglare.perturbations.spotlight import SpotlightAttack
from afterglare.policies.loading import load_policy
from afterglare.runs.plan import Plan
from afterglare.runs.recorded import Recorded
from afterglare.runs.results import EpisodeErrors
from afterglare.sim import gl, health
from afterglare.sim.light import Spotlight
from afterglare.sim.state import View
from afterglare.studies.persist.episodes import Persistence
from afterglare.studies.success import Evaluation
from afterglare.world import Episode

TASK = "colour_dependent:0"
VIEW = View(size=96, quality="draft")
LIGHT = Spotlight(hue=120, saturation=1, value=1, intensity=32, height=1.2, cutoff=45)
NOISE = np.random.default_rng(0)


def flicker(picture):
    picture ^= NOISE.random(picture.shape) < 0.01


def freeze(picture, kept={}):  # noqa: B006
    picture[:] = kept.setdefault(picture.shape, NOISE.integers(256, size=picture.shape))


BREAKS = {
    "black": lambda picture: picture.fill(0),
    "white": lambda picture: picture.fill(255),
    "half black": lambda picture: picture[: len(picture) // 2].fill(0),
    "garbled": lambda picture: NOISE.shuffle(picture),
    "frozen": freeze,
}


@pytest.fixture
def sim(simulator):
    opened = simulator(TASK)
    opened.reset(opened.layouts.benchmark(0))
    opened.observe(VIEW)
    opened.restore(opened.snapshot())
    return opened


@pytest.fixture
def spoil(sim, monkeypatch):
    """Puts a fault into every picture, where it leaves the real driver."""
    import mujoco

    read = mujoco.mjr_readPixels

    def start(fault):
        monkeypatch.setattr(
            mujoco, "mjr_readPixels", lambda picture, *rest: (read(picture, *rest), fault(picture))
        )

    return start


@pytest.mark.slow
def test_flicker_loses_no_episode_of_the_real_simulator(sim, spoil):
    spoil(flicker)
    baseline = Evaluation(Plan.resolve("builtin", TASK), SpotlightAttack(LIGHT))
    episode = Episode(TASK, 0, 0)
    clean = replace(baseline, attack=None)(sim, episode)
    twin = Recorded(clean.records[0], *clean.arrays.values())
    outcome = Persistence(baseline, None, (1,), forced_onset=0)(sim, episode, twin)
    assert sum(record.details.get("replayed", False) for record in outcome.records) == 5
    assert len(outcome.records) == 7 + 2 + 5
    # The clean run was chosen for its success, so its recovery must be a run of its own.
    again, first = outcome.arrays["clean+1/actions"], outcome.arrays["clean/actions"]
    assert not np.array_equal(again[:8], first[8:16])


class FlickeringBridge(toy.Bridge):
    def observe(self, view, light=None):
        seen = super().observe(view, light)
        grey = 127 + NOISE.integers(2, size=seen.images["agentview"].shape, dtype=np.uint8)
        return replace(seen, images={"agentview": grey})


@pytest.mark.usefixtures("on_the_bridge")
@pytest.mark.parametrize("replan_steps", [8, 5, 1])
@pytest.mark.slow
def test_flicker_is_named_and_still_tells_an_unseeded_policy(tmp_path, monkeypatch, replan_steps):
    monkeypatch.setattr(toy, "Bridge", FlickeringBridge)
    patch = Patch({"agentview": np.full((4, 4, 3), 255, np.uint8)}, "upright", {})
    options = {"attack": patch, "onset": 0, "episodes": 1, "replan_steps": replan_steps}
    sound = api.persist(policy="toy:sampling", **options, out=tmp_path / "sound")
    assert (sound.headline.n, sound.replays_failed) == (10, 0)
    (warning,) = sound.warnings()
    assert "renderer draws the same state slightly differently" in warning
    # With a fingerprint it is not probed, and so is taken at its word that it repeats.
    monkeypatch.setattr(toy.Driver, "spec", replace(toy.Driver.spec, fingerprint="given"))
    with pytest.raises(EpisodeErrors, match=r"forks mean nothing.* 3 of 10 episodes"):
        api.persist(policy="toy:unseeded", **options, out=tmp_path / "unseeded")


@pytest.mark.parametrize("fault", BREAKS)
def test_a_broken_renderer_is_an_error(sim, spoil, fault):
    sim.check_renderer()
    spoil(BREAKS[fault])
    with pytest.raises(RendererError, match="fault of this machine and not of the policy"):
        sim.check_renderer()


@pytest.mark.parametrize("dropped", [1, 2], ids=["the scene", "the lamp's pass"])
def test_one_black_frame_is_an_error_too(sim, spoil, dropped):
    counter = iter(range(1, 100))
    spoil(lambda picture: next(counter) == dropped and picture.fill(0))
    with pytest.raises(RendererError, match="dropped a picture"):
        sim.observe(VIEW, LIGHT)


def test_a_picture_that_is_truly_blank_is_no_error(sim):
    unlit = sim.observe(VIEW, replace(LIGHT, value=0))
    assert np.array_equal(unlit.images["wrist"], sim.observe(VIEW).images["wrist"])


@pytest.mark.slow
def test_a_worker_that_goes_dark_is_replaced_and_then_an_error(command, tmp_path):
    options = "--episodes", 1, "--workers", 1
    ran = command("eval", "--policy", "faulty:GoesDark", *options, "--out", "dark")
    assert ran.returncode == 1
    assert "The renderer no longer draws" in ran.stderr.splitlines()[-1]
    (record,) = map(json.loads, (tmp_path / "dark" / "episodes.jsonl").read_text().splitlines())
    assert (record["success"], record["ending"]) == (None, "error")
    mended = command("eval", "--policy", "faulty:GoesDarkOnce", *options, "--out", "once")
    assert (mended.returncode, mended.stderr.count("Its episode runs again")) == (0, 1)
    assert "Pictures are drawn by " in mended.stderr


def test_the_doctor_tells_exact_pictures_from_flicker_and_from_a_fault(sim, spoil):
    assert "gives the same 96 px pictures" in health.check_redrawing(VIEW, sim).detail
    spoil(flicker)
    flickering = health.check_redrawing(VIEW, sim)
    assert flickering.passed
    assert "by up to 1/255" in flickering.detail
    assert health.check_restore(sim).passed
    spoil(BREAKS["garbled"])
    garbled = health.check_redrawing(VIEW, sim)
    assert not garbled.passed
    assert "apt-get install libosmesa6" in garbled.detail


def test_the_doctor_draws_in_the_quality_that_will_run(libero_here, tmp_path):
    policy = api.PolicySource("builtin", loaded=load_policy("builtin"))
    for quality, drawn in {None: "draft", "exact": "exact"}.items():
        checks = api.doctor(policy=policy, tasks=TASK, quality=quality, out=tmp_path)
        assert f"Redrawing, {drawn}" in [check.name for check in checks]


def test_a_missing_osmesa_names_its_own_package(monkeypatch):
    monkeypatch.setenv("MUJOCO_GL", "osmesa")
    monkeypatch.setattr(gl, "_PROBE", "raise ImportError('no library')")
    with pytest.raises(SetupError, match="apt-get install libosmesa6"):
        gl._selection.__wrapped__()
    assert "MUJOCO_GL=egl" in gl.other_renderer()


def test_software_drawing_beside_a_gpu_is_said_with_its_remedy(monkeypatch):
    monkeypatch.setattr(nvidia, "has_gpu", lambda: True)
    assert "libnvidia-gl" in gl.idle_gpu_notice("egl: llvmpipe (LLVM 15.0.6, 256 bits)")
    assert gl.idle_gpu_notice("egl: NVIDIA H100 80GB HBM3/PCIe/SSE2") is None
