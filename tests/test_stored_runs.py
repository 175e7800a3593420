"""Runs of every command, as each released format stored them. Never make these again.

The archives were written on LIBERO by the commands below: format 1 by commit 2dc10d7, and format 2
by ca8127f. To keep them small, they lack the pages, the films, and most frames and weights.
"""

import functools
import json
import re
import shlex
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
import toy
from pages import check_on_a_phone

from afterglare import api
from afterglare.perturbations.patch_files import load_patch
from afterglare.perturbations.spotlight import load_spotlight
from afterglare.policies.loading import load_policy
from afterglare.policies.source import PolicySource
from afterglare.runs.folder import RunFolder
from afterglare.runs.reruns import Reruns
from afterglare.training.datasets.opening import open_data

DATA = Path(__file__).with_name("data")
ONE = "--tasks libero_object:0 --workers 1"
COMMANDS = {
    "eval": f"eval {ONE} --episodes 2 --patch builtin --grayscale --ablations",
    "lit": f"eval {ONE} --episodes 2 --spotlight builtin --twins eval",
    "compare": "compare eval lit",
    "trials": "trials trials.csv",
    "persist": f"persist {ONE} --episodes 2 --patch builtin --calibration-episodes 2 "
    "--durations 0,5 --mechanisms",
    "colour": "colour --tasks colour_dependent:0 --workers 1 --episodes 1",
    "spotlight": f"spotlight {ONE} --episodes 1 --trials 2 --subsets 1 --search-episodes 1 "
    "--transfer builtin",
    "patch": f"patch {ONE} --episodes 1 --steps 3 --batch-size 2",
    "collect": f"collect {ONE} --episodes 2 --image-size 32",
    "train": "train --data collect --steps 5 --augment chromaguard",
    "audit": f"audit {ONE} --size quick --episodes 1 --patch builtin --spotlight builtin",
    "recover": f"recover {ONE} --episodes 1 --training-episodes 2 --area 0.15 --patch-steps 100 "
    "--steps 2 --batch-size 2 --seeds 1",
    "ablate": f"ablate {ONE} --spotlight builtin --data collect --steps 2 --episodes 1",
}
REPORTED = [name for name in COMMANDS if name not in ("patch", "collect", "train")]


@pytest.fixture(scope="module")
def archives(tmp_path_factory):
    home = tmp_path_factory.mktemp("formats")
    for version in (1, 2):
        with tarfile.open(DATA / f"format-{version}.tar.xz") as archive:
            archive.extractall(home / str(version), filter="data")
    return home


def stored(folder):
    """All that an episode left, which only a resume may change."""
    names = "run.json", "episodes.jsonl", "*.npz", "*.safetensors"
    return {path: path.read_bytes() for name in names for path in folder.rglob(name)}


def without_new_keys(now, then):
    """A later release may add keys to a summary, but no answer."""
    if isinstance(now, dict) and isinstance(then, dict):
        assert now.get("answers", {}).keys() == then.get("answers", {}).keys()
        return {key: without_new_keys(now.get(key), then[key]) for key in then if key in now}
    if isinstance(now, list) and isinstance(then, list) and len(now) == len(then):
        return list(map(without_new_keys, now, then))
    return now


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("name", REPORTED)
def test_it_gives_the_summary_of_the_last_release(
    archives, tmp_path, unsaved_figures, version, name
):
    home = archives / str(version)
    last = home / (f"as-format-2-read-them/{name}.json" if version == 1 else f"{name}/summary.json")
    run = shutil.copytree(home / name, tmp_path / name)
    before = stored(run)
    then = json.loads(last.read_text())
    assert without_new_keys(api.report(run).model_dump(mode="json"), then) == then
    assert stored(run) == before


@pytest.mark.slow
def test_the_report_of_each_kind_of_older_run_suits_a_browser(archives, tmp_path):
    names = {1: ("persist", "recover", "ablate"), 2: ("spotlight", "compare", "trials")}
    runs = [shutil.copytree(archives / str(v) / n, tmp_path / n) for v in names for n in names[v]]
    for run in runs:
        api.report(run)
    check_on_a_phone(*(run / "report.html" for run in runs))


def first_episodes(folder):
    """Of each pool of layouts and each stage. Of a pool of frames, the archives hold no other."""
    return [
        record for key in folder.results if not key.init_state for record in folder.results[key]
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("version", "name"),
    [(1, name) for name in ("eval", "persist", "colour", "spotlight", "collect", "recover")]
    + [(2, "audit")]
    + [
        pytest.param(2, name, marks=pytest.mark.sweep)
        for name in ("persist", "spotlight", "recover")
    ],
)
def test_each_kind_of_branch_replays_under_what_it_ran_under(archives, simulator, version, name):
    for folder in RunFolder(archives / str(version) / name).studies():
        kinds = {
            (
                each.condition,
                each.parent,
                each.first_step > 0,
                each.stage.startswith("adaptive"),
            ): each
            for each in first_episodes(folder)
        }
        for record in kinds.values():
            rerun, shown = Reruns(folder).of(record), []
            assert (rerun.run(simulator(record.task), 999, shown.append), rerun.is_faithful) == (
                [],
                True,
            )
            # The first picture must be the one that the policy answered with the first action.
            start = Reruns(folder).lineage(record)[-1]
            cues = [cue.kind for cue in start.script.cues]
            if (
                "action_errors" not in cues
                and not start.script.defence
                and "adaptive" not in start.layouts
            ):
                answer = builtin().act([shown[0]], [0])[0, 0].clip(-1, 1)
                assert np.allclose(answer, rerun.stretches[0].actions[0], atol=1e-3), record.branch


@functools.cache
def builtin():
    return load_policy("builtin")


@pytest.mark.slow
def test_what_format_1_made_serves_as_input(archives):
    home = archives / "1"
    trained = load_policy(str(home / "train"))
    load_policy(PolicySource("builtin", adapter=str(home / "recover/adapters/recovery-0")))
    assert trained.spec.image_size == 32
    assert load_patch(home / "patch", builtin().spec).provenance["steps"] == 3
    assert load_spotlight(home / "spotlight") == api.report(home / "spotlight").light
    assert len(open_data(home / "collect", 8)) > 50


@pytest.mark.slow
@pytest.mark.parametrize(
    ("version", "name"), [(1, "collect"), (1, "train"), (1, "lit"), (2, "persist")]
)
def test_the_same_command_takes_an_old_run_as_its_own(
    archives, command, tmp_path, monkeypatch, libero_here, on_the_bridge, version, name
):
    shutil.copytree(archives / str(version), tmp_path, dirs_exist_ok=True)
    # The archives are of one machine, and a run resumes only there.
    old = RunFolder(tmp_path / "eval").manifest.environment
    monkeypatch.setattr("afterglare.sim.libero.Libero.renderer", lambda _: old["renderer"])
    monkeypatch.setattr(
        "afterglare.runs.manifest.importlib.metadata.version", lambda name: old.get(name, "0")
    )
    monkeypatch.setattr("afterglare.studies.running.acts_as_stored", lambda *_: True)
    before = RunFolder(tmp_path / name).results
    ran = command(*shlex.split(COMMANDS[name]), "--out", name)
    assert (ran.returncode, toy.EPISODES_RUN) == (0, []), ran.stderr
    assert json.loads((tmp_path / name / "run.json").read_text())["format"] == 3
    assert RunFolder(tmp_path / name).results == before


@pytest.mark.sweep
def test_every_command_still_gives_the_bits_of_format_2(archives, cli, tmp_path):
    """It takes 15 minutes, and holds only on a processor that rounds as the archive's did.

    On another, the policy's first action already differs by 1e-7. Then write the archive's runs
    again on that machine, with commit ca8127f, and compare with those.
    """
    home = archives / "2"
    shutil.copy(home / "trials.csv", tmp_path)
    for name, line in COMMANDS.items():
        as_published = ["--patience", 0] * (name == "patch")
        assert cli(*shlex.split(line), *as_published, "--out", name).returncode == 0
    for path in home.rglob("*.npz"):
        # The table of a search for a light is stored under a hash of the bank, which has grown.
        pattern = re.sub(r"(_light-\w+)-\w+", r"\1-*", str(path.relative_to(home)))
        old, new = np.load(path), np.load(next(tmp_path.glob(pattern)))
        assert all(np.array_equal(old[name], new[name]) for name in old), path
    for name in set(REPORTED) - {"spotlight", "audit"}:  # Those two now try more attacks.
        then, now = (
            json.loads((at / name / "summary.json").read_text()) for at in (home, tmp_path)
        )
        for answer in then.get("answers", {}).values():
            del answer["doubts"]  # A new run is held to today's bank.
        assert without_new_keys(now, then) == then, name
