"""Demonstrations, the built-in network and the patch optimiser."""

import json
import math

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from afterglare import api
from afterglare.attacks.patch import losses
from afterglare.attacks.patch.ascent import Budget, SignedAscent, Slope
from afterglare.attacks.patch.canvas import PatchCanvas
from afterglare.attacks.patch.painter import LOSSES
from afterglare.errors import InputError
from afterglare.perturbations.patch_files import load_patch
from afterglare.policies.encoder import encoder_file, load_encoder
from afterglare.policies.loading import SHIPPED, load_policy
from afterglare.policies.tensors import image_tensor
from afterglare.runs.folder import RunFolder
from afterglare.sim.state import Observation
from afterglare.training import imitation, loop
from afterglare.training.recording import load_frames

TASK = "libero_object:0"


@pytest.fixture(scope="module")
def demonstrations(tmp_path_factory):
    made = api.collect(tasks=TASK, episodes=3, out=tmp_path_factory.mktemp("collect"))
    assert made.successes >= 2
    return RunFolder(made.folder)


@pytest.fixture(scope="module")
def frames(demonstrations):
    return load_frames(demonstrations, sorted(demonstrations.results, key=str), 8)


@pytest.fixture(scope="module")
def policy():
    return load_policy("builtin")


def test_the_encoder_equals_transformers_resnet_on_the_same_weights():
    from transformers import ResNetConfig, ResNetModel

    sizes = {"hidden_sizes": [64, 128, 256], "depths": [2, 2, 2]}
    reference = ResNetModel(ResNetConfig(layer_type="basic", **sizes)).eval()
    units = {"embedder.embedder": ("conv1", "bn1")}
    for stage in range(3):
        for block in range(2):
            theirs, timm = f"encoder.stages.{stage}.layers.{block}", f"layer{stage + 1}.{block}"
            units[f"{theirs}.shortcut"] = (f"{timm}.downsample.0", f"{timm}.downsample.1")
            units |= {
                f"{theirs}.layer.{i - 1}": (f"{timm}.conv{i}", f"{timm}.bn{i}") for i in (1, 2)
            }
    weights = load_file(encoder_file())
    for name, tensor in reference.state_dict().items():
        unit, kind, part = name.rsplit(".", 2)
        tensor.copy_(weights[f"{units[unit][kind == 'normalization']}.{part}"])

    images = torch.rand(2, 3, 96, 96, generator=torch.Generator().manual_seed(0))
    mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    expected = reference((images - mean) / std).last_hidden_state.flatten(2).mT
    assert torch.allclose(load_encoder()(images), expected, atol=1e-4)


def test_the_shipped_files_are_small_and_belong_together(policy):
    for folder in SHIPPED.values():
        assert (folder / "policy.safetensors").stat().st_size < 10_000_000
    assert len({load_policy(name).spec.fingerprint for name in SHIPPED}) == 7
    adapting = {name for name in SHIPPED if load_policy(name).spec.auto_exposure}
    assert adapting == {"builtin:relit", *(name for name in SHIPPED if "exposed" in name)}
    patch = load_patch("builtin", policy.spec)
    assert patch.provenance["policy"]["fingerprint"] == policy.spec.fingerprint
    light = json.loads((SHIPPED["builtin"] / "spotlight.json").read_text())
    assert light["provenance"]["policy"]["fingerprint"] == policy.spec.fingerprint
    assert {pixels.shape for pixels in patch.pixels.values()} == {(21, 21, 3)}


@pytest.mark.slow
def test_attacks_differentiate_the_very_function_that_is_evaluated(policy, frames):
    images = {camera: stack[5] for camera, stack in frames.images.items()}
    acted = policy.act([Observation(images, frames.proprio[5], frames.instructions[5])], [0])
    tensors = {
        camera: image_tensor(image[None]).requires_grad_() for camera, image in images.items()
    }
    proprio = torch.tensor(frames.proprio[5:6]).float()
    predicted = policy.predict(tensors, proprio, frames.instructions[5:6], [0])
    assert np.allclose(acted, predicted.detach(), atol=1e-5)


def test_a_frame_is_labelled_with_the_actions_that_follow_it(frames):
    # The hand moves about 13 mm for each unit of action, and frames are two steps apart.
    follows = np.isclose(frames.actions[:-1, 2:], frames.actions[1:, :-2]).all(axis=(1, 2))
    moved = np.diff(frames.proprio[:, :3], axis=0)[follows]
    commanded = frames.actions[:-1, :2, :3].sum(axis=1)[follows]
    assert follows.mean() > 0.8
    assert np.corrcoef(moved.ravel(), commanded.ravel())[0, 1] > 0.9


@pytest.mark.slow
def test_interrupted_training_resumes_to_the_same_weights(demonstrations, tmp_path, monkeypatch):
    options = {"data": demonstrations.path, "steps": 60}
    whole = api.train(**options, out=tmp_path / "whole")
    update, losses = imitation.Imitation.update, []

    def interrupted(work, step):
        if len(losses) == 20:
            losses.append(None)
            raise KeyboardInterrupt
        losses.append(update(work, step))
        return losses[-1]

    monkeypatch.setattr(imitation.Imitation, "update", interrupted)
    with monkeypatch.context() as often:
        often.setattr(loop, "_SAVE_EVERY_SECONDS", 0)
        with pytest.raises(KeyboardInterrupt):
            api.train(**options, out=tmp_path / "pieces")
    pieces = api.train(**options, out=tmp_path / "pieces")
    assert len(losses) == 60 + 1
    assert losses[-1] < 0.7 * losses[0]
    assert load_policy(str(pieces)).spec.fingerprint == load_policy(str(whole)).spec.fingerprint


@pytest.mark.slow
def test_augmentation_changes_what_is_learnt_and_is_recorded(demonstrations, tmp_path):
    options = {"data": demonstrations.path, "steps": 2}
    folders = [
        api.train(**options, augment=name, out=tmp_path / name) for name in ("none", "naive")
    ]
    assert len({load_policy(str(folder)).spec.fingerprint for folder in folders}) == 2
    with pytest.raises(InputError, match=r"jitter\.hue was \[-180"):
        api.train(**options, augment="chromaguard", out=folders[1])


def test_edpas_losses_match_their_formulas_written_out():
    torch.manual_seed(0)
    patched, clean, words = torch.randn(1, 4, 6), torch.randn(1, 4, 6), torch.randn(1, 3, 6)

    def cos(one, other):
        return float(one @ other / one.norm() / other.norm())

    contrast = alignment = 0
    for mine, twin in zip(patched[0], clean[0], strict=True):
        everyone = sum(math.exp(cos(mine, other) / 0.07) for other in clean[0])
        contrast -= math.log(math.exp(cos(mine, twin) / 0.07) / everyone) / 4
        alignment += sum(abs(cos(mine, word) - cos(twin, word)) for word in words[0, :2]) / 2
    mask = torch.tensor([[1.0, 1, 0]])
    assert losses.contrastive_loss(patched, clean).item() == pytest.approx(contrast, 1e-4)
    measured = losses.alignment_loss(patched, clean, words, mask).item()
    assert measured == pytest.approx(alignment, 1e-4)


@pytest.mark.parametrize("method", ["edpa", "action"])
def test_each_method_climbs_in_steps_of_two_grey_levels(policy, frames, method):
    search = SignedAscent(
        Slope(LOSSES.find(method)(policy), PatchCanvas(frames, 21), Budget(4, 12)), 0
    )
    figures, before = [], search.pixels()
    for step in range(12):
        torch.manual_seed(0)  # The same frames and places, so that figures compare.
        figures.append(search.update(step))
        if step == 0:
            moves = [
                (255 * (search.pixels()[name] - before[name])).abs().round().numpy()
                for name in before
            ]
            assert [(move.max(), np.median(move)) for move in moves] == [(2, 2)] * 2
    assert figures[-1] > 1.2 * figures[0]


@pytest.mark.slow
def test_a_patch_run_extends_to_the_same_pixels_and_says_how_it_was_made(tmp_path, policy):
    options = {"tasks": TASK, "episodes": 1, "batch_size": 2, "workers": 1}
    whole = api.optimise_patch(**options, steps=8, out=tmp_path / "whole")
    for steps in (4, 8):
        api.optimise_patch(**options, steps=steps, out=tmp_path / "pieces")
    pieces = load_patch(tmp_path / "pieces", policy.spec)
    assert all(np.array_equal(pieces.pixels[name], whole.pixels[name]) for name in whole.pixels)
    assert (pieces.provenance["method"], pieces.provenance["steps"]) == ("edpa", 8)
    assert {episode.layouts for episode in RunFolder(tmp_path / "pieces").results} == {"patch"}
