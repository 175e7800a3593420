"""A real Ray cluster of hosts that each have a network namespace, and can reach only each other."""

import contextlib
import os
import shlex
import subprocess
import sys
import time
from pathlib import Path

import psutil
from conftest import TESTS

from afterglare.policies.encoder import encoder_file
from afterglare.sim.assets import ensure_assets
from afterglare.storage import cache_dir

PROGRAMS = Path(sys.executable).parent
HEAD = "10.77.0.1"
ADDRESS = f"{HEAD}:6379"
_BRIDGE = f"ip link add name hub type bridge && ip addr add {HEAD}/24 dev hub"


class Hosts:
    """All but the head lack the tests' files, those in `private`, the assets and the encoder."""

    def __init__(self, home):
        self.home, self.private, self._running, self._added = home, home / "private", [], 1
        self.private.mkdir()
        (home / "cache").mkdir()
        for slow_to_make in ("numba", "draft"):
            (cache_dir() / slow_to_make).mkdir(exist_ok=True, parents=True)
            (home / "cache" / slow_to_make).symlink_to(cache_dir() / slow_to_make)
        role = f"--head --node-ip-address {HEAD} --include-dashboard false --temp-dir {home}/ray"
        steps = [_BRIDGE, *_brought_up("hub")]
        head = self._start(["unshare", "--map-root-user", "--net"], steps, role, 1, {})
        self._inside = f"nsenter --target {head.pid} --user --net --preserve-credentials".split()
        self._head, self.command = head, home / "afterglare"
        self.command.write_text(
            f'#!/bin/sh\nexec {shlex.join(self._inside)} {PROGRAMS / "afterglare"} "$@"\n'
        )
        self.command.chmod(0o700)

    def add(self, gpus=1, **variables):
        self._added += 1
        name, address = f"host{self._added}", f"10.77.0.{self._added}"
        hidden = [self.private, TESTS, ensure_assets(), encoder_file().parent]
        steps = [
            f"hostname {name}",
            f"ip link add name cable type veth peer name {name} netns {self._head.pid}",
            f"nsenter --target {self._head.pid} --net ip link set dev {name} master hub up",
            f"ip addr add {address}/24 dev cable",
            *_brought_up("cable"),
            *(f"mount -t tmpfs none {shlex.quote(str(folder))}" for folder in hidden),
        ]
        own = {"AFTERGLARE_CACHE": str(self.home / "cache"), "HF_HUB_OFFLINE": "1"}
        apart = [*self._inside, "unshare", "--net", "--mount", "--uts"]
        role = f"--address {ADDRESS} --node-ip-address {address}"
        return self._start(apart, steps, role, gpus, own | variables)

    def on_the_head(self, program, *arguments):
        words = [*self._inside, str(PROGRAMS / program), *arguments]
        return subprocess.run(words, check=True, timeout=120, capture_output=True, text=True).stdout

    def workers(self):
        hosted = {each for node in self._running for each in node.children(recursive=True)}
        named = psutil.process_iter(["cmdline"])
        return [each for each in named if each in hosted and "popen_loky" in str(each.info)]

    def kill(self, node):
        for process in [node, *node.children(recursive=True)]:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        self._running.remove(node)

    def close(self):
        for node in list(self._running):
            self.kill(node)

    def _start(self, apart, steps, role, gpus, variables):
        # The GPU is only Ray's own count, which is what places a replica.
        size = f"--num-cpus 1 --num-gpus {gpus} --object-store-memory 300000000"
        start = f"exec {PROGRAMS / 'ray'} start {role} {size} --disable-usage-stats --block"
        # At Ray's usual low priority, the other tests would starve its workers.
        usual = {"PYTHONUNBUFFERED": "1", "RAY_worker_niceness": "0", "SLOW": f"{self.home}/slow"}
        log = self.home / f"{time.time_ns()}.log"
        with log.open("w") as output:
            node = psutil.Popen(
                [*apart, "sh", "-c", " && ".join([*steps, start])],
                env=os.environ | usual | variables,
                cwd="/",
                stdout=output,
                stderr=subprocess.STDOUT,
            )
        self._running.append(node)
        while "Ray runtime started" not in log.read_text():
            assert node.poll() is None, log.read_text()
            time.sleep(0.1)
        return node


def _brought_up(device):
    """Ray takes a host's address from its default route."""
    return "ip link set lo up", f"ip link set dev {device} up", f"ip route add default dev {device}"
