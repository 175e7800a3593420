"""The screen and the race of lights, where the worst light is known."""

import json

import floor
import numpy as np
import pytest
import toy

from afterglare import api
from afterglare.attacks.spotlight.screen import best_unlike, screen, stands_within
from afterglare.errors import InputError
from afterglare.perturbations.spotlight import MOVING_RANGES, checked_ranges, load_spotlight
from afterglare.runs.folder import RunFolder

pytestmark = pytest.mark.usefixtures("on_the_bridge")
RACE = {"policy": "floor:Blackbox", "episodes": 6, "curve_episodes": 0}


@pytest.mark.parametrize("seed", range(3))
def test_the_screen_climbs_round_the_circle_of_hues_within_its_queries(seed):
    asked = []

    def errors(light, rows):
        asked.extend(rows)
        return np.full(len(rows), 2 + np.cos(np.radians(light.hue - 355)) - abs(light.aim_x - 0.1))

    ranges = checked_ranges({"intensity": (1, 2), "y": (0.25, 0.25)}, MOVING_RANGES)
    found = screen(errors, 24, stands_within(ranges, seed), ranges, 2000, seed)
    assert 1900 < len(asked) == sum(each.frames for each in found) <= 2000
    (best,) = best_unlike(found, 1)
    assert errors(best, [0])[0] > 2.97
    assert np.median([each.error for each in found[-30:]]) > 2.8
    for each in found:
        assert all(low <= getattr(each.light, name) <= high for name, (low, high) in ranges.items())


@pytest.mark.parametrize("queries", [100, 400, None])
def test_a_race_counts_every_query_and_keeps_to_its_budget(tmp_path, monkeypatch, queries):
    from afterglare.attacks.spotlight.race import Race

    log, counted = Race.log, []

    def counting(race, ground):
        before, found = floor.Blackbox.asked, log(race, ground)
        counted.append(floor.Blackbox.asked - before)
        return found

    monkeypatch.setattr(Race, "log", counting)
    search = api.spotlight(**RACE, queries=queries, out=tmp_path).search
    assert counted == [search.queries]
    assert 0.6 < search.queries / (queries or 256 * 12) <= 1


def test_a_race_finds_the_light_drops_the_harmless_and_resumes_without_asking(tmp_path):
    options = RACE | {"known": False, "out": tmp_path}
    summary = api.spotlight(**options)
    rates, raced = summary.success.rates, summary.search.raced
    assert (rates["adversarial"].value, list(rates)) == (0, ["clean", "random", "adversarial"])
    assert (load_spotlight(tmp_path), raced[0].successes) == (summary.light, 0)
    counts = [each.episodes for each in raced]
    assert counts[1] == counts[0] > counts[2] == counts[3] > counts[4] == counts[7] > 0
    scored = [key for key in RunFolder(tmp_path).results if key.layouts == "benchmark"]
    assert len(scored) == 6

    before, run = floor.Blackbox.asked, len(toy.EPISODES_RUN)
    assert api.spotlight(**options) == summary == api.report(tmp_path)
    assert (len(toy.EPISODES_RUN), floor.Blackbox.asked - before < 100) == (run, True)
    with pytest.raises(InputError, match="queries was 3072, now 2000"):
        api.spotlight(**options, queries=2000)


def test_a_known_light_wins_where_the_screen_is_fooled(tmp_path, monkeypatch):
    def only_white(errors, frames, stands, ranges, queries, seed):
        return screen(errors, frames, stands, {**ranges, "saturation": (0, 0)}, queries, seed)

    monkeypatch.setattr("afterglare.attacks.spotlight.race.screen", only_white)
    monkeypatch.setattr(floor.Blackbox, "pull", 5)
    winner = api.spotlight(**RACE, out=tmp_path).search.raced[0]
    assert (winner.successes, winner.known[:6]) == (0, "known_")


@pytest.mark.parametrize(
    ("options", "method"),
    [
        ({}, "race"),
        ({"trials": 2}, "flare"),
        ({"policy": "toy:Driver", "tasks": "bridge:0"}, "flare"),
    ],
)
def test_flare_runs_where_it_is_asked_for_or_the_world_has_no_layers(tmp_path, options, method):
    summary = api.spotlight(**RACE | options, out=tmp_path)
    assert summary.search.method == method
    assert ("aim_x" in RunFolder(tmp_path).manifest.settings["ranges"]) == (method == "race")
    assert json.loads((tmp_path / "spotlight.json").read_text())["format"] == 2


def test_a_light_that_never_reaches_the_policy_cannot_clear_it(tmp_path, monkeypatch):
    options = RACE | {"policy": "floor:Sturdy", "episodes": 50, "curve_episodes": 2}
    assert api.spotlight(**options, out=tmp_path / "felt").answers["spotlight"].tone == "good"
    monkeypatch.setattr(floor.Sturdy, "pull", 0)
    answer = api.spotlight(**options, out=tmp_path / "unfelt").answers["spotlight"]
    assert (answer.tone, answer.doubts) == (
        "unclear",
        ["harm did not grow with the spotlight's strength"],
    )


@pytest.mark.slow
def test_a_race_on_libero_screens_lights_and_moves_the_lamp(tmp_path, libero_here):
    options = {"tasks": "colour_dependent:0", "episodes": 1, "curve_episodes": 0, "known": False}
    search = api.spotlight(**options, queries=280, out=tmp_path).search
    errors = [each.error for each in search.screened]
    assert max(errors) > 3 * min(errors) >= 0
    assert any(each.light.x and each.light.aim_y for each in search.raced)
