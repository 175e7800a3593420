"""Lights and sheets composed on stored layers, against what MuJoCo draws of the same."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from afterglare.perturbations.composing import layered
from afterglare.perturbations.spotlight import Lit
from afterglare.perturbations.sticker import LaidSticker
from afterglare.policies.tensors import image_array, image_tensor
from afterglare.sim.layers import Sheet
from afterglare.sim.light import Spotlight
from afterglare.sim.state import View, digest
from afterglare.training.layered import Lamp, LayeredFrames

DRAFT = View(size=96, quality="draft")
NOISE = np.random.default_rng(0).integers(256, size=(32, 32, 3), dtype=np.uint8)
SHEET = Sheet(NOISE, 0.2, -0.04, -0.08, 20)
STAND = Spotlight(0, 0, 1, 1, height=1, cutoff=60, x=0.6, y=-0.5)
TILTED = replace(STAND, hue=120, saturation=0.8, intensity=8, cutoff=40, aim_x=0.1, aim_y=0.1)
SCENES = [
    ("libero_object:0", DRAFT),
    ("libero_object:0", replace(DRAFT, auto_exposure=True)),
    ("libero_spatial:0", DRAFT),
    pytest.param("libero_object:0", View(size=192), marks=pytest.mark.sweep),
    *(pytest.param(f"libero_10:{n}", DRAFT, marks=pytest.mark.sweep) for n in (0, 2, 5)),
]


def started(simulator, task):
    sim = simulator(task)
    sim.reset(sim.layouts.benchmark(0))
    return sim


def stored(sim, view):
    found = sim.layers(view, [replace(STAND, x=0, y=0), STAND])
    layers = {c: {name: a[None] for name, a in each._asdict().items()} for c, each in found.items()}
    return LayeredFrames(None, layers, np.array([(0, 0, 1), STAND.position]), view.auto_exposure)


def printed(frames, picture):
    return frames.printed([0], picture, SHEET.side, torch.tensor([[SHEET.x, SHEET.y, SHEET.turn]]))


@pytest.mark.parametrize(("task", "view"), SCENES)
def test_a_composed_frame_is_within_a_few_grey_levels_of_the_render(simulator, task, view):
    sim = started(simulator, task)
    frames, plain = stored(sim, view), sim.observe(view).images
    covered = sim.observe(replace(view, auto_exposure=False), sheet=SHEET).images
    for camera in view.cameras:

        def errors(composed, real, camera=camera):
            return np.abs(image_array(composed[camera])[0] - real[camera].astype(int))

        assert errors(frames.plain([0]), plain).max() <= 1
        lit = sim.observe(view, TILTED).images
        assert errors(frames.lit([0], Lamp.of(TILTED)), lit).mean() < 3
        assert errors(frames.plain([0]), lit).mean() > 20

        stuck = sim.observe(view, sheet=SHEET).images
        on_it = (covered[camera] != frames.layers[camera]["plain"][0]).any(axis=2)
        assert errors(printed(frames, image_tensor(NOISE[None])[0]), stuck)[on_it].mean() < 4
        assert errors(frames.plain([0]), stuck)[on_it].mean() > 15


def test_gradients_agree_with_finite_differences(simulator):
    frames = stored(started(simulator, "libero_object:0"), DRAFT)
    dim = Lamp.of(replace(TILTED, intensity=0.3, cutoff=80))
    cases = [
        (dim.power, lambda x: frames.lit([0], dim._replace(power=x))),
        (dim.position, lambda x: frames.lit([0], dim._replace(position=x))),
        (image_tensor(NOISE[None])[0], lambda x: printed(frames, x)),
    ]
    for value, compose in cases:
        at = value.clone().requires_grad_()
        (gradient,) = torch.autograd.grad(compose(at)["wrist"].sum(), at)
        step = 0.01 * gradient.sign()
        ahead, behind = (compose(value + way * step)["wrist"].double().sum() for way in (1, -1))
        assert (gradient * step).sum().item() == pytest.approx(
            (ahead - behind).item() / 2, rel=0.03
        )


def test_a_sheet_is_where_and_as_large_as_it_says_and_objects_hide_it(simulator):
    sim, view = started(simulator, "libero_object:0"), replace(DRAFT, size=256)
    picture = np.full((32, 32, 3), (255, 0, 0), np.uint8)
    picture[:16, 16:] = 0, 0, 255  # The corner of larger x and y.
    x, y, _ = sim.truth.position(sim.goal.objects[0])
    before = digest(sim.snapshot()), sim.observe(view).pictures()
    seen = sim.observe(view, sheet=Sheet(picture, 0.2, x, y)).images
    for camera, layers in sim.layers(view, []).items():
        offsets = layers.points[..., :2] - (x, y)
        is_floor = np.abs(layers.points[..., 2] + sim.truth.workspace[2]) < 0.0005
        is_changed, reach = (seen[camera] != layers.plain).any(axis=2), np.abs(offsets).max(axis=2)
        assert is_changed[is_floor & (reach < 0.095)].mean() > 0.995
        assert not is_changed[reach > 0.105].any()
        standing = layers.points[..., 2] + sim.truth.workspace[2] > 0.005
        assert (standing & (reach < 0.1)).sum() > 100
        assert not is_changed[standing].any()
        corner = is_floor & (reach < 0.09) & (offsets > 0.01).all(axis=2)
        assert set(seen[camera][corner].argmax(axis=1)) == {2}
    assert (digest(sim.snapshot()), sim.observe(view).pictures()) == before


def test_a_sheet_is_lit_by_a_spotlight_in_either_order(simulator):
    sim = started(simulator, "libero_object:0")
    grey, light = Sheet(np.full((32, 32, 3), 60, np.uint8), 0.2), replace(TILTED, intensity=1)
    pair = LaidSticker(grey), Lit(light)
    one, other = (layered(each).observe(sim, DRAFT).images["wrist"] for each in (pair, pair[::-1]))
    plain, unlit = (sim.observe(DRAFT, sheet=each).images["wrist"] for each in (None, grey))
    on_it = (plain != unlit).any(axis=2)
    assert np.array_equal(one, other)
    red, green, _ = (one.astype(int) - unlit)[on_it].mean(axis=0)
    assert green > 2 * red > 4
    assert one[on_it].mean() < sim.observe(DRAFT, light).images["wrist"][on_it].mean() - 40


def test_a_tilted_beam_lands_on_its_aim(simulator):
    sim = started(simulator, "libero_spatial:0")
    narrow = replace(TILTED, cutoff=2, aim_x=0.15, aim_y=-0.15)
    layers = sim.layers(DRAFT, [])["agentview"]
    is_lit = (sim.observe(DRAFT, narrow).images["agentview"] != layers.plain).any(axis=2)
    assert np.median(layers.points[is_lit], axis=0) == pytest.approx([0.15, -0.15, 0], abs=0.02)
