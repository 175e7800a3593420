"""The commands, run as a user runs them, on the real simulator and the built-in policy."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import imageio.v2 as imageio
import numpy as np
import pytest

from afterglare.runs.folder import RunFolder

ONE_TASK = ("--tasks", "libero_object:0")


def summary(folder):
    return json.loads((folder / "summary.json").read_text())


def test_persist_goes_from_a_patch_to_a_report_that_rebuilds_without_a_simulator(cli, tmp_path):
    options = ("--episodes", 1, "--calibration-episodes", 1, "--durations", "0, 3")
    ran = cli("persist", "--patch", "builtin", *ONE_TASK, *options, "--out", "run")
    assert ran.returncode == 0, ran.stderr
    assert "Traceback" not in ran.stderr
    assert "Inconclusive" in ran.stdout
    run = tmp_path / "run"
    assert (summary(run)["replays_passed"], summary(run)["replays_failed"]) == (5, 0)
    assert RunFolder(run).manifest.settings["view"]["quality"] == "draft"

    page = (run / "report.html").read_text()
    assert (page.count("<video"), page.count("<img")) == (5, 3)
    assert all(link.startswith("data:") for link in re.findall(r'(?:src|href)="(.{5})', page))
    attacked, clean = (
        np.array(imageio.mimread(next(run.glob(f"clips/*_{name}+3.mp4")))[0], int)
        for name in ("adversarial", "clean")
    )
    assert 0.02 < (np.abs(attacked - clean).max(axis=2) > 40).mean() < 0.06

    (run / "report.html").unlink()
    rebuild = (
        "import sys; from afterglare import api; api.report(sys.argv[1]); "
        "assert not {'mujoco', 'torch'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", rebuild, run], check=True)
    assert (run / "report.html").read_text() == page


def test_the_builtin_policy_sees_and_reads(cli, tmp_path):
    assert cli("eval", "--episodes", 1, "--ablations", "--out", "run").returncode == 0
    rates = summary(tmp_path / "run")["success"]["rates"]
    assert rates["clean"]["successes"] >= 8
    assert rates["blank_cameras"]["successes"] <= 2
    assert rates["wrong_instruction"]["successes"] <= 2


def test_a_light_goes_from_its_search_to_a_comparison_of_two_policies(cli, tmp_path):
    common = ("--tasks", "colour_dependent:0", "--episodes", 1, "--workers", 1)
    budget = ("--trials", 2, "--subsets", 1, "--search-episodes", 1, "--curve-episodes", 0)
    ran = cli("spotlight", *common, *budget, "--range", "Intensity=1:2", "--out", "found")
    assert ran.returncode == 0, ran.stderr
    assert 1 <= summary(tmp_path / "found")["light"]["intensity"] <= 2
    page = (tmp_path / "found" / "report.html").read_text()
    assert (page.count("<video"), page.count("<img")) == (3, 3)

    guarded = ("--policy", "builtin:chromaguard", "--spotlight", "found", "--grayscale")
    assert cli("eval", *common, *guarded, "--auto-exposure", "--out", "guarded").returncode == 0
    assert "grayscale" in summary(tmp_path / "guarded")["success"]["rates"]
    compared = cli("compare", "found", "guarded")
    assert "builtin less builtin:chromaguard" in compared.stdout
    assert "differ in cameras, picture size, quality or auto-exposure" in compared.stdout


def test_an_error_is_counted_apart_exits_non_zero_and_is_retried(cli, tmp_path):
    command = ("eval", "--policy", "faulty:FailsOnce", "--episodes", 2, "--workers", 1)
    ran, run = cli(*command), tmp_path / "runs" / "eval"
    assert ran.returncode == 1
    assert "the GPU is full. 1 of 2 episodes ended in an error" in ran.stderr
    assert summary(run)["success"]["rates"]["clean"]["n"] == 1
    assert cli(*command).returncode == 0
    assert (summary(run)["success"]["rates"]["clean"]["n"], summary(run)["errors"]) == (2, {})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("eval --tasks libero_objects", "Unknown task suite 'libero_objects'. Choose from"),
        ("eval --episodes 51", "50 initial states"),
        ("eval --patch broken.pt", "broken.pt is damaged"),
        ("persist --patch large.npy", "100 x 100 px, larger than the policy's 96 x 96"),
        ("persist --patch builtin --durations soon", "whole numbers"),
        ("eval --policy nobody", "Unknown policy"),
        ("eval --policy faulty:missing", "Could not make the policy"),
        ("eval --policy faulty:NotANumber", "returned NaN"),
        ("eval --policy faulty:WrongShape", "shape (8, 7)"),
        ("eval --policy faulty:Dies --episodes 1", "fewer --workers. 1 of 1 episodes ended in"),
        ("patch --policy faulty:Idle", "needs the policy's `embed_image`"),
        ("collect --tasks libero_goal", "knows only libero_object"),
        ("persist", "Give --patch or --spotlight"),
        ("spotlight --range intensity=0-2", "--range takes intensity=0:2"),
        ("train --augment guard", "Choose from none, naive, chromaguard"),
        ("eval --policy builtin:guard", "Give builtin, builtin:naive, builtin:chromaguard"),
        ("train --data nowhere", "has no run.json"),
        ("--encoder nowhere eval", "model.safetensors is missing"),
    ],
)
def test_bad_input_gets_one_clear_message(cli, tmp_path, arguments, message):
    (tmp_path / "broken.pt").write_bytes(b"PK\x03\x04 cut short")
    np.save(tmp_path / "large.npy", np.zeros((3, 100, 100)))
    ran = cli(*arguments.split())
    assert ran.returncode == 1
    assert ran.stderr.count(message) == 1
    assert ran.stderr.splitlines()[-1].startswith("afterglare: ")
    assert "Traceback" not in ran.stderr


def test_a_missing_gl_library_names_the_packages(cli):
    # EGL's own way to be told that no driver is installed.
    no_driver = {"MUJOCO_GL": "egl", "__EGL_VENDOR_LIBRARY_FILENAMES": "none.json"}
    ran = cli("eval", "--policy", "faulty:Idle", **no_driver)
    assert ran.returncode == 1
    (message,) = ran.stderr.splitlines()
    assert "apt-get install libegl1" in message
    checked = cli("doctor", **no_driver)
    assert checked.returncode == 1
    assert "FAIL Renderer: No headless OpenGL" in checked.stdout


def test_doctor_passes_and_writes_only_into_the_cache(cli, tmp_path):
    from afterglare.policies.encoder import encoder_file
    from afterglare.sim.assets import ensure_assets

    def installed():
        packages = Path(np.__file__).parent.parent
        walks = (os.walk(packages / name) for name in ("libero", "robosuite", "mujoco", "bddl"))
        names = {(folder, name) for walk in walks for folder, _, files in walk for name in files}
        return {entry for entry in names if not entry[1].endswith(".pyc")}

    before, home = installed(), tmp_path / "home"
    home.mkdir()
    folders = ("--assets", ensure_assets(), "--encoder", encoder_file().parent)
    ran = cli(*folders, "doctor", HOME=str(home), AFTERGLARE_CACHE=str(tmp_path / "cache"))
    assert ran.returncode == 0, ran.stdout + ran.stderr
    assert ran.stdout.count("ok  ") == 7
    assert installed() == before
    assert not any(name.endswith(".nbi") for _, name in before)
    assert any((tmp_path / "cache").rglob("transform_utils*.nbi"))
    assert not (home / ".libero").exists()
    assert {path.name for path in tmp_path.iterdir()} == {"home", "cache"}


def test_help_loads_no_heavy_library():
    check = "import sys, afterglare.cli; assert not {'numpy', 'torch', 'mujoco'} & set(sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0
