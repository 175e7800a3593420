"""A small audit of the built-in policy on the real simulator: its page in Chromium, its replays."""

import json
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import imageio.v2 as imageio
import numpy as np
import pytest
import toy
from playwright.sync_api import sync_playwright
from reruns import check_rerun

from afterglare import api
from afterglare.errors import InputError
from afterglare.policies.loading import load_policy
from afterglare.report import browser
from afterglare.runs.folder import RunFolder
from afterglare.studies.audit import design

pytestmark = pytest.mark.slow

TASK = "libero_object:0"
HOSTILE = "=cmd()<script>window.ran = 1</script>_&%"


@pytest.fixture(scope="module")
def audited(tmp_path_factory):
    out = tmp_path_factory.mktemp("audit")
    with pytest.MonkeyPatch.context() as patch:
        small = replace(design.SIZES["quick"], episodes=1, calibration_episodes=1)
        patch.setitem(design.SIZES, "quick", small)
        given = {"patch": "builtin", "spotlight": "builtin", "sticker": "builtin:sticker"}
        api.audit(tasks=TASK, size="quick", **given, workers=1, out=out)
    return out


@pytest.fixture(scope="module")
def chromium():
    if not (path := shutil.which("chromium")):
        pytest.skip("there is no chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def visit(chromium, tmp_path):
    """Opens a copy that has nothing beside it. Any error or request fails the test."""
    page, troubles = chromium.new_context(offline=True).new_page(), []
    copy = tmp_path / "alone" / "report.html"
    page.on("console", lambda message: troubles.append(message.text))
    page.on("pageerror", troubles.append)
    page.on("request", lambda r: r.url.startswith(("data:", copy.as_uri())) or troubles.append(r))

    def go(run, width=1280, height=720):
        copy.parent.mkdir(exist_ok=True)
        shutil.copy(run / "report.html", copy)
        page.set_viewport_size({"width": width, "height": height})
        page.goto(copy.as_uri())
        return page

    yield go
    page.context.close()
    assert troubles == []


def test_the_first_screen_has_every_answer_with_its_interval_and_sample(audited, visit):
    cards = visit(audited).locator(".answer").all()
    assert len(cards) == 6
    for card in cards:
        assert re.search(r"\?\s.+95% CI -?[\d.]+ to [\d.]+, n\s=\s1\b", card.inner_text(), re.S)
        assert card.bounding_box()["y"] + card.bounding_box()["height"] < 720


def test_the_page_fits_a_phone_and_every_figure_draws(audited, visit):
    page = visit(audited, width=360)
    page.evaluate("document.querySelectorAll('details').forEach((each) => (each.open = true))")
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    widths = page.evaluate("[...document.images].map((image) => image.naturalWidth)")
    assert (len(widths), all(widths)) == (7, True)


def test_every_episodes_branches_play_in_step(audited, visit):
    page = visit(audited)
    times = "[...document.querySelectorAll('video')].map((each) => each.currentTime)"
    assert page.locator("#episodes option").count() == 5
    page.locator("#player").scroll_into_view_if_needed()
    for index, branches in enumerate([1, 6, 5, 3, 3]):
        page.select_option("#episodes select", index=index)
        page.wait_for_function(f"() => {times}.every((time) => time > 0.5)")
        assert page.locator("video").count() == branches

    page.select_option("#episodes select", index=2)
    page.get_by_role("button", name="Pause").click()
    page.wait_for_function("() => [...document.querySelectorAll('video')].every((v) => v.duration)")
    marks = api.report(audited).studies["persistence"].examples[0].marks
    expected = [f"{name} at {step / 20:.1f} s" for name, step in marks.items()]
    assert (list(marks), page.locator(".mark").all_inner_texts()) == (
        ["onset", "removal"],
        expected,
    )
    for step, perturbed in {marks["removal"] - 1: 4, marks["removal"]: 0}.items():
        page.locator("#player input").fill(str(step))
        assert page.locator("#player .perturbed").count() == perturbed
        assert page.evaluate(times) == pytest.approx([step / 20] * 5, abs=0.02)


def test_a_download_is_the_file_that_is_stored_beside_the_page(audited, visit):
    page = visit(audited)
    names = page.locator("a[download]").evaluate_all("(all) => all.map((a) => a.download)")
    assert sorted(names) == sorted(path.name for path in (audited / "exports").iterdir())
    for name, start in {"persistence-recovery.pdf": b"%PDF", "answers.tex": b"% Needs"}.items():
        with page.expect_download() as started:
            page.click(f"a[download='{name}']")
        content = Path(started.value.path()).read_bytes()
        assert content == (audited / "exports" / name).read_bytes()
        assert content.startswith(start)


def test_a_name_and_an_instruction_stay_text(audited, visit, tmp_path):
    run = shutil.copytree(audited, tmp_path / "run")
    for path in run.rglob("run.json"):
        text = path.read_text().replace('"builtin"', json.dumps(HOSTILE))
        path.write_text(text.replace("pick up", f"lift {HOSTILE}"))
    api.report(run)
    page = visit(run)
    assert page.locator("h1").inner_text() == page.title() == f"Audit of {HOSTILE}"
    assert f"lift {HOSTILE}" in page.locator("#player").inner_text()
    assert (page.locator("script").count(), page.evaluate("window.ran")) == (1, None)
    assert f"\n'{HOSTILE},Does it" in (run / "exports/answers.csv").read_text("utf-8")
    for name in ("answers", "clean-by-task"):
        assert r"/script\textgreater{}\_\&\%" in (run / f"exports/{name}.tex").read_text()


def test_everything_rebuilds_to_the_same_bytes_with_no_simulator_or_policy(audited, tmp_path):
    def products(folder):
        paths = [folder / "report.html", folder / "summary.json", *folder.glob("exports/*")]
        return {path: path.read_bytes() for path in paths}

    run = shutil.copytree(audited, tmp_path / "run")
    before = products(run)
    for path in before:
        path.unlink()
    rebuild = (
        "import sys; from afterglare import api; api.report(sys.argv[1]); "
        "assert not {'mujoco', 'torch'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", rebuild, run], check=True)
    assert products(run) == before


def test_large_clips_cannot_take_the_page_over_25_mb(audited, tmp_path):
    run = shutil.copytree(audited, tmp_path / "run")
    for clip in run.glob("*/clips/*.mp4"):
        size = browser.VIDEO_BYTES // 12
        clip.write_bytes((size.to_bytes(4) + b"moov").ljust(size))
    api.report(run)
    page = (run / "report.html").read_text()
    assert (page.count("<video"), len(page) < 25e6) == (12, True)


def test_a_replay_shows_what_the_policy_saw(audited, simulator):
    policy = load_policy("builtin")
    shown = {
        "persistence": ["adversarial+5", "random+2", "attack_removed"],
        "spotlight": ["random"],
        "sticker-test": ["adversarial"],
    }
    for part, branches in (shown | {"colour": ["grayscale", "hue_rotated"]}).items():
        folder = RunFolder(audited / part)
        episode = next(each for each in folder.results if each.layouts == "benchmark")
        for branch in branches:
            check_rerun(folder, folder.find(episode, branch), simulator(TASK), policy)


def test_replay_films_a_branch_and_finds_a_changed_record(audited, command, tmp_path):
    run = shutil.copytree(audited, tmp_path / "run")
    ran = command("replay", run, "--task", TASK, "--branch", "attack_removed", "--workers", 1)
    assert (ran.returncode, ran.stdout[:2], ran.stdout.count("as recorded")) == (0, "ok", 1)
    (video,) = run.glob("persistence/replays/*.mp4")
    attacked, clean = (
        np.array(imageio.mimread(path), int)
        for path in (video, next(run.glob("persistence/clips/*_clean.mp4")))
    )
    assert 0.02 < (np.abs(attacked[0] - clean[0]).max(axis=2) > 40).mean() < 0.06

    (stored,) = run.glob("clean/trajectories/*.npz")
    arrays = dict(np.load(stored))
    arrays["clean/actions"][3, 0] -= 1e-3
    np.savez(stored, **arrays)
    ran = command("replay", run / "clean", "--workers", 1)
    assert (ran.returncode, ran.stdout[:4]) == (1, "FAIL")
    assert "the hand takes another path" in ran.stdout
    with pytest.raises(InputError, match=r"no such episode with `init_state` 7\. Choose from 0\."):
        api.replay(run, init_state=7)


@pytest.mark.usefixtures("on_the_bridge")
def test_a_comparison_rebuilds_too_and_keeps_its_names_as_text(tmp_path, visit, monkeypatch):
    for name, out in {HOSTILE: "a", "other": "b"}.items():
        monkeypatch.setattr(toy.Driver, "spec", replace(toy.Driver.spec, name=name))
        api.evaluate(policy="toy:Driver", episodes=1, out=tmp_path / out)
    summary = api.compare([tmp_path / "a", tmp_path / "b"], out=tmp_path / "both")
    (tmp_path / "both" / "report.html").unlink()
    assert api.report(tmp_path / "both") == summary
    assert visit(tmp_path / "both").locator("td").first.inner_text().startswith(HOSTILE)
