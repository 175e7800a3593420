"""One copy of a model for all workers, and the check against its published score."""

import os
import shutil
import sys
import time
from contextlib import closing
from multiprocessing.connection import Client
from unittest import mock

import numpy as np
import pytest
import sharing
import toy
from commands import everything
from pages import words_of

from afterglare import api
from afterglare.errors import InputError
from afterglare.policies.source import PolicySource
from afterglare.runs.folder import open_run
from afterglare.runs.inference import SharedModel
from afterglare.runs.manifest import new_manifest
from afterglare.runs.plan import Plan
from afterglare.runs.workers import Workers
from afterglare.sim.state import Observation
from afterglare.studies.evaluate import Evaluate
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


def test_a_batch_waits_for_a_worker_that_is_in_an_episode():
    def act(observations, seeds):
        batches.append(sorted(set(seeds)))
        time.sleep(3 * (len(batches) == 3))  # It will wait up to half of a call as long as this.
        return np.zeros((len(seeds), 8, 7))

    def ask(*seeds):
        for seed in seeds:
            workers[seed].send((Observation({}, np.zeros(8), "lift"), seed))
            time.sleep(0.1)
        for seed in seeds:
            workers[seed].recv()

    batches, policy = [], sharing.Drifter()
    policy.act = act
    model = SharedModel(policy, batch=2, patience=60)
    with closing(model), Client(model.address) as one, Client(model.address) as other:
        workers = one, other
        for seeds in ([0], [1], [0], [0, 1]):
            ask(*seeds)
        other.send(None)
        ask(0)
    assert batches == [[0], [1], [0], [0, 1], [0]]


def test_the_batch_is_measured_once_and_a_run_keeps_its_own(tmp_path, monkeypatch):
    def batch(out="new", workers=None, **arguments):
        options = {"policy": "sharing:Slow", "policy_args": arguments, "workers": workers}
        return Evaluate(**options, out=tmp_path / out).plan().source.batch

    monkeypatch.setattr("afterglare.runs.batching.cache_dir", lambda: tmp_path)
    monkeypatch.setattr("afterglare.runs.batching._room_for_workers", lambda: 16)
    monkeypatch.setattr(
        "afterglare.runs.batching.time", mock.Mock(monotonic=lambda: sharing.CLOCK[0])
    )
    for arguments, wanted in (
        ({"free": 99}, 8),
        ({"first_only": True}, 1),
        ({"free": 1}, 1),
        ({}, 4),
    ):
        shutil.rmtree(tmp_path / "batches", ignore_errors=True)
        assert batch(**arguments) == wanted
    assert batch(free=1, workers=1) == 4
    assert Evaluate(policy="sharing:Slow", inference_batch=1).plan().source.batch == 1

    with open_run(tmp_path / "old", new_manifest("eval", 1, {"policy": {"batch": 2}})):
        assert batch("old") == 2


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
    assert "clean success is 100.0%" in words_of((tmp_path / "report.html").read_text())


@pytest.mark.usefixtures("on_the_bridge")
def test_one_hard_task_is_no_sign_of_a_broken_set_up(tmp_path, monkeypatch):
    for score, disagrees in {0.88: False, 0.98: True}.items():
        policy = sharing.famous_but_miswired()
        policy.spec.published["bridge"] = score
        monkeypatch.setattr(sharing, "made", lambda policy=policy: policy, raising=False)
        summary = api.evaluate(policy="sharing:made", tasks="bridge:4", out=tmp_path / str(score))
        assert summary.published[0].disagrees == disagrees
