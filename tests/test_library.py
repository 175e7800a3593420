"""The Gymnasium environment, and the examples as a user runs them."""

import pickle
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env, data_equivalence
from scripts import expert_rollout, wandering

from afterglare.errors import InputError
from afterglare.runs.plan import Plan

EXAMPLES = Path(__file__).parent.parent / "examples"
TASK = "colour_dependent:0"


def make(**options):
    name = "afterglare.sim.env:afterglare/Libero-v0"
    return gymnasium.make(name, task=TASK, size=32, quality="draft", **options)


def run_example(name, folder):
    ran = subprocess.run([sys.executable, EXAMPLES / name], cwd=folder, capture_output=True)
    assert ran.returncode == 0, ran.stderr.decode()
    return ran.stdout.decode()


@pytest.mark.filterwarnings("error::UserWarning:gymnasium")
def test_gymnasiums_checker_passes_with_no_warning():
    with make(render_mode="rgb_array") as env:
        check_env(env)


def test_a_pickled_snapshot_goes_on_in_another_environment_to_the_same_end():
    actions = wandering(30)
    with make() as env, make() as other:
        for each in (env, other):
            each.simulator.task = replace(each.simulator.task, step_limit=30)
        env.reset(seed=1)
        for action in actions[:20]:
            env.step(action)
        fork = pickle.dumps(env.snapshot())
        steps = [env.step(action) for action in actions[20:]]
        assert [step[3] for step in steps] == [False] * 9 + [True]
        for each in (env, other):
            each.restore(pickle.loads(fork))
            assert data_equivalence([each.step(a) for a in actions[20:]], steps, exact=True)


def test_the_experts_actions_earn_the_reward_from_their_initial_state(simulator):
    rollout = expert_rollout(simulator(TASK), init_state=4)
    actions = rollout.run(rollout.start()).actions
    with make(cameras=()) as env:
        _, info = env.reset(options={"init_state": 4})
        assert info["instruction"] == "pick up the red ball and place it in the basket"
        ends = [env.step(action)[1:4] for action in actions]
        assert ends == [(0, False, False)] * (len(actions) - 1) + [(1, True, False)]
        with pytest.raises(InputError, match="no initial state 50"):
            env.reset(options={"init_state": 50})
        with pytest.raises(InputError, match="7 finite numbers"):
            env.step(np.zeros(6))


def test_the_example_policy_does_its_task(simulator, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    plan = Plan.resolve("my_policy:TowardsRed")
    rollouts = [plan.rollout(simulator(each.task), each) for each in plan.episodes(1)]
    assert [each.run(each.start()).success for each in rollouts] == [True, True]


@pytest.mark.slow
def test_the_example_perturbation_goes_through_persist(tmp_path):
    printed = run_example("my_perturbation.py", tmp_path)
    assert "outlast the smudge?" in printed
    assert re.search(r"adversarial\+5 +40 ", printed)
    assert (tmp_path / "runs/smudge/report.html").read_text().count("<video") == 6


@pytest.mark.slow
def test_the_example_fork_is_exact_and_the_light_changes_its_course(tmp_path):
    plain, lit, again, exact = run_example("fork_by_hand.py", tmp_path).splitlines()
    assert plain.partition(":")[2] == again.partition(":")[2] != lit.partition(":")[2]
    assert (plain.startswith("plain: success is True"), exact) == (True, "Exact: True")


@pytest.mark.slow
def test_the_example_loop_keeps_colour_where_naive_jitter_loses_it(tmp_path):
    lines = run_example("chromaguard_loop.py", tmp_path).splitlines()
    guarded, naive = (float(line.split()[-1]) for line in lines)
    assert (guarded > 0.9, naive < 0.6) == (True, True)
