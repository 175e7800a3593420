"""A long spotlight search does the same work for each trial, and begins as a short one does."""

from statistics import fmean

import optuna
import pytest

from afterglare.attacks.spotlight.flare import search
from afterglare.attacks.spotlight.log import Trial
from afterglare.perturbations.spotlight import RANGES
from afterglare.seeds import derive_seed

pytestmark = pytest.mark.slow

SUBSETS = [["a"], ["b"]]


def score(candidates, layouts):
    def harm(light, tasks):
        return 100 * ("a" in tasks) - abs(light.cutoff - 25) - abs(light.intensity - 20)

    return [
        Trial(light=light, tasks=tasks, deviation_cm=0, broken=0, score=harm(light, tasks))
        for light, tasks in candidates
    ]


@pytest.fixture(scope="module")
def long_search():
    """Its trials, and for each proposal its study and how many trials that study had been told."""
    asked, ask = [], optuna.Study.ask

    def counted(study, *arguments):
        asked.append((study, len(study.get_trials(deepcopy=False))))
        return ask(study, *arguments)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(optuna.Study, "ask", counted)
        return search(score, SUBSETS, RANGES, 360, seed=3).trials, asked


def from_a_new_study(trials, seed):
    """The next round by plain TPE on every trial, which is what stored searches hold."""
    space = {name: optuna.distributions.FloatDistribution(*ends) for name, ends in RANGES.items()}
    sampler = optuna.samplers.TPESampler(
        n_startup_trials=0, seed=derive_seed("search", seed, len(trials))
    )
    study = optuna.create_study(direction="maximize", sampler=sampler)
    for trial in trials:
        value = trial.score - fmean(each.score for each in trials if each.tasks == trial.tasks)
        study.add_trial(
            optuna.trial.create_trial(
                params=trial.light.parameters, distributions=space, value=value
            )
        )
    return [study.ask(space).params for _ in SUBSETS]


@pytest.mark.parametrize("done", [16, 58, 118])
def test_the_first_120_proposals_are_those_of_plain_tpe(long_search, done):
    trials, _ = long_search
    proposed = [trial.light.parameters for trial in trials[done : done + 2]]
    assert proposed == from_a_new_study(trials[:done], seed=3)


def test_later_proposals_share_their_studies_which_stop_growing(long_search):
    later = long_search[1][120 - 16 :]
    assert [told for _, told in later[::40]] == [120, 160, 200, 240, 250, 250]
    assert len({id(study) for study, _ in later}) == 6
    assert max(told for _, told in later) == 250 + 39


def test_a_study_that_forgets_keeps_the_best_trials(long_search):
    trials, asked = long_search
    told = [trial.params for trial in asked[-1][0].trials]
    for tasks in SUBSETS:
        ranked = sorted((t for t in trials if t.tasks == tasks), key=lambda trial: -trial.score)
        assert all(trial.light.parameters in told for trial in ranked[:5])


def test_a_larger_budget_goes_on_from_the_middle_of_a_round(long_search):
    assert search(score, SUBSETS, RANGES, 171, seed=3).trials == long_search[0][:171]
