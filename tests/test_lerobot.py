"""The LeRobot adapter against LeRobot's own LIBERO evaluation."""

import json
import shutil
from dataclasses import replace

import lerobot_reference
import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from afterglare.errors import InputError
from afterglare.policies.loading import load_policy
from afterglare.policies.protocol import Differentiable
from afterglare.policies.source import PolicySource

pytest.importorskip("lerobot", reason="LeRobot needs Python 3.12")

PREPROCESSOR = "policy_preprocessor.json"


def edit(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


def step(pipeline, name):
    return next(each for each in pipeline["steps"] if each["registry_name"].startswith(name))


@pytest.fixture
def seen():
    return lerobot_reference.as_observation(lerobot_reference.recorded_frame(), "open the drawer")


@pytest.mark.parametrize("kind", ["smolvla", "pi0", "pi05", "act"])
def test_actions_equal_those_of_lerobots_evaluation(tiny, kind):
    policy = load_policy(str(tiny(kind)))
    noise = policy.noise([5]) if isinstance(policy, Differentiable) else None
    observation, executed = lerobot_reference.evaluate(
        tiny(kind), noise, 8, lerobot_reference.frozen_simulator
    )
    assert policy.act([observation], [5])[0, :8] == pytest.approx(executed, abs=1e-4)
    assert (kind == "act") == (noise is None)

    images = observation.images
    for wrong in (
        {camera: image[:, ::-1] for camera, image in images.items()},
        {camera: image[::-1] for camera, image in images.items()},
        {"agentview": images["wrist"], "wrist": images["agentview"]},
    ):
        actions = policy.act([replace(observation, images=wrong)], [5])[0, :8]
        assert np.abs(actions - executed).max() > 2e-4


def test_the_pictures_are_turned_as_lerobots_datasets_are(tiny, seen):
    raw = lerobot_reference.recorded_frame()["agentview_image"]
    turned = torch.tensor(raw[::-1, ::-1].copy()).permute(2, 0, 1)[None].float()
    expected = torch.nn.functional.interpolate(turned, 224, mode="bilinear")[0].permute(1, 2, 0)
    picture = load_policy(str(tiny("pi05"))).pictures(seen)["agentview"]
    assert np.abs(picture - expected.numpy()).max() <= 0.51


def test_cameras_follow_the_saved_rename_map(tiny, tmp_path, seen):
    base = tiny("smolvla", cameras=("camera1", "camera2", "camera3"))
    with pytest.raises(InputError, match=r"camera observation\.images\.camera1 that LIBERO lacks"):
        load_policy(str(base))
    folder = shutil.copytree(base, tmp_path / "renamed")
    renames = {
        "observation.images.image": "observation.images.camera1",
        "observation.images.image2": "observation.images.camera2",
    }
    edit(folder / PREPROCESSOR, lambda p: step(p, "rename")["config"].update(rename_map=renames))
    renamed, plain = (load_policy(str(each)) for each in (folder, tiny("smolvla")))
    assert np.array_equal(renamed.act([seen], [0]), plain.act([seen], [0]))


def test_a_policy_for_another_robot_or_with_no_statistics_is_refused(tiny):
    with pytest.raises(InputError, match=r"observation\.state of 6 numbers, and LIBERO's has 8"):
        load_policy(str(tiny("smolvla", sizes=(6, 6))))
    with pytest.raises(InputError, match=r"no normalisation statistics for observation\.state"):
        load_policy(str(tiny("smolvla", statistics=False)))


def gate_tokenizer(folder):
    def name_it(pipeline):
        tokenizer = step(pipeline, "tokenizer")
        tokenizer["config"]["tokenizer_name"] = "google/paligemma-3b-pt-224"
        tokenizer.pop("artifacts", None)

    edit(folder / PREPROCESSOR, name_it)


def drop_a_weight(folder):
    weights = load_file(folder / "model.safetensors")
    del weights["model.action_out_proj.weight"]
    save_file(weights, folder / "model.safetensors")


def import_a_stranger(folder):
    edit(folder / PREPROCESSOR, lambda p: p["steps"].append({"class": "this.Step", "config": {}}))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (gate_tokenizer, r"tokenizer of google/paligemma-3b-pt-224, which is gated.*hf auth login"),
        # LeRobot itself goes on with random weights after each of these three.
        (drop_a_weight, r"lack 1 weights, such as model\.action_out_proj\.weight"),
        (lambda at: (at / "model.safetensors").unlink(), "cannot open"),
        (lambda at: (at / "model.safetensors").write_bytes(b"cut"), "cannot open"),
        (lambda at: (at / PREPROCESSOR).unlink(), "no saved processors"),
        (lambda at: next(at.glob("*_unnormalizer*")).unlink(), "unnormalizer"),
        (import_a_stranger, "trust_remote_code"),
        (lambda at: edit(at / "config.json", lambda c: c.update(n_obs_steps=2)), "remembers"),
        (lambda at: edit(at / "config.json", lambda c: c.update(use_visual_memory=True)), "rememb"),
    ],
)
def test_a_broken_checkpoint_gets_one_message(tiny, tmp_path, monkeypatch, damage, message):
    from transformers import AutoTokenizer

    folder, stock = shutil.copytree(tiny("pi05"), tmp_path / "pi05"), AutoTokenizer.from_pretrained

    def without_a_token(name, **options):
        if str(name).startswith("google/"):
            raise OSError("You are trying to access a gated repo.")
        return stock(name, **options)

    monkeypatch.setattr(AutoTokenizer, "from_pretrained", without_a_token)
    damage(folder)
    with pytest.raises(InputError, match=message):
        load_policy(str(folder))


@pytest.mark.parametrize("kind", ["smolvla", "pi05", "oft"])
def test_bfloat16_is_another_setting_with_nearly_the_same_actions(tiny, seen, kind):
    exact, rough = (load_policy(PolicySource(str(tiny(kind)), dtype=d)) for d in (None, "bfloat16"))
    apart = np.abs(exact.act([seen], [0]) - rough.act([seen], [0]))[..., :6].mean()
    assert 0 < apart < 0.03
    assert exact.spec.hardware != rough.spec.hardware
