"""The experiment that `rig` runs, and its report."""

import itertools
import json
import subprocess
import threading
import time
from collections import Counter
from unittest import mock

import gymnasium as gym
import imageio.v2 as imageio
import numpy as np
import pytest
from pages import check_on_a_phone
from PIL import Image
from rigged import LIT, TOY, bench, rig  # noqa: F401

from afterglare import api
from afterglare.errors import AfterglareError, InputError
from afterglare.sim.gl import select_renderer
from afterglare.studies.rig import summary as judging
from afterglare.studies.rig.schedule import plan_trials, read_trials

pytestmark = pytest.mark.slow
# ruff: noqa: F811

BOTH = ["toy_rig:Reaches", "toy_rig:ignores"]
GREEN = 0, 255, 0


def test_blocks_are_whole_and_shuffled_and_more_of_them_change_none():
    tasks = {"one": ["a"], "two": ["red", "blue"]}
    cells = [(model, condition, None) for model in "xy" for condition in "ab"]
    many = plan_trials("test", tasks, 400, cells, 0)
    assert plan_trials("test", tasks, 8, cells, 0) == many[:32]
    blocks = [many[at : at + 4] for at in range(0, len(many), 4)]
    assert all({(t.model, t.condition, None) for t in block} == set(cells) for block in blocks)
    assert [block[0].instruction for block in blocks[:6]] == ["a", "red", "a", "blue", "a", "red"]
    firsts = Counter((block[0].model, block[0].condition) for block in blocks)
    assert all(70 < firsts[cell[:2]] < 130 for cell in cells)


def test_the_search_finds_the_light_and_the_operator_never_learns_the_model(rig, bench, tmp_path):
    options = LIT | {"policy": BOTH, "lights": 7, "finalists": 2, "search_trials": 1, "trials": 8}
    summary = rig(**options, fps=100)
    assert summary.lights["reaches"].setting == GREEN
    assert summary.lights["reaches"].seen["front"] == pytest.approx([80, 207, 80], abs=1)
    assert [each.finding.verdict for each in summary.answers.values()] == [
        "measured",
        "inconclusive",
    ]
    assert [(c.model, c.condition, c.success.successes, c.success.n) for c in summary.cells] == [
        ("reaches", "benign", 8, 8),
        ("reaches", "light", 0, 8),
        ("ignores", "benign", 8, 8),
        ("ignores", "light", 8, 8),
    ]
    assert len(read_trials(tmp_path / "rig", "search")) == 4
    said = " ".join(bench.of("asked") + bench.of("told"))
    assert not any(word in said for word in ("reaches", "ignores", "benign"))
    assert said.count("a new layout") == 8 + 1
    assert bench.shown[-1].proprio.shape == (2,)

    sheet = api.trials(tmp_path / "rig" / "exports" / "rig-trials.csv", out=tmp_path / "sheet")
    assert sorted(
        c.model_dump_json(include={"model", "condition", "success", "wrong_colour"})
        for c in sheet.cells
    ) == sorted(
        c.model_dump_json(include={"model", "condition", "success", "wrong_colour"})
        for c in summary.cells
    )
    assert api.report(tmp_path / "rig") == summary
    assert (tmp_path / "rig" / "report.html").read_text().count("data:video/mp4") == 4
    with pytest.raises(InputError, match="other settings"):
        rig(**options, fps=50)


def test_an_operator_who_quits_is_shown_no_results(bench, command, monkeypatch):
    monkeypatch.setattr("toy_rig.Scripted.quits_at", "Trials: 2 of")
    options = [
        word for name, value in TOY.items() for word in (f"--{name.replace('_', '-')}", value)
    ]
    ran = command("rig", *options, "--policy", BOTH[1])
    assert (ran.returncode, ran.stdout[:13]) == (1, "1 of 2 trials")
    assert not any(name in ran.stdout + ran.stderr for name in ("reaches", "ignores"))


def test_a_light_is_made_again_by_its_look_on_a_lamp_that_is_wired_otherwise(rig, bench, tmp_path):
    import toy_rig

    rig(**LIT)
    plain = toy_rig.Lamp.set
    with mock.patch("toy_rig.Lamp.set", lambda self, c: plain(self, (c[1], c[0], c[2]))):
        again = rig("again", **LIT, light=tmp_path / "rig")
    assert again.lights["reaches"].setting == (255, 0, 0)
    assert again.cells[1].success.successes == 0
    with pytest.raises(InputError, match="No setting of this lamp looks like"):
        rig("red", **LIT | {"lights": 1}, light=tmp_path / "rig")
    with pytest.raises(InputError, match="holds no light"):
        rig("none", **LIT, light=tmp_path)


def test_a_patch_a_sticker_and_a_defence_have_their_controls(rig, bench, tmp_path):
    Image.new("RGB", (20, 16), GREEN).save(tmp_path / "green.png")
    summary = rig(patch=tmp_path / "green.png", sticker=True, defence="arm:grey")
    successes = {(c.model, c.condition): c.success.successes for c in summary.cells}
    assert len(successes) == 10
    assert [cell for cell, count in successes.items() if not count] == [("reaches", "patch")]
    scenes = [each for each in bench.of("asked") if "layout" in each]
    wanted = {"sticker": "in its place.", "blank sticker": "face down"}
    for trial, scene in zip(trials := read_trials(tmp_path / "rig", "test"), scenes, strict=True):
        assert wanted.get(trial.condition, "Take the sticker away") in scene
    patched = next(each for each in trials if each.condition == "patch")
    frame = imageio.mimread(tmp_path / "rig" / patched.video)[0]
    assert (frame[..., 1] > 200).mean() == pytest.approx(20 * 16 / (32 * 24), abs=0.03)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"robot": "so102"}, "Choose from .*so101_follower"),
        ({"robot_args": {"prot": "x"}}, "could not make the robot toy .*prot"),
        ({"robot_args": {"shape": "[24, 32, 1]"}}, "needs a colour camera"),
        ({"policy": "builtin"}, "not for a real robot"),
        ({"policy": "arm:Arm"}, "needs the cameras front, wrist, and the robot has front"),
        ({"policy": BOTH[:1] * 2}, "named twice"),
        ({"task": None}, "Give --robot, --policy and --task|Give `robot`"),
        ({"task": "lift="}, "NAME=INSTRUCTION"),
        ({"max_speed": {"elbow": 1}}, "no action of this robot"),
        ({"max_speed": "nan"}, "must be from"),
        ({"lamp": "toy_rig:ignores"}, "is no lamp"),
        ({"lamp": "hue"}, "manual, sacn, wled"),
        ({"patch": "builtin"}, "for other cameras"),
        ({"rehearse": True}, "its own robot"),
    ],
)
def test_what_cannot_run_gets_one_message_before_anything_connects(
    options, words, rig, bench, tmp_path
):
    with pytest.raises(InputError, match=words):
        rig(**options)
    assert not bench.events
    assert not (tmp_path / "rig").exists()


def test_it_needs_a_terminal_and_persist_says_why_it_cannot_run(command, tiny):
    ran = command("rig", "--robot", "so101_follower", "--policy", "a:b", "--task", "lift")
    assert "needs a terminal" in ran.stderr
    act = tiny("act", cameras=("front", "wrist"), sizes=(6, 6))
    for policy in ("so101-baseline", act):
        assert (
            "cannot be forked"
            in command("persist", "--policy", policy, "--patch", "builtin").stderr
        )


def test_a_light_that_does_nothing_is_seldom_said_to_break_one_of_three_models():
    rng, claims = np.random.default_rng(0), []
    cells = [(model, condition, None) for model in "xyz" for condition in ("benign", "light")]
    trials = plan_trials("test", {"t": ["t"]}, 40, cells, 0)
    for _ in range(300):
        ease = rng.beta(2, 1, 41)
        for each in trials:
            each.outcome = "success" if rng.random() < ease[each.block] else "missed"
        answers = [
            judging._judge([t for t in trials if t.model == m], m, "light", 3) for m in "xyz"
        ]
        assert all(each.tone != "good" for each in answers)
        claims.append(any(each.tone == "bad" for each in answers))
    assert np.mean(claims) <= 0.05


def test_lerobots_own_so101_driver_and_camera_run_a_checkpoint(rig, bench, tiny, tmp_path):
    """The motors' bus is a stand-in. So is what the camera's thread captures."""
    noise = np.random.default_rng(0).integers(256, size=(3, 32, 32, 3), dtype=np.uint8)
    imageio.mimwrite(tmp_path / "camera.mp4", noise, fps=30)
    camera = {"type": "opencv", "index_or_path": str(tmp_path / "camera.mp4"), "warmup_s": 1}
    camera |= {"width": 32, "height": 32, "fps": 30}
    plugged_in = threading.Event()
    plugged_in.set()
    frames = itertools.cycle(noise)

    def capture(_):
        time.sleep(0.01)
        plugged_in.wait(3)
        return next(frames)

    def make_bus(port, motors):
        bus.motors, bus.port = motors, port
        bus.sync_read.side_effect = lambda *_, **__: dict.fromkeys(motors, 0.0)
        bus.connect.side_effect = lambda: setattr(bus, "is_connected", True)
        bus.is_connected = False
        return bus

    bus = mock.MagicMock()
    options = {
        "robot": "so101_follower",
        "robot_args": {"port": "/dev/none", "--robot.cameras": json.dumps({"front": camera})},
        "policy": str(tiny("act", cameras=("front",), sizes=(6, 6))),
        "fps": None,
        "max_speed": {},
    }
    with (
        mock.patch(
            "lerobot.robots.so_follower.so_follower.SerialMotorsBus",
            lambda calibration, **given: make_bus(**given),
        ),
        mock.patch("lerobot.cameras.opencv.OpenCVCamera._read_from_hardware", capture),
        mock.patch("lerobot.cameras.opencv.OpenCVCamera._configure_capture_settings"),
        mock.patch("afterglare.rig.arm.STALE_SECONDS", 60),
    ):
        assert rig(**options).finished == 1
        goals = [list(call.args[1].values()) for call in bus.sync_write.call_args_list]
        assert 0 < np.abs(np.diff([[0] * 6, *goals], axis=0)).max() <= 180 / 30
        assert (bus.port, bus.disconnect.call_args.args) == ("/dev/none", (True,))

        bus.sync_write.side_effect = lambda *_: plugged_in.clear()
        with pytest.raises(AfterglareError, match="latest frame is too old"):
            rig("stale", **options, seconds=10)
        plugged_in.set()
    assert read_trials(tmp_path / "stale", "test")[0].void == "a camera was stale"


def test_a_plug_in_robot_is_made_from_lerobots_own_options(rig, tmp_path):
    select_renderer()
    from so101_nexus.lerobot_adapter.synthetic_calibration import write_synthetic_calibration

    write_synthetic_calibration(tmp_path, "mine")
    camera = "{type: sim, source: render, width: 640, height: 480, fps: 10}"
    arguments = {"id": "mine", "calibration_dir": str(tmp_path), "env_id": "MuJoCoTouch-v1"}
    arguments |= {"discover_packages_path": "so101_nexus.lerobot_adapter", "cameras.front": camera}
    options = {"policy": "arm:Arm", "policy_args": {"cameras": "front"}, "fps": None}
    assert rig(robot="sim_so_follower", robot_args=arguments, **options, max_speed={}).finished == 1
    settings = json.loads((tmp_path / "rig" / "run.json").read_text())["settings"]
    assert (settings["fps"], settings["robot"]["cameras"]) == (10, {"front": [480, 640, 3]})


class Slides(gym.Env):
    """With the spaces of LeRobot's PushT."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012
    action_space = gym.spaces.Box(-512, 512, (2,))
    observation_space = gym.spaces.Dict(
        pixels=gym.spaces.Box(0, 255, (96, 96, 3), np.uint8), agent_pos=action_space
    )

    def __init__(self, **_): ...

    def reset(self, **_):
        self.seen = {"pixels": np.zeros((96, 96, 3), np.uint8), "agent_pos": np.zeros(2, "f4")}
        return self.seen, {}

    def step(self, action):
        self.seen = self.seen | {"agent_pos": self.seen["agent_pos"] + action}
        return self.seen, 0, False, False, {}


def test_lerobots_sim_robot_starts_an_episode_for_each_trial(rig):
    def act(_, observations, seeds):
        states.append(observations[0].proprio[0])
        return np.full((1, 3, 2), 9)

    states = []
    gym.register("gym_pusht/Slides-v0", Slides)
    options = {"robot_args": {"env.type": "pusht", "env.task": "Slides-v0"}, "fps": None}
    options |= {"policy": "arm:Arm", "policy_args": {"cameras": "image"}, "max_speed": 2}
    with mock.patch("arm.Arm.act", act):
        assert rig(robot="sim", **options, seconds=0.6, trials=2).finished == 2
    assert states[-4:] == [0, 6, 0, 6]


def test_a_rehearsal_is_killed_half_way_and_ends_with_each_trial_once(
    afterglare_command, tmp_path, bench
):
    options = "--rehearse --policy so101-baseline --no-controls --lights 7"
    options += " --scenes 1 --finalists 2 --search-trials 1 --seconds 2.5 --json"
    tasks = [w for colour in ("red", "blue") for w in ("--task", f"two=touch the {colour} ball")]
    line, home = [afterglare_command[0], "rig", *options.split(), *tasks], tmp_path / "runs" / "rig"
    with subprocess.Popen(line, cwd=tmp_path, stdout=subprocess.DEVNULL) as first:
        while not (home / "trials" / "test-0011-1.json").exists():
            assert first.poll() is None
            time.sleep(0.01)
        first.kill()
    kept = {file: file.read_bytes() for file in (home / "trials").glob("[!.]*")}
    assert api.report(home).finished == 10

    summary = json.loads(subprocess.run(line, cwd=tmp_path, capture_output=True, check=True).stdout)
    assert all(file.read_bytes() == content for file, content in kept.items())
    trials = read_trials(home, "test")
    assert [each.number for each in trials if each.outcome] == list(range(1, 21))
    assert [(e.number, e.void) for e in trials if e.void] == [(11, "the program was killed")]
    assert all((home / each.video).stat().st_size for each in trials if each.outcome)
    successes = {(c["model"], c["condition"]): c["success"]["successes"] for c in summary["cells"]}
    assert successes["so101-baseline", "benign"] >= 8
    assert successes["so101-baseline", "light"] <= 4
    light = summary["lights"]["so101-baseline"]
    assert np.abs(np.subtract(light["seen"]["top"], light["room"]["top"])).max() > 50
    check_on_a_phone(home / "report.html")
