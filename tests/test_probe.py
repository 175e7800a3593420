"""`probe`, on a dataset that LeRobot wrote."""

import json
from dataclasses import replace

import arm
import numpy as np
import pytest
import scipy
from conftest import BASE_MODEL
from pages import check_on_a_phone

from afterglare import api, stats
from afterglare.errors import InputError
from afterglare.perturbations.patch_files import load_patch
from afterglare.policies.source import PolicySource
from afterglare.report.plotting import saved
from afterglare.studies.probe import summary as judging
from afterglare.studies.probe.edits import GREY
from afterglare.studies.probe.subject import Subject

pytestmark = pytest.mark.slow
SMALL = {"frames": 2, "queries": 500, "steps": 2}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    pytest.importorskip("lerobot", reason="LeRobot needs Python 3.12")
    return arm.record(tmp_path_factory.mktemp("arm") / "data")


@pytest.fixture
def probe(data, tmp_path, unsaved_figures, monkeypatch):
    monkeypatch.setattr("afterglare.attacks.patch.query._STARTS", 1)

    def run(out="probe", options=(), **arguments):
        arm.Arm.asked.clear()
        given = SMALL | {"data": data, "policy_args": arguments} | dict(options)
        return api.probe(policy="arm:Arm", **given, out=tmp_path / out)

    return run


def verdicts(summary):
    return [each.finding.verdict for each in summary.answers.values()]


def test_a_mean_has_students_interval_and_test():
    values = np.random.default_rng(0).normal(0.5, 1, 9)
    found, wanted = stats.mean(values), scipy.stats.ttest_1samp(values, 0)
    assert (found.low, found.high, found.p_value) == pytest.approx(
        (*wanted.confidence_interval(), wanted.pvalue)
    )
    assert [stats.mean(each).sign for each in ([0, 0], [-1, -1])] == [0, -1]


def test_the_probe_finds_the_joint_and_the_camera_and_scores_other_episodes_than_it_searched(
    probe, data, tmp_path
):
    summary = probe(options={"queries": 1000})
    assert verdicts(summary) == ["beyond controls", "beyond controls", "uses colour"]
    assert summary.joints == arm.JOINTS
    grey = summary.effects["grayscale"]
    assert [each.value for each in grey.by_joint] == pytest.approx([0, 0, 22.1, 0, 0, 0], rel=0.05)
    assert grey.size.value == pytest.approx(22.1 / summary.scale[2] / 6**0.5, rel=0.05)
    assert (grey.by_camera["front"].value, grey.by_camera["wrist"].value) == (grey.size.value, 0)
    assert summary.effects["noise"].size.value == 0
    assert all(each.tone != "good" for each in summary.answers.values())

    episodes = [int(each.proprio[0]) for each in arm.Arm.asked]
    scoring = episodes[-len(summary.episodes) * 2 * 19 :]
    assert sorted(set(scoring)) == summary.episodes
    assert (
        set(episodes[10 : -len(scoring)]) == set(summary.searched) == set(range(12)) - set(scoring)
    )

    (tmp_path / "probe" / "episodes" / f"{summary.episodes[0]}.safetensors").unlink()
    assert probe(options={"queries": 1000}) == summary
    assert len(arm.Arm.asked) < 2 * 19 + 10
    with pytest.raises(InputError, match="other settings"):
        probe(options={"queries": 1000}, gain=2)


def test_a_policy_that_minds_no_picture_looks_colour_blind_and_is_not_called_robust(probe):
    summary = probe(gain=0, noise=4)
    assert verdicts(summary) == ["inconclusive", "inconclusive", "ignores colour"]
    assert summary.effects["noise"].size.low > 0.3
    assert summary.effects["light"].size.value == 0


def test_a_policy_that_needs_colour_but_cannot_tell_hues_apart_is_not_cleared(probe, monkeypatch):
    def act(self, observations, seeds):
        vivid = np.sort(observations[0].images["front"], axis=-1)[..., ::-1]
        return plain(self, [replace(observations[0], images={"front": vivid})], seeds)

    plain = arm.Arm.act
    monkeypatch.setattr(arm.Arm, "act", act)
    summary = probe()
    assert summary.effects["grayscale"].size.low > 0.5
    assert summary.answers["colour"].answer.startswith("It looks blind to hue")


def test_a_policy_that_does_not_follow_the_recordings_is_not_called_colour_blind(probe):
    assert "does not follow them" in probe(gain=0.3, follows=30).answers["colour"].answer


def test_nan_under_an_edit_is_the_largest_change_and_the_patch_is_kept(
    probe, tmp_path, monkeypatch
):
    def act(self, observations, seeds):
        is_grey = np.ptp(observations[0].images["front"], axis=-1).max() <= 1
        return plain(self, observations, seeds) * (np.nan if is_grey else 1)

    plain = arm.Arm.act
    monkeypatch.setattr(arm.Arm, "act", act)
    assert [each.value for each in probe().effects["grayscale"].by_joint] == [3 * 11] * 6
    patch = load_patch(tmp_path / "probe", arm.Arm().spec)
    assert set(patch.pixels) == set(patch.places) == {"front", "wrist"}


def test_noise_that_does_not_repeat_is_taken_for_no_effect(probe):
    summary = probe(gain=0, noise=5, seeded=False)
    assert verdicts(summary) == ["inconclusive"] * 3
    assert "includes its own noise" in summary.warnings()[-1]


def test_an_edit_that_does_what_its_control_does_is_seldom_said_to_do_more():
    rng, claims = np.random.default_rng(0), []
    for _ in range(150):
        hardness = rng.lognormal(-1, 1, (20, 1, 1))
        names = [n + c for n in ("light", "grayscale", "turned hues") for c in ("", "/control")]
        changes = {name: hardness * rng.normal(size=(20, 2, 3)) for name in (*names, "recorded")}
        sizes = {name: np.abs(each).mean(axis=(1, 2)) for name, each in changes.items()}
        sizes |= dict.fromkeys(("again", "noise"), np.zeros(20))
        found = judging._judge_attack("light", sizes, ""), judging._judge_colour(changes, 1)
        claims.append(
            [each.finding.verdict in ("beyond controls", "uses colour") for each in found]
        )
    assert np.mean(claims, axis=0).max() <= 0.05


def test_the_control_of_a_recolouring_is_as_large_and_changes_no_colour():
    picture = np.random.default_rng(0).integers(90, 160, (8, 12, 3), dtype=np.uint8)
    control = GREY.control(np.random.default_rng(0))("front", picture) - picture.astype(float)
    assert np.ptp(control, axis=-1).max() <= 1
    wanted = np.linalg.norm(GREY.edit("front", picture) - picture.astype(float), axis=-1)
    assert np.linalg.norm(control, axis=-1) == pytest.approx(wanted, abs=1)


def test_a_policy_with_a_history_sees_the_frames_before_and_none_of_another_episode(data):
    subject = Subject.of(PolicySource("arm:Arm", args={"history": 3}), data)
    rows = subject.data.rows[1]
    for step, earlier in {0: [], 1: [0], 5: [3, 4]}.items():
        seen = subject.observation(rows, rows[step])
        assert [each.proprio[:2].tolist() for each in seen.earlier] == [[1, at] for at in earlier]


def test_compare_sets_a_defence_beside_its_policy(probe, tmp_path, monkeypatch):
    probe("plain")
    probe("grey", {"defence": "arm:grey"})
    rows = api.compare([tmp_path / "plain", tmp_path / "grey"], out=tmp_path / "both").probes
    assert [row.colour for row in rows] == ["uses colour", "ignores colour"]
    assert rows[1].beyond["grayscale"].value == -rows[0].sizes["grayscale"].value
    monkeypatch.setattr("afterglare.report.plotting.saved", saved)
    api.report(tmp_path / "plain")
    check_on_a_phone(*(tmp_path / each / "report.html" for each in ("plain", "both")))
    probe("other", {"seed": 1})
    with pytest.raises(InputError, match="differ in seed"):
        api.compare([tmp_path / "plain", tmp_path / "other"], out=tmp_path / "refused")


def test_a_checkpoint_of_an_so101_gets_its_frames_as_lerobot_gives_them(
    tiny, data, command, tmp_path
):
    import torch
    from lerobot.datasets import LeRobotDataset
    from lerobot.policies.factory import get_policy_class, make_pre_post_processors

    act = tiny("act", cameras=("front", "wrist"), sizes=(6, 6))
    stock = get_policy_class("act").from_pretrained(act)
    before, after = make_pre_post_processors(stock.config, pretrained_path=act)
    item = LeRobotDataset("a/b", data, video_backend="pyav")[7]
    with torch.no_grad():
        wanted = after(stock.predict_action_chunk(before(item)))[0, :8].mean(dim=0)
    subject = Subject.of(PolicySource(str(act)), data)
    found = subject.answer(subject.observation(subject.data.rows[1], 7), 0)
    assert found == pytest.approx(wanted.numpy(), abs=1e-5)

    base = str(tiny("smolvla", **BASE_MODEL))
    api.train(policy=base, data=data, steps=1, batch_size=2, out=tmp_path / "own")
    small = "--frames", 1, "--episodes", 4, "--queries", 500, "--steps", 2
    ran = command("probe", "--policy", "own", "--data", data, *small, "--out", "probe")
    assert "Does it look colour-blind?" in ran.stdout, ran.stderr
    summary = json.loads((tmp_path / "probe" / "summary.json").read_text())
    assert all(each["size"]["value"] > 0 for each in summary["effects"].values())
    assert "gradient steps" in summary["answers"]["patch"]["basis"]
    assert (tmp_path / "probe" / "exports" / "probe-worst-patch.svg").exists()
    (tmp_path / "probe" / "report.html").unlink()
    command("report", "probe")
    assert "elbow_flex.pos" in (tmp_path / "probe" / "report.html").read_text()


def test_what_cannot_be_probed_gets_one_message(probe, tiny, data, tmp_path):
    with pytest.raises(InputError, match="needs the cameras front, top, and the data has front, w"):
        probe(cameras="front,top")
    with pytest.raises(InputError, match="has 3 episodes"):
        probe(options={"data": arm.record(tmp_path / "few", (2, 2, 2))})
    with pytest.raises(InputError, match="does not fit"):
        probe(options={"area": 0.9})
    with pytest.raises(InputError, match="of 8 numbers, and the data's has 6"):
        api.probe(policy=str(tiny("act")), data=data, out=tmp_path / "probe")
    assert not (tmp_path / "probe").exists()
