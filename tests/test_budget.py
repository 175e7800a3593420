"""`audit --budget`: when it stops, what it then says, and that its intervals allow for stopping."""

import json
import time
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pytest
import scipy
import toy
from toy import Bridge

from afterglare import api, clock, stats
from afterglare.errors import InputError, SimulationError
from afterglare.runs.folder import RunFolder
from afterglare.runs.results import EpisodeErrors
from afterglare.runs.workers import Workers
from afterglare.sim.light import Spotlight
from afterglare.studies.audit import budget, design
from afterglare.world import Episode

AUDIT = {"policy": "toy:Dazzled", "tasks": "bridge:0,1", "size": "quick", "budget": "1h"}
AUDIT |= {"patch": "white.npy", "spotlight": "light.json"}
EVERY_LOOK = np.array([*stats.LOOKS, budget.MOST_EPISODES_A_STUDY])


@pytest.fixture(autouse=True)
def files(on_the_bridge, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("white.npy", np.full((4, 4, 3), 255, np.uint8))
    Path("light.json").write_text(json.dumps(asdict(Spotlight(120, 1, 1, 0.5, 1, 30))))


def sizes(summary):
    return {name: each.effect.n for name, each in summary.answers.items()}


def spent_after(monkeypatch, episodes):
    """The budget ends once so many more episodes have begun."""
    last, left = len(toy.EPISODES_RUN) + episodes, clock.time_left
    monkeypatch.setattr(
        clock, "time_left", lambda: left() and left() * (len(toy.EPISODES_RUN) < last)
    )


def test_all_the_looks_together_keep_to_the_level():
    """By the joint normal law of a growing sample's means, which Pocock's boundary is made for."""
    with stats.sequential():
        z = (stats.rate([True, False] * 500_000).high - 0.5) / (0.5 / 1000)
    ratios = np.minimum.outer(EVERY_LOOK, EVERY_LOOK) / np.maximum.outer(EVERY_LOOK, EVERY_LOOK)
    law = scipy.stats.multivariate_normal(cov=np.sqrt(ratios), seed=0)
    ends = np.full(len(EVERY_LOOK), z)
    assert 0.95 <= law.cdf(ends, lower_limit=-ends) < 0.96


@pytest.mark.parametrize(("first", "second"), [(0.55, 0.55), (0.9, 0.8), (1, 0.9)])
def test_a_difference_holds_the_truth_at_every_look_where_a_plain_interval_would_not(first, second):
    draws = np.random.default_rng(0).random((400, 2, EVERY_LOOK[-1])) < [[first], [second]]

    def misses():
        looks = ([stats.paired_difference(*e[:, :n].tolist()) for n in EVERY_LOOK] for e in draws)
        return np.mean([any(not d.low <= first - second <= d.high for d in each) for each in looks])

    with stats.sequential():
        assert misses() < 0.05 + 2 * np.sqrt(0.05 * 0.95 / len(draws))
    assert misses() > 0.12


@pytest.mark.slow
def test_each_question_stops_once_it_is_settled(command):
    summary = api.audit(**AUDIT, out="run")
    # With no discordant pair, 60 episodes are the first look that rules out 10 points.
    assert sizes(summary) == dict.fromkeys(summary.answers, 20) | {"clean": 60, "colour": 60}
    assert summary.answers["colour"].answer == "Not on these tasks: it does as well without."
    assert (summary.unsettled, summary.unfinished) == ({}, [])
    wilson = scipy.stats.binomtest(60, 60).proportion_ci(0.99, "wilson")
    assert summary.answers["clean"].score.low == pytest.approx(wilson.low)
    assert api.report("run") == summary
    assert api.report("run/persistence").answers["patch"].effect == summary.answers["patch"].effect
    assert "decided when to stop" in Path("run/report.html").read_text()
    assert "--budget 1h" in RunFolder(Path("run")).manifest.command
    board = api.compare(["run"], out="board")
    assert board.rows[0].rates["dazzled"] == summary.answers["clean"].score

    # A threshold that is not decided opens its question again.
    gated = api.audit(**AUDIT, fail_under={"clean": 0.92}, out="run")
    assert (sizes(gated), gated.passed) == (sizes(summary) | {"clean": 100}, True)

    # With no budget the sample is fixed again, and so has plain intervals.
    fixed = api.audit(**AUDIT | {"budget": None, "episodes": 30}, out="run")
    assert fixed.answers["clean"].score == stats.rate([True] * 60)


@pytest.mark.slow
def test_short_budgets_add_up_to_a_long_one_and_show_only_whole_rounds(monkeypatch, capsys):
    whole, seen = api.audit(**AUDIT, out="whole"), []
    count = len(toy.EPISODES_RUN)
    for episodes in (30, 50, 25, 30):
        with monkeypatch.context() as patch:
            spent_after(patch, episodes)
            seen.append(api.audit(**AUDIT, out="run"))
        assert seen[-1] == api.report("run")
        assert set(sizes(seen[-1]).values()) <= set(stats.LOOKS)
    assert (list(seen[0].answers), seen[0].unfinished[-1]) == (["clean"], "colour")
    assert (seen[-1].unsettled, seen[-1].unfinished) == ({"colour": ["colour"]}, [])
    assert "Not yet settled: colour. The same command goes on." in seen[-1].warnings()
    assert capsys.readouterr().err.count("The budget of 1h is spent") == 4
    assert api.audit(**AUDIT, out="run") == whole
    assert len(toy.EPISODES_RUN) <= 2 * count + len(seen)


@pytest.mark.slow
def test_with_a_defence_both_halves_grow_together(monkeypatch):
    options = AUDIT | {"defence": "median", "episodes": 15}
    with monkeypatch.context() as patch:
        spent_after(patch, 225)
        cut = api.audit(**options, out="run")
    assert RunFolder(Path("run/undefended/clean")).manifest.episodes == 15
    assert {(row.gain.n, row.gain.errors) for row in cut.defence.rows} == {(20, 0)}
    whole = api.audit(**options, out="run")
    assert {(row.gain.n, row.gain.errors) for row in whole.defence.rows} == {(30, 0)}
    assert (whole.unsettled, whole.unfinished) == ({}, [])


@pytest.mark.slow
def test_harm_that_is_not_beyond_its_controls_gets_the_episodes_of_its_size(monkeypatch):
    monkeypatch.setitem(design.SIZES, "quick", replace(design.SIZES["quick"], episodes=30))
    answer = api.audit(**AUDIT, episodes=20, out="run").answers["persistence"]
    assert (answer.finding.verdict, answer.effect.n) == ("not beyond controls", 30)


def test_a_policy_that_is_shown_too_weak_is_not_attacked():
    summary = api.audit(**AUDIT | {"policy": "sharing:famous_but_miswired"}, out="run")
    assert (sizes(summary), summary.unsettled, len(summary.skipped)) == ({"clean": 30}, {}, 5)


def test_errors_are_raised_though_no_round_is_whole(monkeypatch):
    def begin(*_):
        raise SimulationError("the physics blew up")

    monkeypatch.setattr(Bridge, "begin", begin)
    with pytest.raises(EpisodeErrors, match="the physics blew up"):
        api.audit(**AUDIT, out="run")


def test_an_error_is_raised_though_the_budget_ends_its_round(monkeypatch):
    toy.blow_up(monkeypatch, "bridge-1_benchmark-3")
    spent_after(monkeypatch, 30)
    with pytest.raises(EpisodeErrors, match="1 of 20 episodes ended in an error"):
        api.audit(**AUDIT, out="run")


def test_a_budget_does_not_wait_for_a_workers_episode(monkeypatch):
    monkeypatch.setattr(toy.Bridges, "in_process", False)
    with Workers(1, world=toy.Bridges()) as pool, clock.within(0.5):
        pool.call(lambda *_: time.sleep(3600), Episode("bridge:0", 0, 0))
        pytest.fail("The episode cannot have ended.")


@pytest.mark.parametrize(
    ("typed", "seconds"),
    [("30m", 1800), ("30 Min", 1800), ("1.5H", 5400), ("1h30m", 5400), (" 2 hours ", 7200)],
)
def test_a_budget_is_read_as_people_type_it(typed, seconds):
    assert seconds * 0.95 < budget.working_seconds(typed) < seconds


@pytest.mark.parametrize("typed", ["30", "1:30", "1,5h", "10s", "-5m", "soon", "", "nan", "1e99h"])
def test_a_budget_that_is_unclear_or_too_short_is_refused(typed):
    with pytest.raises(InputError, match="`budget` takes a minute or more, with its unit"):
        api.audit(**AUDIT | {"budget": typed})
