"""vla-eval servers with a memory, against vla-eval's own runner and client."""

import asyncio
import re
from pathlib import Path
from unittest import mock

import numpy as np
import policy_servers
import pytest
from policy_servers import with_memory
from vla_eval.connection import Connection
from vla_eval.runners.sync_runner import SyncEpisodeRunner

from afterglare import api
from afterglare.errors import InputError
from afterglare.policies.loading import load_policy
from afterglare.policies.protocol import Resettable
from afterglare.policies.servers import sharing
from afterglare.policies.servers.memory_probes import differ_beyond_noise
from afterglare.policies.source import PolicySource
from afterglare.runs.plan import Plan

TASK, STEPS = "libero_object:0", 20


@pytest.fixture(autouse=True)
def _short_greeting_and_no_claims(monkeypatch):
    monkeypatch.setattr("afterglare.policies.servers.detection._GREETING_SECONDS", 0.05)
    with sharing._CLAIMS:
        yield


def harness_actions(address, sim, episode, view):
    """vla-eval's runner on our simulator. test_servers.py holds observations to its benchmark's."""
    actions = []

    def observe():
        seen = sim.observe(view)
        state, angle = seen.proprio.copy(), np.linalg.norm(seen.proprio[3:6])
        state[3:6] *= 1 - 2 * np.pi / angle if angle > np.pi else 1
        images = {"agentview": seen.images["agentview"][:, ::-1].copy()}
        return {"images": images, "states": state, "task_description": seen.instruction}

    def apply(answer):
        action = np.array(answer["actions"], float)
        actions.append(np.append(action[:6], -1 if action[6] < 0 else 1))
        sim.step(actions[-1])

    benchmark = mock.AsyncMock()
    benchmark.get_observation.side_effect, benchmark.apply_action.side_effect = observe, apply
    benchmark.is_done.return_value, benchmark.get_time.return_value = False, 0
    benchmark.get_result.return_value = {}

    async def run():
        async with Connection(address) as connection:
            await SyncEpisodeRunner().run_episode(benchmark, {}, connection, max_steps=STEPS)

    sim.begin(episode)
    asyncio.run(run())
    return np.array(actions)


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "chunk_size"), [("frames", 5), ("queries", 3), ("ensemble", 1)])
def test_an_episode_has_the_bits_of_vla_evals_runner_and_so_has_a_fork(simulator, kind, chunk_size):
    sim = simulator(TASK)
    with with_memory(kind, chunk_size) as address:
        plan = Plan.resolve(address, TASK, quality="draft")
        (episode,) = plan.episodes(1)
        rollout = plan.rollout(sim, episode)
        run = rollout.run(rollout.start(), until=STEPS)
        assert np.array_equal(rollout.run(run.points[2], until=STEPS).actions, run.actions[16:])
        assert np.array_equal(run.actions, harness_actions(address, sim, episode, plan.view))
    assert plan.settings()["policy"]["args"] == {"memory": "true"}


@pytest.mark.parametrize(
    ("kind", "chunk_size", "noise", "given", "has_memory"),
    [
        ("none", 4, 0, None, False),
        ("none", 4, 0.05, None, False),
        ("queries", 4, 0.05, None, True),
        ("ensemble", 1, 0.05, None, True),
        ("late", 4, 0, None, False),
        ("late", 4, 0, True, True),
        ("queries", 4, 0, "false", False),
    ],
)
def test_only_a_memory_that_is_found_or_declared_changes_a_run(
    kind, chunk_size, noise, given, has_memory
):
    with with_memory(kind, chunk_size, noise) as address:
        source = PolicySource(address, args={} if given is None else {"memory": given})
        plan = Plan.resolve(source, TASK)
    assert isinstance(plan.policy, Resettable) == has_memory
    assert plan.timing.replan_steps == (1 if has_memory else chunk_size)
    recorded = plan.settings()["policy"].keys() - {"name", "fingerprint", "repeatable"}
    assert ("args" in recorded) if has_memory else recorded == {"hardware", "batch"}
    assert plan.spec.repeatable == (not noise)


def test_noise_alone_is_no_difference_but_a_shift_or_another_spread_is():
    samples = np.random.default_rng(0).normal(size=(12, 2, 20, 4, 7))
    assert not any(differ_beyond_noise(*pair) for pair in samples)
    one, other = samples[0]
    assert differ_beyond_noise(one, other + 4 * (np.arange(28) == 9).reshape(4, 7))
    assert differ_beyond_noise(one, other + 0.7)
    assert differ_beyond_noise(one, other / 3)


@pytest.mark.parametrize(
    ("server", "args", "takes_two"),
    [
        ({"kind": "frames", "chunk_size": 5}, {}, True),
        ({"kind": "frames", "chunk_size": 5, "is_global": True}, {}, False),
        ({"kind": "ensemble", "is_global": True}, {}, False),
        ({"kind": "late", "is_global": True}, {}, False),
        ({"kind": "ensemble", "noise": 0.01}, {}, False),
        ({"kind": "ensemble", "noise": 0.01}, {"separate": "true"}, True),
        ({"kind": "ensemble"}, {"separate": "false"}, False),
    ],
)
def test_a_second_worker_needs_a_memory_that_is_known_to_be_its_own(server, args, takes_two):
    with with_memory(**server) as address:
        source = PolicySource(address.replace("//", "//me:hush@"), args=args)
        assert isinstance(sharing.connect_worker(source), Resettable)
        if takes_two:
            assert isinstance(sharing.connect_worker(source), Resettable)
        else:
            with pytest.raises(InputError, match="--workers 1") as refusal:
                sharing.connect_worker(source)
            assert "hush" not in str(refusal.value)


@pytest.mark.slow
def test_one_memory_for_all_connections_gets_one_real_worker_and_no_cluster(tmp_path):
    task = Path(__file__).parent.parent / "examples" / "my_task.bddl"
    brief = re.sub(r"\(:step_limit \d+\)", "", task.read_text())
    (tmp_path / "brief.bddl").write_text(brief.replace("(:language", "(:step_limit 9) (:language"))
    options = {
        "tasks": tmp_path / "brief.bddl",
        "episodes": 2,
        "quality": "draft",
        "out": tmp_path / "run",
    }
    with with_memory("queries", 3, is_global=True) as address:
        summary = api.evaluate(policy=address, **options)
        with pytest.raises(InputError, match="could mix their episodes"):
            api.evaluate(policy=address, ray="auto", **options)
    assert (summary.finished, summary.errors) == (2, {})


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ({"memory": "yes"}, "memory must be true or false"),
        ({"memroy": "true"}, "Choose from memory, separate"),
        ({"memory": "true"}, "openpi server, whose protocol has no episodes"),
    ],
)
def test_a_wrong_argument_gets_one_message(monkeypatch, args, message):
    monkeypatch.undo()
    with policy_servers.openpi(dict) as address, pytest.raises(InputError, match=message):
        load_policy(PolicySource(address, args=args))
