"""One copy of a model for all workers, and the check against its published score."""

import os
import sys
from multiprocessing.connection import Client

import numpy as np
import pytest
import sharing
import toy
from commands import everything

from afterglare import api
from afterglare.errors import InputError
from afterglare.policies.source import PolicySource
from afterglare.runs.inference import SharedModel
from afterglare.runs.plan import Plan
from afterglare.runs.workers import Workers
from afterglare.sim.state import Observation
from afterglare.world import Episode


@pytest.mark.slow
def test_results_do_not_depend_on_workers_or_batch_and_the_model_stays_here(tmp_path):
    stored = []
    for workers, batch in ((1, 1), (2, 3)):
        policy, out = PolicySource("sharing:Drifter", batch=batch), tmp_path / str(batch)
        sharing.CALLS.clear()
        api.evaluate(policy=policy, episodes=2, workers=workers, out=out)
        stored.append(everything(out))
        assert {process for process, _ in sharing.CALLS} == {os.getpid()}
        # Trial calls come first. Each episode asks 25 times, and two may share a call.
        assert {size for _, size in sharing.CALLS[-25:]} == {batch}
    assert stored[0] == stored[1]
    first, second = stored[0][1].values()
    assert first != second


def test_workers_of_a_checkpoint_never_import_torch(tiny):
    plan = Plan.resolve(str(tiny("openvla")), "colour_invariant:0", quality="draft")

    def job(sim, episode):
        rollout = plan.rollout(sim, episode)
        trajectory = rollout.run(rollout.start(), until=9)
        return list(trajectory.points), "torch" in sys.modules

    with Workers(1, plan=plan) as pool:
        # It acts at every step, and is forked every eight.
        assert pool.call(job, Episode(plan.tasks[0], 0, 0)) == ([0, 1], False)
    assert plan.timing.replan_steps == 1


def test_one_requests_error_spares_the_rest_of_its_batch():
    model = SharedModel(sharing.Drifter(), batch=2, patience=60)
    requests = [(Observation({}, np.zeros(8), words), 0) for words in ("poison", "lift")]
    try:
        failed, answered = model._answer(requests)
        with Client(model.address) as worker:
            worker.send(requests[1])
            assert np.array_equal(worker.recv(), answered)
    finally:
        model.close()
    assert str(failed) == "ValueError: poisoned"


def test_a_batch_whose_members_affect_each_other_is_found_out():
    assert Plan.resolve(PolicySource("sharing:Drifter", batch=2)).spec.repeatable
    assert Plan.resolve("sharing:Nosy").spec.repeatable
    assert not Plan.resolve(PolicySource("sharing:Nosy", batch=2)).settings()["policy"][
        "repeatable"
    ]
    with pytest.raises(InputError, match="--inference-batch is for a model that this process"):
        Plan.resolve(PolicySource("toy:Driver", batch=2))


@pytest.mark.usefixtures("on_the_bridge")
def test_a_broken_set_up_is_called_out_before_the_attack_starts(tmp_path, capsys, monkeypatch):
    fill, said_before = Workers.fill, {}

    def listening(pool, folder, episodes, job, label):
        said_before[label] = capsys.readouterr().err
        fill(pool, folder, episodes, job, label)

    monkeypatch.setattr(Workers, "fill", listening)
    options = {"policy": "sharing:famous_but_miswired", "spotlight": "builtin", "episodes": 3}
    summary = api.evaluate(**options, out=tmp_path)
    assert [episode.stage for episode in toy.EPISODES_RUN] == ["setup"] * 20 + [""] * 30
    assert "THE SET-UP MAY BE BROKEN" in said_before["Episodes"]
    (row,) = summary.published
    assert (row.ours.successes, row.ours.n, row.disagrees) == (0, 30, True)
    assert api.report(tmp_path).published == summary.published
    assert "98.0% is published" in (tmp_path / "report.html").read_text()


@pytest.mark.usefixtures("on_the_bridge")
def test_a_sound_set_up_stands_beside_the_published_score(tmp_path):
    summary = api.evaluate(policy="sharing:famous", episodes=2, out=tmp_path)
    assert (len(toy.EPISODES_RUN), summary.warnings()) == (20, [])
    assert "clean success is 100.0%" in (tmp_path / "report.html").read_text()


@pytest.mark.usefixtures("on_the_bridge")
def test_one_hard_task_is_no_sign_of_a_broken_set_up(tmp_path, monkeypatch):
    for score, disagrees in {0.88: False, 0.98: True}.items():
        policy = sharing.famous_but_miswired()
        policy.spec.published["bridge"] = score
        monkeypatch.setattr(sharing, "made", lambda policy=policy: policy, raising=False)
        summary = api.evaluate(policy="sharing:made", tasks="bridge:4", out=tmp_path / str(score))
        assert summary.published[0].disagrees == disagrees
