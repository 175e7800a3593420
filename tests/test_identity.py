"""A run's episodes are all of one policy, and none of them affects the next."""

import os
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from commands import everything
from toy import Driver

from afterglare import api
from afterglare.errors import InputError, PolicyError
from afterglare.runs.plan import Plan
from afterglare.runs.recheck import are_alike

TOY = {"tasks": "bridge:0", "episodes": 3, "out": "run"}
STUDIES = {
    "eval": (api.evaluate, {}),
    "persist": (api.persist, {"spotlight": "builtin"}),
    "spotlight": (api.spotlight, {"trials": 2, "curve_episodes": 0}),
    "colour": (api.colour, {}),
    "audit": (api.audit, {"size": "quick"}),
}


@pytest.fixture
def bridge(on_the_bridge, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


class Tires(Driver):
    """It slows down for good once it has been told to act 20 times, which no probe reaches."""

    calls = 0

    def act(self, observations, seeds):
        self.calls += 1
        return super().act(observations, seeds) * (0.9 if self.calls > 20 else 1)


class TiresUnseeded(Tires):
    spec = replace(Driver.spec, repeatable=False)

    def __init__(self):
        super().__init__()
        self.rng = np.random.default_rng(0)

    def act(self, observations, seeds):
        return super().act(observations, seeds) + self.rng.normal(0, 0.003, (1, 8, 2))


class Rests(Tires):
    def reset(self):
        self.calls = 0


class Sampler(Driver):
    """Unseeded, though it does not say so. Its weights are outside its own file."""

    def __init__(self):
        super().__init__()
        self.gain = float(os.environ["GAIN"])

    def act(self, observations, seeds):
        noise = np.random.default_rng().normal(0, 0.01, (1, 8, 2))
        return super().act(observations, seeds) * self.gain + noise


class Filtered(Driver):
    """Its setting shows only under a patch."""

    spec = replace(Driver.spec, fingerprint="the same weights")

    def __init__(self):
        super().__init__(pull=float(os.environ["GAIN"]))


class Exits(Driver):
    def act(self, observations, seeds):
        sys.exit(0)


class ExitsLater(Exits):
    spec = replace(Driver.spec, fingerprint="not probed")


class SharedAndHangs(Driver):
    spec = replace(Driver.spec, cameras=(), tasks="colour_invariant:0", world="libero", shared=True)

    def act(self, observations, seeds):
        time.sleep(3600 * (seeds[0] != 0))
        return np.zeros((1, 8, 7))


@pytest.mark.usefixtures("bridge")
@pytest.mark.parametrize("policy", ["Tires", "TiresUnseeded"])
@pytest.mark.parametrize("study", STUDIES)
def test_state_that_outlives_an_episode_stops_every_study_and_leaves_no_result(study, policy):
    run, options = STUDIES[study]
    with pytest.raises((PolicyError, InputError), match="one episode affects the next"):
        run(policy=f"test_identity:{policy}", **options, **TOY)
    assert not list(Path("run").rglob("summary.json"))
    for again in (api.report, lambda _: run(policy=f"test_identity:{policy}", **options, **TOY)):
        with pytest.raises(InputError, match="has no results"):
            again("run")


@pytest.mark.usefixtures("bridge")
def test_reset_comes_before_each_episode_and_each_branch():
    for policy in ("test_identity:Rests", "toy:Driver"):
        api.persist(policy=policy, spotlight="builtin", **TOY | {"out": policy[-5:]})
    assert everything(Path("Rests"))[1] == everything(Path("river"))[1]


@pytest.mark.usefixtures("bridge")
@pytest.mark.parametrize(("policy", "repeatable"), [("Sampler", False), ("Filtered", True)])
@pytest.mark.parametrize("study", [api.evaluate, api.audit])
def test_a_resume_checks_the_policy_and_says_how_much_it_reuses(
    monkeypatch, capsys, study, policy, repeatable
):
    np.save("white.npy", np.full((4, 4, 3), 255, np.uint8))
    options = TOY | {"policy": f"test_identity:{policy}", "patch": "white.npy"}
    options |= {"size": "quick", "spotlight": "builtin"} if study is api.audit else {}
    monkeypatch.setenv("GAIN", "1")
    first = study(**options)
    assert getattr(first, "studies", {"clean": first})["clean"].repeatable == repeatable
    assert study(**options) == first
    assert f"Reusing {22 if study is api.audit else 3} stored episodes" in capsys.readouterr().err

    before = {path: path.read_bytes() for path in Path("run").rglob("*.*")}
    monkeypatch.setenv("GAIN", "0.5")
    with pytest.raises(InputError, match="does not act as it did"):
        study(**options | {"episodes": 4})
    assert {path: path.read_bytes() for path in Path("run").rglob("*.*")} == before


@pytest.mark.usefixtures("bridge")
def test_twins_of_a_policy_that_has_changed_are_refused(monkeypatch):
    monkeypatch.setenv("GAIN", "1")
    api.evaluate(policy="test_identity:Sampler", **TOY)
    monkeypatch.setenv("GAIN", "0.5")
    with pytest.raises(InputError, match=r"does not act as it did.*Leave out `twins`"):
        api.colour(policy="test_identity:Sampler", twins="run", **TOY | {"out": "other"})


@pytest.mark.parametrize("jumps", [0, 0.02, 0.3])
def test_a_policys_own_noise_is_not_taken_for_a_change(jumps):
    plan, rng = Plan.resolve("test_identity:TiresUnseeded"), np.random.default_rng(0)

    def ask(times):
        rare = 2 * (rng.random((2, 1 + times, 12, 1)) < jumps).repeat(8, axis=2)
        return rng.normal(0, 0.01, (2, 1 + times, 96, 7)) + rare

    assert all(are_alike(ask, plan) for _ in range(100))


@pytest.mark.parametrize(("flickers", "is_alike"), [([0], False), ([0, 7], True)])
def test_one_odd_answer_is_a_change_unless_later_passes_flicker_too(flickers, is_alike):
    passes = np.zeros((12, 96, 7))
    passes[flickers, 40] = 1
    assert are_alike(lambda times: [passes[: 1 + times]], Plan.resolve("toy:Driver")) == is_alike


@pytest.mark.usefixtures("bridge")
@pytest.mark.parametrize("policy", ["Exits", "ExitsLater"])
def test_a_policy_that_exits_ends_the_command_with_an_error(command, policy):
    ran = command("audit", "--policy", f"test_identity:{policy}", "--fail-under", 0.9, "--json")
    assert (ran.returncode, ran.stdout) == (1, "")
    assert "called sys.exit(0)" in ran.stderr.splitlines()[-1]


@pytest.mark.slow
def test_a_shared_model_that_hangs_times_out(cli):
    options = "--policy", "test_identity:SharedAndHangs", "--workers", 1
    ran = cli("eval", *options, AFTERGLARE_PATIENCE="3")
    assert (ran.returncode, "gave no answer for 3 s" in ran.stderr) == (1, True)
