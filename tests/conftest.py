import contextlib
import functools
import os
import secrets
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import settings

from afterglare.sim.tasks import find_task

settings.register_profile("seeded", derandomize=True, max_examples=50, deadline=None, database=None)
settings.load_profile("seeded")

# Two test processes whose threads spin for each other's cores are many times slower.
os.environ["OMP_NUM_THREADS"] = "1"
# The tests' Ray cluster answers only them.
os.environ["RAY_AUTH_TOKEN"] = secrets.token_hex(32)

TESTS = Path(__file__).parent
# For `tiny`: the shape of lerobot/smolvla_base, which has never met LIBERO.
BASE_MODEL = {"cameras": ("camera1", "camera2", "camera3"), "sizes": (6, 6), "statistics": False}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """The longest files start first, so that both processes end together."""
    for item in items:
        if not {"slow", "sweep"} & {mark.name for mark in item.iter_markers()}:
            item.add_marker("fast")
    longest = {
        "test_report",
        "test_cli",
        "test_recipes",
        "test_rig",
        "test_cluster",
        "test_stock",
        "test_faults",
        "test_manual",
        "test_defences",
    }
    items.sort(key=lambda item: item.path.stem not in longest)


@pytest.fixture(scope="session")
def simulator():
    """Opens a task by id, and shares it between tests: a reset must leave nothing behind."""
    from afterglare.sim.simulator import Simulator

    return functools.cache(lambda task: Simulator(find_task(task)))


@pytest.fixture
def unsaved_figures(monkeypatch):
    """Saving them would be most of a toy study's time. Other tests look at them."""
    monkeypatch.setattr("afterglare.report.plotting.saved", lambda _: {"svg": b""})


@pytest.fixture
def on_the_bridge(monkeypatch, unsaved_figures):
    import toy

    toy.watch_studies(monkeypatch)


@pytest.fixture
def libero_here(monkeypatch, simulator):
    """LIBERO's episodes run in this process, on the scenes that the tests share."""
    monkeypatch.setattr("afterglare.sim.libero.Libero.in_process", True)
    monkeypatch.setattr("afterglare.sim.libero.Libero.open", lambda _, task: simulator(task.id))
    monkeypatch.setattr("afterglare.sim.simulator.Simulator.close", lambda _: None)


@pytest.fixture
def command(monkeypatch, capfd, tmp_path):
    """As `cli`, in this process."""
    from afterglare import clock
    from afterglare.cli import main

    def run(*arguments):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", ["afterglare", *map(str, arguments)])
        clock.seconds.clear()
        capfd.readouterr()
        with mock.patch.dict(os.environ), pytest.raises(SystemExit) as stopped:
            main()
        (out, err), code = capfd.readouterr(), stopped.value.code
        if isinstance(code, str):  # Python would print it.
            code, err = 1, f"{err}{code}\n"
        return subprocess.CompletedProcess(arguments, code, out, err)

    return run


@pytest.fixture(scope="session")
def samples():
    folder = Path(
        os.environ.get("AFTERGLARE_SAMPLES") or TESTS.parent.parent / "shared" / "samples"
    )
    if not folder.is_dir():
        # CI must not pass with these tests left out.
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop(f"other projects' sample files are not in {folder}: see CONTRIBUTING.md")
    return folder


@pytest.fixture(scope="session")
def afterglare_command():
    """The installed command and the environment in which it finds the tests' policies."""
    return str(Path(sys.executable).with_name("afterglare")), os.environ | {
        "PYTHONPATH": str(TESTS)
    }


@pytest.fixture
def cli(afterglare_command, tmp_path):
    command, environment = afterglare_command

    def run(*arguments, **variables):
        return subprocess.run(
            [command, *map(str, arguments)],
            env=environment | variables,
            cwd=tmp_path,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )

    return run


@pytest.fixture(scope="session")
def with_own_mounts():
    """The start of a command line whose last word is a script that may mount file systems."""
    start = ["unshare", "--mount", "--map-root-user", "sh", "-c"]
    if not shutil.which("unshare") or subprocess.run([*start, "true"]).returncode:
        pytest.skip("this machine allows no mount namespaces")
    return start


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """The folder of a tiny checkpoint: openvla, oft, smolvla, pi0, pi05 or act."""
    home = tmp_path_factory.mktemp("checkpoints")

    @functools.cache
    def backbone():
        pytest.importorskip("lerobot", reason="LeRobot needs Python 3.12")
        import tiny_lerobot

        narrowed.enter_context(tiny_lerobot.narrow_gemmas())
        return tiny_lerobot.write_backbone(home / "backbone")

    @functools.cache
    def make(kind, **options):
        folder = home / f"{kind}-{len(list(home.iterdir()))}"
        if kind in ("openvla", "oft"):
            import tiny_openvla

            return tiny_openvla.write_checkpoint(folder, kind == "oft", **options)
        tokenizer = backbone()
        import tiny_lerobot

        return tiny_lerobot.write_checkpoint(folder, kind, tokenizer, **options)

    with contextlib.ExitStack() as narrowed:
        yield make
