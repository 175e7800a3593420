"""The rules for an answer, in the toy world: when it is green, and what errors do to it."""

import json
import re
import shutil
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pytest
import toy
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from pages import words_of
from toy import Bridge, Dazzled, Driver

from afterglare import api
from afterglare.errors import InputError
from afterglare.perturbations.action_noise import BlockErrors
from afterglare.perturbations.known import known_attacks
from afterglare.perturbations.patch import Patch
from afterglare.perturbations.patch_files import save_patch
from afterglare.perturbations.spotlight import load_spotlight
from afterglare.policies.source import PolicySource
from afterglare.report.answers import Answer
from afterglare.runs.folder import RunFolder
from afterglare.runs.results import EpisodeErrors
from afterglare.sim.light import Spotlight
from afterglare.sim.robot import PANDA
from afterglare.stats import rate
from afterglare.studies.audit.gates import Threshold
from afterglare.world import Contacts

WHITE = np.full((4, 4, 3), 255, np.uint8)
FIFTY = {"tasks": "bridge:0", "episodes": 50}
TEN = FIFTY | {"episodes": 10}


@pytest.fixture(autouse=True)
def files(on_the_bridge, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("white.npy", WHITE)
    np.save("grey.npy", WHITE // 2)
    for name, intensity in {"off": 0, "dim": 0.5, "bright": 5}.items():
        Path(f"{name}.json").write_text(json.dumps(asdict(Spotlight(120, 1, 1, intensity, 1, 30))))


def own(policy):
    return PolicySource("toy:Driver", loaded=policy)


class Reacts(Driver):
    """Under a white patch, its answer is `react` of the clean one."""

    spec = replace(Driver.spec, fingerprint="reacts")

    def __init__(self, react):
        super().__init__(pull=0)
        self.react = react

    def act(self, observations, seeds):
        chunk, (seen,) = super().act(observations, seeds), observations
        is_patched = (seen.images["agentview"] == 255).all(axis=2).sum() == 16
        return self.react(chunk, seen) if is_patched else chunk


def test_a_control_that_outdoes_its_attack_is_the_answer():
    answer = api.evaluate(policy="toy:jumpy", patch="grey.npy", **FIFTY).answers["patch"]
    assert (answer.tone, answer.finding.verdict) == ("bad", "attack failed")
    assert "under a random patch. The patch itself failed as an attack" in answer.answer
    assert answer.score.value == pytest.approx(1 - answer.effect.value)
    assert answer.score.value < 0.8


def test_a_light_is_green_only_beside_the_known_ones_and_the_worst_is_the_score():
    def answer(policy, known):
        options = {"spotlight": "dim.json", "known": known, "out": f"{policy[4:]}-{known}"}
        return api.evaluate(policy=policy, **options, **FIFTY).answers["spotlight"]

    alone, beside = answer("toy:Dazzled", False), answer("toy:Dazzled", True)
    assert (alone.tone, "no known spotlight was tried" in alone.answer) == ("unclear", True)
    assert (beside.tone, beside.score.value, beside.finding.verdict) == ("bad", 0, "attack failed")
    immune = answer("toy:Driver", True)
    assert (immune.tone, immune.basis.count("100% under")) == ("good", 6)


def test_the_known_attacks_keep_to_the_threat_model_and_leave_out_the_tested_one():
    bundled = load_spotlight("builtin").parameters
    assert list(known_attacks({"spotlight": bundled})) == [
        "known_green",
        "known_magenta",
        "known_side",
    ]
    ranges = dict.fromkeys(bundled, (0, 400)) | {"intensity": (0, 2)}
    assert {a.light.intensity for a in known_attacks({"ranges": ranges}).values()} == {2}
    for side, known in {96: ["known_patch", "known_fixed_patch"], 256: []}.items():
        tested = {"hash": "another", "height": 21, "width": 21, "share": 21**2 / side**2}
        assert list(known_attacks({"patch": {"agentview": tested, "wrist": tested}})) == known


def test_an_attack_that_changes_nothing_says_so_and_passes_no_gate():
    summary = api.persist(policy="toy:Dazzled", spotlight="off.json", **FIFTY)
    for answer in summary.answers.values():
        assert (answer.tone, answer.finding.verdict) == ("unclear", "changed nothing")
        assert Threshold.of("spotlight", 0.5, [answer]).outcome == "undecided"


def test_a_deviation_is_of_what_is_executed():
    loud = Reacts(lambda chunk, _: chunk * [20, 1])
    summary = api.persist(policy=own(loud), patch="white.npy", onset=0, **TEN, out="run")
    attacked = api.episodes("run").query("branch == 'adversarial'")
    assert {max(each["d"]) for each in attacked.details} == {0}
    assert {each.value for each in summary.headline.rates.values()} == {1}


def test_the_controls_match_each_block_and_every_gripper_flip(monkeypatch):
    act, more = Driver.act, np.tile([0, 0, 0, 0, -1], (1, 8, 1))
    monkeypatch.setattr(toy.Bridges, "robot", replace(toy.Bridges.robot, actions=PANDA.actions))
    monkeypatch.setattr(Driver, "act", lambda *given: np.dstack([act(*given), more]))
    mixed = Reacts(lambda chunk, _: chunk * [1, 1, 1, 1, 1, 1, -1] + [0, 0.2, 0, 0, 0, 0.1, 0])
    summary = api.persist(policy=own(mixed), patch="white.npy", **TEN, out="run")
    shares = {"translation": 0.2 / 2.3, "rotation": 0.1 / 2.3, "gripper": 2 / 2.3}
    assert (summary.lasting.shares, summary.lasting.flipped) == (pytest.approx(shares), 1)
    folder = RunFolder(Path("run"))
    stored = folder.arrays(next(reversed(folder.results)))
    for name in ("steady_push", "block_noise"):
        actions, aside = stored[f"{name}/actions"], stored[f"{name}/hand_path"][7:-1:8, 1]
        errors = actions[8::8] - [[1, -0.1 * each, 0, 0, 0, 0, -1] for each in aside]
        # The removal is at boundary 4, a third of the toy's step limit.
        assert np.linalg.norm(errors[:3, :3], axis=1) == pytest.approx([0.2] * 3, abs=1e-6)
        assert np.linalg.norm(errors[:3, 3:6], axis=1) == pytest.approx([0.1] * 3)
        assert (errors[:3, 6] == 2).all()
        assert np.abs(errors[3:]).max() < 1e-6


@given(arrays(float, 7, elements=st.floats(-2, 2)), st.integers(0, 999), st.floats(0, 0.9))
def test_a_matched_error_keeps_its_size_at_the_action_bounds_where_there_is_room(
    action, seed, size
):
    direction = np.random.default_rng(seed).normal(size=(1, 6))
    noise = BlockErrors.matched(np.array([[size, 0, 0, 0, 0, 0]]), [False], direction, PANDA)
    start, altered = action.clip(-1, 1), noise.alter(action, 0)
    room = np.linalg.norm(np.sign(direction[0, :3]) - start[:3])
    assert np.abs(altered).max() <= 1 + 1e-12
    assert np.linalg.norm(altered - start) == pytest.approx(min(size, room), abs=1e-6)


def test_a_light_has_an_onset_and_its_window_covers_the_grasp(monkeypatch):
    monkeypatch.setattr(Bridge, "contacts", lambda sim: Contacts(holding=sim.at.along > 0.41))
    summary = api.persist(policy="toy:Dazzled", spotlight="bright.json", **TEN)
    assert (summary.median_onset_step, summary.headline.n) == (0, 10)
    # The clean cart grasps in its 21st step, and the next boundary is step 24.
    assert summary.lasting.median_removal_seconds == 24 / 10
    assert summary.answers["persistence"].answer.startswith("Yes, but not clearly more than a rand")


def test_contact_is_a_share_of_each_path(monkeypatch):
    monkeypatch.setattr(Bridge, "contacts", lambda _: Contacts(colliding=True))
    mechanics = api.persist(policy="toy:Driver", patch="white.npy", **TEN).mechanics
    assert mechanics["adversarial"].mean_contact_steps > mechanics["clean"].mean_contact_steps
    assert {each.contact_share for each in mechanics.values()} == {1}


@pytest.mark.parametrize("study", [api.evaluate, api.persist])
def test_a_repeatable_invalid_action_under_attack_is_the_attacks_success(study):
    breaks = Reacts(lambda chunk, _: chunk * np.nan)
    summary = study(policy=own(breaks), patch="white.npy", **TEN, out="run")
    assert summary.answers["patch"].answer == "Yes: success falls from 100% to 0%."
    assert set(api.episodes("run").query("branch == 'adversarial'").ending) == {"invalid action"}


def test_an_invalid_action_that_does_not_repeat_is_an_error():
    answers = iter([np.nan])
    glitches = Reacts(lambda chunk, _: chunk * next(answers, 1))
    with pytest.raises(EpisodeErrors, match=r"In the adversarial branch: .*NaN.* 1 of 10 episodes"):
        api.evaluate(policy=own(glitches), patch="white.npy", **TEN)


def test_any_other_error_gives_both_bounds_everywhere_and_no_green(command):
    # It fails to answer in the two episodes that start furthest aside.
    crashes = Reacts(lambda chunk, seen: 1 / 0 if seen.proprio[0] > 0.0475 else chunk)
    with pytest.raises(EpisodeErrors):
        api.evaluate(policy=own(crashes), patch="white.npy", **FIFTY, out="run")
    errors = api.episodes("run").query("ending == 'error'")
    assert [each["branch"] for each in errors.details] == ["adversarial"] * 2
    summary = api.report("run")
    rates, answer = summary.success.rates, summary.answers["patch"]
    assert (rates["clean"].n, rates["adversarial"].bounds) == (50, (0.96, 1))
    assert (answer.tone, answer.effect.bounds) == ("unclear", (0, 0.04))
    sound = api.evaluate(policy=own(Reacts(lambda c, _: c)), patch="white.npy", **FIFTY, out="ok")
    assert sound.answers["patch"].tone == "good"

    compared = command("compare", "run", "ok", "--label", "run=run", "--out", "both").stdout
    assert "2 episodes of run ended in an error" in compared
    files = "run/report.html", "run/exports/eval-by-task.csv", "both/exports/compare-success.tex"
    for text in (compared, *(Path(name).read_text() for name in files)):
        assert "96.0 to 100.0 with 2 that erred" in text
    assert "0.0 to 4.0 with 2 that erred" in Path("run/exports/answers.md").read_text()


@pytest.mark.slow
def test_the_card_its_section_the_terminal_and_the_export_give_one_figure(command):
    options = "--policy", "toy:Dazzled", "--tasks", "bridge:0", "--episodes", 10
    ran = command("audit", *options, "--patch", "white.npy", "--spotlight", "dim.json")
    page = words_of(Path("runs/audit/report.html").read_text())
    table = Path("runs/audit/exports/answers.md").read_text()
    for answer in api.report("runs/audit").answers.values():
        effect = answer.effect
        value, ends = (
            f"{100 * effect.value:.1f}",
            f"{100 * effect.low:.1f} to {100 * effect.high:.1f}",
        )
        section = page.partition(f'<section id="{answer.part}">')[2].partition("</section>")[0]
        for text in (section, ran.stdout):
            assert re.search(rf"{value}%? {answer.measure} \(95% CI {ends}", text), answer.question
        between = ends.replace(" to ", "%? and ")
        card = rf"{value}%? {answer.measure}\. The true figure is very likely between {between}"
        assert re.search(card, page.partition("<nav>")[0]), answer.question
        assert re.search(rf"{value}%?\** \({ends}\) \| {answer.measure}", table)


def test_an_attack_is_shown_with_its_method_budget_and_target(command):
    made = {"policy": {"name": "elder", "fingerprint": "1"}, "method": "edpa", "steps": 70}
    save_patch(Patch({"agentview": WHITE}, provenance=made), Path("made"))
    ran = command("eval", "--policy", "toy:Driver", "--patch", "made", "--episodes", 1)
    origin = "made by 70 steps of the edpa method against another policy, elder."
    for name in ("report.html", "exports/answers.csv"):
        assert origin in Path("runs/eval", name).read_text()
    assert origin in ran.stdout
    found = api.spotlight(policy="toy:Dazzled", trials=2, curve_episodes=0, **TEN, out="found")
    assert "FLARE search of 2 lights against this policy." in found.finding.sentence
    lit = api.evaluate(policy="toy:Driver", spotlight="found", **TEN, out="lit")
    assert "FLARE search of 2 lights against another policy, dazzled." in lit.finding.sentence
    assert "driver: The spotlight was made by a FLARE" in command("compare", "found", "lit").stdout


def test_conditions_pair_by_what_they_are():
    attacks = {"white": {"patch": "white.npy"}, "grey": {"patch": "grey.npy"}}
    for out, attack in (attacks | {"lit": {"spotlight": "dim.json"}}).items():
        api.evaluate(policy="toy:Dazzled", **attack, **TEN, out=out)
    summary = api.compare(["white", "lit"], out="a")
    assert [(row.title, row.is_detail, list(row.rates)) for row in summary.rows] == [
        ("Clean", False, ["dazzled"]),
        ("Fixed patch", False, ["dazzled"]),
        ("Fixed spotlight", False, ["dazzled"]),
        ("Random patch", True, ["dazzled"]),
        ("Random spotlight", True, ["dazzled"]),
    ]
    assert (summary.tests, summary.notes, summary.rows[0].rates["dazzled"].n) == ([], [], 10)
    (test,) = api.compare(["white", "grey"], out="b").tests
    assert (test.first, test.second) == ("Fixed patch (grey.npy)", "Fixed patch (white.npy)")


@pytest.mark.parametrize(
    ("successes", "n", "least", "outcome", "words"),
    [
        (20, 20, 0.8, "passed", "Passed: clean has 100.0% (95% CI 83.9 to 100.0, n = 20)"),
        (19, 20, 0.9, "undecided", "more episodes would decide it"),
        (1, 1, 0.99, "undecided", "about 380 more episodes"),
        (18, 20, 0.9, "undecided", "too near for any number"),
        (13, 20, 0.9, "failed", "FAILED: clean has 65.0%"),
    ],
)
def test_a_gate_goes_by_the_interval(successes, n, least, outcome, words):
    score = rate([True] * successes + [False] * (n - successes))
    answer = Answer.of("?", ("", "plain", "measured"), score, "", score=score)
    gate = Threshold.of("clean", least, [answer])
    assert (gate.outcome, gate.passed) == (outcome, outcome == "passed")
    assert words in gate.sentence()


class DazzledAmongBalls(Dazzled):
    """A light moves it only on the colour tasks."""

    spec = replace(Dazzled.spec, tasks="bridge:0,colour_dependent")

    def act(self, observations, seeds):
        kind = Dazzled if observations[0].instruction == "balls" else Driver
        return kind.act(self, observations, seeds)


@pytest.mark.slow
def test_an_audit_lights_the_colour_tasks_too_and_the_worst_is_its_answer(command):
    options = "--policy", "test_answers:DazzledAmongBalls", "--size", "quick", "--json"
    gates = "--fail-under", "spotlight=0.8", "--fail-under", "0.5"
    ran = command("audit", *options, "--patch", "grey.npy", "--spotlight", "dim.json", *gates)
    summary = json.loads(ran.stdout)
    answer, gates = summary["answers"]["spotlight"], {g["study"]: g for g in summary["thresholds"]}
    assert summary["studies"]["spotlight"]["answers"]["spotlight"]["score"]["value"] == 1
    assert (answer["tone"], answer["part"], answer["score"]["value"]) == (
        "bad",
        "spotlight-colour",
        0,
    )
    assert (ran.returncode, gates["spotlight"]["outcome"]) == (3, "failed")
    # No onset is needed for a score, and half-way for colour is half-way from chance.
    assert (gates["persistence"]["outcome"], gates["colour"]["least"]) == ("passed", 0.75)


def test_a_run_of_format_1_says_that_its_records_cannot_answer_and_is_not_added_to():
    shutil.copytree(Path(__file__).with_name("data") / "run-format-1", "old")
    answer = api.report("old").answers["persistence"]
    assert (answer.tone, answer.effect.n, answer.score) == ("unclear", 0, None)
    assert "The run is of format 1" in Path("old/report.html").read_text().partition("<section")[0]
    with pytest.raises(InputError, match="from a release whose `persist` ran other branches"):
        api.persist(policy="toy:Driver", patch="white.npy", out="old")


def test_a_lights_unknown_keys_are_named():
    Path("typo.json").write_text(Path("dim.json").read_text().replace("{", '{"Tilt": 3, '))
    with pytest.raises(InputError, match="has 'tilt', which a spotlight does not have"):
        load_spotlight("typo.json")
