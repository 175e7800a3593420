"""Other people's datasets: their formats, their columns' names and their grippers."""

import json
import shutil
from types import SimpleNamespace

import h5py
import numpy as np
import pandas as pd
import pytest

from afterglare.errors import InputError
from afterglare.sim.state import View, digest
from afterglare.training.datasets.opening import data_fingerprint, open_data
from afterglare.training.datasets.views import ThroughView

pytest.importorskip("lerobot", reason="LeRobot needs Python 3.12")

import datasets
from lerobot.datasets import LeRobotDataset, dataset_metadata, utils
from lerobot.scripts.convert_dataset_v21_to_v30 import convert_dataset

from afterglare.training.datasets import lerobot_versions
from afterglare.training.datasets.lerobot_columns import Columns

SIDE = 32
# An episode in which the hand closes on something 3 cm wide and lets go. The fingers lag.
CLOSING = np.array([0, 0, 0, 1, 1, 1, 1, 0, 0, 0], bool)
GAPS = np.array([0.07, 0.08, 0.08, 0.08, 0.05, 0.03, 0.03, 0.03, 0.06, 0.08])
LIBERO = np.where(CLOSING, 1.0, -1.0)
OPENVLA = np.where(CLOSING, 0.0, 1.0)
NO_FINGERS = np.random.default_rng(0).normal(size=len(GAPS))
PICTURES = np.random.default_rng(1).integers(256, size=(len(GAPS), SIDE, SIDE, 3), dtype=np.uint8)
KEYS = ("observation.state", "action", "observation.images.image", "observation.images.wrist_image")
OPENPI_KEYS = ("state", "actions", "image", "wrist_image")


@pytest.fixture(autouse=True)
def own_cache(monkeypatch, tmp_path):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")


def vectors(commands, gaps=GAPS):
    rest = np.random.default_rng(2).uniform(-1, 1, (len(commands), 6))
    state, action = np.column_stack([rest, gaps / 2, -gaps / 2]), np.column_stack([rest, commands])
    return state.astype(np.float32), action.astype(np.float32)


def write_hdf5(folder, *episodes):
    folder.mkdir()
    with h5py.File(folder / "lift_demo.hdf5", "w") as file:
        for index, (state, action) in enumerate(episodes):
            demo = file.create_group(f"data/demo_{index:02}")
            demo["actions"] = action
            demo["obs/ee_states"], demo["obs/gripper_states"] = state[:, :6], state[:, 6:]
            demo["obs/agentview_rgb"] = demo["obs/eye_in_hand_rgb"] = PICTURES
    return folder


def write_lerobot(folder, *episodes, keys=KEYS, robot="panda", pictures=PICTURES, **picture):
    axes = picture.get("names", ["height", "width", "channel"])
    pictures = pictures if axes[0] == "height" else pictures.transpose(0, 3, 1, 2)
    picture = {"dtype": "image", "shape": pictures.shape[1:], "names": axes} | picture
    features = dict.fromkeys(keys[2:], picture) | {
        key: {"dtype": "float32", "shape": values.shape[1:], "names": None}
        for key, values in zip(keys, episodes[0], strict=False)
    }
    dataset = LeRobotDataset.create("a/b", 20, features, folder, robot, video_backend="pyav")
    for index, episode in enumerate(episodes):
        for row in zip(*episode, pictures, 255 - pictures, strict=True):
            dataset.add_frame(dict(zip(keys, row, strict=True)) | {"task": f"lift cup {index}"})
        dataset.save_episode(parallel_encoding=False)
    dataset.finalize()
    return folder


def set_info(folder, **changes):
    file = folder / "meta" / "info.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def as_v2(source, folder, version):
    """What LeRobot wrote, laid out with a file for each episode. Video needs a single episode."""
    for part in ("meta", "data/chunk-000"):
        (folder / part).mkdir(parents=True)
    shutil.copy(source / "meta" / "info.json", folder / "meta")
    set_info(
        folder,
        codebase_version=version,
        data_path="data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet",
        video_path="videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4",
        total_chunks=1,
        total_videos=0,
    )
    for video in source.glob("videos/*/*/*.mp4"):
        (home := folder / "videos" / "chunk-000" / video.parts[-3]).mkdir(parents=True)
        shutil.copy(video, home / "episode_000000.mp4")
    lines = {"tasks": [], "episodes": []} | ({"episodes_stats": []} if version == "v2.1" else {})
    for at, rows in pd.read_parquet(source / "data").groupby("episode_index"):
        file = folder / "data" / "chunk-000" / f"episode_{at:06}.parquet"
        rows.to_parquet(file, index=False)
        task, figures = (
            f"lift cup {at}",
            {key: [1] for key in ("min", "max", "mean", "std", "count")},
        )
        lines["tasks"].append({"task_index": at, "task": task})
        lines["episodes"].append({"episode_index": at, "tasks": [task], "length": len(rows)})
        lines.get("episodes_stats", []).append({"episode_index": at, "stats": {"index": figures}})
    for name, entries in lines.items():
        (folder / "meta" / f"{name}.jsonl").write_text("\n".join(map(json.dumps, entries)))
    return folder


def everything(data):
    source = open_data(data, 3)
    frames = source.take(range(len(source)))
    parts = (*frames.images.values(), frames.proprio, frames.actions, frames.beyond_end)
    return [*frames.images, *frames.instructions, *map(digest, parts), data_fingerprint(source)]


@pytest.fixture(scope="module")
def usual(tmp_path_factory):
    return write_lerobot(tmp_path_factory.mktemp("data") / "usual", *[vectors(LIBERO)] * 2)


@pytest.mark.parametrize(
    ("episodes", "expected"),
    [
        ([vectors(OPENVLA)], LIBERO),
        ([vectors(1 - OPENVLA)], LIBERO),
        ([vectors(-LIBERO)], LIBERO),
        ([vectors(0.1 + 0.8 * OPENVLA)], 0.8 * LIBERO),
        ([vectors(np.ones(10), np.full(10, 0.08))], -np.ones(10)),
        ([vectors(np.roll(OPENVLA, -3), np.roll(GAPS, -3))], np.roll(LIBERO, -3)),
        ([vectors(1 - OPENVLA), vectors(np.zeros(10), np.full(10, 0.08))], [*LIBERO, *[-1] * 10]),
        ([vectors(OPENVLA, NO_FINGERS)], LIBERO),
    ],
    ids=["1 opens", "0 opens", "reversed", "soft", "open", "starts shut", "one open", "no fingers"],
)
def test_another_gripper_convention_is_converted_and_said_once(tmp_path, capfd, episodes, expected):
    data = open_data(write_hdf5(tmp_path / "data", *episodes), 2)
    assert data.vectors()[1][:, 6] == pytest.approx(expected)
    assert data.take([2]).actions[0, :, 6] == pytest.approx(expected[2:4])
    assert np.array_equal(data.vectors()[1][:10, :6], episodes[0][1][:, :6])
    assert capfd.readouterr().err.count("read as LIBERO's -1 and +1") == 1


@pytest.mark.parametrize(
    "episodes",
    [
        [vectors(LIBERO)],
        [vectors(LIBERO, NO_FINGERS)],
        [vectors(LIBERO, np.full(10, 0.08))],
        [vectors(1.02 * LIBERO), vectors(-np.ones(10), np.full(10, 0.08))],
        [vectors(np.roll(LIBERO, -3), np.roll(GAPS, -3))],
        [vectors(LIBERO)] * 59 + [vectors(LIBERO, 0.11 - GAPS)],
    ],
    ids=["usual", "no fingers", "still fingers", "overshoot", "starts shut", "one odd episode"],
)
def test_liberos_own_gripper_is_left_as_it_is(tmp_path, capfd, episodes):
    _, actions = open_data(write_hdf5(tmp_path / "data", *episodes), 1).vectors()
    assert digest(actions) == digest(np.concatenate([action for _, action in episodes]))
    assert not capfd.readouterr().err


@pytest.mark.parametrize(
    ("episodes", "why"),
    [
        ([vectors(LIBERO), vectors(OPENVLA)], "leaves out 1 of 2"),
        ([vectors(LIBERO), vectors(1 - OPENVLA)], "leaves out 1 of 2"),
        ([vectors(LIBERO), vectors(-LIBERO)], "leaves out 1 of 2"),
        ([vectors(100 * OPENVLA)], "from 0 to 100"),
        ([vectors(0.08 * OPENVLA)], "from 0 to 0.08"),
        ([vectors(-LIBERO, NO_FINGERS)], "do not show fingers"),
        ([vectors(1 - OPENVLA, NO_FINGERS)], "do not show fingers"),
        ([vectors(np.ones(10), NO_FINGERS)], "do not show fingers"),
    ],
)
def test_an_unclear_gripper_stops_with_the_reason(tmp_path, episodes, why):
    with pytest.raises(InputError, match=f"{why}.* -1 to open"):
        open_data(write_hdf5(tmp_path / "data", *episodes), 1)


def test_openpis_keys_and_openvlas_gripper_give_the_usual_frames(usual, tmp_path):
    data = write_lerobot(tmp_path / "data", *[vectors(OPENVLA)] * 2, keys=OPENPI_KEYS)
    assert everything(data) == everything(usual)
    shown = ThroughView(open_data(data, 1), View(size=SIDE)).take([4])
    assert np.array_equal(shown.images["agentview"][0], PICTURES[4, :, ::-1])


@pytest.mark.parametrize(
    ("episode", "options"),
    [
        ([each[:, 1:] for each in vectors(OPENVLA)], {}),
        (vectors(OPENVLA), {"keys": (*KEYS[:2], "observation.images.left", "wrist")}),
        (vectors(OPENVLA, NO_FINGERS), {"robot": "google_robot"}),
        (vectors(OPENVLA), {"robot": "other"}),
    ],
    ids=["sizes", "cameras", "robot", "declared"],
)
def test_another_robots_gripper_is_left_as_it_is(tmp_path, episode, options):
    _, actions = open_data(write_lerobot(tmp_path / "data", episode, **options), 1).vectors()
    assert np.array_equal(actions, episode[1])


@pytest.mark.parametrize("axes", [["channels", "height", "width"], ["height", "width", "rgb"]])
def test_the_names_and_order_of_a_pictures_axes_change_nothing(tmp_path, axes):
    wide = PICTURES[:, :16]
    data = write_lerobot(tmp_path / "data", vectors(LIBERO), pictures=wide, names=axes)
    assert np.array_equal(open_data(data, 1).take([4]).images[KEYS[2]][0], wide[4])


@pytest.mark.parametrize(
    ("names", "key"),
    [
        (("proprio", "action", "images.agentview"), "observation.images.agentview"),
        (("observation.states", "Actions", "observation.top"), "observation.images.top"),
        (("obs.robot_state", "actions", "video.image"), "observation.images.image"),
        (("observation.state", "action", "observation.image"), "observation.image"),
    ],
)
def test_columns_are_found_under_their_usual_spellings(names, key):
    found = Columns.among([*names, "next.state", "index"], names[2:], "data")
    assert found == Columns(*names[:2], {key: names[2]})


@pytest.mark.parametrize(
    ("names", "pictures", "message"),
    [
        (["state", "proprio", "action"], ["image"], r"several .*\(state, proprio\)"),
        (["state", "torque"], ["image"], r"no column action, and none .*\(state, torque\)"),
        (["state", "action"], ["image", "observation.images.image"], "name one camera"),
        (["state", "action"], [], "no pictures"),
    ],
)
def test_a_column_in_doubt_is_not_guessed(names, pictures, message):
    with pytest.raises(InputError, match=message):
        Columns.among(names, pictures, "data")


@pytest.mark.parametrize("version", ["v2.0", "v2.1"])
def test_format_v2_gives_the_frames_of_v3(usual, tmp_path, version):
    old = as_v2(usual, tmp_path / "old", version)
    assert everything(old) == everything(usual)
    if version == "v2.1":  # LeRobot's converter vouches for the layout.
        convert_dataset("a/b", root=old, push_to_hub=False)
        assert everything(old) == everything(usual)


def test_format_v2s_video_gives_the_frames_of_v3(tmp_path):
    pictures = PICTURES.repeat(2, axis=1).repeat(2, axis=2)
    new = write_lerobot(tmp_path / "new", vectors(OPENVLA), pictures=pictures, dtype="video")
    assert everything(as_v2(new, tmp_path / "old", "v2.1")) == everything(new)


def test_a_folder_of_another_format_or_with_a_gap_says_so(usual, tmp_path):
    (tmp_path / "first" / "meta_data").mkdir(parents=True)
    (tmp_path / "first" / "meta_data" / "info.json").write_text('{"codebase_version": "v1.6"}')
    set_info(shutil.copytree(usual, tmp_path / "later"), codebase_version="v4.0")
    next(as_v2(usual, tmp_path / "gap", "v2.0").glob("data/*/*1.parquet")).unlink()
    for name, message in {
        "first": "format v1.*convert_dataset_v1_to_v2",
        "later": "format v4.0.*Upgrade",
        "gap": "episode_000001.parquet",
    }.items():
        with pytest.raises(InputError, match=message):
            open_data(tmp_path / name, 1)


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """A stand-in for the hub, which has the folders put in this mapping under their tags."""
    tagged = {}

    def download(name, revision, **_):
        return tagged[revision or "main"]

    def refs(*_, **__):
        return SimpleNamespace(branches=[], tags=[SimpleNamespace(name=tag) for tag in tagged])

    monkeypatch.setattr(utils.HfApi, "list_repo_refs", refs)
    for module in (dataset_metadata, lerobot_versions):
        monkeypatch.setattr(module, "snapshot_download", download)
        monkeypatch.setattr(module, "HF_LEROBOT_HOME", tmp_path / "home")
    return tagged


@pytest.mark.parametrize(
    ("tag", "version"), [("v2.0", "v2.0"), ("v2.1", "v2.1"), ("main", "v2.1"), (None, "v2.1")]
)
def test_a_hub_id_in_format_v2_is_read(usual, hub, tmp_path, tag, version):
    if tag:
        hub[tag] = as_v2(usual, tmp_path / "snapshot", version)
    else:
        as_v2(usual, tmp_path / "home" / "lab" / "cups", version)
    assert everything("lab/cups") == everything(usual)


@pytest.mark.parametrize(("tag", "message"), [("v1.6", "format v1"), ("v4.0", "newer than v3")])
def test_a_hub_id_in_another_format_is_refused_before_any_download(hub, tag, message):
    hub[tag] = None
    with pytest.raises(InputError, match=message):
        open_data("lab/cups", 1)
