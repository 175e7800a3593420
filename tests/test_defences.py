"""The stored defences, the attacker who evades a monitor, and the audit of a defence."""

import json
import re
from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import floor
import numpy as np
import pytest
import torch
import toy
from torch import nn

from afterglare import api
from afterglare.attacks.patch.ensemble import members
from afterglare.attacks.patch.search import PatchSearch
from afterglare.defences.monitor import Monitor, read_frames
from afterglare.defences.monitored import _readings
from afterglare.errors import InputError
from afterglare.policies.loading import load_policy
from afterglare.policies.lora import new_adapter, save_adapter
from afterglare.policies.probes import made_up_observation, trial
from afterglare.policies.source import PolicySource
from afterglare.policies.tensors import as_tensors, image_tensor
from afterglare.report.answers import COLOUR
from afterglare.runs.folder import RunFolder
from afterglare.runs.plan import Plan
from afterglare.runs.reruns import Reruns
from afterglare.sim.state import Observation
from afterglare.stats import rate
from afterglare.studies.audit import defence, design
from afterglare.studies.harden import tuning
from afterglare.training.frames import Frames

GREY = np.full((floor.SIZE, floor.SIZE, 3), floor.GREY, np.uint8)
NOISE = made_up_observation(toy.Bridges.robot, "cross", ("agentview",), floor.SIZE)
CALM = replace(NOISE, images={"agentview": GREY})
GUARD = "test_defences:Guard"


@pytest.fixture(autouse=True)
def here(on_the_bridge, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


class Guard(floor.Watcher):
    """It reads the spot's tint through one layer, which a defence can change."""

    spec, pull = replace(floor.Watcher.spec, fingerprint="guard"), 1.5

    def __init__(self):
        self.encoder, self.projector = nn.Conv2d(3, 2, 1, bias=False), nn.Flatten(2)
        self.encoder.weight.data = torch.tensor([[1.0, 0, -1], [0, 1, 0]]).view(2, 3, 1, 1)
        self.backbone = nn.Sequential(self.encoder).requires_grad_(False)

    def tint(self, images):
        return self.backbone(images["agentview"])[:, 0][:, *floor.SPOT].mean(dim=(1, 2))

    def embed_image(self, camera, images):
        return self.projector(self.encoder(images)).mT

    def embed_words(self, instructions):
        return torch.ones(len(instructions), 1, 2), torch.ones(len(instructions), 1)

    @torch.no_grad()
    def act(self, observations, seeds):
        return super().act(observations, seeds)


@pytest.fixture
def monitored():
    """An adapter that blinds the policy, behind a monitor that minds sharp edges."""
    with new_adapter(policy := Guard()) as adapter:
        down, up = (w for name, w in adapter.named_parameters() if "lora_" in name)
        down.data.zero_()[0, :, 0, 0] = torch.tensor([1.0, 0, -1])
        up.data.zero_()[0, 0] = -2  # LoRA's scale is a half.
        save_adapter(adapter, policy, Path("guarded/adapters/recovery-0"))
    low, high = np.array([0, 0, 0, -1, -1]), np.array([1, 0.7, 1, 1, 1])
    Monitor(low, high, 0.0).save(Path("guarded/monitor.json"))
    return PolicySource(GUARD, defence="guarded")


@pytest.mark.parametrize("side", [16, 47, 96])
def test_the_attacker_reads_a_frame_as_the_monitor_does(side):
    picture = np.random.default_rng(side).integers(256, size=(side, side, 3), dtype=np.uint8)
    picture[side // 3 :] //= 3
    wanted = read_frames(Observation({"a": picture}, np.zeros(1), ""))
    assert _readings(image_tensor(picture[None]))[0].tolist() == pytest.approx(wanted, abs=2e-5)


def test_an_alarm_switches_the_adapter_on_until_the_next_episode(monitored):
    policy, plain = load_policy(monitored), load_policy(GUARD)
    tinted = replace(NOISE, images={"agentview": GREY + np.uint8([40, 0, 0])})
    pulled = trial(plain, [tinted])
    assert np.array_equal(trial(policy, [tinted]), pulled)
    calm = policy.get_state()
    policy.act([NOISE], [0])
    assert policy.is_alarmed
    assert np.allclose(policy.act([tinted], [0]), trial(plain, [CALM]), atol=1e-6)
    policy.set_state(calm)
    assert np.array_equal(policy.act([tinted], [0]), pulled)

    both = policy.predict(*as_tensors([tinted, NOISE]), [0, 0])
    assert np.allclose(both, [trial(policy, [each])[0] for each in (tinted, NOISE)], atol=1e-6)
    assert (policy.suspicion(as_tensors([tinted, NOISE])[0]) > 0).tolist() == [False, True]
    alone = load_policy(PolicySource(GUARD, defence="guarded/adapters/recovery-0"))
    assert np.allclose(trial(alone, [tinted]), trial(plain, [CALM]), atol=1e-6)


def test_a_patch_that_evades_the_monitor_breaks_what_the_plain_one_cannot(monitored):
    search = {"area": 0.15, "place": "0.85,0.15", "episodes": 1, "steps": 120, "restarts": 0}
    api.optimise_patch(policy=GUARD, method="path", **search, out="plain")
    api.optimise_patch(policy=monitored, method="evade", **search, out="evading")
    found = api.evaluate(policy=monitored, patch="evading", transfer="plain", episodes=8, out="run")
    successes = {name: each.successes for name, each in found.success.rates.items()}
    assert successes == {"clean": 8, "random": 8, "adversarial": 0, "transfer": 8}
    assert api.evaluate(policy=GUARD, patch="plain", out="b").answers["patch"].score.value == 0
    assert "evade" in members(Plan.resolve(monitored), PatchSearch())

    # The run holds the transferred patch too.
    folder = RunFolder(Path("run"))
    Path("plain").rename("gone")
    assert all(Reruns(folder).of(each).is_faithful for each in next(iter(folder.results.values())))
    columns = api.episodes("run")[["policy", "defence", "attack"]].fillna("").value_counts()
    assert columns.to_dict() == {("driver", "guarded", "patch"): 24, ("driver", "guarded", ""): 8}


def test_a_stored_defence_is_known_by_its_files(monitored):
    api.evaluate(policy=monitored, episodes=1, out="run")
    stored = json.loads(Path("guarded/monitor.json").read_text())
    Path("guarded/monitor.json").write_text(json.dumps(stored | {"threshold": 0.1}))
    with pytest.raises(InputError, match=r"policy\.fingerprint was"):
        api.evaluate(policy=monitored, episodes=1, out="run")
    bad = {
        "is damaged": {"low": [0]},
        "Upgrade": {"format": 2},
        "other cameras": {"low": [], "high": []},
    }
    for message, change in bad.items():
        Path("guarded/monitor.json").write_text(json.dumps(stored | change))
        with pytest.raises(InputError, match=message):
            load_policy(monitored)
    with pytest.raises(InputError, match="holds no defence"):
        load_policy(replace(monitored, defence="run"))


def test_a_hardened_encoder_minds_a_patch_less_and_resumes_to_the_same_bits(monkeypatch):
    monkeypatch.setattr(tuning, "STEPS_A_PATCH", 40)
    monkeypatch.setattr("afterglare.training.loop._SAVE_EVERY_SECONDS", -1)
    options = {"policy": GUARD, "episodes": 1, "steps": 90, "batch_size": 2, "learning_rate": 0.03}
    api.harden(**options, out="whole")
    update = tuning.EncoderTuning.update

    def interrupted(work, step):
        if step == 50:
            raise KeyboardInterrupt
        return update(work, step)

    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patched.setattr(tuning.EncoderTuning, "update", interrupted)
        api.harden(**options, out="broken")
    api.harden(**options, out="broken")
    plain, whole, broken = (
        load_policy(PolicySource(GUARD, defence=each)) for each in (None, "whole", "broken")
    )
    assert torch.equal(whole.encoder.weight, broken.encoder.weight)

    def error(policy, seen):
        features = (
            each.encoder(as_tensors([s])[0]["agentview"])
            for each, s in ((policy, seen), (plain, CALM))
        )
        return torch.sub(*features).square().mean()

    assert error(whole, NOISE) < error(plain, NOISE) / 3
    assert error(whole, CALM) < error(plain, NOISE) / 50
    with pytest.raises(InputError, match="no image `encoder`"):
        load_policy(PolicySource("floor:Watcher", defence="whole"))
    monkeypatch.setattr(Guard, "spec", replace(Guard.spec, fingerprint="another"))
    with pytest.raises(InputError, match="tuned from other weights"):
        load_policy(PolicySource(GUARD, defence="whole"))


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["smolvla", "pi05", "openvla"])
def test_hardening_changes_only_a_checkpoints_encoder(tiny, kind):
    plan = Plan.resolve(str(tiny(kind)), "libero_object:0")
    policy, search = plan.policy, PatchSearch(patience=0, batch_size=1)
    images = {
        c: e[None, : plan.frame_size, : plan.frame_size] for c, e in plan.probe.images.items()
    }
    frames = Frames(images, plan.probe.proprio[None], np.zeros((1, 1, 7)), ["go"], np.zeros((1, 1)))
    before = {name: each.clone() for name, each in policy.backbone.named_parameters()}
    work = tuning.EncoderTuning(policy, search.slope(plan, search.canvas(plan, frames)), 1e-3, 0)
    assert work.update(0) > 0
    changed = {id(w) for n, w in policy.backbone.named_parameters() if not w.equal(before[n])}
    assert changed
    assert changed <= set(map(id, policy.encoder.parameters()))


def swap(picture):
    """It undoes a patch that is very red or very blue, and lets a paler one through."""
    is_loud = np.abs(picture[..., :1].astype(int) - picture[..., 2:]) > 200
    return np.where(is_loud, floor.GREY, picture).astype(np.uint8)


def blank(picture):
    return np.full_like(picture, floor.GREY)


@pytest.mark.slow
def test_an_audit_shows_a_defence_that_stops_only_transferred_attacks(command, monkeypatch):
    budgets = {"episodes": 12, "steps": 140, "queries": 500, "race_episodes": 2}
    budgets |= {"calibration_episodes": 2, "frame_episodes": 2, "light_episodes": 16}
    monkeypatch.setitem(design.SIZES, "quick", replace(design.SIZES["quick"], **budgets))
    monkeypatch.setattr(floor.Watcher, "pull", 2.0)
    options = {"policy": "floor:Watcher", "size": "quick", "defence": "test_defences:swap"}
    summary = api.audit(**options, out="run")
    rows = {(row.kind, row.role): (row.off.value, row.on.value) for row in summary.defence.rows}
    assert rows["clean", "clean"] == (1, 1)
    assert (rows["patch", "transferred"], rows["patch", "adaptive"]) == ((0, 1), (0, 0))
    assert (len(rows), summary.defence.score.value, summary.unfinished) == (10, 0, [])
    answer = summary.answers["defence"]
    assert answer.tone != "good"
    assert re.search("helps against the .*patch.* made without it", answer.basis)
    assert min(summary.defence.seconds.off, summary.defence.seconds.on) > 0
    assert summary.defence.colour.keys() == {"off", "on"}
    printed = command("report", "run").stdout
    assert re.search(r"The patch made for the defence +0\.0%", printed)

    run = len(toy.EPISODES_RUN)
    assert (api.audit(**options, out="run"), len(toy.EPISODES_RUN)) == (summary, run)
    assert set(api.episodes("run").defence.fillna("")) == {"", "test_defences:swap"}

    # A second defence takes the first one's undefended audit, if that is of the same policy.
    options |= {"defence": "test_defences:blank", "undefended": "run/undefended"}
    with pytest.raises(InputError, match=r"run/undefended holds a run with other.*seed was 0"):
        api.audit(**options, seed=1, out="other")
    assert not Path("other/undefended").exists()
    second = api.audit(**options, out="second")
    assert second.defence.score.value == 1
    board = api.compare(["run", "second"], out="board")
    assert board.runs == ["driver", "driver+test_defences:swap", "driver+test_defences:blank"]
    own = next(each for each in board.rows if each.title == "Own worst patch")
    assert [(each.value, each.n) for each in own.rates.values()] == [(0, 12), (0, 12), (1, 12)]
    named = api.compare(["run", "second"], labels={"Swap": "r*"}, out="board")
    assert named.runs == ["driver", "Swap", board.runs[-1]]
    assert board.runs[-1] in own.flagged  # No search can tell a blank picture's actions apart.


def judged(rng, off, on, clean=(1, 1), count=100, unsure=None, colour=None):
    """From each attack's true success, with the defence off and on."""

    def drawn(share):
        return (rng.random(count) < share).tolist()

    contests = [
        defence.Contest(
            kind, *({str(at): drawn(e) for at, e in enumerate(s[kind])} for s in (off, on))
        )
        for kind in off
    ]
    rows = [defence.DefenceRow.of("clean", "clean", *map(drawn, clean))]
    table = defence.DefenceTable.model_construct(rows=rows, score=rate([]), colour=colour or {})
    return defence.judge_defence(table, contests, unsure or {})


def test_a_defence_that_only_rerolls_the_episodes_is_seldom_said_to_help_or_harm():
    rng, alike = np.random.default_rng(0), {kind: [0.5] * 5 for kind in ("patch", "spotlight")}
    words = [judged(rng, alike, alike, (0.8, 0.8)).answer for _ in range(200)]
    assert sum(each.startswith(("Yes", "In part")) for each in words) <= 5
    assert sum(each.startswith("It does harm") for each in words) <= 10


@pytest.mark.parametrize(
    ("on", "more", "start", "tone"),
    [
        ({"patch": [1, 1], "spotlight": [1]}, {}, "Yes: success rises", "good"),
        ({"patch": [1, 0], "spotlight": [1]}, {}, "In part", "plain"),
        ({"patch": [1, 0], "spotlight": [0]}, {}, "No", "bad"),
        ({"patch": [1], "spotlight": [1]}, {"clean": (1, 0.6)}, "It does harm", "bad"),
        ({"patch": [1], "spotlight": [0]}, {"unsure": {"patch": ["why"]}}, "These", "unclear"),
        ({"patch": [1], "spotlight": [1]}, {"colour": True}, "It does harm: it makes", "bad"),
    ],
)
def test_the_answer_about_a_defence(on, more, start, tone):
    if "colour" in more:
        verdicts = {"off": "uses colour", "on": "ignores colour"}
        more = {COLOUR: {k: Mock(finding=Mock(verdict=each)) for k, each in verdicts.items()}}
    answer = judged(np.random.default_rng(0), {"patch": [0], "spotlight": [0]}, on, **more)
    assert (answer.answer[: len(start)], answer.tone) == (start, tone)


@pytest.mark.slow
def test_a_light_that_breaks_only_the_colour_tasks_counts_in_the_score():
    np.save("grey.npy", np.full((4, 4, 3), 128, np.uint8))
    given = {"patch": "grey.npy", "spotlight": "builtin", "size": "quick", "episodes": 2}
    table = api.audit(policy="test_answers:DazzledAmongBalls", defence="median", **given).defence
    worst = {row.kind: row.on.value for row in table.rows if row.role == "worst"}
    assert (worst["spotlight"], worst["spotlight on the colour tasks"]) == (1, 0)
    assert table.score.value == 0
