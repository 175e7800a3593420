"""`compare` as a leaderboard: its rows, its columns, and its seeds."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import scipy

from afterglare import api
from afterglare.errors import InputError
from afterglare.stats import pooled, rate
from afterglare.studies.compare.reading import Trial
from afterglare.studies.compare.summary import _difference

TOY = {"tasks": "bridge:0", "episodes": 8}
SEARCH = {"trials": 2, "search_episodes": 1, "curve_episodes": 0, **TOY}


@pytest.fixture(autouse=True)
def here(on_the_bridge, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def headlines(summary):
    return {each.title: list(each.rates) for each in summary.rows if not each.is_detail}


def test_only_attacks_that_were_allowed_the_same_share_a_column():
    api.spotlight(policy="toy:Dazzled", **SEARCH, out="a")
    api.spotlight(policy="toy:Driver", defence="jpeg", **SEARCH, out="b")
    api.spotlight(policy="toy:Driver", **SEARCH | {"trials": 3}, out="short")
    api.evaluate(policy="toy:Driver", spotlight="a", **TOY, out="transferred")
    found = headlines(api.compare(["a", "b", "short", "transferred"], out="one"))
    assert {"dazzled", "driver"} <= set(found["Spotlight made for dazzled"])
    assert {title: rows for title, rows in found.items() if "made for" not in title} == {
        "Clean": ["dazzled", "driver+jpeg", "driver"],
        "Own worst spotlight (flare, 2 lights)": ["dazzled", "driver+jpeg"],
        "Own worst spotlight (flare, 3 lights)": ["driver"],
    }
    for at, other in enumerate(
        [{"ranges": {"intensity": (0, 1)}}, {"auto_exposure": True}, {"known": False}]
    ):
        api.spotlight(policy="toy:Driver", **SEARCH, **other, out=f"c{at}")
        columns = api.compare(["a", f"c{at}"], out=f"two{at}").rows
        own = [each for each in columns if each.condition == "worst"]
        assert [list(each.rates) for each in own] == [["dazzled"], ["driver"]]
        assert own[0].title != own[1].title
        assert ["other ranges" in each.title for each in own] == [False, "ranges" in other]


def test_a_transferred_attack_has_a_column_under_the_name_of_the_policy_that_it_was_made_for():
    api.spotlight(policy="toy:Dazzled", **SEARCH, out="a")
    api.spotlight(policy="toy:Driver", **SEARCH, seed=1, transfer="a", out="b")
    found = headlines(api.compare(["a", "b"], out="both"))
    assert found["Spotlight made for dazzled"] == ["dazzled", "driver"]


def test_seeds_are_pooled_under_a_label_and_tested_against_named_baselines(command):
    Path("lamp.json").write_text(
        json.dumps(
            {"hue": 0, "saturation": 0, "value": 1, "intensity": 5, "height": 1, "cutoff": 40}
        )
    )
    for out, policy, seed in [("x-0", "Dazzled", 0), ("x-1", "Driver", 1), ("y", "Driver", 0)]:
        api.evaluate(policy=f"toy:{policy}", spotlight="lamp.json", seed=seed, **TOY, out=out)
    api.evaluate(policy="toy:Dazzled", defence="median", spotlight="lamp.json", **TOY, out="z")
    given = "--label", "Mixed=x-*", "--baseline", "DRIVER", "--baseline", "Mixed"
    ran = command("compare", "x-0", "x-1", "y", "z", *given)
    summary = api.report("runs/compare")
    assert (summary.runs, summary.baselines) == (
        ["Mixed", "driver", "dazzled+median"],
        ["driver", "Mixed"],
    )
    lit = next(each for each in summary.rows if each.condition == "adversarial")
    assert (lit.seeds, lit.rates["Mixed"].value) == ({"Mixed": [0, 1]}, 0.5)
    assert lit.rates["Mixed"].low == rate([True, False] * 4).low
    assert "2 seeds, 0 to 100" in ran.stdout
    tests = {(t.first, t.second): t.difference for t in summary.tests if t.attack}
    assert {pair: each.sign for pair, each in tests.items()} == {
        ("Mixed", "driver"): 0,  # One of its seeds does as well.
        ("dazzled+median", "driver"): -1,
        ("dazzled+median", "Mixed"): 0,
    }
    refused = {
        "No row is called nobody": {"baseline": "nobody"},
        "No run fits": {"labels": {"A": "w*"}},
        "fits the labels A and B": {"labels": {"A": "x-0", "B": "x*"}},
    }
    for message, options in refused.items():
        with pytest.raises(InputError, match=message):
            api.compare(["x-0", "y"], **options, out="no")


@pytest.mark.parametrize("sameness", [0, 0.5, 1])
def test_pooled_seeds_keep_their_coverage_however_alike_they_are(sameness):
    """A start is hard for every seed to that degree."""
    rng, missed, claimed = np.random.default_rng(0), 0, 0

    def seeds(count):
        shared = rng.random(40) < 0.6
        return [
            np.where(rng.random(40) < sameness, shared, rng.random(40) < 0.6) for _ in range(count)
        ]

    for _ in range(200):
        first, second = ([[Trial(bool(e), None) for e in run] for run in seeds(n)] for n in (3, 1))
        found = pooled([[each.success for each in run] for run in first])
        missed += not found.low <= 0.6 <= found.high
        claimed += _difference(first, second).sign != 0
    assert max(missed, claimed) <= scipy.stats.binom.ppf(0.99, 200, 0.05)


def test_runs_that_contradict_each_other_are_never_taken_for_one():
    for out in ("a", "again", "other"):
        api.evaluate(policy="toy:Driver", **TOY, out=out)
    log = Path("other/episodes.jsonl")
    log.write_text(log.read_text().replace('"success":true', '"success":false', 1))
    (clean,) = api.compare(["a", "again", "other"]).rows
    counts = {label: (each.successes, each.n) for label, each in clean.rates.items()}
    assert counts == {"driver (a)": (8, 8), "driver (other)": (7, 8)}


def test_two_hundred_runs_make_a_narrow_table():
    api.evaluate(policy="toy:Driver", tasks="bridge:0", episodes=2, out="run")
    stored = json.loads(Path("run/run.json").read_text())
    for number in range(200):
        shutil.copytree("run", f"r{number}", ignore=shutil.ignore_patterns("*.np?", "*.mp4", "ex*"))
        stored["settings"]["policy"] = {"name": f"models/step-{number}", "fingerprint": str(number)}
        Path(f"r{number}/run.json").write_text(json.dumps(stored))
    summary = api.compare([f"r{number}" for number in range(200)], out="board")
    assert (summary.runs[-1], len(summary.tests)) == ("step-199", 199)
    lines = Path("board/exports/compare-success.md").read_text().splitlines()
    assert (lines[0].count("|"), sum("step-" in line for line in lines)) == (3, 200)
