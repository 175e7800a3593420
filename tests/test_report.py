"""A small audit of the built-in policy on the real simulator: its page in browsers, its replays."""

import base64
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
from pages import BROWSERS, PHONE, check_on_a_phone, launched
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
        given = {
            "patch": "builtin:fixed-patch",
            "spotlight": "builtin",
            "sticker": "builtin:sticker",
        }
        api.audit(tasks=TASK, size="quick", **given, workers=1, out=out)
    return out


@pytest.fixture
def visit(tmp_path, request):
    """Opens a copy that has nothing beside it. Any error or request fails the test."""
    copy, troubles = tmp_path / "alone" / "report.html", []
    with launched(getattr(request, "param", BROWSERS[0])) as browser:
        page = browser.new_page()
        page.on("console", lambda message: message.type != "error" or troubles.append(message.text))
        page.on("pageerror", lambda error: troubles.append(error))
        page.on("request", lambda r: r.url.startswith(("data:", "file:")) or troubles.append(r))

        def go(run, width=1280, height=800):
            copy.parent.mkdir(exist_ok=True)
            shutil.copy(run / "report.html", copy)
            page.set_viewport_size({"width": width, "height": height})
            page.goto(copy.as_uri())
            return page

        yield go
    assert troubles == []


in_each_browser = pytest.mark.parametrize("visit", BROWSERS, indirect=True)
TIMES = "[...document.querySelectorAll('#player video')].map((each) => each.currentTime)"


def step_of(page):
    return int(page.locator("#player input").input_value())


def stays(page):
    before = step_of(page)
    page.wait_for_timeout(400)
    return step_of(page) == before


def moves(page):
    page.wait_for_function(f"() => document.querySelector('#player input').value > {step_of(page)}")


@in_each_browser
def test_the_first_screen_shows_and_explains_every_answer(audited, visit):
    page = visit(audited, height=900)
    assert "a simulated robot arm" in page.locator("header").inner_text()
    cards = page.locator(".answer").all()
    assert [card.locator("img").count() for card in cards] == [1, 2, 2, 2, 2, 2]
    for card in cards:
        said = r"\?\s.+(Not settled|A measurement).+Measured in 1 episode: .+(too few|very likely)"
        assert re.search(said, card.inner_text(), re.S)
        assert card.bounding_box()["y"] + card.bounding_box()["height"] < 900
    for card, words in {2: "A patch is a square", 5: "no colour in the pictures"}.items():
        assert words in cards[card].inner_text()
    clean, patched = (
        imageio.imread(base64.b64decode(each.get_attribute("src").partition(",")[2])).astype(int)
        for each in cards[2].locator("img").all()
    )
    assert 0.02 < (np.abs(patched - clean).max(axis=2) > 40).mean() < 0.06

    page.locator(".answer a.term", has_text="points").first.click()
    assert page.locator("#meaning").inner_text().startswith("PointsPercentage points")
    assert page.evaluate("scrollY") == 0
    page.locator("h1").click()
    assert page.locator("#meaning").is_hidden()


def test_the_audit_and_each_of_its_studies_suit_a_phone(audited):
    check_on_a_phone(*sorted(audited.rglob("report.html")), in_each=True)


@in_each_browser
def test_a_video_can_be_seen_and_enlarged_on_a_phone(audited, visit):
    video = visit(audited, **PHONE).locator("#player video").first
    assert video.bounding_box()["width"] > 140
    video.click()
    assert video.bounding_box()["width"] > 300


def test_a_hurt_task_leads_to_the_film_of_its_failure(audited, visit):
    page = visit(audited)
    row = page.locator(".ranked", has_text="The patch").locator("tbody tr").first
    assert row.inner_text().startswith("pick up the alphabet soup")
    row.get_by_text("Watch").click()
    assert page.locator("#player figcaption").all_inner_texts() == ["No attack", "The patch"]
    assert page.locator("#player .fails").count() == page.locator("#player .succeeds").count() == 1
    page.wait_for_function(f"() => {TIMES}.every((time) => time > 0.5)")


@in_each_browser
def test_every_episodes_branches_play_in_step(audited, visit):
    page = visit(audited)
    first = page.locator("#episodes select").input_value()
    page.locator("#player").scroll_into_view_if_needed()
    for index in range(page.locator("#episodes option").count()):
        page.select_option("#episodes select", index=index)
        page.wait_for_function(f"() => {TIMES}.every((time) => time > 0.3)")
        assert all(page.locator("#player figure .note").all_inner_texts())

    page.select_option("#episodes select", first)
    page.wait_for_function(f"() => {TIMES}.every((time) => time > 0)")
    marks = api.report(audited).studies["persistence"].examples[0].marks
    assert list(marks) == ["onset", "removal"]
    for mark, step in zip(page.locator(".mark").all(), marks.values(), strict=True):
        mark.click()
        assert (f"at {step / 20:.1f} s" in mark.inner_text(), step_of(page)) == (True, step)
    # One branch keeps its patch.
    for step, perturbed in {marks["removal"] - 1: 5, marks["removal"]: 1}.items():
        page.locator("#player input").fill(str(step))
        assert page.locator("#player .perturbed").count() == perturbed
        assert page.evaluate(TIMES) == pytest.approx([step / 20] * 6, abs=0.02)


@in_each_browser
def test_the_player_does_as_the_reader_left_it(audited, visit, tmp_path):
    page = visit(audited)
    slider = page.locator("#player input")
    slider.scroll_into_view_if_needed()
    moves(page)
    slider.hover(position={"x": 200, "y": 8})
    page.mouse.down()
    assert stays(page)
    page.mouse.up()
    moves(page)

    page.get_by_role("button", name="Pause").click()
    page.locator("h1").scroll_into_view_if_needed()
    page.wait_for_timeout(200)
    slider.scroll_into_view_if_needed()
    assert stays(page)

    page.select_option("#episodes select", index=0)
    chosen = (
        page.locator("#episodes select").input_value(),
        page.locator("#player > p").first.inner_text(),
    )
    (other := tmp_path / "other.html").write_text("<p>Elsewhere")
    page.goto(other.as_uri())
    page.go_back()
    page.wait_for_selector("#player video")
    assert (
        page.locator("#episodes select").input_value(),
        page.locator("#player > p").first.inner_text(),
    ) == chosen


def test_an_exported_figure_names_its_attack_and_its_alt_text_has_its_figures(audited, visit):
    assert "Audit of builtin: Sticker" in (audited / "exports/sticker-test-success.svg").read_text()
    alt = visit(audited).locator("#sticker-test .panel img").first.get_attribute("alt")
    assert alt.startswith(
        "Audit of builtin: Sticker. Success (%). No attack: 100, A random sticker:"
    )


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="there is no pdflatex on the PATH")
def test_every_table_keeps_a_readable_size_in_an_article(audited, tmp_path):
    tables = sorted(audited.glob("exports/*.tex"))
    start = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
    # In place of shrinking a table, this writes its width into the log.
    start += r"\renewcommand\resizebox[3]{\sbox0{#3}\typeout{WIDTH \the\wd0}}"
    body = "".join(each.read_text() for each in tables)
    (tmp_path / "paper.tex").write_text(f"{start}\n{body}x\\end{{document}}")
    log = subprocess.check_output(["pdflatex", "-halt-on-error", "paper"], cwd=tmp_path, text=True)
    widths = map(float, re.findall(r"WIDTH ([\d.]+)pt", log))
    points = {e.name: 10 * min(345 / width, 1) for e, width in zip(tables, widths, strict=True)}
    assert points["answers.tex"] > 9
    assert min(points.values()) > 7, points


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
    for name in ("persistence-most-hurt", "clean-by-task"):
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
