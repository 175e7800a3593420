"""Gradients through each in-process adapter, and the attacks that use them."""

import functools
import math

import numpy as np
import pytest
import torch
from lerobot_reference import as_observation, recorded_frame

from afterglare import api
from afterglare.attacks.patch.ascent import AdamAscent, Budget, ScheduledAscent, SignedAscent, Slope
from afterglare.attacks.patch.canvas import PatchCanvas
from afterglare.attacks.patch.losses import Batch
from afterglare.attacks.patch.painter import LOSSES
from afterglare.errors import InputError
from afterglare.policies.loading import load_policy
from afterglare.policies.tensors import as_tensors
from afterglare.training.frames import Frames
from afterglare.training.loop import optimise
from afterglare.training.pasting import paste_warped

ADAPTERS = ["openvla", "oft", "smolvla", "pi0", "pi05"]
WORDS = [
    "open the middle drawer of the cabinet",
    "pick up the alphabet soup and place it in the basket",
]


@pytest.fixture(scope="module")
def adapter(tiny):
    return functools.cache(lambda kind: load_policy(str(tiny(kind))))


@pytest.fixture(scope="module")
def observations():
    return [as_observation(recorded_frame(), words) for words in WORDS]


def frames_for(policy, observations):
    resize = policy.spec.early_resize or (lambda image: image)
    images = {
        camera: np.stack([resize(seen.images[camera]) for seen in observations])
        for camera in policy.spec.cameras
    }
    actions = policy.act(observations, [0, 0])[:, :1]
    proprio = np.stack([seen.proprio for seen in observations])
    return Frames(images, proprio, actions, WORDS, np.zeros((2, 1), bool))


def climb(search, steps):
    figures = []
    for step in range(steps):
        torch.manual_seed(0)  # The same frames and places, so that figures compare.
        figures.append(search.update(step))
    return figures


@pytest.mark.parametrize("kind", ADAPTERS)
def test_gradients_are_of_the_very_function_that_is_evaluated(adapter, observations, kind):
    policy = adapter(kind)
    images, proprio, words = as_tensors(observations[:1])
    for image in images.values():
        image.requires_grad_()
    predicted = policy.predict(images, proprio, words, [3])
    assert predicted.detach().numpy() == pytest.approx(policy.act(observations[:1], [3]), abs=1e-5)
    predicted[..., :6].sum().backward()
    assert all(images[camera].grad.abs().sum() > 0 for camera in policy.spec.cameras)


@pytest.mark.parametrize("kind", ADAPTERS)
def test_an_answer_depends_on_its_seed_and_not_on_its_batch(adapter, observations, kind):
    policy = adapter(kind)
    alone = np.concatenate([policy.act([seen], [seed]) for seed, seen in enumerate(observations)])
    assert policy.act(observations, [0, 1]) == pytest.approx(alone, abs=1e-4)
    beside = [policy.act([observations[0], other], [0, 1])[0] for other in observations]
    assert np.array_equal(*beside)
    samples = kind not in ("openvla", "oft")
    assert np.array_equal(policy.act(observations[:1], [9]), alone[:1]) != samples


@pytest.mark.parametrize("method", ["edpa", "action"])
@pytest.mark.parametrize("kind", ADAPTERS)
@pytest.mark.slow
def test_each_attack_climbs_through_each_adapter(adapter, observations, kind, method):
    policy = adapter(kind)
    objective, frames = LOSSES.find(method)(policy), frames_for(policy, observations)
    figures = climb(SignedAscent(Slope(objective, PatchCanvas(frames, 100), Budget(1, 6)), 0), 6)
    assert max(figures[3:]) > 1.03 * figures[0]


@pytest.mark.parametrize("kind", ["smolvla", "pi0", "pi05"])
def test_the_first_step_is_the_velocity_that_the_sampler_starts_with(
    adapter, observations, monkeypatch, kind
):
    policy, velocities = adapter(kind), []
    model, given = policy.network.model, (*as_tensors(observations[:1]), [3])
    denoise = model.denoise_step
    monkeypatch.setattr(
        model, "denoise_step", lambda *a, **k: velocities.append(denoise(*a, **k)) or velocities[-1]
    )
    whole, count = policy.predict(*given), len(velocities)
    first = policy.predict_in_one_step(*given)
    assert (count > 1, len(velocities)) == (True, count + 1)
    expected = policy._postprocess((policy.noise([3]) - velocities[0])[..., :7])
    assert torch.allclose(first, expected, atol=1e-5)
    assert torch.equal(policy.predict(*given), whole)

    canvas = PatchCanvas(frames_for(policy, observations), 100)
    slope = Slope(LOSSES.find("denoising")(policy), canvas, Budget(1, 4))
    figures = climb(AdamAscent(slope, 0, dict.fromkeys(canvas.sides, (0.5, 0.5))), 4)
    assert figures[-1] > 1.03 * figures[0]


@pytest.mark.parametrize("method", ["edpa", "upa"])
def test_micro_batches_give_the_whole_batchs_step(adapter, observations, method):
    policy = adapter("openvla")
    frames, gradients = frames_for(policy, observations), []
    for micro_batch in (None, 2):
        make = LOSSES.find(method)
        search = ScheduledAscent(
            Slope(make(policy), PatchCanvas(frames, 50, warped=True), Budget(3, 1, micro_batch)), 0
        )
        climb(search, 1)
        gradients.append(search.state()["adam/0/exp_avg"])
    assert (gradients[0] - gradients[1]).norm() < 1e-3 * gradients[0].norm()


@pytest.mark.parametrize("method", ["uada", "upa", "tma"])
def test_token_losses_match_their_formulas_written_out(method):
    rng = np.random.default_rng(0)
    logits, true = rng.normal(0, 3, (2, 7, 300)), rng.integers(256, size=(2, 7))
    true[:, 0] = 128, 129  # Ids 31872 and 31873, on either side of UADA's split.
    chances = np.exp(logits) / np.exp(logits).sum(axis=2, keepdims=True)

    class Tokens:
        def action_bins(self, actions, instructions):
            return torch.tensor(true)

        def bin_log_chances(self, images, instructions, bins):
            return torch.tensor(np.log(chances[..., :256])).float()

    q = chances[..., :256] / chances[..., :256].sum(axis=2, keepdims=True)
    mean_k, chosen = q @ np.arange(1, 257), [(row, at) for row in (0, 1) for at in (0, 4)]
    if method == "uada":
        far = np.where(true + 31744 > 31872, 0, 1)
        squared = np.mean([(5 * mean_k[at] / 256 - 5 * far[at]) ** 2 for at in chosen])
        expected = squared + 1 / np.mean([-math.log(chances[at][true[at]]) for at in chosen])
    elif method == "upa":
        u, g = (mean_k[:, :3] - 1) / 255, true[:, :3] / 255
        cosines = (u * g).sum(axis=1) / np.linalg.norm(u, axis=1) / np.linalg.norm(g, axis=1)
        expected = 0.8 * (cosines + 1).mean() + 0.2 / (np.linalg.norm(u - g, axis=1).mean() + 1e-3)
    else:
        target = 32000 - np.digitize(0.5, np.linspace(-1, 1, 256)) - 31744
        expected = np.mean([-math.log(chances[at][target]) for at in chosen])
    objective = LOSSES.find(method)(Tokens(), [4, 0], 0.5)
    value, loss = objective.combine(objective.measure(Batch(*[None] * 6)).mean(dim=0), 0)
    assert (-value.item(), loss) == pytest.approx((expected, expected), rel=1e-4)


@pytest.mark.parametrize("method", ["uada", "upa", "tma"])
def test_each_token_attack_lowers_its_loss(adapter, observations, method):
    policy = adapter("openvla")
    objective, frames = LOSSES.find(method)(policy, [0], 0), frames_for(policy, observations)
    losses = climb(
        ScheduledAscent(Slope(objective, PatchCanvas(frames, 100, warped=True), Budget(1, 100)), 0),
        8,
    )
    assert losses[-1] < losses[0]


def test_an_interrupted_token_attack_resumes_to_the_same_pixels(adapter, observations, tmp_path):
    policy = adapter("openvla")
    frames, results = frames_for(policy, observations), []
    for name, stops in {"whole": [4], "pieces": [2, 4]}.items():
        for stop in stops:
            search = ScheduledAscent(
                Slope(
                    LOSSES.find("tma")(policy, [0], 0),
                    PatchCanvas(frames, 50, warped=True),
                    Budget(1, 4),
                ),
                0,
            )
            optimise(search, stop, 0, tmp_path / name, None)
        results.append(search.state()["agentview"])
    assert torch.equal(*results)


def test_a_warped_paste_is_opaque_and_now_and_then_square():
    torch.manual_seed(0)
    pasted = paste_warped(torch.full((200, 3, 32, 32), 0.25), torch.ones(3, 8, 8))[:, 0]
    is_square = ((pasted - 1).abs() < 1e-4).sum(dim=(1, 2)) == 64
    assert 0.1 < is_square.float().mean() < 0.3
    assert 0.25 - 1e-4 < pasted.min() < pasted.max() < 1 + 1e-4


def test_a_token_attack_on_a_policy_without_tokens_is_refused(tiny, tmp_path):
    with pytest.raises(InputError, match="attacks action tokens, which base OpenVLA has"):
        api.optimise_patch(policy=str(tiny("oft")), method="uada", out=tmp_path / "run")
    assert not (tmp_path / "run").exists()
