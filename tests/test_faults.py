"""Whatever happens to a run, it ends as an unbroken one on a single worker does."""

import os
import random
import shlex
import signal
import subprocess
import time

import pytest
from commands import everything, finished, under_way

from afterglare import api
from afterglare.errors import InputError
from afterglare.runs.folder import open_run
from afterglare.runs.manifest import new_manifest
from afterglare.runs.plan import plan_episodes
from afterglare.runs.schedule import Schedule
from afterglare.runs.workers import Workers

pytestmark = pytest.mark.slow

EPISODES = 18
EVAL = ("eval", "--policy", "faulty:Drifts", "--episodes", EPISODES)


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    api.evaluate(policy="faulty:Drifts", episodes=EPISODES, workers=1, out=folder)
    return everything(folder)


def test_kills_and_ctrl_c_lose_nothing_and_leave_no_worker(
    afterglare_command, cli, tmp_path, unbroken
):
    run, moments = tmp_path / "run", random.Random(0)
    for workers, is_kill in ((1, True), (2, True), (2, False)):
        fewer = ("--episodes", EPISODES - 1, "--workers", workers)
        with under_way(afterglare_command, run, *EVAL, *fewer) as driver:
            time.sleep(moments.uniform(0, 0.2))
            before = finished(run)
            driver.kill() if is_kill else os.killpg(driver.pid, signal.SIGINT)
        assert driver.returncode != 0
        assert "Traceback" not in driver.said
        assert before.items() <= finished(run).items()
    (run / "trajectories" / ".partial-0.npz").touch()
    ran = cli(*EVAL, "--workers", 3, "--out", run)
    assert everything(run) == unbroken
    assert not list(run.rglob(".partial*"))
    assert all(word in ran.stderr.splitlines()[-1] for word in ("Took", "physics", "policy"))
    assert len({record.start_hash for (record,) in finished(run).values()}) == EPISODES
    refused = cli(*EVAL, "--seed", 1, "--out", run)
    assert (refused.returncode, "seed was 0, now 1" in refused.stderr) == (1, True)


def test_a_worker_that_dies_or_hangs_is_replaced(cli, tmp_path, unbroken):
    options = ("--policy", "faulty:Accidents", "--workers", 1, "--out", "run")
    ran = cli(*EVAL, *options, AFTERGLARE_PATIENCE="3")
    assert ran.returncode == 0, ran.stderr
    counted = f"{ran.stderr.count('Its episode runs again')} workers died or hung"
    assert counted in ran.stdout
    api.report(tmp_path / "run")
    assert counted in (tmp_path / "run" / "report.html").read_text()
    assert (ran.stderr.count("died"), ran.stderr.count("no progress for 3 s")) == (1, 2)
    assert everything(tmp_path / "run") == unbroken


def test_a_full_disk_keeps_what_was_finished(
    afterglare_command, with_own_mounts, cli, tmp_path, unbroken
):
    command, environment = afterglare_command
    evaluation = shlex.join([command, *map(str, EVAL), "--workers", "1", "--out", "small/run"])
    script = f"mount -t tmpfs -o size=80k none small; {evaluation}; cp -r small/run run"
    (tmp_path / "small").mkdir()
    ran = subprocess.run(
        [*with_own_mounts, script], env=environment, cwd=tmp_path, capture_output=True, text=True
    )
    assert "No space left on device" in ran.stderr.splitlines()[-1]
    assert "Traceback" not in ran.stderr
    assert 0 < len(finished(tmp_path / "run")) < EPISODES
    assert cli(*EVAL, "--out", "run").returncode == 0
    assert everything(tmp_path / "run") == unbroken


def test_a_second_command_leaves_a_busy_folder_alone(cli, tmp_path):
    with open_run(tmp_path / "run", new_manifest("eval", 1, {}, None)) as folder:
        before = (folder.path / "run.json").read_bytes()
        ran = cli(*EVAL, "--out", "run")
    assert (ran.returncode, "Another afterglare command" in ran.stderr) == (1, True)
    assert (folder.path / "run.json").read_bytes() == before


@pytest.mark.parametrize("patience", ["soon", "0", "nan"])
def test_a_bad_patience_is_named(monkeypatch, patience):
    monkeypatch.setenv("AFTERGLARE_PATIENCE", patience)
    with pytest.raises(InputError, match="Give it 1 or more seconds"):
        Workers(1)


def test_workers_keep_to_their_tasks_and_then_help_each_other():
    schedule = Schedule(plan_episodes(["a", "b", "c"], 2, 0, "pool"))
    turns = [([], []), ([], ["a"]), (["b"], "ab"), (["b"], "ab"), (["c"], "ac"), (["c"], "ac")]
    assert [schedule.take(*turn).task for turn in turns] == list("abbcca")
    assert not schedule
