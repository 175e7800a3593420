"""Both OpenVLAs against upstream's code: references/make_openvla.py made the expected values."""

import json
import pickle
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from lerobot_reference import as_observation, recorded_frame
from tiny_openvla import CASES, REFERENCE

from afterglare.errors import InputError
from afterglare.perturbations.patch_files import load_patch, save_patch
from afterglare.policies.loading import load_policy
from afterglare.policies.openvla import pictures as picture_steps
from afterglare.policies.openvla import policy as adapters
from afterglare.policies.openvla.network import Prismatic, our_name
from afterglare.policies.openvla.units import from_bins, to_bins
from afterglare.policies.tensors import image_tensor
from afterglare.sim.state import View

EXPECTED = {"oft": np.load(REFERENCE / "oft.npz"), "openvla": np.load(REFERENCE / "base.npz")}
# Pillow rounds between the two passes of its resize, and TensorFlow does not.
MEAN_LEVELS, MOST_LEVELS = 0.3, 5


@pytest.fixture(scope="module", params=EXPECTED)
def kind(request):
    return request.param


@pytest.fixture(scope="module")
def policy(tiny, kind):
    return load_policy(str(tiny(kind)))


@pytest.fixture
def upstreams_pictures(monkeypatch):
    """Lets the network have the very tensors that upstream's had."""
    monkeypatch.setattr(adapters, "network_pictures", lambda frames, *_: frames)
    return {camera: EXPECTED["oft"][camera] for camera in ("agentview", "wrist")}


def seen(suite="libero_object", images=None):
    observation = as_observation(recorded_frame(), CASES[suite])
    return replace(observation, images=images or observation.images)


def levels_apart(one, other):
    return np.abs(one.astype(int) - other)


@pytest.mark.parametrize("suite", CASES)
def test_the_network_equals_upstreams_on_the_same_tensors(policy, kind, upstreams_pictures, suite):
    actions = policy.act([seen(suite, upstreams_pictures)], [0])[0]
    assert actions == pytest.approx(EXPECTED[kind][f"{suite}/actions"], abs=1e-4)
    tokens = [
        policy.embed_image(camera, image_tensor(upstreams_pictures[camera][None]))[0, ::8]
        for camera in policy.spec.cameras
    ]
    assert torch.cat(tokens).numpy() == pytest.approx(EXPECTED[kind]["tokens"], abs=1e-4)


def test_the_references_hold_both_gripper_commands():
    for expected in EXPECTED.values():
        assert {*np.concatenate([expected[f"{suite}/actions"][:, 6] for suite in CASES])} == {-1, 1}


def test_forced_tokens_get_the_chances_of_upstreams_decoding(tiny, upstreams_pictures):
    expected = EXPECTED["openvla"]["libero_goal/log_chances"]
    images = {"agentview": image_tensor(upstreams_pictures["agentview"][None])}
    bins = torch.tensor(expected.argmax(axis=1))[None]
    policy, words = load_policy(str(tiny("openvla"))), [CASES["libero_goal"]]
    assert policy.bin_log_chances(images, words, bins)[0].numpy() == pytest.approx(
        expected, abs=1e-4
    )
    # Bins 0 and 1 decode to the same action.
    executed = torch.tensor(EXPECTED["openvla"]["libero_goal/actions"])
    assert torch.equal(policy.action_bins(executed, words)[0, :6], bins[0, :6].clamp(min=1))
    # The demonstrations' gripper is 1 when open, which is the first bin, and 0 when closed.
    grippers = policy.action_bins(torch.tensor([[0.0] * 6 + [-1], [0.0] * 6 + [1]]), words * 2)
    assert grippers[:, 6].tolist() == [0, 128]


def test_action_tokens_are_numpys_digitize():
    values = np.concatenate([np.linspace(-1.2, 1.2, 1001), [-1, 1]])
    ids = 32_000 - np.digitize(values.clip(-1, 1), np.linspace(-1, 1, 256))
    bins = to_bins(torch.tensor(values))
    assert np.array_equal(bins + 31_744, ids)
    assert from_bins(bins).numpy() == pytest.approx(values.clip(-1, 1), abs=1 / 255 + 1e-6)


def test_a_wrong_attention_mask_would_be_caught(policy, kind, upstreams_pictures, monkeypatch):
    read = Prismatic.read
    monkeypatch.setattr(
        Prismatic, "read", lambda *given, causal, **rest: read(*given, not causal, **rest)
    )
    actions = policy.act([seen(images=upstreams_pictures)], [0])[0]
    assert np.abs(actions - EXPECTED[kind]["libero_object/actions"]).max() > 0.01


def test_pictures_are_tensorflows_to_a_few_grey_levels(policy, monkeypatch):
    observation = seen()
    for camera, picture in policy.pictures(observation).items():
        apart = levels_apart(picture, EXPECTED["oft"][camera])
        assert apart.mean() < MEAN_LEVELS
        assert apart.max() <= MOST_LEVELS
        assert levels_apart(picture[:, ::-1], EXPECTED["oft"][camera]).mean() > 5 * MEAN_LEVELS
    monkeypatch.setattr(picture_steps, "_CROPPED_AREA", 1.0)
    uncropped = policy.pictures(observation)["agentview"]
    assert levels_apart(uncropped, EXPECTED["oft"]["agentview"]).mean() > 3 * MEAN_LEVELS


def test_from_raw_frames_oft_ends_near_upstream(tiny):
    actions = load_policy(str(tiny("oft"))).act([seen()], [0])[0]
    assert actions == pytest.approx(EXPECTED["oft"]["libero_object/actions"], abs=0.02)


def test_every_name_of_the_real_weights_has_its_place(samples):
    config = json.loads((samples / "openvla-7b-config.json").read_text())
    index = json.loads((samples / "openvla-7b-model.safetensors.index.json").read_text())
    with torch.device("meta"):
        network = Prismatic(config)
    weights = network.state_dict()
    assert len(index["weight_map"]) == 982
    assert set(map(our_name, index["weight_map"])) == set(weights)
    assert 2 * sum(weight.numel() for weight in weights.values()) == index["metadata"]["total_size"]
    assert network.language_model.config.rms_norm_eps == 1e-6


def test_a_patch_meets_base_openvla_after_the_resize_and_oft_before(policy, kind, tmp_path):
    pixels = np.random.default_rng(0).integers(256, size=(50, 50, 3), dtype=np.uint8)
    np.save(tmp_path / "patch.npy", pixels)
    save_patch(load_patch(tmp_path / "patch.npy", policy.spec), tmp_path)
    patch, view = load_patch(tmp_path, policy.spec), View(policy.spec.cameras)
    attack, _ = pickle.loads(pickle.dumps(patch)).draw(np.random.default_rng(1), view)
    sim = type("Still", (), {"observe": lambda *_: seen()})()
    patched, (top, left) = attack.observe(sim, view), attack.anchors["agentview"]
    frame = patched.images["agentview"]
    assert len(frame) == {"openvla": 224, "oft": 256}[kind]
    assert np.array_equal(frame[top : top + 50, left : left + 50, :][:, ::-1], pixels)
    if kind == "openvla":
        changed = policy.pictures(patched)["agentview"] != policy.pictures(seen())["agentview"]
        assert 48**2 < changed.any(axis=2).sum() <= 55**2
        resized = policy.spec.early_resize(seen().images["agentview"])[:64, ::-1]
        assert levels_apart(resized, EXPECTED[kind]["resized"]).mean() < MEAN_LEVELS


def test_the_suites_with_statistics_are_its_own_tasks(policy, tiny):
    assert policy.spec.tasks == "libero_object,libero_goal"
    assert load_policy(str(tiny("oft", suites=("mine",)))).spec.tasks.count(",") == 3


class _RunsCode:
    def __reduce__(self):
        return open, ("ran", "w")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda at: (at / "dataset_statistics.json").unlink(), "no normalisation statistics"),
        (lambda at: (at / "dataset_statistics.json").write_text("{"), "is damaged"),
        (lambda at: next(at.glob("proprio*")).unlink(), "0 files named proprio_projector"),
        (lambda at: [path.unlink() for path in at.glob("*.pt")], "0 files named action_head"),
        (lambda at: (at / "vision_backbone--1_checkpoint.pt").touch(), "FiLM"),
        (lambda at: next(at.glob("model-*")).write_bytes(b"cut"), "whole checkpoint again"),
        (lambda at: (at / "tokenizer.json").unlink(), "whole checkpoint again"),
        (lambda at: torch.save(_RunsCode(), next(at.glob("action_head*"))), "does not load"),
    ],
)
def test_a_broken_folder_is_refused_and_runs_no_code(tiny, tmp_path, monkeypatch, damage, message):
    monkeypatch.chdir(tmp_path)
    folder = shutil.copytree(tiny("oft"), tmp_path / "openvla-7b-oft-mine")
    (folder / "modeling_prismatic.py").write_text("open('ran', 'w')")
    damage(folder)
    with pytest.raises(InputError, match=message):
        load_policy(str(folder))
    assert not (tmp_path / "ran").exists()
