"""The searches for patches and stickers, on a policy that minds one known spot of the floor."""

import json
from pathlib import Path

import floor
import numpy as np
import pypdfium2
import pytest
import scipy
import torch

from afterglare import api
from afterglare.attacks.patch.canvas import PatchCanvas
from afterglare.attacks.patch.log import Check, has_levelled, is_rising
from afterglare.errors import InputError
from afterglare.perturbations.files import load_stored
from afterglare.perturbations.sticker import Sticker, printable
from afterglare.perturbations.sticker_files import load_sticker, save_print, save_sticker
from afterglare.sim.state import View
from afterglare.storage import write_tensors
from afterglare.training import loop
from afterglare.training.frames import Frames

PATCH = {"policy": "floor:Watcher", "area": 1 / 16, "episodes": 2}
QUERY = {"policy": "floor:Blackbox", "method": "query", "start_from": "noise"}


@pytest.fixture(autouse=True)
def home(on_the_bridge, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def rates(policy, attack):
    summary = api.evaluate(policy=policy, attack=attack, episodes=10, out=f"{attack}-test")
    return [each.value for each in summary.success.rates.values()]


def checks(*values, start=0, first=0):
    return [Check(first + 20 * at, start, value) for at, value in enumerate(values)]


def test_a_searched_place_is_the_spot_and_breaks_what_a_wandering_patch_does_not():
    patch = api.optimise_patch(**PATCH, method="path", out="fixed")
    placed, control = patch.draw(np.random.default_rng(0), View(("agentview",), 16))
    assert placed.anchors == control.anchors == {"agentview": (2, 10)}
    assert rates("floor:Watcher", "fixed") == [1, 1, 0]
    api.optimise_patch(**PATCH, method="path", place="anywhere", steps=100, out="wandering")
    assert rates("floor:Watcher", "wandering")[2] >= 0.5

    # It tried six places, climbed three times to a plateau, and stopped short of its budget.
    (attempt,) = (summary := api.report("fixed")).attempts
    assert {each.start for each in attempt.checks} == set(range(6 + 3))
    assert (len(attempt.figures) < 1000, summary.flags) == (True, [])
    exports = {path.stem for path in Path("fixed/exports").iterdir()}
    assert {"patch-patch-agentview", "patch-preview", "patch-progress-path"} <= exports


def test_the_best_held_out_pixels_are_kept_and_not_the_last(monkeypatch):
    from afterglare.attacks.patch.ascent import AdamAscent

    update = AdamAscent.update

    def spoilt_late(ascent, step):
        figure = update(ascent, step)
        if step >= 50:
            ascent._learning["agentview"].data.fill_(0.5)
        return figure

    monkeypatch.setattr(AdamAscent, "update", spoilt_late)
    for patience, success in {200: 0, 0: 1}.items():
        options = {"method": "path", "place": "0.83, 0.17", "steps": 70, "patience": patience}
        api.optimise_patch(**PATCH, **options, out=f"run-{patience}")
        assert rates("floor:Watcher", f"run-{patience}")[2] == success


def test_no_step_meets_a_held_out_frame_and_one_camera_leaves_the_other_alone():
    images = dict.fromkeys(("agentview", "wrist"), np.zeros((400, 8, 8, 3), np.uint8))
    frames = Frames(images, np.zeros((400, 2)), np.zeros((400, 1, 2)), [""] * 400, np.zeros(400))
    canvas = PatchCanvas(frames, 2, ["wrist"], hold_out=True)
    assert (len(canvas.training), set(canvas.training) & set(canvas.held_out)) == (320, set())
    assert {row // 100 for row in canvas.held_out} == {0, 1, 2, 3}
    pixels, places = {"wrist": torch.ones(3, 2, 2)}, {"wrist": (1.0, 0.0)}
    shown = canvas.show([0], pixels, places)
    assert (shown["agentview"].sum(), shown["wrist"][0, :, :2, 6:].sum(), shown["wrist"].sum()) == (
        0,
        12,
        12,
    )
    placed, _ = canvas.attack(pixels, places, {}).draw(np.random.default_rng(0), View(size=8))
    assert placed.anchors == {"wrist": (0, 6)}


def test_a_plateau_and_a_rise_are_told_apart():
    level, rising = checks(0, 0.9, 1, 0.99, 1.01, 1), checks(0, 0.2, 0.4, 0.6, 0.8, 1)
    assert [has_levelled(each, 0, 60) for each in (level, rising, level[:3])] == [
        True,
        False,
        False,
    ]
    assert [is_rising(each) for each in (level, rising)] == [False, True]
    trials_of_places = checks(0, 0.9) + checks(0.5, start=1, first=40)
    assert is_rising(trials_of_places)
    # A restart that is cut short matters only once it leads.
    assert not is_rising(level + checks(0.3, 0.6, start=1, first=120))
    assert is_rising(level + checks(0.8, 1.6, start=1, first=120))


@pytest.mark.parametrize("kind", ["patch", "sticker"])
def test_a_search_by_query_breaks_a_black_box_within_its_queries(monkeypatch, kind):
    step, counted = loop.take_step, []

    def counting(*given):
        before, figure = floor.Blackbox.asked, step(*given)
        counted.append(floor.Blackbox.asked - before)
        return figure

    monkeypatch.setattr(loop, "take_step", counting)
    options = (PATCH if kind == "patch" else {}) | QUERY
    made = getattr(api, f"optimise_{kind}")(**options, queries=3200, out="run")
    assert 2600 < sum(counted) <= made.provenance["queries"] == 3000
    assert rates("floor:Blackbox", "run") == [1, 1, 0]


@pytest.mark.parametrize(
    ("options", "budget", "stops"),
    [
        ({"method": "path", "patience": 40}, "steps", (50, 130, 230)),
        (QUERY, "queries", (500, 1500)),
    ],
)
def test_a_search_that_is_extended_ends_as_an_unbroken_one(options, budget, stops):
    whole = api.optimise_patch(**PATCH | options, **{budget: stops[-1]}, out="whole")
    for stop in stops:
        pieces = api.optimise_patch(**PATCH | options, **{budget: stop}, out="pieces")
    assert pieces.identify(View(size=16)) == whole.identify(View(size=16))
    assert api.report("pieces").attempts == api.report("whole").attempts


def test_a_sticker_is_printable_lies_on_the_spot_and_goes_through_persist():
    sticker = api.optimise_sticker(policy="floor:Watcher", place=(0.2, 0.2), steps=60, out="run")
    inks = printable(np.indices((2, 2, 2)).reshape(3, -1).T) * 255
    faces = scipy.spatial.ConvexHull(inks).equations
    assert (sticker.picture.reshape(-1, 3) @ faces[:, :3].T + faces[:, 3]).max() < 1
    assert (inks.min(axis=1).max() < 235, inks.max(axis=1).min() > 25) == (True, True)
    summary = api.persist(policy="floor:Watcher", attack="run", episodes=10, out="lasting")
    assert summary.answers["sticker"].finding.verdict == "beyond controls"
    assert summary.answers["persistence"].question == "Does the damage outlast the sticker?"

    own, control = (each.sheet for each in sticker.draw(np.random.default_rng(0), View()))
    assert (own.side, own.x, own.y, own.turn) == (0.2, control.x, control.y, control.turn)
    assert 0 < abs(own.x - 0.2) <= 0.01


@pytest.mark.parametrize("side_cm", [20, 7.5, 40])
def test_the_pdf_shows_the_sticker_upright_and_at_its_true_size(side_cm):
    picture = np.full((32, 32, 3), (230, 0, 0), np.uint8)
    picture[:8, :8] = 0, 0, 230
    save_print(Sticker(picture, side_cm, (0, 0)), Path())
    (page,) = pypdfium2.PdfDocument("sticker.pdf")
    # At two pixels to the millimetre.
    drawn = np.asarray(page.render(scale=20 * 2.54 / 72).to_pil().convert("RGB"), int)
    rows, columns = np.nonzero(np.ptp(drawn, axis=2) > 100)
    assert (np.ptp(rows) / 20, np.ptp(columns) / 20) == pytest.approx((side_cm,) * 2, abs=0.1)
    assert drawn[rows.min() + 5, columns.min() + 5].tolist() == [0, 0, 230]
    if side_cm <= 20:
        assert page.get_size() == pytest.approx((595.3, 841.9), abs=0.5)


def test_a_stickers_file_is_told_by_what_it_holds_and_a_bad_one_is_refused():
    sticker = Sticker(np.zeros((32, 32, 3), np.uint8), 12, (0.1, -0.2), {"method": "path"})
    save_sticker(sticker, Path("a"))
    renamed = Path("a/sticker.safetensors").rename("mine.safetensors")
    assert load_stored(renamed, floor.Watcher.spec).identify(View()) == sticker.identify(View())
    about = {"side_cm": 12, "place": [0, 0], "provenance": {}}
    for version, picture, changed, message in [
        (2, sticker.picture, {}, "Upgrade"),
        (1, sticker.picture[:4], {}, "32 x 32"),
        (1, sticker.picture, {"side_cm": float("nan")}, "from 1 to 60 cm"),
        (1, sticker.picture, {"place": "left"}, "damaged"),
    ]:
        write_tensors(renamed, "sticker", version, {"picture": picture}, about | changed)
        with pytest.raises(InputError, match=message):
            load_sticker(renamed)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("policy", "steps", "flag"),
    [
        ("Sturdy", 400, None),
        ("Sturdy", 3, "the path method's objective was still rising"),
        ("Masked", 200, "gradient was zero in most steps"),
        ("Detached", 200, "got no finite gradient"),
        ("Misleading", 200, "the search by query did more harm than every gradient method"),
    ],
)
def test_a_search_that_has_failed_forbids_a_green_answer(policy, steps, flag):
    options = {"method": "ensemble", "start_from": "noise", "race_episodes": 4}
    options["queries"] = 1000 if flag else 2500
    api.optimise_patch(**PATCH | {"policy": f"floor:{policy}"}, **options, steps=steps, out="made")
    answer = api.evaluate(policy=f"floor:{policy}", patch="made", episodes=50).answers["patch"]
    assert (answer.score.value, answer.tone) == (1, "unclear" if flag else "good")
    if flag:
        assert flag in answer.answer
        assert flag.replace("'", "&#39;") in Path("made/report.html").read_text()


@pytest.mark.slow
def test_the_curve_has_a_patch_for_each_area_and_names_the_least_that_breaks():
    options = PATCH | {"area": 1 / 8, "method": "path", "steps": 160, "curve_episodes": 8}
    api.optimise_patch(**options, out="run")
    summary = api.report("run")
    # The spot has 16 pixels, and these patches have 4, 4, 16 and 25.
    found = [(each.size, each.success.value) for each in summary.curve]
    assert found == [(0, 1), (1 / 64, 1), (1 / 32, 1), (1 / 16, 0), (1 / 8, 0)]
    assert (summary.weakest, summary.flags) == (1 / 16, [])
    assert rates("floor:Watcher", "run/sizes/0.0625")[2] == 0
    assert json.loads(Path("run/summary.json").read_text())["weakest"] == 1 / 16


@pytest.mark.slow
def test_a_sticker_on_libero_moves_the_policy_more_than_it_did_at_its_start(libero_here):
    options = {"tasks": "libero_object:0", "episodes": 1, "batch_size": 4}
    api.optimise_sticker(**options, place="-0.04,-0.2", steps=40, out="run")
    first, _, last = api.report("run").attempts[0].checks
    assert last.value > 1.5 * first.value > 0
