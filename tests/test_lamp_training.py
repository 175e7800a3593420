"""Training under light: beams on plain pictures, rendered lamps, and the worst of several."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from afterglare import api
from afterglare.errors import InputError
from afterglare.perturbations.lamps import LitByMany
from afterglare.policies.checkpoints import POLICY_FILE
from afterglare.policies.hardware import seeded
from afterglare.policies.tensors import image_array, image_tensor
from afterglare.rollout import Rollout
from afterglare.sim.light import Spotlight
from afterglare.sim.robot import PANDA
from afterglare.sim.state import View
from afterglare.training import augmenting, loop, relighting
from afterglare.training.beams import BEAMS, Beams, with_light
from afterglare.training.datasets.opening import open_data, successful_demonstrations
from afterglare.training.evolution import Evolution
from afterglare.training.imitation import Imitation
from afterglare.training.relighting import RELIT, Relighting, worst_of

TASK, VIEW = "colour_dependent:0", View(PANDA.cameras, 96, "draft", auto_exposure=True)
PICTURES = 0.1 + 0.3 * torch.rand(64, 2, 3, 12, 20, generator=torch.Generator().manual_seed(0))


def test_a_beam_adds_in_linear_light_and_the_camera_then_restores_each_mean():
    added = torch.zeros(64, 3, 12, 20)
    added[:, 0, :6] = 3
    wanted = (PICTURES**2.2 + PICTURES**2.2 * added[:, None]) ** (1 / 2.2)
    wanted *= PICTURES.mean(dim=(3, 4), keepdim=True) / wanted.mean(dim=(3, 4), keepdim=True)
    assert torch.allclose(with_light(PICTURES, added), wanted, atol=1e-5)


def test_beams_follow_their_seed_and_keep_a_samples_frames_alike():
    still = PICTURES[:, :1].expand_as(PICTURES)
    lit = BEAMS({"a": still, "b": still}, 1)
    assert torch.equal(lit["a"], BEAMS({"a": still}, 1)["a"])
    assert torch.equal(lit["a"][:, 0], lit["a"][:, 1])
    assert not torch.equal(lit["a"], BEAMS({"a": still}, 2)["a"])
    is_lit = {
        name: (each - still).abs().flatten(1).amax(dim=1) > 1e-5 for name, each in lit.items()
    }
    assert 40 <= is_lit["a"].sum() <= 60
    assert (is_lit["a"] == is_lit["b"]).float().mean() > 0.9
    assert torch.allclose(Beams(unlit=1)({"a": still}, 1)["a"], still, atol=1e-6)
    assert BEAMS({"a": torch.zeros(4, 3, 8, 8)}, 1)["a"].eq(0).all()
    with pytest.raises(InputError, match="floats from 0 to 1"):
        BEAMS({"a": 255 * still}, 1)


def test_each_sample_gets_its_own_worst_draw_whatever_the_losss_noise():
    drawn = []

    def draw(seed):
        drawn.append(torch.rand(50, generator=torch.Generator().manual_seed(seed)))
        return {"a": drawn[-1]}

    found = worst_of(4, draw, lambda images: images["a"] + 9 * torch.rand(50), 0)
    assert torch.equal(found["a"], torch.stack(drawn).amax(dim=0))
    assert len(set(torch.stack(drawn).argmax(dim=0).tolist())) == 4


def test_lights_evolve_to_the_corner_that_harms_whichever_frames_are_hard():
    def share_in_the_corner(harm):
        evolution, hardness, shares = Evolution(200), 5 * torch.rand(200), []
        for _ in range(600):
            rows, genes = torch.randint(200, (32,)), evolution.breed(32)
            is_in = (genes[:, :2] > 0.9).all(dim=1)
            evolution.select(rows, genes, hardness[rows] + 0.1 * torch.rand(32) + harm * is_in)
            shares.append(is_in.float().mean())
        return np.mean(shares[-100:])

    with seeded(0):
        assert share_in_the_corner(0) < 0.05 < 0.25 < share_in_the_corner(0.5)


def test_the_genes_alone_decide_a_beam_and_each_camera_has_its_own():
    with seeded(0):
        genes = Evolution(1).breed(64)
    one, other = (BEAMS({"a": PICTURES, "b": PICTURES}, seed, genes) for seed in (1, 2))
    assert torch.equal(one["b"], other["b"])
    assert not torch.equal(one["a"], one["b"])
    assert not torch.equal(one["a"], BEAMS({"a": PICTURES}, 1, genes.flip(0))["a"])


def test_two_lamps_at_half_strength_are_the_simulators_one(simulator):
    sim, light = simulator(TASK), Spotlight(40, 0.8, 1, 6, 1.2, 30, 0.5, -0.4)
    sim.reset(sim.layouts.benchmark(0))
    found = LitByMany((replace(light, intensity=3),) * 2).observe(sim, VIEW).images
    for camera, real in sim.observe(VIEW, light).images.items():
        assert np.abs(found[camera] - real.astype(int)).mean() < 0.1


@pytest.mark.slow
@pytest.mark.usefixtures("libero_here")
def test_a_relit_frame_is_the_render_and_every_step_learns_from_new_ones(
    tmp_path, simulator, monkeypatch
):
    data = tmp_path / "data"
    api.collect(tasks=TASK, episodes=1, layers=True, auto_exposure=True, out=data)
    frames = open_data(data, 8, layers=True).take([5])
    for camera, plain in Relighting(unlit=1)(frames, 0).items():
        assert np.abs(image_array(plain) - frames.images[camera].astype(int)).max() <= 1

    class Fixed(relighting.Draws):
        def uniform(self, low, high, *shape):
            return torch.full((1, *shape), low + 0.5 * (high - low))

    with monkeypatch.context() as patched:
        patched.setattr(relighting, "Draws", Fixed)
        composed = RELIT(frames, 0)
    x, y, height = frames.layers.stands[0, 1].tolist()
    light = Spotlight(180, (5 / 7) ** 0.5, 1, 32 * 5 / 7, height, 60 / 6 ** (5 / 7), x, y)
    folder, (episode,) = successful_demonstrations(data)
    arrays, rollout = folder.arrays(episode), Rollout(simulator(TASK), PANDA, episode)
    rollout.play(rollout.start(), arrays["frames/actions"][: arrays["frames/steps"][5]])
    for camera, real in rollout.sim.observe(VIEW, light).images.items():
        error = (composed[camera] - image_tensor(real[None])).abs().mean()
        unlit = (image_tensor(frames.images[camera]) - image_tensor(real[None])).abs().mean()
        assert error < min(6 / 255, unlit / 3)

    pictures, seeds = augmenting.Augmenting.pictures, []
    monkeypatch.setattr(
        augmenting.Augmenting, "pictures", lambda *a, **k: seeds.append(a[2]) or pictures(*a, **k)
    )
    small = {"data": data, "steps": 4, "batch_size": 2}
    for name, more, draws in [("naive", {"redraw": True}, 4), ("relit-worst", {}, 10)]:
        seeds.clear()
        api.train(**small, augment=name, **more, out=tmp_path / name)
        assert len(set(seeds)) == len(seeds) == draws

    evolved = {"data": data, "steps": 12, "batch_size": 16, "augment": "relit-evolved"}
    whole, update = api.train(**evolved, out=tmp_path / "whole"), Imitation.update
    with monkeypatch.context() as stopping:
        stopping.setattr(loop, "_SAVE_EVERY_SECONDS", 0)
        stopping.setattr(Imitation, "update", lambda work, at: update(work, at) / (at != 10))
        with pytest.raises(ZeroDivisionError):
            api.train(**evolved, out=tmp_path / "pieces")
    pieces = api.train(**evolved, out=tmp_path / "pieces")
    assert (pieces / POLICY_FILE).read_bytes() == (whole / POLICY_FILE).read_bytes()
    with pytest.raises(InputError, match="use relit-worst"):
        api.train(**evolved, policy="builtin:smolvla", out=tmp_path / "refused")

    api.collect(tasks=TASK, episodes=1, out=tmp_path / "plain")
    with pytest.raises(InputError, match="collect --layers"):
        api.train(data=tmp_path / "plain", augment="relit", out=tmp_path / "refused")
    assert not (tmp_path / "refused").exists()
