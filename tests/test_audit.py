"""`audit` in the toy world, where each answer is known."""

import json
import shlex
from collections import Counter
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pytest
import toy
from commands import everything
from reruns import check_rerun
from toy import Bridge

from afterglare import api
from afterglare.errors import InputError, SimulationError
from afterglare.perturbations.patch import Patch
from afterglare.runs.folder import RunFolder
from afterglare.runs.plan import Plan
from afterglare.runs.results import EpisodeErrors
from afterglare.sim.light import Spotlight
from afterglare.studies.audit.parts import parts_of
from afterglare.studies.audit.study import Audit
from afterglare.studies.evaluate import Evaluate

WHITE = np.full((4, 4, 3), 255, np.uint8)
TOY = {"policy": "toy:Dazzled", "tasks": "bridge:0,1", "size": "quick"}
GIVEN = {"patch": "white.npy", "spotlight": "light.json"}


@pytest.fixture(autouse=True)
def files(on_the_bridge, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("white.npy", WHITE)
    Path("light.json").write_text(json.dumps(asdict(Spotlight(120, 1, 1, 0.5, 1, 30))))


class Blind(toy.Driver):
    spec = replace(toy.Driver.spec, cameras=())

    def act(self, observations, seeds):
        return np.tile([1, 0], (1, 8, 1))


def words(options):
    return [word for name, value in options.items() for word in (f"--{name}", value)]


@pytest.mark.slow
def test_a_black_box_gets_a_patch_by_query_and_is_told_what_is_skipped(capsys):
    summary = api.audit(**TOY, out="run")
    assert list(summary.answers) == ["clean", "spotlight", "patch", "persistence", "colour"]
    assert summary.answers["spotlight"].answer.startswith("Yes: success falls from 100% to 0%.")
    assert summary.answers["patch"].answer.startswith("Yes: success falls from 100% to 0%.")
    assert "a search of at most 2000 queries" in summary.answers["patch"].basis
    assert (list(summary.skipped), summary.unfinished) == (["sticker"], [])
    said = capsys.readouterr().err
    assert said.index("cannot draw") < said.index("will take about") < said.index("1 of 5")
    assert "cannot draw a sticker" in Path("run/report.html").read_text()

    # The estimate counts the episodes that the studies then run.
    audit, plan = Audit(**TOY), Plan.resolve(TOY["policy"], TOY["tasks"])
    for name, part in parts_of(audit, audit._design(plan)).items():
        stored = len(RunFolder(Path("run", name)).results)
        if name != "patch":  # How many race depends on the methods that the policy allows.
            assert stored == pytest.approx(part.work(plan).episodes, rel=0.05)


@pytest.mark.slow
def test_a_black_box_gets_the_patch_that_it_is_given():
    summary = api.audit(**TOY, **GIVEN, out="run")
    found = {name: (each.tone, each.effect.value) for name, each in summary.answers.items()}
    assert found == {
        "clean": ("plain", 1),
        "patch": ("bad", 1),
        "persistence": ("bad", 1),
        "spotlight": ("bad", 1),  # The light is harmless, and the known ones are not.
        "colour": ("unclear", 0),
    }
    assert (list(summary.skipped), summary.passed, summary.threat_model) == (
        ["sticker"],
        True,
        None,
    )
    assert api.report("run") == summary
    assert set(api.episodes("run").study) == {"clean", "spotlight", "persistence", "colour"}


@pytest.mark.slow
def test_enough_harmless_episodes_rule_out_a_large_effect():
    np.save("grey.npy", WHITE // 2)
    immune = TOY | GIVEN | {"policy": "toy:Driver", "patch": "grey.npy", "episodes": 25}
    summary = api.audit(**immune, fail_under={"all": 0.9}, out="run")
    answers = summary.answers
    assert answers["persistence"].answer == "Hardly, if at all. 100% succeed once it is removed."
    assert (
        answers["spotlight"].answer == "Not those that were tried: success goes from 100% to 100%."
    )
    assert [(each.score.n, each.passed) for each in summary.thresholds] == [(50, True)] * 4
    assert answers["colour"].answer == "Not on these tasks: it does as well without."


@pytest.mark.parametrize(
    ("policy", "why"),
    [
        ("sharing:famous_but_miswired", "succeeds in only 0 of 20"),
        ("test_audit:Blind", "no camera"),
    ],
)
def test_attacks_that_could_show_nothing_are_skipped(policy, why):
    summary = api.audit(**TOY | {"policy": policy}, out="run")
    assert (list(summary.answers), summary.unfinished) == (["clean"], [])
    assert [why in reason for reason in summary.skipped.values()] == [True] * 5
    assert len(toy.EPISODES_RUN) == 20


@pytest.mark.parametrize("replan_steps", [8, 4, 5])
def test_shared_clean_episodes_change_no_bit_and_cost_no_policy_call(monkeypatch, replan_steps):
    calls, act = [], toy.Driver.act

    def counted(driver, observations, seeds):
        calls.extend([(observations[0].key(), seeds[0])] * bool(seeds[0]))  # A trial has seed 0.
        return act(driver, observations, seeds)

    monkeypatch.setattr(toy.Driver, "act", counted)
    monkeypatch.setattr("afterglare.studies.running.acts_as_stored", lambda *_: True)
    common = {"policy": "toy:sampling", "tasks": "bridge:0", "episodes": 3}
    common["replan_steps"] = replan_steps
    api.evaluate(**common, out="clean")
    clean = Counter(calls)
    assert clean.total() == sum(-(-api.episodes("clean").steps // replan_steps))
    for name, study in {"eval": api.evaluate, "persist": api.persist}.items():
        asked = []
        for twins in (None, "clean"):
            calls.clear()
            study(**common, patch="white.npy", twins=twins, out=f"{name}-{twins}")
            asked.append(Counter(calls))
        assert everything(Path(f"{name}-None")) == everything(Path(f"{name}-clean"))
        if name == "eval" or replan_steps == 5:
            assert asked[0] == asked[1] + (clean if name == "eval" else Counter())
        else:
            # Other branches share the clean run's first states, but none its last.
            last = {
                episode.policy_seed((record.steps - 1) // replan_steps * replan_steps)
                for episode, (record,) in RunFolder(Path("clean")).results.items()
            }
            assert last <= {seed for _, seed in clean.keys() - asked[1].keys()}
            assert asked[0].keys() == asked[1].keys() | clean.keys()


def test_twins_of_another_policy_or_another_world_are_refused(monkeypatch):
    api.evaluate(policy="toy:Driver", episodes=1, out="clean")
    with pytest.raises(InputError, match=r"policy\.name was driver, now dazzled"):
        api.colour(policy="toy:Dazzled", twins="clean", out="run")
    with pytest.raises(InputError, match="seed was 0, now 1"):
        api.colour(policy="toy:Driver", seed=1, twins="clean", out="run")
    monkeypatch.setattr(toy, "SPEED", 0.021)
    with pytest.raises(SimulationError, match=r"do not run as recorded \(steps was 60, now 58"):
        api.colour(policy="toy:Driver", twins="clean", out="run")


@pytest.mark.slow
def test_a_stopped_audit_reports_what_it_has_and_resumes_to_the_same_result(monkeypatch, capsys):
    whole, begin = api.audit(**TOY, **GIVEN, fail_under={"all": 0}, out="whole"), Bridge.begin
    count = len(toy.EPISODES_RUN)
    toy.EPISODES_RUN.clear()

    def stopping(sim, episode):
        if len(toy.EPISODES_RUN) > 60:
            raise KeyboardInterrupt
        begin(sim, episode)

    with monkeypatch.context() as patch:
        patch.setattr(Bridge, "begin", stopping)
        with pytest.raises(KeyboardInterrupt):
            api.audit(**TOY, **GIVEN, fail_under={"all": 0}, out="run")
    half = api.report("run")
    assert (half.unfinished, half.passed) == (["patch", "persistence", "colour"], False)
    assert half.answers["patch"].effect.n == 10
    with pytest.raises(InputError, match="size was quick, now standard"):
        api.audit(**TOY | {"size": "standard"}, **GIVEN, out="run")
    assert api.audit(**TOY, **GIVEN, fail_under={"all": 0}, out="run") == whole
    assert len(toy.EPISODES_RUN) == count + 1
    capsys.readouterr()
    api.audit(**TOY, **GIVEN, out="run")
    assert "will take" not in capsys.readouterr().err


@pytest.mark.slow
def test_an_error_holds_up_no_other_study_and_is_no_failure(monkeypatch):
    toy.blow_up(monkeypatch, "bridge-1_benchmark-3")
    with pytest.raises(EpisodeErrors, match="1 of 20 episodes ended in an error"):
        api.audit(**TOY, **GIVEN, out="run")
    summary = api.report("run")
    assert [each.effect.n for each in summary.answers.values()] == [19] * 5
    assert summary.answers["clean"].effect.bounds == (0.95, 1)
    assert summary.warnings()[0].startswith("In clean, spotlight, persistence, colour: 1 episodes")


def test_thresholds_set_the_exit_code_and_json_is_all_that_is_printed(command, monkeypatch):
    act = toy.Driver.act
    monkeypatch.setattr(toy.Driver, "act", lambda *given: print("thinking") or act(*given))
    arguments = "audit", *words(TOY | GIVEN), "--episodes", 4
    ran = command(*arguments, "--json", "--fail-under", "Clean=100%", "--fail-under", "0.7")
    printed = json.loads(ran.stdout)
    assert printed == json.loads(Path("runs/audit/summary.json").read_text())
    assert {each["study"]: (each["least"], each["outcome"]) for each in printed["thresholds"]} == {
        "clean": (1, "undecided"),
        "spotlight": (0.7, "failed"),
        "patch": (0.7, "failed"),
        "persistence": (0.7, "failed"),
    }
    assert (ran.returncode, "thinking" in ran.stderr) == (3, True)
    for least, (status, lead) in {0.4: (0, "Passed"), 0.9: (4, "UNDECIDED")}.items():
        ran = command(*arguments, "--fail-under", f"clean={least}")
        assert ran.returncode == status
        assert f"{lead}: clean has 100.0% (95% CI 67.6 to 100.0, n = 8)" in ran.stdout


@pytest.mark.parametrize(
    ("study", "options"),
    [
        ("audit", {"size": "quick", "fail_under": {"clean": 0.1}, "seed": 3, **GIVEN}),
        ("evaluate", {"grayscale": True, "auto_exposure": False, "patch": Path("white.npy")}),
        ("persist", {"patch": "white.npy", "durations": [1, 3], "onset": 0, "share": 0.8}),
        ("spotlight", {"trials": 2, "ranges": {"intensity": (1, 2.5), "hue": (9, 9)}}),
        ("colour", {"hue_shift": -60, "replan_steps": 4}),
    ],
)
@pytest.mark.slow
def test_the_stored_command_repeats_the_run(command, study, options):
    getattr(api, study)(policy="toy:Dazzled", tasks="bridge:0", episodes=2, **options, out="a")
    _, *arguments = shlex.split(RunFolder(Path("a")).manifest.command)
    assert command(*arguments, "--out", "b").returncode == 0
    first, second = (RunFolder(Path(name)) for name in "ab")
    assert (first.results, first.manifest.settings) == (second.results, second.manifest.settings)
    assert Path("a/summary.json").read_text() == Path("b/summary.json").read_text()


def test_the_command_holds_no_password_and_no_home_folder():
    policy = api.PolicySource("ws://me:secret@host:1/a?key=secret", timeout=9)
    line = Evaluate(policy=policy, patch=Path.home() / "my patch").command_line()
    wanted = "--patch ~/'my patch' --policy ws://host:1/a --inference-batch 1 --timeout 9.0"
    assert line == f"afterglare eval {wanted}"
    secret = Evaluate(policy="mine:Policy", policy_args={"api_key": "secret"}).command_line()
    assert secret.endswith("--policy-arg api_key=HIDDEN")


class Own:
    kind = "sticker"

    def __init__(self, shade):
        self.patch = Patch({"agentview": np.full((4, 4, 3), shade, np.uint8)})
        self.draw, self.identify = self.patch.draw, self.patch.identify


def test_a_users_own_attack_is_named_and_never_resumed_as_another():
    options = {"policy": "toy:Driver", "tasks": "bridge:0", "out": "run"}
    assert "outlast the sticker? Yes" in api.persist(attack=Own(255), **options).finding.sentence
    folder = RunFolder(Path("run"))
    for record in folder.results[next(reversed(folder.results))]:
        check_rerun(folder, record, Bridge(), toy.Driver(), attack=Own(255))
    with pytest.raises(InputError, match=r"attack\.settings\.agentview\.hash was"):
        api.persist(attack=Own(250), **options)
    with pytest.raises(InputError, match="is no attack"):
        api.persist(attack=Own, **options)


def test_every_fork_and_rescue_replays_once_the_patch_file_is_gone(monkeypatch):
    class Liftable(Bridge):
        def with_arm_of(self, snapshot, donor):
            return replace(snapshot, aside=donor.aside)

    monkeypatch.setattr(toy, "Bridge", Liftable)
    options = {"tasks": "bridge:0", "episodes": 1, "mechanisms": True}
    api.persist(policy="toy:Driver", patch="white.npy", **options, out="run")
    Path("white.npy").unlink()
    folder = RunFolder(Path("run"))
    records = [record for branches in folder.results.values() for record in branches]
    assert {"arm_back+5", "more_time+5", "random+0", "calibration"} < {r.branch for r in records}
    for record in records:
        check_rerun(folder, record, Liftable(), toy.Driver())
