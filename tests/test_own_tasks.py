"""Tasks from a user's BDDL files. LIBERO's own parser, objects and tasks are the reference."""

import json
import os
import pickle
import shutil
import subprocess
import sys
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from afterglare.errors import InputError
from afterglare.runs.manifest import WorldRecord
from afterglare.sim import catalogue
from afterglare.sim.bddl import parse
from afterglare.sim.libero import Libero
from afterglare.sim.tasks import STANDARD_SUITES, find_task, select_tasks
from afterglare.world import Episode

EXAMPLE = Path(__file__).parent.parent / "examples" / "my_task.bddl"
TEXT = EXAMPLE.read_text()
GOAL = "(In butter_1 basket_1_contain_region)"
BUTTER_SPOT = "(-0.145 -0.265 -0.095 -0.215)"
WIDTH = 1 + (9 + 3 * 7) + (9 + 3 * 6)
STATES = np.random.default_rng(0).random((3, WIDTH))


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name="mine.bddl", old="", new=""):
    assert old in TEXT
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(TEXT.replace(old, new))
    return name


def as_stored(task):
    stored = WorldRecord.of("libero", Libero.robot, [task]).model_dump_json()
    return WorldRecord.model_validate_json(stored).tasks[task.id]


def ids(selection):
    return [task.id for task in select_tasks(selection)]


def archive(path, content):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as file:
        file.writestr("mine/data.pkl", content)


@pytest.mark.parametrize(
    ("selection", "expected"),
    [
        ("My Tasks, v2/B.BDDL", ["b:0"]),
        ("~/My Tasks, v2:0,2", ["my_tasks_v2:0", "my_tasks_v2:2"]),
        ("mine.bddl,libero_goal:0", ["libero_goal:0", "mine:0"]),
        ("LIBERO Long:2 mine.bddl ./mine.bddl", ["libero_10:2", "mine:0"]),
        ("mine.bddl,libero_goal/mine.bddl", ["mine:0", "mine_2:0"]),
        ("libero_goal:1,2,./libero_goal", ["libero_goal:1", "libero_goal:2", "own_libero_goal:0"]),
        ("2", ["own_2:0"]),
        ("2/Étagère.bddl", ["etagere:0"]),
    ],
)
def test_paths_mix_with_suites(selection, expected, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("mine.bddl", "libero_goal/mine.bddl", "2/Étagère.bddl"):
        write(name)
    for name in ("a.bddl", "B.BDDL", "c.bddl"):
        write(f"My Tasks, v2/{name}")
    assert ids(selection) == expected


def test_a_folder_is_sorted_and_only_its_chosen_files_are_read():
    for name in "cab":
        write(f"set/{name}.bddl", "pick up", f"Lift (gently) {name}")
    Path("set/._a.bddl").write_bytes(b"\0")
    Path("set/d.bddl").touch()
    assert [task.instruction[:15] for task in select_tasks("set:0-2")] == [
        f"Lift (gently) {name}" for name in "abc"
    ]
    with pytest.raises(InputError, match=r"set/d\.bddl cannot be used\. It is empty"):
        select_tasks("set")


@pytest.mark.parametrize(
    ("selection", "message"),
    [
        ("libero_goal,Not Here.bddl", r"no task file or folder Not Here\.bddl\."),
        ("sets/Gone:1", r"no task file or folder sets/Gone\."),
        ("sets", "such as sets/one"),
        ("sets/one:1", "one has no task '1'"),
        ("notes.txt", "is no task file"),
        ("pipe.bddl", "not a plain file"),
    ],
)
def test_a_wrong_path_is_named(selection, message):
    write("sets/one/a.bddl")
    write("notes.txt")
    os.mkfifo("pipe.bddl")
    with pytest.raises(InputError, match=message):
        select_tasks(selection)


def test_choosing_loads_no_simulator():
    code = (
        "import sys; from afterglare.sim.libero import Libero; Libero().select(sys.argv[1]); "
        "assert not {'libero', 'mujoco', 'robosuite', 'torch'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, EXAMPLE], check=True)


@pytest.mark.parametrize(
    "content",
    [
        TEXT.encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        TEXT.replace("\n", "\r\n").encode(),
        TEXT.replace("\n", "\r").encode(),
        TEXT.replace(" ", "\t").encode(),
        f"; café (\n{TEXT}".encode("cp1252"),
        TEXT.replace("define", "DEFINE").replace(":goal", ":GOAL").encode(),
        TEXT.replace("(:obj_of_interest butter_1 basket_1)", "").encode(),
    ],
    ids=["bom", "utf-16", "crlf", "cr", "tabs", "comment", "capitals", "no obj_of_interest"],
)
def test_the_way_a_file_is_saved_changes_nothing(content, tmp_path):
    Path(EXAMPLE.name).write_bytes(content)
    task = find_task(str(tmp_path / EXAMPLE.name))
    assert task == find_task(str(EXAMPLE))
    assert (task.step_limit, task.starts) == (280, None)
    assert str(tmp_path) not in task.definition


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("LIBERO_Floor", "My_Garage", "problem class my_garage_manipulation"),
        ("- ketchup", "- ketchub", "object ketchub.*Did you mean ketchup"),
        ("- ketchup", "- mayo", "assets of mayo"),
        ("- ketchup", "- ../ketchup", "cannot be a name"),
        ("floor - floor", "floor - floor oven_1 - oven", "fixture oven"),
        ("floor - floor", "floor - floor milk_1 - milk", "Move it to :objects"),
        ("floor - floor", "main_table - table", "Declare `floor - floor`"),
        ("ketchup_1 - ketchup", "butter_1 - ketchup", "butter_1 twice"),
        ("(In butter_1", "(NextTo butter_1", "predicate nextto"),
        (GOAL, f"(Not {GOAL})", "nests predicates in Not"),
        (GOAL, "(In butter_1 basket_1)", "needs a region"),
        (GOAL, "(In butter_1)", "Give it 2"),
        (GOAL, "(Open basket_1)", r"cannot judge \(open basket_1\)"),
        (GOAL, "(On milk_1 basket_1)", "names milk_1"),
        (GOAL, "(On butter_1 floor_butter_spot)", "already holds"),
        (GOAL, "", ":goal is empty"),
        (f"(And {GOAL})", GOAL * 2, "only the first"),
        (f"(:goal (And {GOAL}))", "", r"no \(:goal"),
        ("contain_region", "inside", "no region inside. Choose from contain_region"),
        ("floor_butter_spot", "butter_spot", "Did you mean floor_butter_spot"),
        ("(On ketchup_1 floor_ketchup_spot)", "", "places ketchup_1 0 times"),
        ("(On ketchup_1", "(In ketchup_1", "cannot start with"),
        (BUTTER_SPOT, "(0.1 0 0 0.1)", "butter_spot covers nothing"),
        (BUTTER_SPOT, "(0 0 0.1)", "x_min y_min x_max y_max"),
        (BUTTER_SPOT, "(0 0 nan 1e999)", "nan is not a number"),
        ("(:target floor)", "(:target floor) (:yaw_rotation ((0 9**9**9)))", "is not a number"),
        (":step_limit 280", ":step_limit 0", "whole number"),
        (":step_limit 280", ":steps 280", "cannot read"),
        ("pick up", "\x1b[2J", "unreadable characters"),
        ("(:domain robosuite)", "(:domain robosuite", "never closed"),
        ("(:domain robosuite)", "(:domain robosuite))", "closes nothing"),
        ("robosuite", "omnigibson", "domain .omnigibson"),
        pytest.param(GOAL, "(" * 100_000, "16 deep", id="deep"),
        pytest.param(GOAL, " " * 5_000_000, "1,000,000 characters", id="long"),
        pytest.param(TEXT, "version https://git-lfs.github.com/spec/v1", "LFS", id="pointer"),
    ],
)
def test_a_file_is_refused_by_name(old, new, message):
    with pytest.raises(InputError, match=rf"^mine\.bddl .*{message}"):
        select_tasks(write(old=old, new=new))


@pytest.mark.parametrize(
    "save",
    [
        lambda: np.save("mine.npy", STATES),
        lambda: archive("mine.init", pickle.dumps(np.asfortranarray(STATES), 2)),
        lambda: archive("mine.pruned_init", pickle.dumps(list(STATES), 4)),
        lambda: Path("mine.init").write_bytes(pickle.dumps(STATES.astype(">f8"), 4)),
    ],
)
def test_states_beside_a_file_are_read(save):
    save()
    task = find_task(write())
    assert task.starts == 3
    assert np.array_equal(task.initial_states(), STATES)


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("ran",)


@pytest.mark.parametrize(
    ("save", "message"),
    [
        (lambda: np.save("mine.npy", STATES[:, 1:]), f"has {WIDTH} numbers"),
        (lambda: np.save("mine.npy", STATES[:0]), "has 0 states"),
        (lambda: np.save("mine.npy", np.zeros((10_001, WIDTH))), "has 10001 states"),
        (lambda: np.save("mine.npy", STATES * [[1], [np.nan], [1]]), "State 1 .* NaN"),
        (lambda: np.save("mine.npy", np.array([MakesAFolder()])), "no array"),
        (lambda: archive("mine.init", pickle.dumps(MakesAFolder())), "asks to run .*mkdir"),
        (lambda: archive("mine.init", pickle.dumps(STATES.astype(object), 4)), "no floats"),
        (lambda: archive("mine.init", bytes(65 << 20)), "over 64 MB"),
        (lambda: Path("mine.init").write_bytes(b"Nr\xff\xff\xff\x01."), "no pickle of an array"),
        (lambda: Path("mine.init").write_bytes(b"version https://git-lfs"), "Git LFS"),
    ],
)
def test_bad_states_are_refused(save, message):
    save()
    with pytest.raises(InputError, match=rf"^mine\.bddl cannot be used.*{message}"):
        select_tasks(write())
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d: d | {"bddl": d["bddl"].replace("((0.0 0.0))", "((0 exit))")}, "not a number"),
        (lambda d: d | {"bddl": d["bddl"].replace("- butter", "- jam")}, "object jam"),
        (lambda d: d | {"states": "AAAAAAAAAAA="}, "damaged"),
        (lambda d: d | {"bddl": 3}, "damaged"),
        (lambda d: d | {"format": 2}, "Upgrade afterglare"),
    ],
)
def test_a_stored_definition_is_checked_as_a_file_is(change, message):
    task = as_stored(find_task(write()))
    changed = replace(task, definition=json.dumps(change(json.loads(task.definition))))
    with pytest.raises(InputError, match=f"stored task mine:0 .*{message}"):
        Libero().open(changed)


def test_a_copy_of_liberos_file_keeps_its_instruction_until_it_is_reworded():
    stock = find_task("libero_object:0")
    copy = Path(shutil.copy(stock.bddl_file, "."))
    task, wording = find_task(copy.name), parse(copy.read_text()).language
    assert wording != stock.instruction
    assert (task.instruction, task.step_limit) == (stock.instruction, stock.step_limit)
    renamed = find_task(shutil.copy(copy, "other.bddl"))
    assert (renamed.instruction, renamed.step_limit) == (wording, 520)
    copy.write_text(copy.read_text().replace(wording, "Fetch the soup"))
    assert find_task(copy.name).instruction == "Fetch the soup"


@pytest.fixture(scope="module")
def envs():
    from afterglare.sim.stock import import_libero

    return import_libero()


@pytest.mark.slow
def test_libero_reads_our_rewriting_as_it_reads_the_original(envs):
    def read(path):
        problem = envs.bddl_utils.robosuite_parse_problem(path)
        del problem["language_instruction"]
        return problem, [list(problem[part]) for part in ("objects", "fixtures", "regions")]

    write("angles.bddl", "(:target floor)", "(:target floor) (:yaw_rotation ((-np.pi/2 3*pi/4)))")
    stock = select_tasks(",".join([*STANDARD_SUITES, "libero_90"]))
    for path in ["angles.bddl", *(str(task.bddl_file) for task in stock)]:
        Path("ours").write_text(find_task(path).own.problem.for_libero())
        assert read("ours") == read(path)


@pytest.mark.slow
def test_the_catalogue_is_the_installed_liberos(envs):
    from libero.libero.envs.predicates import VALIDATE_PREDICATE_FN_DICT
    from libero.libero.envs.regions import REGION_SAMPLERS

    kinds = {name: [surface.kind] for name, surface in catalogue.SURFACES.items()}
    assert kinds == {name: list(REGION_SAMPLERS[name]) for name in envs.TASK_MAPPING}
    debugging = {"true", "false", "printjointstate"}
    assert set(catalogue.PREDICATES) == set(VALIDATE_PREDICATE_FN_DICT) - debugging
    assert {*catalogue.KINDS, *catalogue.WITHOUT_ASSETS, "target_zone"} == set(envs.OBJECTS_DICT)
    for name in catalogue.WITHOUT_ASSETS:
        with pytest.raises(FileNotFoundError):
            envs.OBJECTS_DICT[name](name="x")
    for name, kind in catalogue.KINDS.items():
        thing = envs.OBJECTS_DICT[name](name="x")
        sites = {site.removeprefix("x_") for site in thing.sites}
        assert set(kind.regions) <= sites
        assert {site for site in sites if site.endswith(("_region", "_side"))} <= set(kind.regions)
        assert len(thing.joints) == kind.joints + kind.can_be_object
        ranges = thing.object_properties.get("articulation", {})
        assert {key.split("_")[1] for key in ranges if ranges[key]} == set(kind.states)
        try:
            envs.OBJECTS_DICT[name](name="x", joints=None)
        except TypeError:
            assert not kind.can_be_fixture
        else:
            assert kind.can_be_fixture


@pytest.mark.slow
def test_a_copy_of_liberos_task_steps_to_the_bit_after_its_files_are_gone(simulator):
    stock = simulator("libero_goal:0")  # It has fixtures, which no stored state places.
    source = stock.task.bddl_file
    for folder, suffix in (("bddl_files", ".bddl"), ("init_files", ".pruned_init")):
        Path("copy", folder, "mine").mkdir(parents=True)
        original = source.parents[2] / folder / "libero_goal" / f"{source.stem}{suffix}"
        shutil.copy(original, Path("copy", folder, "mine"))
    task = as_stored(find_task("copy/bddl_files/mine"))
    shutil.rmtree("copy")
    own = Libero().open(task)
    assert task.starts == 50
    for index in (7, 0):
        for sim in (own, stock):
            sim.begin(Episode(sim.task.id, index, seed=0))
        for action in np.random.default_rng(index).uniform(-1, 1, (5, 7)):
            assert own.step(action) == stock.step(action)
        ours, theirs = own.snapshot(), stock.snapshot()
        assert ours.physics.tobytes() == theirs.physics.tobytes()
        assert ours.fixture_poses.tobytes() == theirs.fixture_poses.tobytes()
        assert ours.goal == theirs.goal


def start_of(sim, *episode):
    sim.begin(Episode(sim.task.id, *episode))
    return sim.qpos.tobytes()


@pytest.mark.slow
def test_without_states_layouts_are_drawn_apart_from_other_pools():
    sim = Libero().open(find_task(write()))
    first = start_of(sim, 70, 0)
    assert len({first, start_of(sim, 71, 0), start_of(sim, 70, 0, "calibration")}) == 3
    assert start_of(sim, 70, 5) == first


@pytest.mark.slow
def test_two_definitions_under_one_id_give_their_own_scenes():
    for y in (-0.24, 0.05):
        task = find_task(write(old=BUTTER_SPOT, new=f"(-0.14 {y - 0.02} -0.1 {y + 0.02})"))
        sim = Libero().open(task)
        start_of(sim, 0, 0)
        assert sim.truth.position("butter_1")[1] == pytest.approx(y, abs=0.03)


@pytest.mark.slow
def test_a_layout_that_meets_the_goal_is_drawn_again_and_such_a_state_is_refused():
    either = TEXT.replace("- butter", "- milk").replace(
        BUTTER_SPOT, f"{BUTTER_SPOT} (0.08 0.03 0.12 0.07)"
    )
    home = "(home (:target floor) (:ranges ((0.04 -0.01 0.16 0.11)))) (contain_region"
    Path("mine.bddl").write_text(
        either.replace("(contain_region", home).replace(GOAL, "(On butter_1 floor_home)")
    )
    sim = Libero().open(find_task("mine.bddl"))
    drawn = [sim.layouts.benchmark(index) for index in range(4)]
    is_home = []
    for index, layout in enumerate(drawn):
        sim.reset(layout)
        is_home.append(sim.truth.position("butter_1")[1] > 0)
        start_of(sim, index, 0)
        assert sim.truth.position("butter_1")[1] < 0
    np.save("mine.npy", [[0, *layout.qpos, *layout.qvel] for layout in drawn])
    with pytest.raises(InputError, match=r"mine\.bddl .*initial state \d, the goal already holds"):
        start_of(Libero().open(find_task("mine.bddl")), is_home.index(True), 0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("floor_ketchup_spot", "floor_basket_spot", "cannot place its objects"),
        (BUTTER_SPOT, "(2 2 2.1 2.1)", "butter_1 is off the work surface"),
        (
            "(On basket_1 floor_basket_spot)",
            "(On basket_1 basket_1_contain_region)",
            "cannot set up its scene",
        ),
    ],
)
def test_what_only_a_scene_shows_is_refused_by_name(old, new, message):
    task = find_task(write(old=old, new=new))
    with pytest.raises(InputError, match=rf"mine\.bddl \(mine:0\) cannot be used.*{message}"):
        start_of(Libero().open(task), 0, 0)
