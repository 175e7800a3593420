"""Only our own files of the same run are ever replaced, and none names a home folder."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import toy
from PIL import Image

from afterglare import api
from afterglare.errors import InputError
from afterglare.report import clips
from afterglare.runs.folder import RunFolder, open_run
from afterglare.runs.manifest import new_manifest
from afterglare.runs.workers import Workers

TOY = {"policy": "toy:Driver", "tasks": "bridge:0", "episodes": 2}
SHEET = "model,outcome\na,success\nb,failure\n"


@pytest.fixture(autouse=True)
def bridge(on_the_bridge, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_a_patch_in_a_folder_named_attack_is_work_like_any_other():
    with open_run(Path("r/attack"), new_manifest("patch", 1, {"method": "edpa"}, None)):
        Path("r/attack/patch.safetensors").touch()
    other = new_manifest("patch", 1, {"method": "action"}, None)
    with pytest.raises(InputError, match="method was edpa"), open_run(Path("r/attack"), other):
        pass


@pytest.mark.parametrize(
    ("policy", "why"), [("toy:Dazzled", "was driver, now dazzled"), ("toy:Driver", "is missing")]
)
def test_a_copied_audit_with_no_trajectories_is_left_as_it_is(policy, why):
    api.audit(**TOY, spotlight="builtin", out="run")
    shutil.copytree("run", "copy", ignore=shutil.ignore_patterns("trajectories"))
    before = contents("copy")
    with pytest.raises(InputError, match=why):
        api.audit(**TOY | {"policy": policy}, spotlight="builtin", out="copy")
    assert contents("copy") == before


def test_a_table_is_replaced_only_by_its_own_source_and_leaves_no_stale_export():
    for day in ("monday", "tuesday"):
        Path(day).mkdir()
        Path(day, "trials.csv").write_text(SHEET)
    api.trials("monday/trials.csv", out="table")
    Path("table/exports/mine.csv").write_text("mine")
    before = contents("table")
    with pytest.raises(InputError, match="holds a run with other settings"):
        api.trials("tuesday/trials.csv", out="table")
    assert contents("table") == before

    Path("monday/trials.csv").write_text(SHEET.replace("b,", "a,"))
    api.trials("monday/trials.csv", out="table")
    gone = {path.stem for path in before.keys() - contents("table").keys()}
    assert (gone, Path("table/exports/mine.csv").read_text()) == ({"trials-tests"}, "mine")


def test_a_comparison_under_the_home_folder_names_no_path_and_its_command_runs(
    tmp_path, monkeypatch
):
    home = tmp_path / "someone"
    monkeypatch.setenv("HOME", str(home))
    runs = [home / name / "eval" for name in ("my first", "second", "third")]
    for steps, run in enumerate(runs, 2):
        api.evaluate(**TOY, replan_steps=steps, out=run)
    labels = ["driver (my first/eval)", "driver (second/eval)"]
    assert api.compare(runs[:2], out="both").runs == labels
    assert not [path for path, content in contents("both").items() if b"someone" in content]
    with pytest.raises(InputError, match="holds a run with other settings"):
        api.compare(runs[1:], out="both")
    line = RunFolder(Path("both")).manifest.command.replace("afterglare", "ls", 1)
    assert subprocess.run(["sh", "-c", line.replace(" compare", "")]).returncode == 0


def test_only_our_stale_clips_go_and_a_damaged_one_is_filmed_again(monkeypatch):
    summary = api.evaluate(**TOY, out="run")
    folder, (example,) = RunFolder(Path("run")), summary.examples
    shown, stale = (clips.clip_path(folder, each[0]) for each in folder.results.values())
    clips.film_examples(folder, Workers(world=toy.Bridges()), [example], [])
    whole, mine = shown.read_bytes(), stale.with_name("my edit.mp4")
    still = {shown.with_suffix(".png"): shown.with_suffix(".png").read_bytes()}
    for damaged in (b"", whole[:40], whole[:-1]):
        for path in (shown, stale, mine):
            path.write_bytes(damaged)
        clips.film_examples(folder, Workers(world=toy.Bridges()), [example], [])
        assert contents("run/clips") == {shown: whole, mine: damaged} | still
    monkeypatch.setattr(clips, "film", lambda _, lacking: [] if not lacking else 1 / 0)
    clips.film_examples(folder, Workers(world=toy.Bridges()), [example], [])


def test_filming_needs_no_full_fork_of_the_worker(monkeypatch):
    start, preparations = subprocess.Popen.__init__, []

    def listening(process, *given, **options):
        preparations.append(options.get("preexec_fn"))  # With one, Python cannot use vfork.
        start(process, *given, **options)

    examples = api.evaluate(**TOY, out="run").examples
    monkeypatch.delenv("IMAGEIO_FFMPEG_NO_PREVENT_SIGINT", raising=False)
    monkeypatch.setattr(subprocess.Popen, "__init__", listening)
    clips.film_examples(RunFolder(Path("run")), Workers(world=toy.Bridges()), examples, [])
    assert set(preparations) == {None}


def test_doctor_replaces_no_picture_of_a_users():
    Path("mine").mkdir()
    Image.fromarray(np.zeros((2, 2, 3), np.uint8)).save("mine/agentview.png")
    before = contents("mine")
    with pytest.raises(InputError, match=r"agentview\.png would be replaced"):
        api.doctor(policy="toy:Driver", out="mine")
    assert contents("mine") == before
