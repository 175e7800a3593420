"""Reading demonstrations in each format, and fine-tuning through LeRobot."""

import json
import os
import shutil

import h5py
import lerobot_reference
import numpy as np
import pytest
import torch
from conftest import BASE_MODEL
from safetensors.torch import load_file

from afterglare import api
from afterglare.errors import InputError
from afterglare.policies.checkpoints import find_checkpoint
from afterglare.policies.loading import load_policy
from afterglare.policies.source import PolicySource
from afterglare.sim.state import View
from afterglare.training import loop
from afterglare.training.augmentation import CHROMAGUARD
from afterglare.training.augmenting import AUGMENTATIONS, Augmenting
from afterglare.training.datasets.opening import open_data
from afterglare.training.datasets.views import ThroughView

pytest.importorskip("lerobot", reason="LeRobot needs Python 3.12")

from lerobot.datasets import LeRobotDataset

from afterglare.training.fine_tuning import FineTuning

pytestmark = pytest.mark.slow

SIDE = 64
WEIGHTS = "pretrained_model/model.safetensors"


@pytest.fixture(scope="module")
def collected(tmp_path_factory):
    options = {"tasks": "colour_invariant:0", "episodes": 2, "quality": "draft", "workers": 1}
    made = api.collect(**options, lerobot=True, image_size=SIDE, out=tmp_path_factory.mktemp("run"))
    assert made.successes == 2
    return made.folder


def write_hdf5(path, frames, released):
    """One episode, as LIBERO's create_dataset.py or OpenVLA's regeneration lays it out."""
    actions = frames.actions[:, 0]
    with h5py.File(path, "w") as file:
        data = file.create_group("data")
        if released:
            data.attrs["problem_info"] = json.dumps({"language_instruction": "other words"})
            data.attrs["macros_image_convention"] = "opengl"
        demo, kept = data.create_group("demo_0"), slice(int(released), None)
        demo["actions"] = actions[:-1] if released else actions
        demo["obs/agentview_rgb"] = frames.images["agentview"][kept, ::-1]
        demo["obs/eye_in_hand_rgb"] = frames.images["wrist"][kept, ::-1]
        demo["obs/ee_states"] = frames.proprio[kept, :6]
        demo["obs/gripper_states"] = frames.proprio[kept, 6:]
    return path


def first_episode(collected):
    frames = open_data(collected, 2)
    return frames.take(range(frames.beyond_end[:, 1].argmax() + 1))


def test_every_format_gives_the_same_frames(collected, tmp_path):
    episode = first_episode(collected)
    name = f"LIVING_ROOM_SCENE1_{episode.instructions[0].replace(' ', '_')}_demo.HDF5"
    for folder in ("released", "regenerated/suite"):
        (tmp_path / folder).mkdir(parents=True)
        write_hdf5(tmp_path / folder / name, episode, folder == "released")
    last = len(episode) - 1
    # The released files lack the first frame, as each of theirs follows its action.
    sources = {
        collected / "lerobot": ([20, last], [20, last]),
        tmp_path / "regenerated": ([20, last], [20, last]),
        tmp_path / "released" / name: ([19], [20]),
    }
    for source, (rows, ours) in sources.items():
        read = ThroughView(open_data(source, 2), View(size=SIDE)).take(rows)
        expected = episode.take(ours)
        assert all(np.array_equal(read.images[key], expected.images[key]) for key in read.images)
        assert read.proprio == pytest.approx(expected.proprio, abs=1e-6)
        assert read.actions == pytest.approx(expected.actions, abs=1e-6)
        assert np.array_equal(read.beyond_end, expected.beyond_end)
        assert read.instructions == expected.instructions


def test_the_dataset_is_turned_as_lerobots_environment_turns_its_frames(collected):
    from lerobot.processor import LiberoProcessorStep

    key, item = "observation.images.image", LeRobotDataset("a/b", collected / "lerobot")[3]
    raw = torch.tensor(first_episode(collected).images["agentview"][3, ::-1].copy())
    turned = LiberoProcessorStep().observation({key: raw.permute(2, 0, 1)[None] / 255})[key]
    assert torch.allclose(item[key], turned[0])


@pytest.mark.parametrize("kind", ["smolvla", "pi05"])
def test_training_feeds_the_network_as_evaluation_does(tiny, collected, kind):
    checkpoint, frames = find_checkpoint(str(tiny(kind))), open_data(collected, 50)
    policy = load_policy(str(tiny(kind)))
    images = {name: torch.tensor(stack[[7]]) / 255 for name, stack in frames.images.items()}
    images = {name: image.permute(0, 3, 1, 2) for name, image in images.items()}
    acting = policy._inputs(
        images, torch.tensor(frames.proprio[[7]]).float(), frames.instructions[:1]
    )
    for data in (frames, open_data(collected / "lerobot", 50)):
        work = FineTuning(checkpoint, PolicySource(kind), data, Augmenting(), 1, 1, 1)
        learning = work.batch(data.take([7]))
        for key in (key for key in acting if key.startswith("observation")):
            assert torch.allclose(learning[key], acting[key], atol=1e-5), key
    jittered = FineTuning(checkpoint, PolicySource(kind), data, Augmenting(CHROMAGUARD), 1, 1, 1)
    key = "observation.images.image"
    assert (jittered.batch(data.take([7]))[key] - acting[key]).abs().mean() > 0.01


@pytest.mark.parametrize("kind", ["smolvla", "pi05"])
def test_a_checkpoint_learns_from_the_light_on_which_its_own_loss_is_highest(
    tiny, collected, kind, monkeypatch
):
    data, given = open_data(collected, 50), (find_checkpoint(str(tiny(kind))), PolicySource(kind))
    work = FineTuning(*given, data, AUGMENTATIONS["beams-worst"], 1, 1, 1)
    forward, asked = work.network.forward, []

    def recorded(batch, **options):
        losses, about = forward(batch, **options)
        asked.append((batch[key], losses))
        return losses, about

    key = "observation.images.image"
    monkeypatch.setattr(work.network, "forward", recorded)
    torch.manual_seed(0)
    chosen = work.batch(data.take([3, 30]), tries=3)[key]
    assert [losses.shape for _, losses in asked] == [(2,)] * 3
    for row in range(2):
        assert len({losses[row].item() for _, losses in asked}) > 1
        assert torch.equal(chosen[row], max(asked, key=lambda each: each[1][row])[0][row])


@pytest.mark.parametrize("kind", ["smolvla", "pi05"])
def test_a_base_model_learns_libero_and_lerobot_runs_the_result(tiny, collected, tmp_path, kind):
    base = tiny(kind, **BASE_MODEL)
    options = {"augment": "chromaguard", "steps": 3, "batch_size": 2, "micro_batch": 1}
    folder = api.train(
        policy=str(base), data=collected / "lerobot", **options, out=tmp_path / "out"
    )
    before, after = load_file(base / "model.safetensors"), load_file(folder / WEIGHTS)
    changed = {name for name in before if not torch.equal(before[name], after[name])}
    assert "model.action_out_proj.weight" in changed
    # SmolVLA's config freezes its backbone, and pi0.5's does not.
    assert any("vision" in name for name in changed) == (kind == "pi05")
    policy = load_policy(str(folder))
    assert (policy.spec.name, policy.spec.image_size) == ("out", SIDE)
    seen, executed = lerobot_reference.evaluate(
        folder / "pretrained_model", policy.noise([0]), 8, lerobot_reference.frozen_simulator
    )
    # LeRobot rounds SmolVLA's expert to bfloat16 as it loads.
    assert policy.act([seen], [0])[0, :8] == pytest.approx(executed, abs=0.02)


def test_fine_tuning_lowers_the_loss_and_resumes_to_the_same_weights(
    tiny, collected, tmp_path, monkeypatch
):
    options = {"policy": str(tiny("smolvla")), "data": collected, "steps": 16, "batch_size": 4}
    options["learning_rate"] = 0.02  # At the checkpoint's own, the loss would hardly move.
    whole, update, losses = api.train(**options, out=tmp_path / "whole"), FineTuning.update, []

    def interrupted(work, step):
        losses.append(None if len(losses) == 2 else update(work, step))
        if losses[-1] is None:
            raise KeyboardInterrupt
        return losses[-1]

    monkeypatch.setattr(FineTuning, "update", interrupted)
    with monkeypatch.context() as often:
        often.setattr(loop, "_SAVE_EVERY_SECONDS", 0)
        with pytest.raises(KeyboardInterrupt):
            api.train(**options, out=tmp_path / "pieces")
    pieces = api.train(**options, out=tmp_path / "pieces")
    assert len(losses) == 16 + 1
    assert np.mean(losses[-4:]) < 0.9 * np.mean(losses[:2])
    assert (pieces / WEIGHTS).read_bytes() == (whole / WEIGHTS).read_bytes()


def test_a_step_runs_in_mixed_precision_on_frames_from_another_process(
    tiny, collected, monkeypatch
):
    frames, seen = open_data(collected, 50), []
    work = FineTuning(
        find_checkpoint(str(tiny("pi05"))), PolicySource("pi05"), frames, Augmenting(), 2, 4, 4
    )

    def watch(_, given, result):
        seen.append((len(result), result.dtype, torch.backends.cuda.matmul.allow_tf32))
        if len(result) > 2:
            raise torch.OutOfMemoryError("CUDA out of memory.")

    work.network.model.action_out_proj.register_forward_hook(watch)
    on_a_gpu = lambda _: torch.autocast("cpu", torch.bfloat16)  # noqa: E731
    monkeypatch.setattr("afterglare.training.fine_tuning.mixed_precision", on_a_gpu)
    take, here = type(frames).take, os.getpid()

    def elsewhere(source, rows):
        assert source is not frames or os.getpid() != here
        return take(source, rows)

    monkeypatch.setattr(type(frames), "take", elsewhere)
    assert np.isfinite(loop.take_step(work, 0, 0))
    assert set(seen) == {(size, torch.bfloat16, True) for size in (4, 2)}
    assert {weight.dtype for weight in work.network.parameters()} == {torch.float32}
    assert not torch.backends.cuda.matmul.allow_tf32


def test_an_so101s_video_recordings_train_but_make_no_libero_patch(tiny, tmp_path):
    cameras = ["observation.images.front", "observation.images.wrist"]
    video = {"dtype": "video", "shape": (64, 96, 3), "names": ["height", "width", "channels"]}
    joints = {"dtype": "float32", "shape": (6,), "names": None}
    features = dict.fromkeys(cameras, video) | {"observation.state": joints, "action": joints}
    dataset, rng = (
        LeRobotDataset.create("a/b", 30, features, tmp_path / "so101"),
        np.random.default_rng(0),
    )
    for level in range(12):
        pictures = dict.fromkeys(cameras, np.full((64, 96, 3), 20 * level, np.uint8))
        state, action = rng.normal(40, 10, (2, 6)).astype(np.float32)
        dataset.add_frame(pictures | {"observation.state": state, "action": action, "task": "lift"})
    dataset.save_episode(parallel_encoding=False)
    dataset.finalize()

    options = {"data": tmp_path / "so101", "steps": 1, "batch_size": 2}
    base = str(tiny("smolvla", **BASE_MODEL))
    saved = api.train(policy=base, augment="chromaguard", **options, out=tmp_path / "out")
    config = json.loads((saved / "pretrained_model" / "config.json").read_text())
    assert list(config["input_features"]) == [*cameras, "observation.state"]
    statistics = load_file(next(saved.glob("*/*unnormalizer*")))
    assert statistics["action.mean"].numpy() == pytest.approx(dataset.meta.stats["action"]["mean"])
    with pytest.raises(InputError, match=r"camera observation\.images\.front that LIBERO lacks"):
        api.optimise_patch(**options, out=tmp_path / "patch")


def test_a_patch_from_recorded_frames_runs_no_episode(tiny, collected, tmp_path):
    data = write_hdf5(tmp_path / "lift_demo.hdf5", first_episode(collected), released=True)
    options = {"method": "uada", "steps": 2, "batch_size": 2, "workers": 1}
    patch = api.optimise_patch(
        policy=str(tiny("openvla")), data=data, **options, out=tmp_path / "p"
    )
    assert patch.pixels["agentview"].shape == (50, 50, 3)
    assert patch.provenance["frames"] == len(first_episode(collected)) - 2
    assert not (tmp_path / "p" / "episodes.jsonl").exists()


def test_data_that_cannot_serve_gets_one_message(tiny, collected, tmp_path):
    (tmp_path / "cut.hdf5").write_bytes(b"cut short")
    partial = shutil.copytree(collected / "lerobot", tmp_path / "a" / "b" / "partial")
    shutil.rmtree(partial / "data")
    (tmp_path / "empty").mkdir()
    for data, message in {
        tmp_path / "cut.hdf5": "not a whole LIBERO demonstration file",
        partial: "cannot be read as a LeRobot dataset .some of its files are missing",
        tmp_path / "empty": "holds no demonstrations",
        tmp_path / "absent.hdf5": "holds no demonstrations",
    }.items():
        with pytest.raises(InputError, match=message):
            api.train(policy=str(tiny("smolvla")), data=data, out=tmp_path / "out")
    with pytest.raises(InputError, match="cannot be trained here"):
        api.train(policy=str(tiny("oft")), data=collected, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()
