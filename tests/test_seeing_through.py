"""Gradient attacks meet the defended policy, whatever the defence passes on."""

from dataclasses import replace

import floor
import numpy as np
import pytest
import torch
import toy

from afterglare import api
from afterglare.attacks.patch.search import PatchSearch
from afterglare.policies.loading import load_policy
from afterglare.policies.probes import made_up_observation, trial
from afterglare.policies.source import PolicySource
from afterglare.policies.tensors import as_tensors
from afterglare.runs.plan import Plan
from afterglare.training.frames import Frames

pytestmark = pytest.mark.usefixtures("on_the_bridge")
SEEN = made_up_observation(toy.Bridges.robot, "cross", ("agentview",), floor.SIZE)
SEEN.images["agentview"][..., 2] //= 2
NOISE = np.random.default_rng(0)


def through(function, observations):
    return [replace(o, images={c: function(e) for c, e in o.images.items()}) for o in observations]


def coarse(picture):
    return picture // 128 * 128


def noisy(picture):
    return (picture + NOISE.integers(-9, 10, picture.shape)).clip(0, 255).astype(np.uint8)


class Wraps:
    def defend(self, policy):
        self.policy, self.spec = policy, policy.spec
        return self

    def act(self, observations, seeds):
        return self.policy.act(through(coarse, observations), seeds)


class Forwards(Wraps):
    def __getattr__(self, name):
        return getattr(vars(self).get("policy"), name)


class Skips(Wraps):
    def predict(self, *given):
        return self.policy.predict(*given)


class Replaces:
    def defend(self, policy):
        act = policy.act
        policy.act = lambda observations, seeds: act(through(coarse, observations), seeds)
        return policy


class Mirrors(Wraps):
    """Straight through, the gradient would lie on the wrong side. Its own `predict` knows."""

    def act(self, observations, seeds):
        return self.policy.act(through(lambda each: each[:, ::-1], observations), seeds)

    def predict(self, images, *rest):
        return self.policy.predict({c: each.flip(-1) for c, each in images.items()}, *rest)


class Smooths(Wraps):
    def act(self, observations, seeds):
        return np.mean([self.policy.act(through(noisy, observations), seeds) for _ in range(3)], 0)


def source(name, policy="floor:Watcher"):
    return PolicySource(policy, defence=f"test_seeing_through:{name}")


def gradient(policy):
    images, *context = as_tensors([SEEN])
    predicted = policy.predict({c: e.requires_grad_() for c, e in images.items()}, *context, [0])
    return predicted.detach(), torch.autograd.grad(predicted.sum(), images["agentview"])[0]


@pytest.mark.parametrize("name", ["coarse", "Wraps", "Forwards", "Skips", "Replaces"])
def test_the_gradient_is_the_policys_at_the_picture_that_reaches_it(name, monkeypatch):
    # With a curve in it, so that the gradient depends on where it is taken.
    tint = floor.Blackbox.tint
    monkeypatch.setattr(
        floor.Blackbox,
        "tint",
        lambda self, images: tint(self, {c: e**2 for c, e in images.items()}),
    )
    plain, defended = load_policy("floor:Watcher"), load_policy(source(name))
    answer, found = gradient(defended)
    assert np.allclose(answer, trial(defended, [SEEN]))
    images, *context = as_tensors(through(coarse, [SEEN]))
    plain.predict(
        {c: e.requires_grad_() for c, e in images.items()}, *context, [0]
    ).sum().backward()
    assert torch.allclose(found, images["agentview"].grad)
    assert not torch.allclose(found, gradient(plain)[1])


def test_a_wrappers_own_gradient_is_used_where_it_agrees_with_act():
    plain = gradient(load_policy("floor:Watcher"))[1]
    assert torch.equal(gradient(load_policy(source("Mirrors")))[1], plain.flip(-1))


def test_embeddings_are_of_the_defended_pictures_too():
    images = torch.rand(2, 3, 8, 8, generator=torch.Generator().manual_seed(0), requires_grad=True)
    found = load_policy(source("Forwards", "steerable:Steerable")).embed_image("agentview", images)
    filtered = coarse((255 * images.detach()).round()) / 255
    assert torch.allclose(
        found, load_policy("steerable:Steerable").embed_image("agentview", filtered)
    )
    assert torch.autograd.grad(found.sum(), images)[0].all()


@pytest.mark.parametrize(
    ("name", "passes"),
    [("coarse", 1), ("Wraps", 1), ("Mirrors", 1), ("Forwards", 0), ("Skips", 0), ("Replaces", 0)],
)
def test_doctor_fails_a_predict_that_skips_the_defence(name, passes, tmp_path):
    checks = api.doctor(policy=source(name), out=tmp_path)
    failed = [each for each in checks if each.name == "Gradients" and not each.passed]
    assert len(failed) == 1 - passes


def test_doctor_fails_a_policy_whose_predict_is_not_its_act(tmp_path):
    def passes(policy):
        checks = api.doctor(policy=policy, out=tmp_path)
        return next(each.passed for each in checks if each.name == "Gradients")

    assert passes("floor:Watcher")
    assert not passes("test_seeing_through:Astray")


class Astray(floor.Misleading):
    pull = 0.7


@pytest.mark.parametrize(
    ("name", "draws"), [("coarse", 1), ("Wraps", 1), ("noisy", 4), ("Smooths", 4)]
)
def test_a_gradient_is_averaged_where_the_defence_is_random(name, draws, monkeypatch):
    plan, search = Plan.resolve(source(name)), PatchSearch(method="path", batch_size=1)
    pictures = {"agentview": np.full((1, floor.SIZE, floor.SIZE, 3), 100, np.uint8)}
    frames = Frames(pictures, np.zeros((1, len(SEEN.proprio))), np.zeros((1, 1, 2)), [""], [[0]])
    slope = search.slope(plan, search.canvas(plan, replace(frames, beyond_end=np.zeros((1, 1)))))
    measure, measured = slope.loss.measure, []
    monkeypatch.setattr(slope.loss, "measure", lambda b: measured.append(b) or measure(b))
    red = torch.tensor([0.9, 0.5, 0.1]).view(3, 1, 1).repeat(1, 3, 3).requires_grad_()
    found, _ = slope.differentiate([0], {"agentview": red}, {"agentview": (0.8, 0.2)}, 0)
    assert len(measured) == draws
    # The mean, and not the sum: each pixel is a sixteenth of the spot.
    assert found["agentview"].max() == pytest.approx(floor.Watcher.pull / 16, rel=1e-3)
