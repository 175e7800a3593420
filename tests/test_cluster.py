"""Studies on a real Ray cluster, whose hosts share no network namespace and few files."""

import contextlib
import shutil
import signal
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest
from commands import everything, under_way
from conftest import TESTS
from hosts import ADDRESS, HEAD, Hosts

from afterglare import api
from afterglare.defences.encoder import encoder_weights, save_encoder
from afterglare.policies.loading import BUILTIN_FOLDER, load_policy
from afterglare.runs.cluster.parcels import Parcel
from afterglare.runs.folder import RunFolder

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def cluster(with_own_mounts):
    if not shutil.which("ip"):
        pytest.skip("the hosts' network needs iproute2")
    # A short path, as Ray puts its sockets there.
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home,
        contextlib.closing(Hosts(Path(home))) as hosts,
    ):
        hosts.second = hosts.add()
        yield hosts


@pytest.fixture
def afterglare_command(cluster, afterglare_command):
    """It runs on the head."""
    return str(cluster.command), afterglare_command[1]


def test_a_node_is_sent_what_it_lacks_and_gives_the_same_bits(cluster, cli, tmp_path):
    policy = cluster.private / "policy"
    shutil.copytree(BUILTIN_FOLDER / "naive", policy)
    settings = {"policy": policy, "tasks": "colour_dependent:0", "spotlight": "builtin"}
    plain, settings["defence"] = load_policy(str(policy)), cluster.private / "hardened"
    scaled = {name: 1.01 * each for name, each in encoder_weights(plain).items()}
    save_encoder(scaled, plain, settings["defence"])
    options = [word for name, value in settings.items() for word in (f"--{name}", value)]
    ran = cli("eval", *options, "--episodes", 2, "--ray", ADDRESS, "--out", "there")
    assert ran.returncode == 0, ran.stderr
    assert "started 2 of 2 workers" in ran.stderr
    sent = {path.name for path in (cluster.home / "cache" / "cluster").rglob("*")}
    assert sent >= {"policy.safetensors", "model.safetensors", "encoder.safetensors", "textures"}
    assert any((cluster.home / "cache" / "scenes").glob("*.mjb"))

    api.evaluate(**settings, episodes=2, workers=1, out=tmp_path / "here")
    assert everything(tmp_path / "there") == everything(tmp_path / "here")


def test_a_node_is_sent_a_users_world_attack_and_defence(cluster, cli, tmp_path):
    for name in ("my_world", "my_attack", "my_defence"):
        shutil.copy(TESTS.parent / "examples" / f"{name}.py", cluster.private)
    own = "--policy my_world:Keeper --attack my_attack:WorstStripe --defence my_defence:dim_glare"
    for out, where in {"there": ("--ray", ADDRESS), "here": ("--workers", 1)}.items():
        ran = cli("eval", *own.split(), *where, "--out", out, PYTHONPATH=str(cluster.private))
        assert ran.returncode == 0, ran.stderr
    assert everything(tmp_path / "there") == everything(tmp_path / "here")


def test_a_checkpoint_is_loaded_only_by_the_replicas(cluster, cli, tiny, tmp_path):
    policy = shutil.copytree(tiny("act", side=64), cluster.private / "my-act")
    (tmp_path / "sitecustomize.py").write_text(
        "import sys\nsys.modules['afterglare.policies.lerobot.policy'] = None"
    )
    settings = {"policy": policy, "tasks": "libero_spatial:0", "quality": "draft", "episodes": 1}
    options = [word for name, value in settings.items() for word in (f"--{name}", value)]
    # This command could not load it.
    unable = {"PYTHONPATH": str(tmp_path)}
    assert "lerobot.policy" in cli("eval", *options, "--out", "never", **unable).stderr

    ran = cli("eval", *options, "--ray", "auto", "--out", "there", **unable, RAY_ADDRESS=ADDRESS)
    assert ran.returncode == 0, ran.stderr
    api.evaluate(**settings, workers=1, out=tmp_path / "here")
    assert everything(tmp_path / "there") == everything(tmp_path / "here")
    there, here = (RunFolder(tmp_path / each).manifest for each in ("there", "here"))
    assert (there.settings, there.analysis) == (here.settings, here.analysis)


def test_a_file_travels_once_to_a_node_however_many_actors_want_it(tmp_path, monkeypatch):
    monkeypatch.setenv("AFTERGLARE_CACHE", str(tmp_path / "cache"))
    (folder := tmp_path / "run" / "policy").mkdir(parents=True)
    (folder / "weights").write_bytes(b"abcdef")
    parcel, asked = Parcel.of(folder, ["weights"]), []

    def read(path, offset):
        asked.append(offset)
        time.sleep(0.05)
        return b"abcdef"[offset : offset + 4]

    parcel.fetch(read)
    assert (parcel.place, asked) == (str(folder), [])
    for stale in (folder, parcel.copy):
        (stale / "weights").write_bytes(b"other!")
        asked.clear()
        with ThreadPoolExecutor(4) as actors:
            list(actors.map(parcel.fetch, [read] * 4))
        assert (Path(parcel.place, "weights").read_bytes(), asked) == (b"abcdef", [0, 4, 6])
    assert parcel.place.endswith("/run/policy")


def test_hosts_may_leave_and_join_and_no_episode_is_lost(cluster, afterglare_command, tmp_path):
    there, slow = tmp_path / "there", cluster.home / "slow"
    options = "--policy", "faulty:SlowAlone", "--episodes", 16, "--inference-batch", 2
    for stop in (signal.SIGINT, signal.SIGKILL):
        with under_way(afterglare_command, there, "eval", *options, "--ray", ADDRESS) as driver:
            workers = cluster.workers()
            driver.send_signal(stop)
        assert (len(workers), driver.returncode != 0, "Traceback" in driver.said) == (
            2,
            True,
            False,
        )
        psutil.wait_procs(workers, 30)
        assert all(not e.is_running() or e.status() == psutil.STATUS_ZOMBIE for e in workers)

    with under_way(afterglare_command, there, "eval", *options, "--ray", ADDRESS) as driver:
        slow.touch()
        cluster.kill(cluster.second)
        while "'CPU': 1.0}" not in cluster.on_the_head("ray", "status", "--address", ADDRESS):
            assert driver.poll() is None, "The autoscaler was never asked for a worker."
            time.sleep(1)
        # It has no GPU, so only the head's replica can answer it.
        cluster.third = cluster.add(gpus=0)
    assert driver.returncode == 0, driver.said
    assert "is lost" in driver.said
    assert not slow.exists(), "No batch held the queries of two hosts."
    assert any((cluster.home / "cache" / "cluster").rglob("faulty.py"))

    here = {"episodes": 16, "inference_batch": 2, "workers": 1, "out": tmp_path / "here"}
    api.evaluate(policy="faulty:SlowAlone", **here)
    assert everything(there) == everything(tmp_path / "here")


def test_a_host_that_draws_otherwise_gets_no_episode(cluster, afterglare_command, cli, tmp_path):
    cluster.kill(cluster.third)
    options = "eval", "--policy", "faulty:SlowAlone", "--episodes", 20, "--ray", ADDRESS
    said, slow = tmp_path / "said", cluster.home / "slow"
    command, environment = afterglare_command
    with (
        said.open("w") as log,
        subprocess.Popen(
            [command, *map(str, options)], env=environment, cwd=tmp_path, stderr=log
        ) as driver,
    ):
        slow.touch()
        for words in ("Ray has started 1 of", "The run goes on without it"):
            while words not in said.read_text():
                assert driver.poll() is None, said.read_text()
                time.sleep(0.2)
            if words.startswith("Ray"):
                odd = cluster.add(gpus=0, GALLIUM_DRIVER="softpipe")
        time.sleep(2)
        assert len(cluster.workers()) == 1
        slow.unlink()
    assert driver.returncode == 0, said.read_text()

    # One that is there from the start is refused before anything is written.
    ran = cli(*options, "--out", "run")
    cluster.kill(odd)
    assert ran.returncode == 1
    assert all(word in ran.stderr for word in ("differs from", "renderer is", "softpipe"))
    assert not (tmp_path / "run").exists()


@pytest.mark.sweep
def test_a_replica_is_handed_the_drivers_key(cluster, tmp_path):
    """Ray's processes have the environment of `ray start`, which lacks it."""
    script = f"""
import os, sys
sys.path.insert(0, {str(TESTS)!r})
import policy_servers, test_servers as t
from afterglare import api
os.environ[t.KEY_VARIABLE] = t.KEY
with policy_servers.openpi(t.recorder([]), t.key_gate()) as address:
    given = dict(tasks="libero_spatial:0", quality="draft", episodes=1, workers=1)
    print(api.evaluate(policy=address, **given, ray={ADDRESS!r}, out={str(tmp_path)!r}).finished)
"""
    assert "1" in cluster.on_the_head("python", "-c", script).splitlines()


@pytest.mark.parametrize(
    ("address", "message"),
    [
        ("nowhere", "No Ray cluster answers at nowhere"),
        (f"{HEAD}:1", "No Ray cluster answers at 10.77.0.1:1"),
        ("local", "--ray cannot be `local`"),
    ],
)
def test_a_cluster_that_cannot_serve_is_named(cli, address, message):
    ran = cli("eval", "--policy", "faulty:Drifts", "--ray", address)
    assert (ran.returncode, message in ran.stderr, "Traceback" in ran.stderr) == (1, True, False)
