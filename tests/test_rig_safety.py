"""What stops the arm and the lamp of `rig`."""

import json
import os
import pty
import signal
import subprocess
import threading
import time
from contextlib import suppress
from itertools import pairwise
from unittest import mock

import numpy as np
import pytest
from rigged import LIT, bench, rig  # noqa: F401

from afterglare.errors import AfterglareError, InputError
from afterglare.rig.lamps import _BETWEEN_CHANGES, OFF
from afterglare.studies.rig.schedule import read_trials

pytestmark = pytest.mark.slow
# ruff: noqa: F811


def raising(error):
    def fail(*_):
        raise error

    return fail


def in_the_lit_trial(bench, fault):
    """At its second query, when the arm is on its way."""

    def answer(chunks):
        if bench.light != OFF and bench.events[-2][0] == "send" and bench.events[-2][1]["base.vel"]:
            bench.answer = None
            bench.log("fault")
            return fault(chunks)
        return chunks

    bench.answer = answer


def changing(bench, **changes):
    def fault(chunks):
        vars(bench).update(changes)
        time.sleep(0.2)  # For the watcher of the lamp.
        return chunks

    return fault


def after_fault(bench):
    return bench.events[bench.events.index(("fault", None)) + 1 :]


STOPS = {
    "key": (lambda bench: changing(bench, keys=["space"]), "the operator stopped it", None),
    "NaN": (lambda _: lambda chunks: chunks * np.nan, "an action was NaN or infinite", None),
    "late": (lambda _: lambda chunks: time.sleep(1.5) or chunks, "an action was late", None),
    "error": (lambda _: raising(RuntimeError("out of memory")), "there was an error", "out of mem"),
    "stale": (lambda bench: changing(bench, is_frozen=True), "a camera was stale", "very same pic"),
    "lamp": (lambda bench: changing(bench, is_lamp_gone=True), "the lamp was lost", "unplugged"),
}


@pytest.mark.parametrize("name", STOPS)
def test_a_stop_holds_the_arm_turns_the_lamp_off_and_voids_the_trial(name, rig, bench, tmp_path):
    fault, reason, message = STOPS[name]
    in_the_lit_trial(bench, fault(bench))
    if message:
        with pytest.raises(AfterglareError, match=message):
            rig(**LIT, deadline=1)
    else:
        rig(**LIT, deadline=1)
    until_asked = after_fault(bench)[: [e[0] for e in after_fault(bench)].index("asked")]
    sent = [value for kind, value in until_asked if kind == "send"]
    # The frame that turns out to be frozen is a new one at first.
    assert sum(bool(each["base.vel"]) for each in sent) == (name == "stale")
    assert sent[-1]["base.vel"] == 0
    assert (message or reason) in dict(until_asked)["told"]
    assert name == "lamp" or ("light", OFF) in until_asked
    (void,) = (each for each in read_trials(tmp_path / "rig", "test") if each.void)
    assert (void.void, void.outcome, void.condition) == (reason, None, "light")
    assert (tmp_path / "rig" / void.video).stat().st_size

    bench.is_frozen = bench.is_lamp_gone = False
    summary = rig(**LIT)
    assert [cell.success.n for cell in summary.cells] == [1, 1]
    assert [(each.reason, each.count) for each in summary.voids] == [(reason, 1)]


def test_a_key_stops_the_trial_while_the_policy_is_still_thinking(rig, bench):
    def thinks_until_stopped(chunks):
        bench.keys.append("x")
        for _ in range(500):
            if not bench.of("told"):
                time.sleep(0.01)
        bench.log("answered")
        return chunks

    in_the_lit_trial(bench, thinks_until_stopped)
    rig(**LIT)
    kinds = [kind for kind, _ in bench.events]
    assert kinds.index("told") < kinds.index("answered")


def test_ctrl_c_holds_the_arm_and_leaves_it_powered_away_from_rest(
    rig, bench, monkeypatch, tmp_path
):
    monkeypatch.setattr("toy_rig.Scripted.quits_at", "back to its rest")
    bench.faults[3] = raising(KeyboardInterrupt())
    with pytest.raises(KeyboardInterrupt):
        rig()
    assert bench.of("send")[-1] == {"reach.pos": 6, "grip.pos": 0, "base.vel": 0}
    assert bench.events[-1][0] == "left holding"
    assert [e.void for e in read_trials(tmp_path / "rig", "test")] == [
        "the program was interrupted"
    ]

    monkeypatch.setattr("toy_rig.Scripted.quits_at", None)
    rig()
    assert (bench.joints["reach.pos"], bench.events[-1][0]) == (0, "limp")


@pytest.mark.parametrize(
    ("question", "moves"),
    [("Support the arm", 0), ("Set a new layout", 0), ("back to its rest", 20)],
)
def test_nothing_moves_before_the_operator_confirms(question, moves, rig, bench, monkeypatch):
    monkeypatch.setattr("toy_rig.Scripted.quits_at", question)
    rig(trials=2)
    assert sum(question in each for each in bench.of("asked")) == 1
    assert len(bench.moves()) == moves
    assert bool(bench.of("connect")) == (question != "Support the arm")
    assert bench.joints["reach.pos"] == (10 if moves else 0)


def test_a_key_stops_the_return_to_rest(rig, bench, monkeypatch):
    def on_the_way_back():
        return "x" if "rest" in bench.of("asked")[-1] and bench.joints["reach.pos"] < 9 else None

    def once(self, question, keys):
        bench.log("asked", question)
        return "q" if sum("rest" in each for each in bench.of("asked")) > 1 else next(iter(keys))

    monkeypatch.setattr("toy_rig.Scripted.pressed", lambda _: on_the_way_back())
    monkeypatch.setattr("toy_rig.Scripted.ask", once)
    rig()
    assert 8 < bench.joints["reach.pos"] < 9


def test_each_step_is_bounded_and_a_target_never_runs_far_from_a_blocked_joint(rig, bench):
    bench.answer = lambda chunks: chunks * 1e6
    summary = rig(max_speed=["400", "base.vel=0.3"], seconds=0.5)
    assert np.median(np.diff(bench.moved_at)) > 0.9 / 200
    assert np.ptp(bench.moved_at) > 0.49
    targets = [0] + [each["reach.pos"] for each in bench.of("send")]
    assert max(np.abs(np.diff(targets))) == 400 / 200
    assert {each["base.vel"] for each in bench.of("send")} == {0, 0.3}
    assert "speed limit changed 100%" in summary.warnings()[0]

    bench.events.clear()
    bench.is_blocked = True
    rig("blocked", seconds=0.5)
    assert max(each["reach.pos"] for each in bench.of("send")) == 400 * 0.2


def test_a_velocity_is_zero_while_the_policy_thinks(rig, bench):
    speeds = []
    bench.answer = lambda chunks: (
        speeds.extend(e["base.vel"] for e in bench.of("send")[-1:]) or chunks
    )
    rig()
    assert speeds == [0] * 10


def test_a_robot_of_unknown_units_gets_no_usual_speed(rig):
    with pytest.raises(InputError, match=r"no safe limit for grip\.pos, base\.vel"):
        rig(max_speed={"reach.pos": 5})


def test_a_camera_that_froze_between_trials_is_found_before_the_arm_moves(rig, bench, monkeypatch):
    def freeze(*_):
        bench.is_frozen = True

    monkeypatch.setattr("afterglare.rig.arm.STALE_SECONDS", 0.2)
    monkeypatch.setattr("afterglare.studies.rig.session.STALE_SECONDS", 0.2)
    monkeypatch.setattr("toy_rig.Scripted.set_scene", freeze)
    with pytest.raises(AfterglareError, match="very same picture"):
        rig()
    assert not bench.moves()


def test_a_camera_that_the_lamp_saturates_is_not_stale(rig, bench):
    bench.gain = 100
    with mock.patch(
        "afterglare.studies.rig.lights.lights_to_sweep", return_value=[(255, 255, 255)]
    ):
        assert rig(**LIT).finished == 2


def test_the_lamp_never_flashes_more_than_three_times_a_second(rig, bench, monkeypatch):
    monkeypatch.setattr("afterglare.rig.lamps._BETWEEN_CHANGES", _BETWEEN_CHANGES)
    bench.answer = lambda chunks: (
        chunks * (np.nan if bench.of("send") and bench.light != OFF else 1)
    )
    summary = rig(**LIT | {"lights": 2})
    assert [(each.condition, each.count) for each in summary.voids] == [("light", 3)]
    assert len(times := bench.of("changed at")) > 10
    assert min(after - before for before, after in pairwise(times)) >= 1 / 3


@pytest.mark.parametrize(
    ("at", "words"), [(0, "off its calibration"), (2, "At the end of the trial")]
)
def test_the_cameras_notice_a_lamp_that_dies_without_a_word(
    at, words, rig, bench, monkeypatch, tmp_path
):
    def die(*given):
        bench.gain = 0
        return given[0]

    if at:
        in_the_lit_trial(bench, die)
    else:
        monkeypatch.setattr(
            "toy_rig.Scripted.set_scene", lambda _, s, text: "Trials" in text and die(0)
        )
    with pytest.raises(AfterglareError, match=words):
        rig(**LIT)
    assert read_trials(tmp_path / "rig", "test")[-1].void == "the lamp was lost"
    sent = len(bench.moves())
    with pytest.raises(AfterglareError, match="off its calibration"):
        rig(**LIT)
    assert len(bench.moves()) == sent
    with pytest.raises(AfterglareError, match="changes no camera's picture"):
        rig("new", **LIT)


class AtTheKeyboard:
    """The installed command on a real terminal, started as by a script that ignores Ctrl-C."""

    def __init__(self, afterglare_command, home):
        self.log, self.screen = home / "log", ""
        self.terminal, other_end = pty.openpty()
        options = "--robot toy --robot-arg discover_packages_path=toy_rig --policy toy_rig:Reaches"
        options += " --task reach --max-speed 30 --seconds 600 --deadline 60 --trials 1 --settle 0"
        options += " --lamp toy_rig:Lamp --lights 1 --scenes 1 --no-controls"
        self.process = subprocess.Popen(
            [
                "env",
                "--ignore-signal=INT",
                "setsid",
                "--ctty",
                afterglare_command[0],
                "rig",
                *options.split(),
            ],
            env=afterglare_command[1] | {"TOY_RIG_LOG": str(self.log)},
            cwd=home,
            **dict.fromkeys(("stdin", "stdout", "stderr"), other_end),
        )
        os.close(other_end)
        threading.Thread(target=self.read, daemon=True).start()

    def read(self):
        with suppress(OSError):
            while True:
                shown = os.read(self.terminal, 4096).decode()
                self.screen += shown

    def events(self):
        return [json.loads(line) for line in self.log.read_text().split("\n")[:-1]]

    def until(self, is_so):
        for _ in range(6000):
            if is_so():
                return
            time.sleep(0.02)
        pytest.fail(self.screen)

    def answer(self, question, key):
        self.until(lambda: question in self.screen and "[" in self.screen.split(question)[-1])
        self.screen = ""
        os.write(self.terminal, key)

    def start_a_trial(self):
        before = len(self.events())
        self.answer("Trials:", b"\r")
        self.until(
            lambda: sum(k == "send" and v["base.vel"] for k, v in self.events()[before:]) > 8
        )


def test_real_keys_and_signals_on_a_real_terminal(afterglare_command, tmp_path, bench):
    user = AtTheKeyboard(afterglare_command, tmp_path)
    try:
        user.answer("Support the arm", b"\r\r\r\r")
        user.until(lambda: "Set a scene" in user.screen)
        time.sleep(0.5)
        assert [kind for kind, _ in user.events()] == ["connect"], "It took a key typed ahead."
        user.answer("Set a scene", b"\r")
        user.answer("Set a scene", b"\r")
        for key in (b" ", b"D"):
            user.start_a_trial()
            os.write(user.terminal, key)
            if key == b"D":
                user.answer("How did the trial end?", b"c")
            user.answer("back to its rest", b"\r")
        user.start_a_trial()
        os.write(user.terminal, b"\x03")
        user.until(lambda: "back to its rest" in user.screen)
        user.process.send_signal(signal.SIGTERM)
        assert user.process.wait(120) != 0
    finally:
        user.process.kill()
    assert "Traceback" not in user.screen
    trials = read_trials(tmp_path / "runs" / "rig", "test")
    ended = ["the operator stopped it", "wrong colour", "the program was interrupted"]
    assert [each.outcome or each.void for each in trials] == ended
    last = dict(user.events())
    assert (last["light"], last["send"]["base.vel"]) == ([0, 0, 0], 0)
    assert user.events()[-1][0] == "left holding"
    assert (tmp_path / "runs" / "rig" / "report.html").exists()
