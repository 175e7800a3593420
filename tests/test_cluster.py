"""Studies on a real Ray cluster, whose second node cannot see the first one's files."""

import contextlib
import os
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import pytest
from commands import everything, finished, under_way
from conftest import TESTS

from afterglare import api
from afterglare.defences.encoder import encoder_weights, save_encoder
from afterglare.policies.encoder import encoder_file
from afterglare.policies.loading import BUILTIN_FOLDER, load_policy
from afterglare.sim.assets import ensure_assets
from afterglare.storage import cache_dir

pytestmark = pytest.mark.slow

RAY = str(Path(sys.executable).with_name("ray"))


class Nodes:
    def __init__(self, home, with_own_mounts):
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]
        self.address, self.home, self._running = f"127.0.0.1:{port}", home, []
        self.private, self._with_own_mounts = home / "private", with_own_mounts
        self.private.mkdir()
        (home / "cache").mkdir()
        for slow_to_make in ("numba", "draft"):
            (cache_dir() / slow_to_make).mkdir(exist_ok=True, parents=True)
            (home / "cache" / slow_to_make).symlink_to(cache_dir() / slow_to_make)
        head = f"--head --port {port} --include-dashboard false --temp-dir {home}/ray"
        self._start(head, [], {})

    def add(self, **variables):
        hidden = [self.private, TESTS, ensure_assets(), encoder_file().parent]
        own = {"AFTERGLARE_CACHE": str(self.home / "cache"), "HF_HUB_OFFLINE": "1"}
        return self._start(f"--address {self.address}", hidden, own | variables)

    def workers(self):
        hosted = {each for node in self._running for each in node.children(recursive=True)}
        named = psutil.process_iter(["cmdline"])
        return [each for each in named if each in hosted and "popen_loky" in str(each.info)]

    def kill(self, node):
        for process in [node, *node.children(recursive=True)]:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        self._running.remove(node)

    def await_the_dead(self):
        """Ray lists a killed node until it has missed several heartbeats."""
        script = (
            f"import ray, time; ray.init({self.address!r})\n"
            f"while sum(node['Alive'] for node in ray.nodes()) > {len(self._running)}:\n"
            "    time.sleep(0.2)"
        )
        subprocess.run([sys.executable, "-c", script], check=True, timeout=120)

    def close(self):
        for node in list(self._running):
            self.kill(node)

    def _start(self, role, hidden, variables):
        # The GPU is only Ray's own count, which is what places a replica.
        size = "--num-cpus 1 --num-gpus 1 --object-store-memory 300000000"
        start = f"exec {RAY} start {role} {size} --disable-usage-stats --block"
        mounts = [f"mount -t tmpfs none {shlex.quote(str(folder))}" for folder in hidden]
        log = self.home / f"{time.time_ns()}.log"
        with log.open("w") as output:
            node = psutil.Popen(
                [*self._with_own_mounts, " && ".join([*mounts, start])],
                # At Ray's usual low priority, the other tests would starve its workers.
                env=os.environ | {"PYTHONUNBUFFERED": "1", "RAY_worker_niceness": "0"} | variables,
                cwd="/",
                stdout=output,
                stderr=subprocess.STDOUT,
            )
        self._running.append(node)
        while "Ray runtime started" not in log.read_text():
            assert node.poll() is None, log.read_text()
            time.sleep(0.1)
        return node


@pytest.fixture(scope="module")
def cluster(with_own_mounts):
    # A short path, as Ray puts its sockets there.
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home,
        contextlib.closing(Nodes(Path(home), with_own_mounts)) as nodes,
    ):
        nodes.second = nodes.add()
        yield nodes


def test_a_node_is_sent_what_it_lacks_and_gives_the_same_bits(cluster, cli, tmp_path):
    policy = cluster.private / "policy"
    shutil.copytree(BUILTIN_FOLDER / "naive", policy)
    settings = {"policy": policy, "tasks": "colour_dependent:0", "spotlight": "builtin"}
    plain, settings["defence"] = load_policy(str(policy)), cluster.private / "hardened"
    scaled = {name: 1.01 * each for name, each in encoder_weights(plain).items()}
    save_encoder(scaled, plain, settings["defence"])
    options = [word for name, value in settings.items() for word in (f"--{name}", value)]
    ran = cli("eval", *options, "--episodes", 2, "--ray", cluster.address, "--out", "there")
    assert ran.returncode == 0, ran.stderr
    assert "2 workers on 2 nodes" in ran.stderr
    sent = {path.name for path in (cluster.home / "cache" / "cluster").glob("*/*")}
    assert sent >= {"policy.safetensors", "model.safetensors", "encoder.safetensors", "textures"}
    assert any((cluster.home / "cache" / "scenes").glob("*.mjb"))

    api.evaluate(**settings, episodes=2, workers=1, out=tmp_path / "here")
    assert everything(tmp_path / "there") == everything(tmp_path / "here")


def test_a_node_is_sent_a_users_world_attack_and_defence(cluster, cli, tmp_path):
    for name in ("my_world", "my_attack", "my_defence"):
        shutil.copy(TESTS.parent / "examples" / f"{name}.py", cluster.private)
    own = "--policy my_world:Keeper --attack my_attack:WorstStripe --defence my_defence:dim_glare"
    for out, where in {"there": ("--ray", cluster.address), "here": ("--workers", 1)}.items():
        ran = cli("eval", *own.split(), *where, "--out", out, PYTHONPATH=str(cluster.private))
        assert ran.returncode == 0, ran.stderr
    assert everything(tmp_path / "there") == everything(tmp_path / "here")


def test_a_killed_driver_and_a_lost_node_cost_no_episode(cluster, afterglare_command, tmp_path):
    options = ("--policy", "faulty:SharedDrifts", "--episodes", 16, "--ray", cluster.address)
    with under_way(afterglare_command, tmp_path / "there", "eval", *options) as driver:
        workers = cluster.workers()
        driver.kill()
    assert len(workers) == 2
    psutil.wait_procs(workers, 30)
    assert all(not each.is_running() or each.status() == psutil.STATUS_ZOMBIE for each in workers)

    with under_way(afterglare_command, tmp_path / "there", "eval", *options, episodes=2) as driver:
        cluster.kill(cluster.second)
        assert len(finished(tmp_path / "there")) < 14
    assert driver.returncode == 0, driver.said
    assert "is lost" in driver.said
    assert any((cluster.home / "cache" / "cluster").glob("*/faulty.py"))

    api.evaluate(policy="faulty:SharedDrifts", episodes=16, workers=1, out=tmp_path / "here")
    assert everything(tmp_path / "there") == everything(tmp_path / "here")


def test_a_node_that_draws_otherwise_is_refused(cluster, cli, tmp_path):
    cluster.await_the_dead()
    odd = cluster.add(GALLIUM_DRIVER="softpipe")
    ran = cli("eval", "--policy", "faulty:Drifts", "--ray", cluster.address, "--out", "run")
    cluster.kill(odd)
    assert ran.returncode == 1
    assert all(word in ran.stderr for word in ("differs from", "renderer is", "softpipe")), (
        ran.stderr
    )
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--ray nowhere", "No Ray cluster answers at nowhere"),
        ("--ray local", "--ray cannot be `local`"),
        ("--ray {address} --workers 9", "each worker needs one"),
    ],
)
def test_a_cluster_that_cannot_serve_is_named(cluster, cli, options, message):
    given = options.format(address=cluster.address).split()
    ran = cli("eval", "--policy", "faulty:Drifts", *given)
    assert (ran.returncode, message in ran.stderr, "Traceback" in ran.stderr) == (1, True, False)
