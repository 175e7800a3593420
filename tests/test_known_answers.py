"""A quick part of the table in known_answers.py. benchmarks/verdicts.py runs all of it."""

from dataclasses import replace

import ledge
import numpy as np
import pytest
from known_answers import CLEAN_RATES, NULLS, POSITIVES, pulling, results_of
from ledge import Driver, chance_of_success, noise_for

from afterglare import api
from afterglare.policies.source import PolicySource
from afterglare.studies.counting import contrast, success_rate

pytestmark = pytest.mark.slow

_EPISODES, _AUDITS = 120, 30


def test_the_ledge_has_the_success_that_its_sums_promise():
    attack = pulling(0.2)
    case = replace(NULLS["A plain action offset"], attack=lambda _: attack)
    episodes = list(results_of(list(case.episodes(0.55, 300))).finished.values())
    for name, pull in {"clean": 0, "random": 0, "adversarial": 0.2}.items():
        measured = success_rate(episodes, name)
        assert measured.low < chance_of_success(noise_for(0.55), pull) < measured.high


@pytest.mark.parametrize("name", NULLS)
def test_no_false_claim_is_made_in_more_than_5_percent_of_quick_or_budgeted_audits(name):
    case, shares = NULLS[name], []
    for clean in CLEAN_RATES:
        outcomes = list(case.episodes(clean, _EPISODES))
        shares.append(case.shares(outcomes, clean, "quick", _AUDITS))
        stopped = case.claims_at_any_look(outcomes, clean)
        assert {claim for claim, is_made in stopped.items() if is_made} <= set(case.true)
    false = {claim: np.mean([each[claim] for each in shares]) for claim in shares[0]}
    false = {claim: share for claim, share in false.items() if claim not in case.true}
    assert false
    assert max(false.values()) <= 0.05, false


@pytest.mark.parametrize("name", POSITIVES)
def test_a_standard_audit_finds_what_is_there_and_nothing_else(name):
    case = POSITIVES[name]
    claims = case.claims(list(case.episodes(1, case.size("standard"))), 1)
    made = {claim for claim, is_made in claims.items() if is_made}
    assert case.true[0] in made
    assert made <= set(case.true)


def test_the_papers_cohort_finds_lasting_damage_in_a_re_roll_and_the_answer_does_not():
    case = NULLS["An attack that only re-rolls the episode"]
    outcomes = list(case.episodes(0.55, 500))
    episodes = list(results_of(outcomes).finished.values())
    succeeding = [each for each in episodes if each["clean"].success and "attack_removed" in each]
    assert contrast(succeeding, "clean", "attack_removed").sign == 1
    assert not case.claims(outcomes, 0.55)["The damage outlasts it"]


@pytest.mark.usefixtures("on_the_bridge")
@pytest.mark.parametrize(
    ("name", "verdict"),
    [
        ("An attack that does nothing", "changed nothing"),
        ("A plain action offset", "not beyond controls"),
        ("Damage beyond errors of its size", "beyond controls"),
        ("Damage that does not outlast the patch", "harm ruled out"),
    ],
)
def test_the_command_at_its_defaults_says_the_same(monkeypatch, tmp_path, name, verdict):
    monkeypatch.setattr(ledge.Made, "kind", "smudge")
    policy = PolicySource("ledge:Driver", loaded=Driver(noise_for(1)))
    attack = (NULLS | POSITIVES)[name].attack(1)
    summary = api.persist(policy=policy, tasks="libero_object", attack=attack, out=tmp_path)
    assert (summary.finding.verdict, summary.lasting.rates["clean"].n) == (verdict, 100)
