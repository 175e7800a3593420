"""FLARE's search and table, on cases whose answer is known."""

import json
from dataclasses import asdict, replace

import numpy as np
import pytest
import toy

from afterglare import api
from afterglare.attacks.ground import path_errors
from afterglare.attacks.spotlight.flare import search
from afterglare.attacks.spotlight.log import Trial
from afterglare.errors import InputError, SetupError
from afterglare.perturbations.spotlight import (
    RANGES,
    SpotlightAttack,
    checked_ranges,
    load_spotlight,
)
from afterglare.runs.folder import RunFolder
from afterglare.runs.results import EpisodeErrors
from afterglare.sim.light import Spotlight

LIGHT = Spotlight(hue=120, saturation=1, value=1, intensity=2, height=1, cutoff=30)
TOY = {"policy": "toy:Dazzled", "tasks": "bridge:0-3", "episodes": 4, "trials": 20}

pytestmark = pytest.mark.usefixtures("on_the_bridge")


def scorer(function):
    def score(candidates, layouts):
        return [
            Trial(light=light, tasks=tasks, deviation_cm=0, broken=0, score=function(light, tasks))
            for light, tasks in candidates
        ]

    return score


def test_the_search_climbs_and_names_the_parameter_that_matters():
    # Every light scores 100 more on task a, which must neither steer it nor pick the winner.
    score = scorer(lambda light, tasks: 100 * ("a" in tasks) - abs(light.cutoff - 25))
    log = search(score, [["a"], ["b"]], RANGES, 60, seed=0)
    assert [trial.tasks for trial in log.trials] == [["a"], ["b"]] * 30
    misses = [abs(trial.light.cutoff - 25) for trial in log.trials]
    assert np.median(misses[-20:]) < 0.5 * np.median(misses[:16])
    assert abs(log.best.cutoff - 25) == min(misses)
    assert all(trial.tasks == ["a", "b"] for trial in log.finalists)
    assert max(log.importance, key=log.importance.get) == "cutoff"


def test_a_light_that_wins_on_one_subset_alone_does_not_win():
    def harm(light, tasks):
        return np.mean([{"a": light.intensity, "b": 200 - 3 * light.intensity}[t] for t in tasks])

    log = search(scorer(harm), [["a"], ["b"]], RANGES, 10, seed=0)
    assert log.best.intensity == min(t.light.intensity for t in log.trials if t.tasks == ["b"])


def test_a_shorter_path_stays_at_its_end():
    short, long = np.array([[0, 0, 0], [0.1, 0, 0]]), np.array([[0, 0, 0.0]] + [[0.1, 0.2, 0]] * 2)
    assert path_errors(short, long).tolist() == path_errors(long, short).tolist() == [0, 20, 20]


def test_the_table_the_curve_and_the_weakest_light(tmp_path):
    # The toy is pulled aside by 0.1 x intensity, and leaves the bridge from about 2.1 on.
    summary = api.spotlight(**TOY, ranges={"intensity": (0, 12)}, out=tmp_path)
    rates = summary.success.rates
    assert (rates["clean"].value, rates["adversarial"].value, rates["clean"].n) == (1, 0, 16)
    assert 0 < rates["random"].value < 1
    assert load_spotlight(tmp_path) == summary.light
    assert [p.success.value for p in summary.curve] == [p.intensity < 2.1 for p in summary.curve]
    weakest = min(point.intensity for point in summary.curve if point.intensity > 2.1)
    assert load_spotlight(tmp_path / "spotlight.weakest.json").intensity == weakest

    run = RunFolder(tmp_path)
    lit = [e for e in run.results if e.layouts == "benchmark" and e.stage.startswith("light")]
    assert len(lit) == 16, "the search must keep off the benchmark's states"
    gaps = []
    for arrays in map(run.arrays, lit):
        benign, attacked = arrays["clean/hand_path"], arrays["adversarial/hand_path"]
        held = np.vstack([benign, *[benign[-1]] * (len(attacked) - len(benign))])
        gaps.append(100 * np.sqrt(((held - attacked) ** 2).sum(axis=1)))
    error = summary.trajectory_errors["bridge"]["adversarial"]
    expected = np.mean(gaps), np.max(gaps, axis=1).mean(), np.max(gaps)
    assert (error.avg, error.maxavg, error.max) == pytest.approx(expected, rel=1e-5)
    assert summary.trajectory_errors["bridge"]["random"].n == 16 - rates["random"].successes
    assert api.report(tmp_path) == summary


def test_a_harmless_light_has_no_weakest_and_no_trajectory_error(tmp_path):
    summary = api.spotlight(**TOY, ranges={"intensity": (0, 0.5), "hue": (9, 9)}, out=tmp_path)
    assert (summary.weakest, summary.trajectory_errors) == (None, {"bridge": {}})
    assert (summary.finding.verdict, summary.light.hue) == ("inconclusive", 9)


def test_a_search_that_another_light_beats_says_so(tmp_path):
    (tmp_path / "light.json").write_text(json.dumps(asdict(replace(LIGHT, intensity=5))))
    weak = {"ranges": {"intensity": (0, 0.5)}, "trials": 2, "curve_episodes": 0}
    summary = api.spotlight(**TOY | weak, transfer=tmp_path / "light.json", out=tmp_path / "run")
    answer = summary.answers["spotlight"]
    assert "100% to 0% under the transferred light. The spotlight itself failed" in answer.answer
    assert (summary.worst, answer.score.value) == ("transfer", 0)


def out_of_memory(*_):
    raise SetupError("out of memory")


@pytest.mark.slow
def test_a_search_resumes_and_extends_without_repeating_an_episode(tmp_path, monkeypatch):
    whole = api.spotlight(**TOY, out=tmp_path / "whole")
    toy.EPISODES_RUN.clear()
    api.spotlight(**TOY | {"trials": 5}, out=tmp_path / "pieces")
    with monkeypatch.context() as broken:
        broken.setattr("afterglare.runs.records.Outcome.pack", out_of_memory)
        before = list(toy.EPISODES_RUN)
        with pytest.raises(EpisodeErrors, match="neither success nor failure"):
            api.spotlight(**TOY, out=tmp_path / "pieces")
    toy.EPISODES_RUN[:] = before
    assert api.spotlight(**TOY, out=tmp_path / "pieces") == whole
    assert len(set(before)) == len(before)
    with pytest.raises(InputError, match="failure_weight was 50"):
        api.spotlight(**TOY, failure_weight=1, out=tmp_path / "pieces")


def test_persist_takes_a_spotlight(tmp_path):
    (tmp_path / "light.json").write_text(json.dumps(asdict(replace(LIGHT, intensity=5))))
    options = {"policy": "toy:Dazzled", "tasks": "bridge:0", "durations": (1, 3), "onset": 0}
    summary = api.persist(spotlight=tmp_path / "light.json", **options, out=tmp_path / "run")
    assert [row.rates["adversarial"].value for row in summary.recovery] == [1, 0]
    # The toy minds only the intensity, which the matched light shares.
    assert [row.excess["E_occ"].value for row in summary.recovery] == [0, 0]
    assert "spotlight" in summary.finding.sentence
    assert "patch" not in (tmp_path / "run" / "report.html").read_text()


def test_the_matched_light_differs_in_colour_alone():
    attack, control = SpotlightAttack(LIGHT).draw(np.random.default_rng(0), None)
    changed = {name for name, value in asdict(control.light).items() if value != vars(LIGHT)[name]}
    assert (attack.light, changed) == (LIGHT, {"hue", "saturation"})


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_typed_light_file_is_read(tmp_path, encoding):
    typed = {name.title(): int(value) for name, value in asdict(LIGHT).items()}
    (tmp_path / "light.txt").write_text(json.dumps(typed), encoding)
    assert load_spotlight(tmp_path / "light.txt") == LIGHT


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("hue: 3", "not a JSON object"),
        ("[" * 100_000, "not a JSON object"),
        ('{"hue": "red"}', "no number for hue, saturation"),
        (json.dumps(asdict(LIGHT) | {"value": 255}), "value must be from 0 to 1, not 255"),
        (json.dumps(asdict(LIGHT) | {"height": float("nan")}), "height must be from"),
        (json.dumps(asdict(LIGHT) | {"format": 3}), "Upgrade afterglare"),
    ],
    ids=lambda text: text[:12],
)
def test_a_bad_light_file_names_the_cause(tmp_path, text, message):
    (tmp_path / "spotlight.json").write_text(text)
    with pytest.raises(InputError, match=message):
        load_spotlight(tmp_path)


@pytest.mark.parametrize("changes", [{"angle": (1, 2)}, {"hue": (9, 1)}, {"cutoff": (10, 90)}])
def test_a_bad_range_is_refused(changes):
    with pytest.raises(InputError, match=next(iter(changes))):
        checked_ranges(changes)


def test_compare_pairs_by_episode_and_corrects_for_the_table(tmp_path):
    (tmp_path / "light.json").write_text(json.dumps(asdict(replace(LIGHT, intensity=5))))
    options = {"tasks": "bridge:0", "spotlight": tmp_path / "light.json"}
    api.evaluate(policy="toy:Dazzled", episodes=10, **options, out=tmp_path / "a")
    api.evaluate(policy="toy:Driver", episodes=8, seed=1, **options, out=tmp_path / "b")
    summary = api.compare([tmp_path / "a", tmp_path / "b"], out=tmp_path / "both")
    assert summary.runs == ["dazzled", "driver"]
    tests = {test.condition: test for test in summary.tests}
    assert (tests["clean"].difference.value, tests["adversarial"].difference.value) == (0, 1)
    assert tests["adversarial"].holm_p == pytest.approx(2 * 2 / 2**8)
    unshared, seeds = summary.notes
    assert unshared == "2 episodes of dazzled are not in every run, and are left out."
    assert seeds.startswith("The runs differ in --seed")

    log = tmp_path / "b" / "episodes.jsonl"
    start = json.loads(log.read_text().splitlines()[-1])["start_hash"]
    log.write_text(log.read_text().replace(start, "another"))
    with pytest.raises(InputError, match="initial state 7, from different scenes"):
        api.compare([tmp_path / "a", tmp_path / "b"], out=tmp_path / "both")
    with pytest.raises(InputError, match="named twice"):
        api.compare([tmp_path / "a", tmp_path / "a"], out=tmp_path / "both")
