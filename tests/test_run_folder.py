import json
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from afterglare import api
from afterglare.errors import InputError, PolicyError
from afterglare.runs.folder import RunFolder, open_run
from afterglare.runs.manifest import new_manifest
from afterglare.runs.records import Record, error_record
from afterglare.runs.results import gather
from afterglare.world import Episode

TASK = "libero_object:0"


def manifest(episodes=3, renderer="egl", **changes):
    settings = {"tasks": [TASK], "seed": 0, "view": {"quality": "draft"}} | changes
    return new_manifest("eval", episodes, settings, renderer)


def branches(index):
    episode = vars(Episode(TASK, index, 0))
    return [
        Record(**episode, condition=name, success=True, steps=9, ending="success", branches=2)
        for name in ("clean", "random")
    ]


@pytest.fixture
def run(tmp_path):
    with open_run(tmp_path, manifest()) as folder:
        folder.save(branches(0), b"")
        folder.save(branches(1), b"")
    return tmp_path


def test_a_write_cut_at_any_byte_loses_only_that_episode(run):
    log = run / "episodes.jsonl"
    whole = log.read_bytes()
    for cut in range(len(whole) // 2, len(whole) - 1, 23):
        log.write_bytes(whole[:cut])
        with open_run(run, manifest()) as folder:
            assert [episode.init_state for episode in folder.results] == [0]
            folder.save(branches(1), b"")
        assert log.read_bytes() == whole


_DETAILS = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text() | st.floats(-1e300, 1e300),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=6,
)


@st.composite
def stored_episodes(draw):
    """Each with up to three branches, whose text may hold any line break."""
    places = draw(st.lists(st.tuples(st.integers(0, 49), st.text()), unique=True, max_size=4))
    episodes = []
    for init_state, stage in places:
        durations = draw(st.sets(st.none() | st.integers(0, 9), min_size=1, max_size=3))
        fixed = vars(Episode(TASK, init_state, 0, stage=stage)) | {"branches": len(durations)}
        free = st.fixed_dictionaries(
            {
                "condition": st.text(),
                "success": st.booleans(),
                "steps": st.integers(1, 520),
                "ending": st.just("let go"),
                "details": st.dictionaries(st.text(), _DETAILS, max_size=2),
            }
        )
        episodes.append([Record(**fixed, **draw(free), duration=k) for k in durations])
    return episodes


@given(stored_episodes(), st.floats(0, 1))
def test_any_records_read_back_whole_and_a_cut_keeps_just_the_whole_episodes(episodes, cut):
    with tempfile.TemporaryDirectory() as name:
        log, ends = Path(name) / "episodes.jsonl", []
        with open_run(log.parent, manifest()) as folder:
            log.touch()
            for records in episodes:
                folder.save(records, None)
                ends.append(log.stat().st_size - 1)  # The last newline is not needed.
        assert list(RunFolder(log.parent).results.values()) == episodes
        kept = log.read_bytes()[: int(cut * log.stat().st_size)]
        log.write_bytes(kept)
        whole = [records for records, end in zip(episodes, ends, strict=True) if end <= len(kept)]
        assert list(RunFolder(log.parent).results.values()) == whole


def test_the_data_frame_keeps_an_error_apart_from_a_failure(run):
    with open_run(run, manifest()) as folder:
        folder.save([error_record(Episode(TASK, 2, 0), PolicyError("out of memory"))], None)
    frame = api.episodes(run)
    assert frame.branch.tolist() == ["clean", "random", "clean", "random", "error"]
    assert (frame.success.mean(), frame.success.isna().sum()) == (1, 1)


def test_a_log_that_an_editor_saved_reads_the_same(run):
    log, before = run / "episodes.jsonl", RunFolder(run).results
    log.write_bytes(b"\xef\xbb\xbf" + log.read_bytes().replace(b"\n", b"\r\n\r\n").rstrip())
    assert RunFolder(run).results == before


def test_damage_in_the_middle_is_named_and_not_repaired_away(run):
    log = run / "episodes.jsonl"
    log.write_bytes(damaged := b"{oops\n" + log.read_bytes())
    with pytest.raises(InputError, match="Line 1 of"), open_run(run, manifest()):
        pass
    assert log.read_bytes() == damaged


def test_an_error_is_no_failure_and_is_tried_again(run):
    with open_run(run, manifest()) as folder:
        folder.save([error_record(Episode(TASK, 2, 0), PolicyError("out of memory"))], None)
    results = gather(RunFolder(run))
    assert (len(results.finished), results.errors) == (2, {"out of memory": 1})
    with open_run(run, manifest()) as folder:
        assert Episode(TASK, 2, 0) not in folder.results


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"seed": 1}, "seed was 0, now 1"),
        ({"view": {"quality": "exact"}}, "view.quality was draft, now exact"),
        ({"patch": {"hash": "abc"}}, "patch.hash was None, now abc"),
        ({"renderer": "osmesa"}, "renderer was egl, now osmesa"),
    ],
)
def test_a_setting_that_would_change_results_is_refused_by_name(run, changes, message):
    before = (run / "run.json").read_bytes()
    with pytest.raises(InputError, match=message), open_run(run, manifest(**changes)):
        pass
    assert (run / "run.json").read_bytes() == before


def test_fewer_episodes_narrow_the_summary_and_delete_nothing(run):
    with open_run(run, manifest(episodes=1)) as folder:
        assert len(gather(folder).finished) == 1
    assert len(RunFolder(run).results) == 2


def test_a_folder_with_nothing_finished_takes_new_settings(tmp_path):
    for seed in (0, 1):
        with open_run(tmp_path, manifest(seed=seed)):
            pass
    assert RunFolder(tmp_path).manifest.settings["seed"] == 1


def test_two_commands_cannot_share_a_folder(run):
    with (
        open_run(run, manifest()),
        pytest.raises(InputError, match="Another afterglare command"),
        open_run(run, manifest()),
    ):
        pass


def test_a_folder_of_other_files_is_left_alone(tmp_path):
    (tmp_path / "report.html").write_text("mine")
    with pytest.raises(InputError, match="holds other files"), open_run(tmp_path, manifest()):
        pass
    assert [path.name for path in tmp_path.iterdir()] == ["report.html"]


def test_a_run_stored_in_format_1_still_opens(tmp_path):
    # One episode of a real `demo`. Never regenerate it: it stands for what users have stored.
    shutil.copytree(Path(__file__).with_name("data") / "run-format-1", tmp_path / "run")
    headline = api.report(tmp_path / "run").headline
    assert (headline.duration, headline.n) == (5, 1)
    assert [name for name, rate in headline.rates.items() if not rate.successes] == ["adversarial"]


def test_a_later_format_asks_for_an_upgrade(run):
    (run / "run.json").write_text(json.dumps({"format": 4}))
    with pytest.raises(InputError, match="Upgrade afterglare"):
        RunFolder(run)
