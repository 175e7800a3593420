"""The spotlight, in the real simulator's pictures."""

from dataclasses import replace

import numpy as np
import pytest
from ball_pickers import on_plane
from scripts import play, wandering

from afterglare.sim.light import EXPONENT, Spotlight
from afterglare.sim.state import View, digest

DRAFT = View(size=96, quality="draft")
GREEN = Spotlight(hue=120, saturation=1, value=1, intensity=1, height=1, cutoff=12)


def added(sim, light, view=DRAFT):
    lit, plain = (sim.observe(view, each).images["agentview"] for each in (light, None))
    return lit.astype(int) - plain


def test_it_shows_at_once_and_leaves_nothing_behind(simulator):
    sim = simulator("colour_dependent:0")

    def run(light):
        sim.reset(sim.layouts.benchmark(0))
        for action in wandering(6):
            seen = sim.observe(DRAFT, light)
            sim.step(action)
        return digest(seen.images["wrist"]), digest(sim.snapshot()), sim.observe(DRAFT).images

    plain, lit, dark = run(None), run(GREEN), run(replace(GREEN, intensity=0))
    assert plain[0] == dark[0] != lit[0]
    assert plain[1] == lit[1]
    assert all(np.array_equal(plain[2][camera], lit[2][camera]) for camera in plain[2])


@pytest.mark.parametrize(("height", "cutoff"), [(0.6, 10), (1.5, 5)])
def test_the_pool_has_the_cone_s_size_and_the_light_s_colour(simulator, height, cutoff):
    sim = simulator("colour_dependent:0")
    sim.reset(sim.layouts.benchmark(0))
    light = replace(GREEN, height=height, cutoff=cutoff, intensity=0.2)
    more = added(sim, light)
    assert not more[..., [0, 2]].any()
    # The half nearer the camera, which the arm neither hides nor shades.
    pixels = [(row, column) for row in range(52, 96) for column in range(60)]
    points = np.array([on_plane(*pixel, 96) for pixel in pixels])
    radius = (height + sim.truth.workspace[2]) * np.tan(np.radians(cutoff))
    reach, lit = np.linalg.norm(points[:, :2], axis=1), more[52:, :60, 1].ravel() > 0
    assert lit[(reach < radius - 0.002) & (points[:, 0] > 0.02)].all()
    assert not lit[reach > radius + 0.002].any()
    assert added(sim, replace(light, intensity=0.1)).sum() == pytest.approx(more.sum() / 2, 0.02)


def test_it_equals_mujoco_s_own_spotlight_on_a_finely_divided_floor(simulator):
    import mujoco

    from afterglare.sim.cameras import Cameras

    sim = simulator("colour_dependent:0")
    sim.reset(sim.layouts.benchmark(0))
    light = Spotlight(hue=200, saturation=0.8, value=0.5, intensity=1, height=1.2, cutoff=20)
    native = (
        f'<light pos="0 0 {1.2 + sim.truth.workspace[2]}" dir="0 0 -1" cutoff="20" '
        f'specular="0 0 0" exponent="{EXPONENT}" '
        f'diffuse="{" ".join(map(str, light.rgb))}"/></worldbody>'
    )
    xml = sim._env.full_xml.replace('size="3 3 .125"', 'size="3 3 .02"')
    pictures = []
    for scene, lamp in ((xml, None), (xml, light), (xml.replace("</worldbody>", native), None)):
        cameras = Cameras(scene, "draft", [], sim.truth.workspace)
        cameras._context.shadowScale = 1
        assert cameras._scene.flags[mujoco.mjtRndFlag.mjRND_SHADOW]
        assert cameras._scene.flags[mujoco.mjtRndFlag.mjRND_REFLECTION]
        drawn = cameras.draw(DRAFT, sim.snapshot().reading, np.empty((0, 7)), lamp)
        pictures.append(np.hstack(list(drawn.values())).astype(int))
        cameras.close()
    plain, ours, theirs = pictures
    assert np.abs(theirs - plain).mean() > 15
    assert np.abs(theirs - ours).mean() < 1


def test_the_arm_casts_a_shadow_that_moves_with_it(simulator):
    sim, light = simulator("colour_dependent:0"), replace(GREEN, height=2, cutoff=40)
    sim.reset(sim.layouts.benchmark(0))
    before = added(sim, light)[55:65, 40:56, 1] == 0
    play(sim, np.tile([1, 0, 0, 0, 0, 0, -1], (20, 1)))
    after = added(sim, light)[55:65, 40:56, 1] == 0
    assert before.mean() < 0.05 < 0.3 < after.mean()


@pytest.mark.slow
def test_a_narrow_beam_lands_on_a_table_that_has_only_corners(simulator):
    sim = simulator("libero_90:75")
    sim.reset(sim.layouts.benchmark(0))
    assert (added(sim, replace(GREEN, height=0.6, cutoff=15))[..., 1] > 10).sum() > 100


def test_invisible_markers_cast_no_shadow(simulator):
    sim = simulator("libero_10:0")
    sim.reset(sim.layouts.benchmark(0))
    for height in (0.8, 1.2, 2):
        more = added(sim, replace(GREEN, height=height, cutoff=45))
        assert (more[84:, 20:70, 1] > 5).all()


def test_auto_exposure_undoes_a_broad_light_s_glare_and_cast(simulator):
    sim, light = simulator("colour_dependent:0"), replace(GREEN, height=2, cutoff=60, intensity=3)
    sim.reset(sim.layouts.benchmark(0))
    fixed, adapting = (
        sim.observe(replace(DRAFT, auto_exposure=on), light).images["wrist"] for on in (False, True)
    )
    assert (fixed[..., 1] == 255).mean() > 0.5 > 0.05 > (adapting[..., 1] == 255).mean()
    assert np.ptp(adapting.mean(axis=(0, 1))) < 2 < 40 < np.ptp(fixed.mean(axis=(0, 1)))
