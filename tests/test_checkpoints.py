"""Checkpoints as their owners have them: written by LeRobot's own tools, cloned, or on the hub."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace
from importlib import metadata
from pathlib import Path

import numpy as np
import pytest
import tiny_openvla
import torch
from lerobot_reference import as_observation, recorded_frame

from afterglare import api
from afterglare.errors import InputError, SetupError
from afterglare.perturbations.patch_files import load_patch
from afterglare.policies.checkpoints import CheckpointFolder, find_checkpoint
from afterglare.policies.lerobot.features import camera_of
from afterglare.policies.loading import load_policy
from afterglare.policies.protocol import PolicySpec
from afterglare.policies.published import published_scores
from afterglare.policies.source import PolicySource
from afterglare.runs.folder import RunFolder
from afterglare.runs.plan import Plan
from afterglare.sim.state import Observation
from afterglare.training.datasets.opening import open_data

POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 906720008\n"


@pytest.fixture
def seen():
    return as_observation(recorded_frame(), "open the drawer")


def trained_act(folder, pictures):
    """An ACT with the features and statistics that LeRobot takes from a dataset of `pictures`."""
    pytest.importorskip("lerobot", reason="LeRobot needs Python 3.12")
    from lerobot.datasets import LeRobotDataset
    from lerobot.policies.factory import make_policy, make_policy_config, make_pre_post_processors

    features = {
        f"observation.images.{camera}": {"dtype": "image", "shape": shape, "names": names.split()}
        for camera, (shape, names) in pictures.items()
    } | {
        key: {"dtype": "float32", "shape": (size,), "names": None}
        for key, size in {"observation.state": 8, "action": 7}.items()
    }
    data = LeRobotDataset.create("a/b", 20, features, folder / "data", use_videos=False)
    rng = np.random.default_rng(0)
    for _ in range(3):
        frame = {key: rng.random(each["shape"], np.float32) for key, each in features.items()}
        data.add_frame(frame | {"task": "lift"})
    data.save_episode()
    data.finalize()
    narrow = {"dim_model": 32, "dim_feedforward": 32, "n_encoder_layers": 1, "use_vae": False}
    config = make_policy_config("act", device="cpu", pretrained_backbone_weights=None, **narrow)
    policy = make_policy(config, ds_meta=data.meta)
    for part in (policy, *make_pre_post_processors(config, dataset_stats=data.meta.stats)):
        part.save_pretrained(folder / "act")
    return str(folder / "act")


@pytest.mark.parametrize(
    "picture",
    [
        ((64, 64, 3), "height width channels"),
        ((64, 64, 3), "height width rgb"),
        ((3, 64, 64), "channels height width"),
    ],
    ids=lambda picture: picture[1],
)
def test_lerobots_statistics_and_each_order_of_axes_load(tmp_path, picture):
    names = ("agentview_rgb", "eye_in_hand_rgb")
    plan = Plan.resolve(trained_act(tmp_path, dict.fromkeys(names, picture)))
    assert (plan.view.size, plan.view.cameras) == (64, ("agentview", "wrist"))


def test_each_camera_gets_the_size_that_it_was_trained_on(tmp_path, seen):
    sizes = {"wrist": 32, "image": 64}
    pictures = {name: ((side, side, 3), "height width rgb") for name, side in sizes.items()}
    policy = load_policy(trained_act(tmp_path, pictures))
    assert policy.spec.image_size == 64
    shown = Observation({k: v[::4, ::4] for k, v in seen.images.items()}, seen.proprio, "lift")
    assert {name: len(each) for name, each in policy.pictures(shown).items()} == {
        "agentview": 64,
        "wrist": 32,
    }


def test_pictures_that_cannot_be_liberos_are_refused(tiny):
    with pytest.raises(InputError, match=r"pictures of shape \[3, 3, 3\]"):
        load_policy(str(tiny("smolvla", side=3)))


@pytest.mark.parametrize(
    ("camera", "names"),
    [
        ("agentview", "image agentview_rgb agentview_image AgentView base_0_rgb primary_image"),
        ("wrist", "image2 eye_in_hand_rgb robot0_eye_in_hand_image left_wrist_0_rgb wrist_cam"),
        (None, "camera1 camera_0 image3 frontview sideview top right_wrist_0_rgb agentview_depth"),
    ],
)
def test_usual_camera_names_are_known_and_no_other_is_guessed(camera, names):
    assert {camera_of(f"observation.images.{name}") for name in names.split()} == {camera}


@pytest.mark.slow
def test_policy_arguments_map_any_other_camera(tiny, seen):
    folder = str(tiny("smolvla", cameras=("camera1", "camera2", "camera3")))
    with pytest.raises(InputError, match="--policy-arg agentview=NAME"):
        load_policy(folder)

    def plan(**args):
        return Plan.resolve(PolicySource(folder, args=args))

    right = plan(agentview="camera1", wrist="observation.images.camera2", unused="Camera3")
    swapped = plan(agentview="camera2", wrist="camera1", unused="camera3")
    expected = load_policy(str(tiny("smolvla"))).act([seen], [0])
    assert np.array_equal(right.policy.act([seen], [0]), expected)
    assert not np.allclose(swapped.policy.act([seen], [0]), expected)
    assert right.settings() != swapped.settings()
    for args, message in (
        ({"wrist": "camera9"}, "names no further camera"),
        ({"wrist": "camera1", "agentview": "camera1"}, "names no further camera"),
        ({"center_crop": "false"}, "takes no --policy-arg center_crop. Choose from agentview"),
    ):
        with pytest.raises(InputError, match=message):
            plan(**args)


@pytest.mark.parametrize(
    ("name", "given", "crops"),
    [
        ("openvla-7b+libero_goal_no_noops+b16+lr-0.0005+lora-r32+dropout-0.0", None, False),
        ("openvla-7b+libero_goal_no_noops+b16+lr-0.0005--image_aug--9000_chkpt", None, True),
        ("vla+libero_goal_no_noops+lora-r32/merged", None, False),
        ("vla+libero_goal_no_noops+lora-r32", "true", True),
        ("openvla-7b-finetuned-libero-goal", None, True),
        ("ours", None, True),
        ("ours", False, False),
    ],
)
def test_openvla_is_cropped_only_if_it_was_trained_so(tiny, tmp_path, capfd, name, given, crops):
    folder = shutil.copytree(tiny("openvla"), tmp_path / name)
    args = {} if given is None else {"center_crop": given}
    plan = Plan.resolve(PolicySource(str(folder), args=args))
    rimmed = np.pad(np.full((248, 248, 3), 255, np.uint8), ((4, 4), (4, 4), (0, 0)))
    picture = plan.policy.pictures(Observation({"agentview": rimmed}, np.zeros(8), "lift"))
    assert (picture["agentview"][0].mean() > 128) == crops
    assert ("does not say" in capfd.readouterr().err) == (name == "ours" and given is None)
    # A copy under another name is cropped alike, given these arguments.
    copy = load_policy(PolicySource(str(tiny("openvla")), args=plan.source.args))
    assert copy.crops == crops
    assert ("args" in plan.settings()["policy"]) != crops


@pytest.mark.parametrize(
    ("kind", "library", "version", "needed"),
    [
        ("act", "lerobot", "0.6.1", r"lerobot<0\.8,>=0\.7\.1"),
        ("openvla", "timm", "0.9.10", r"timm>=1\.0\.15"),
        ("openvla", "transformers", "4.40.1", "transformers>=5"),
    ],
)
def test_an_old_library_names_the_version_needed(tiny, monkeypatch, kind, library, version, needed):
    folder, real = tiny(kind), metadata.version
    monkeypatch.setattr(
        metadata, "version", lambda name: version if name == library else real(name)
    )
    with pytest.raises(SetupError, match=f"needs {needed}, and this environment has {version}"):
        load_policy(str(folder))


@pytest.mark.parametrize(
    ("name", "path", "long", "suites"),
    [
        ("openvla/openvla-7b-finetuned-libero-10", "x", 0.537, 1),
        ("openvla-7b-oft-finetuned-libero-10", "x", 0.945, 1),
        ("lerobot/pi05_libero_finetuned_v044", "x", 0.96, 4),
        ("moojink/openvla-7b-oft-finetuned-libero-spatial-object-goal-10", "x", 0.953, 4),
        ("7152f13e", "hub/models--lerobot--pi05_libero_finetuned_v044/snapshots/7152f13e", 0.96, 4),
        ("pi05_libero_finetuned_by_us", "x", None, 0),
    ],
)
def test_published_scores_are_found_by_each_name(name, path, long, suites):
    scores = published_scores(CheckpointFolder(name, Path(path), {}))
    assert (scores.get("libero_10"), len(scores)) == (long, suites)


@pytest.mark.parametrize(
    ("kind", "file"),
    [("smolvla", "model.safetensors"), ("oft", "model-00002*"), ("oft", "action_head*")],
)
def test_a_clone_without_its_large_files_says_so(tiny, tmp_path, kind, file):
    folder = shutil.copytree(tiny(kind), tmp_path / "clone")
    (large,) = folder.glob(file)
    large.write_text(POINTER)
    with pytest.raises(InputError, match=r"is a Git LFS pointer.*git lfs pull"):
        load_policy(str(folder))
    large.unlink()
    large.symlink_to("../../blobs/4d7a")
    with pytest.raises(InputError, match=r"is a link to \.\./\.\./blobs/4d7a, which is missing"):
        load_policy(str(folder))


@pytest.mark.parametrize(
    ("file", "read"),
    [
        ("policy.safetensors", lambda folder: load_policy(str(folder))),
        ("patch.pt", lambda folder: load_patch(folder, PolicySpec("any"))),
        ("lift_demo.hdf5", lambda folder: open_data(folder, 1)),
    ],
)
def test_so_does_any_other_file_that_is_a_pointer(tmp_path, file, read):
    (tmp_path / file).write_text(POINTER)
    with pytest.raises(InputError, match="is a Git LFS pointer"):
        read(tmp_path)


def test_a_run_resumes_on_the_commit_that_it_began_with(
    tmp_path, monkeypatch, on_the_bridge, libero_here, simulator
):
    """The hub's own client, offline, reads a cache in which the branch `main` moves."""
    from huggingface_hub import constants

    repository, first, second = tmp_path / "hub" / "models--lab--vla", "a" * 40, "b" * 40
    for commit, suite in {first: "libero_goal", second: "libero_object"}.items():
        tiny_openvla.write_checkpoint(repository / "snapshots" / commit, False, (suite,))
    (repository / "refs").mkdir()
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    sim = simulator("libero_goal:0")
    monkeypatch.setattr(sim, "task", replace(sim.task, step_limit=1))

    def run(name, out="run"):
        api.evaluate(
            policy=name, tasks="libero_goal:0", episodes=1, quality="draft", out=tmp_path / out
        )
        return RunFolder(tmp_path / out).manifest

    (repository / "refs" / "main").write_text(first)
    assert f"--policy lab/vla@{first} " in run("lab/vla").command
    (repository / "refs" / "main").write_text(second)
    for name in ("lab/vla", f"lab/vla@{first}", "lab/vla"):
        assert run(name).analysis["revision"] == first
    assert run("lab/vla", out="fresh").analysis["revision"] == second
    with pytest.raises(InputError, match=r"policy\.fingerprint was"):
        run("lab/vla@main")
    with pytest.raises(InputError, match="did not give it at revision v9"):
        run("lab/vla@v9")


@pytest.fixture(scope="module")
def lerobot_train(tiny, tmp_path_factory):
    """Runs the stock command on a dataset from `collect`, and returns its output folder."""
    tiny("smolvla")
    home = tmp_path_factory.mktemp("stock")
    options = {"tasks": "colour_dependent:0", "episodes": 1, "quality": "draft", "workers": 1}
    api.collect(**options, lerobot=True, image_size=64, out=home / "collect")
    common = f"""--dataset.repo_id=local/balls --dataset.root={home}/collect/lerobot --steps=2
        --save_freq=1 --batch_size=2 --num_workers=0 --policy.device=cpu
        --policy.push_to_hub=false --trackio.enable=false --policy.optimizer_lr=0.01"""

    def train(name, *options):
        command = [Path(sys.executable).with_name("lerobot-train"), *common.split(), *options]
        ran = subprocess.run([*command, f"--output_dir={home / name}"], capture_output=True)
        assert ran.returncode == 0, ran.stderr.decode()[-3000:]
        return home / name

    return train


@pytest.fixture(scope="module")
def stock(lerobot_train, tiny):
    backbone = json.loads((tiny("smolvla") / "config.json").read_text())["vlm_model_name"]
    shape = "--policy.resize_imgs_with_padding=[128,128]", "--policy.num_steps=2"
    return lerobot_train(
        "job", "--policy.type=smolvla", f"--policy.vlm_model_name={backbone}", *shape
    )


@pytest.mark.slow
def test_the_output_of_lerobot_train_runs_with_no_edit(stock, command, tmp_path):
    steps = stock / "checkpoints"
    for folder in (stock, steps, steps / "last", steps / "000002", steps / "last/pretrained_model"):
        found = find_checkpoint(str(folder))
        assert (found.name, found.path) == ("job-000002", steps / "000002/pretrained_model")
    options = "--policy", stock, "--tasks", "colour_dependent:0", "--quality", "draft"
    ran = command("eval", *options, "--episodes", 1, "--workers", 1)
    assert ran.returncode == 0, ran.stderr
    assert "job-000002 runs on cpu" in ran.stderr
    assert json.loads((tmp_path / "runs/eval/summary.json").read_text())["finished"] == 1


@pytest.mark.slow
def test_a_lora_from_lerobot_train_acts_as_lerobot_has_it(stock, lerobot_train):
    import lerobot_reference

    base = stock / "checkpoints/last/pretrained_model"
    tuned = lerobot_train("lora", f"--policy.path={base}", "--peft.method_type=LORA", "--peft.r=4")
    policy, folder = load_policy(str(tuned)), tuned / "checkpoints/last/pretrained_model"
    assert not (folder / "model.safetensors").exists()
    shown, executed = lerobot_reference.evaluate(
        folder, policy.noise([0]), 8, lerobot_reference.frozen_simulator
    )
    with torch.no_grad():
        ours, untuned = (each.act([shown], [0])[0, :8] for each in (policy, load_policy(str(base))))
    assert np.abs(ours - executed).max() < 0.1 * np.abs(untuned - executed).max()
