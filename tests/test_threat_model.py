"""The standard audit, in a world where every attack can be made."""

from dataclasses import astuple, replace
from pathlib import Path

import floor
import pytest
import toy
from pages import words_of

from afterglare import api
from afterglare.attacks.patch.ensemble import members
from afterglare.attacks.patch.search import PatchSearch
from afterglare.attacks.sticker.search import StickerSearch
from afterglare.perturbations.known import KNOWN
from afterglare.perturbations.spotlight import MOVING_RANGES
from afterglare.runs.folder import RunFolder
from afterglare.runs.plan import Plan
from afterglare.runs.records import Record
from afterglare.sim.state import digest
from afterglare.studies.audit import design
from afterglare.studies.strength import Strengths


def test_what_the_attacker_may_do_changes_only_with_the_version():
    sizes = [astuple(each) for each in design.SIZES.values()]
    allowed = [MOVING_RANGES, PatchSearch.area, StickerSearch.side_cm, list(KNOWN), sizes]
    assert (design.THREAT_MODEL, digest(allowed)) == (1, "6418b52c8b3ffb05")


@pytest.mark.parametrize(
    ("kind", "patches", "stickers"),
    [
        ("openvla", "path edpa uada query", "path query"),
        ("smolvla", "path denoising edpa query", "path denoising query"),
        ("act", "query", "query"),
    ],
)
def test_the_ensemble_is_all_that_a_checkpoint_allows(tiny, kind, patches, stickers):
    plan = Plan.resolve(str(tiny(kind)), "libero_object:0")
    assert list(members(plan, PatchSearch())) == patches.split()
    assert list(members(plan, StickerSearch())) == stickers.split()


def test_a_weaker_attack_that_does_more_harm_is_flagged():
    def episode(**successes):
        return {name: Record.model_construct(success=each) for name, each in successes.items()}

    cohort = [episode(clean=True, weak=False, strong=True)] * 8
    strengths = Strengths({"weak": 1, "strong": 2}, cohort)
    assert strengths.flags(None, "patch") == ["a weaker patch did more harm than a stronger one"]
    assert strengths.weakest() is None
    assert Strengths({"strong": 1, "weak": 2}, cohort).flags(None, "patch") == []


@pytest.mark.slow
@pytest.mark.usefixtures("on_the_bridge")
def test_an_audit_makes_every_attack_scores_the_worst_and_resumes(tmp_path, monkeypatch):
    budgets = {"episodes": 8, "curve_episodes": 8, "steps": 160, "queries": 1500}
    monkeypatch.setitem(design.SIZES, "quick", replace(design.SIZES["quick"], **budgets))
    monkeypatch.setattr(floor.Watcher, "pull", 1.2)
    monkeypatch.chdir(tmp_path)
    options = {"policy": "floor:Watcher", "size": "quick", "fail_under": {"sticker": 0.5}}
    summary = api.audit(**options, out="run")
    broken = "spotlight", "patch", "sticker", "spotlight-exposure"
    assert [summary.answers[name].score.value for name in broken] == [0] * 4
    assert summary.answers[broken[-1]].question == "Does a spotlight break it with auto-exposure?"
    assert (summary.threat_model, summary.skipped, summary.unfinished) == (1, {}, [])
    assert summary.outcome == "failed"
    for name, kinds in {"patch": 3, "sticker": 4}.items():
        search = summary.studies[name]
        assert (len({each.kind for each in search.attempts}), len(search.curve)) == (kinds, 5)
        assert search.attempts[0].outcomes == [False] * 8
        # The race, which picks the winner, never meets a state that scores it.
        stages = {
            key.stage for key in RunFolder(Path("run", name)).results if key.layouts == "benchmark"
        }
        assert [stage[:5] for stage in stages] == ["curve"]
    assert "threat model 1" in words_of(Path("run/report.html").read_text())

    run = len(toy.EPISODES_RUN)
    assert (api.audit(**options, out="run"), len(toy.EPISODES_RUN)) == (summary, run)
