"""The commands, run as a user runs them, on the real simulator and the built-in policy."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest


def summary(folder):
    return json.loads((folder / "summary.json").read_text())


@pytest.mark.slow
def test_the_builtin_policy_sees_and_reads(command, tmp_path):
    options = "--tasks", "libero_object:0-3", "--episodes", 1, "--workers", 1
    assert command("eval", *options, "--ablations", "--out", "run").returncode == 0
    rates = summary(tmp_path / "run")["success"]["rates"]
    assert rates["clean"]["successes"] == 4
    assert rates["blank_cameras"]["successes"] == 0
    assert rates["wrong_instruction"]["successes"] == 0


@pytest.mark.slow
def test_a_light_goes_from_its_search_to_a_comparison_of_two_policies(command, tmp_path):
    common = ("--tasks", "colour_dependent:0", "--episodes", 1, "--workers", 1)
    budget = ("--trials", 2, "--subsets", 1, "--search-episodes", 1, "--curve-episodes", 0)
    ran = command("spotlight", *common, *budget, "--range", "Intensity=1:2", "--out", "found")
    assert ran.returncode == 0, ran.stderr
    assert 1 <= summary(tmp_path / "found")["light"]["intensity"] <= 2
    page = (tmp_path / "found" / "report.html").read_text()
    assert (page.count("<video"), page.count("<img")) == (7, 6)

    guarded = ("--policy", "builtin:chromaguard", "--spotlight", "found", "--grayscale")
    assert command("eval", *common, *guarded, "--auto-exposure", "--out", "guarded").returncode == 0
    assert "grayscale" in summary(tmp_path / "guarded")["success"]["rates"]
    compared = command("compare", "found", "guarded")
    assert "builtin:chromaguard less builtin" in compared.stdout
    assert "differ in cameras, picture size, quality or auto-exposure" in compared.stdout


@pytest.mark.slow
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
        ("eval --tasks libero_objects", "Did you mean libero_object?"),
        ("eval --episodes 51", "50 initial states"),
        ("eval --patch broken.pt", "broken.pt is damaged"),
        ("persist --patch large.npy", "100 x 100 px, larger than the policy's 96 x 96"),
        ("persist --patch builtin --durations soon", "whole numbers"),
        ("eval --policy nobody", "Unknown policy"),
        ("eval --policy faulty:missing", "Could not make the policy"),
        ("eval --policy faulty:NotANumber --workers 1", "returned NaN"),
        ("eval --policy faulty:WrongShape --workers 1", "shape (8, 7)"),
        ("eval --policy faulty:Dies --episodes 1", "fewer --workers. 1 of 1 episodes ended in"),
        ("patch --policy toy:Driver", "needs the policy's `embed_image`"),
        ("collect --tasks libero_goal", "knows only libero_object"),
        ("persist", "Give --patch, --spotlight or --attack"),
        ("spotlight --range intensity=0-2", "--range takes intensity=0:2"),
        ("train --augment guard", "Choose from none, naive, chromaguard"),
        ("eval --policy builtin:guard", "Give builtin, builtin:naive, builtin:chromaguard"),
        ("train --data nowhere", "has no run.json"),
        ("--encoder nowhere eval", "model.safetensors is missing"),
        ("audit --fail-under 90", "takes a share, such as 0.9 or 90%, not 90"),
        ("audit --fail-under clean=high", "--fail-under takes clean=0.9"),
        ("audit --fail-under speed=0.5", "has no study 'speed'. Choose from clean"),
        ("audit --fail-under sticker=0.5 --policy toy:Driver", "no score for sticker, so drop"),
        ("patch --place middle", "--place takes search, anywhere, or two numbers"),
        ("patch --place 40,40", "runs from 0,0 at the top left to 1,1"),
        ("patch --camera hand", "Give --camera one of agentview, wrist"),
        ("patch --method denoising", "needs the policy's `predict_in_one_step`"),
        ("patch --method path --patience 0", "which --patience 0 turns off"),
        ("patch --method ensemble --place 0,0", "Leave out --place"),
        ("sticker --side-cm 0.2", "from 1 to 60 cm, not 0.2"),
        ("sticker --place 10,5", "Give its middle in metres"),
        ("sticker --place anywhere", "A sticker lies in one place"),
        ("sticker --policy toy:Driver", "needs a world that gives its pictures in layers"),
        ("eval --policy toy:Driver --attack builtin:sticker", "gives its pictures in layers"),
        ("eval --attack builtin:stickers", "Choose builtin:side-light"),
        ("eval --patch builtin:sticker", "builtin:sticker is no patch"),
        ("eval --spotlight builtin:fixed-patch", "builtin:fixed-patch is no spotlight"),
        ("audit --sticker broken.pt", "damaged or holds no sticker"),
        ("spotlight --queries 500 --trials 5", "Give those of one method"),
        ("spotlight --queries 50", "Give 280 or more"),
        ("audit --fail-under colour=0.5 --tasks libero_object", "no wrong colour to grasp"),
        ("audit --patch large.npy", "larger than the policy's"),
        ("audit --episodes 1000", "50 initial states"),
        ("collect --episodes 1000000000", "must be from 1 to 10000"),
        ("eval --policy-arg wrist", "--policy-arg takes NAME=VALUE"),
        ("eval --policy-arg wrist=hand", "builtin takes no --policy-arg wrist"),
        ("eval --twins nowhere", "nowhere has no run.json"),
        ("replay nowhere", "nowhere has no run.json"),
    ],
)
def test_bad_input_gets_one_clear_message(command, tmp_path, arguments, message):
    (tmp_path / "broken.pt").write_bytes(b"PK\x03\x04 cut short")
    np.save(tmp_path / "large.npy", np.zeros((3, 100, 100)))
    ran = command(*arguments.split())
    assert ran.returncode == 1
    assert ran.stderr.count(message) == 1
    assert ran.stderr.splitlines()[-1].startswith("afterglare: ")
    assert "Traceback" not in ran.stderr


@pytest.mark.slow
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


@pytest.mark.slow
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
    assert ran.stdout.count("ok  ") == 10
    assert installed() == before
    assert not any(name.endswith(".nbi") for _, name in before)
    assert any((tmp_path / "cache").rglob("transform_utils*.nbi"))
    assert not (home / ".libero").exists()
    assert {path.name for path in tmp_path.iterdir()} == {"home", "cache"}


def test_help_loads_no_heavy_library():
    check = """
import contextlib, sys
from afterglare.cli.app import app
heaviest = {"torch", "mujoco", "scipy.stats", "matplotlib"}
for words, heavy in ([], {"numpy", "pydantic"}), (["audit"], heaviest):
    with contextlib.suppress(SystemExit):
        app([*words, "--help"])
    assert not heavy & set(sys.modules), heavy & set(sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0
