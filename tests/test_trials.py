"""A lab's sheet, against the real-world table of "Lights, Camera, Malfunction"."""

import csv
import io
import json
import shlex

import openpyxl
import pandas as pd
import pytest
from typer.testing import CliRunner

from afterglare import api
from afterglare.cli.app import app
from afterglare.errors import InputError
from afterglare.runs.folder import RunFolder
from afterglare.studies.trials.sheets import files
from afterglare.studies.trials.sheets.causes import is_wrong_colour
from afterglare.studies.trials.sheets.reading import read_trials
from afterglare.studies.trials.summary import summarise
from afterglare.studies.trials.view import trials_table

HEADER = ["model", "task", "condition", "outcome", "cause"]
COLUMNS = [(task, light) for task in ("invariant", "dependent") for light in ("benign", "attack")]
# The SmolVLA rows: successes, trials and wrong-colour grasps, and the cell as the paper prints it.
PAPER = {
    "baseline": [
        (27, 40, 0, "67.5±15.5"),
        (0, 40, 0, "0.0+8.8"),
        (63, 80, 2, "78.8±10.2 (11.8)"),
        (17, 80, 14, "21.3±10.2 (22.2)"),
    ],
    "naive": [
        (31, 40, 0, "77.5±15.0"),
        (27, 40, 0, "67.5±15.5"),
        (39, 80, 37, "48.8±10.8 (90.2)"),
        (30, 80, 40, "37.5±11.0 (80.0)"),
    ],
    "chromaguard": [
        (34, 40, 0, "85.0±14.1"),
        (27, 40, 0, "67.5±15.5"),
        (76, 80, 0, "95.0±7.2 (0.0)"),
        (71, 80, 2, "88.8±8.8 (22.2)"),
    ],
}
EXPECTED = [[model, *(cell[3] for cell in cells)] for model, cells in PAPER.items()]


def rows(yes="success", no="failure", wrong="wrong colour"):
    return [
        [model, *column, *ending]
        for model, cells in PAPER.items()
        for column, (good, n, miscoloured, _) in zip(COLUMNS, cells, strict=True)
        for ending in [(yes, "")] * good
        + [(no, wrong)] * miscoloured
        + [(no, "dropped, then stalled")] * (n - good - miscoloured)
    ]


def as_csv(table, separator=",", encoding="utf-8"):
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows(table)
    return text.getvalue().encode(encoding)


def as_xlsx(**sheets):
    book, saved = openpyxl.Workbook(), io.BytesIO()
    for title, table in sheets.items():
        page = book.create_sheet(title)
        for row in table:
            page.append(row)
    book.save(saved)
    return saved.getvalue()


def shouted(table):
    return [row if at % 2 else [f" {c.upper()} " for c in row] for at, row in enumerate(table)]


@pytest.fixture
def read(tmp_path):
    def run(content, **options):
        (tmp_path / "sheet").write_bytes(content)
        return api.trials(tmp_path / "sheet", out=tmp_path / "out", **options)

    return run


FORMS = {
    "clean": lambda: as_csv([HEADER, *rows()]),
    "semicolons": lambda: as_csv([["sep=;"], HEADER, *rows("1,0", "0,0")], ";", "utf-8-sig"),
    "tabs": lambda: as_csv([HEADER, *rows("Yes", "No", "Wrong_Color")], "\t"),
    "title": lambda: as_csv([["Essais, été"], ["Results"], [], HEADER, [""] * 5, *rows(1, 0)]),
    "pandas": lambda: pd.DataFrame(rows(1.0, 0.0), columns=HEADER).to_csv().encode(),
    "case": lambda: as_csv(shouted([HEADER, *rows()])),
    "two files joined": lambda: as_csv([HEADER, *rows()[:99], HEADER, *rows()[99:]]),
    "other columns": lambda: as_csv(
        [["Trial", "Failure cause", "Success (y/n)", "Lighting", "Task", "Policy"]]
        + [[at, *reversed(row)] for at, row in enumerate(rows("y", "n"))]
    ),
    "xlsx": lambda: as_xlsx(
        log=[["Trials"], [], [None, *HEADER]] + [[None, *r] for r in rows(1, 0)]
    ),
    "xlsx booleans": lambda: as_xlsx(log=[HEADER, *rows(True, False)]),
}


@pytest.mark.parametrize("form", FORMS)
def test_the_paper_s_cells_come_out_of_any_form_of_sheet(read, form):
    table = trials_table(read(FORMS[form]()))
    assert table.header[1:] == [f"{task}, {light}" for task, light in COLUMNS]
    assert [[cell.text for cell in row] for row in table.rows] == EXPECTED


def test_void_trials_are_no_failures_and_names_stay_text(read, tmp_path):
    name = "<script>π0.5"
    summary = read(as_csv([HEADER[:4], *([name, "t", "c", end] for end in ("1", "1", "Aborted"))]))
    assert (trials_table(summary).rows[0][1].text, summary.void) == ("100.0-65.8", 1)
    assert "&lt;script&gt;π0.5" in (tmp_path / "out" / "report.html").read_text()


def test_one_name_spelt_in_several_ways_is_one_model(read):
    names = ["Zoë", "Zoe\u0308", "ZOË.", "Zoë\u200b"]
    (cell,) = read(as_csv([HEADER, *([name, "t", "c", "1"] for name in names)])).cells
    assert (cell.model, cell.success.n) == ("Zoë", 4)


def test_models_are_tested_against_the_first(read):
    cells = {(c.model, c.task, c.condition): c for c in read(FORMS["clean"]()).cells}
    assert cells["baseline", "invariant", "attack"].holm_p is None
    assert cells["naive", "invariant", "attack"].holm_p < 1e-9
    assert cells["naive", "invariant", "benign"].holm_p > 0.4


def test_one_of_several_sheets_must_be_chosen(read):
    book = as_xlsx(Monday=[HEADER, *rows()[:5]], Tuesday=[HEADER, *rows()[:7]])
    with pytest.raises(InputError, match=r"'Monday', 'Tuesday'\. Choose one with `sheet`"):
        read(book)
    assert read(book, sheet="tuesday").cells[0].success.n == 7


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "has no header"),
        (bytes(range(256)), "is not UTF-8 text. Name its encoding with `encoding`"),
        (b"Results\nnet;grade\na;1", "no column for the outcome. Its headings are 'net', 'grade'"),
        (as_xlsx(log=[["net", "grade"], ["a", 1]]), "Its headings are 'net', 'grade'"),
        (b"net,lamp,grade\na,attack,success\na,attack,fail", "headings are 'net', 'lamp'"),
        (b"a,attack,success\na,attack,fail", "no column for the outcome"),
        (b"success\nfail\nsuccess", "no column for the outcome"),
        (b"outcome\n2\n1\nG", "Row 2 .* holds '2', '1', 'G'. Give `success`"),
        (b"outcome\nS\nP\nF", "P may mean pass or partial"),
        (b"outcome\nS\nT\nF", "Row 3 .* outcome 'T'"),
        (b"model,failed\na,F\na,0", "Row 2 .* outcome 'F'"),
        (b"model,failure\na,1\na,", "Row 3 .* no outcome.* `success` ''"),
        (b"success,failed\n1,0\n1,1", "Row 3 .* success by 'success' .* failure by 'failed'"),
        (b"outcome,status\npass,pass\npass,fail", "Row 3 .* failure by 'status'"),
        (as_csv([HEADER]), "no trial below"),
        (as_csv([HEADER, [], ["a", "b", "c", "0.5"]]), "Row 3 .* outcome '0.5'"),
        (as_csv([HEADER, ["a", "b", "c", ""]]), "Row 2 .* has no outcome"),
        (as_csv([HEADER, ["", "b", "c", "1"], ["a", "b", "c", "1"]]), "Row 2 .* has no model"),
        (as_csv([[*HEADER, "Outcome"], ["a", "b", "c", "1", "", "0"]]), "a success by"),
        (as_csv([HEADER]) + b'a,b,c,0,"slipped\na,b,c,1,\n', "Check its quotes"),
        (as_csv([HEADER, *([n, n, "c", "1"] for n in range(50))]), "limit of 2000 cells"),
        (as_xlsx(log=[HEADER]).replace(b"xl/workbook", b"xl/wrkbook_"), "is damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_sheet_that_is_unclear_names_the_cause(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


@pytest.mark.parametrize("limit", ["_MOST_ROWS", "_LARGEST_FILE", "_LARGEST_UNPACKED"])
def test_a_sheet_past_a_limit_is_refused(read, monkeypatch, limit):
    monkeypatch.setattr(files, limit, 100)
    with pytest.raises(InputError, match="over the limit"):
        read(FORMS["xlsx"]())


@pytest.fixture
def summary_of(tmp_path):
    """Skips the report. Rows are parted by spaces if `text` has only one line."""

    def run(text, **options):
        lines = text if "\n" in text else text.replace(" ", "\n")
        (tmp_path / "sheet").write_text(lines, encoding="utf-8")
        return summarise(read_trials(tmp_path / "sheet", **options))

    return run


def counts(summary):
    """By the table's row and column."""
    table = trials_table(summary)
    return {
        f"{row[0].text}: {heading}": cell.remark
        for row in table.rows
        for heading, cell in zip(table.header[1:], row[1:], strict=True)
        if cell.remark
    }


def test_only_the_outcome_is_required(read, tmp_path):
    trials = [
        [run, policy, "success" if run < good else "fail"]
        for policy, good in [("plain", 3), ("jittered", 8)]
        for run in range(10)
    ]
    summary = read(as_csv([["run", "policy", "outcome"], *trials]))
    assert counts(summary) == {"plain: Success": "3/10", "jittered: Success": "8/10"}
    assert "These columns are not used: " in (tmp_path / "out" / "report.html").read_text()
    alone = read(b"outcome\n1\n0\n1")
    assert counts(alone) == {"(all): Success": "2/3"}
    assert alone.finding.sentence.startswith("Of 3 trials, 2 succeeded.")
    assert "Against the first" not in (tmp_path / "out" / "report.html").read_text()


@pytest.mark.parametrize(
    "header",
    [
        "checkpoint,instruction,setting,verdict",
        "policy_name,task_id,Light condition,is_success",
        "ModelName,TaskDescription,Environment,Pass/Fail",
        "ckpt,prompt,scenario,Status",
        "Algorithm,Object,Perturbation,Success? [y/n]",
    ],
)
def test_other_headings_are_understood(summary_of, header):
    passes = {("5k", "day"): 3, ("5k", "lamp"): 1, ("9k", "day"): 4, ("9k", "lamp"): 2}
    lines = [
        f"{model},cups,{light},{'pass' if trial < good else 'fail'}"
        for (model, light), good in passes.items()
        for trial in range(4)
    ]
    expected = {f"{model}: cups, {light}": f"{good}/4" for (model, light), good in passes.items()}
    assert counts(summary_of("\n".join([header, *lines]))) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "model,method,outcome V,Base,no V,Base,no V,Guard,yes V,Guard,yes",
            {"V Base: Success": "0/2", "V Guard: Success": "2/2"},
        ),
        ("model,base_model,outcome x,A,1 x,B,0", {"A x: Success": "1/1", "B x: Success": "0/1"}),
        (
            "policy,checkpoint,outcome a,5000,1 a,9000,0",
            {"a checkpoint=5000: Success": "1/1", "a checkpoint=9000: Success": "0/1"},
        ),
        (
            "condition,attack,outcome day,,1 day,patch,0",
            {"(all): day": "1/1", "(all): day / patch": "0/1"},
        ),
        (
            "lighting,attack,outcome red,,1 ,red,0",
            {"(all): lighting=red": "1/1", "(all): attack=red": "0/1"},
        ),
        (
            "task,instruction,outcome pick,red,1 pick,blue,0",
            {"(all): pick / red": "1/1", "(all): pick / blue": "0/1"},
        ),
        ("task_id,task_name,outcome 1,cup,1 2,pen,0", {"(all): cup": "1/1", "(all): pen": "0/1"}),
        ("task,object,outcome pick,red,1 pick,blue,0", {"(all): pick": "1/2"}),
        ("model,condition,outcome a,,1 a,,0", {"a: Success": "1/2"}),
    ],
)
def test_all_columns_of_a_role_make_its_labels(summary_of, text, expected):
    assert counts(summary_of(text)) == expected


@pytest.mark.parametrize(
    "text",
    [
        "outcome P p F",
        "outcome S S F",
        "outcome T T F",
        "outcome ✓ ✔️ x",
        "outcome ✅ ✅ ❌ aborted:e-stop",
        "outcome success success_late fail_dropped",
        "outcome\nYes (slow)\nSUCCESS!\nno - dropped",
        "outcome\npass\npass\nnot success",
        "outcome\npass\npass\nNo success",
        "outcome pass pass grasp_failure",
        "success 1 1 0",
        "run,success 1,success 2,success 3,fail",
        "failed 0 0 1",
        "Failure no no yes",
        "is_failure F F T",
        "hasFailed False False True",
        "unsuccessful 0 0 ✓",
        "run,failure 1,success 2,success 3,failure",
        "Outcome (1/0/error)\n1\n1\n0",
        "Success (1 = yes / 0 = no success)\n1\n1\n0",
        "Result (0/1 = fail/pass)\n1\n1\n0",
        "lamp,outcome attack,success attack,1 attack,0",
        "Result (0=success)\n0\n0\n1",
        "Result (fail = 1)\n0\n0\n1",
        "success,failed 1,0 1, 0,1",
        "success,outcome 1,placed 1,placed 0,dropped 0,aborted",
        "outcome,status 1,ok 1,ok 0,ok",
        "outcome,result 1,12.5 1,0 0,1",
        "outcome,failure 1,none 1, 0,none",
    ],
)
def test_two_successes_in_three_trials_in_any_code(summary_of, text):
    assert counts(summary_of(text)) == {"(all): Success": "2/3"}


def test_an_empty_column_of_labels_is_pointed_out(summary_of):
    (note,) = summary_of("policy,outcome ,1 ,0").warnings()
    assert note == "These columns are empty, so they tell no trials apart: 'policy'."


def test_models_may_use_different_letters(summary_of):
    summary = summary_of("model,outcome a,P a,F a,F a,P b,S b,S b,S b,F")
    assert counts(summary) == {"a: Success": "2/4", "b: Success": "3/4"}
    assert "If P means partial" in summary.warnings()[0]


@pytest.mark.parametrize(
    "value",
    [
        *("partial success", "success?", "success (partial)", "success_wrong_colour", "x", "n/a"),
        *("no failure", "no_collision", "failure: none", "failed, then succeeded", "pass/fail"),
        *("success with help", "near failure", "invalid grasp", "error: dropped", "0,5"),
    ],
)
def test_an_unclear_outcome_is_not_guessed(summary_of, value):
    with pytest.raises(InputError, match=r"Row 3 .* not clearly a success or a failure"):
        summary_of(f'outcome\n1\n"{value}"\n0')


@pytest.mark.parametrize(
    ("text", "success", "expected"),
    [
        ("outcome S P F F aborted void", "S", "1/4"),
        ("outcome S P F F", ["s", "P"], "2/4"),
        ("outcome 2.0 1 0 2", "2", "2/4"),
        ("outcome success partial fail timeout", "partial", "2/4"),
        ("run,failure 1, 2,dropped 3,", "", "2/3"),
        ("run,failed 1, 2,1 3,0", "", "2/3"),
        ("success,failed 1,0 0,1", "1", "1/2"),
    ],
)
def test_success_names_the_outcomes_that_succeed(summary_of, text, success, expected):
    summary = summary_of(text, success=success)
    assert counts(summary) == {"(all): Success": expected}
    assert "these count as failures" in summary.warnings()[0]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("outcome G B", {"success": ["G", "Q"]}, "outcome 'Q'. Give --success one of 'G', 'B'"),
        ("outcome G aborted", {"success": "aborted"}, "marks a void trial"),
        ("failed 1 0", {"success": "1"}, "'1' marks a failure"),
        ("run,outcome 1,G 2,", {"success": "G"}, "Row 3 .* has no outcome"),
        ("net,outcome a,1", {"columns": {"model": "nett"}}, "'nett' for the model. .* 'net', "),
        ("net,outcome a,1", {"columns": {"robot": "net"}}, "'robot' is no role"),
        ("outcome 1", {"encoding": "klingon"}, "'klingon' is no text encoding"),
        ("outcome ✓", {"encoding": "ascii"}, "is not ascii text"),
    ],
)
def test_an_option_that_does_not_fit_the_sheet_is_refused(summary_of, text, options, message):
    with pytest.raises(InputError, match=message):
        summary_of(text, **options)


def test_named_columns_replace_the_usual_ones(summary_of):
    text = "net,method,scene,task,success,crashed a,x,1,day,1,0 a,y,2,day,1,1"
    columns = {"Model": "NET", "condition": "task", "outcome": "crashed"}
    summary = summary_of(text, columns=columns)
    assert counts(summary) == {"a: day": "1/2"}
    assert "not used: 'method', 'scene'." in summary.warnings()[1]
    pooled = summary_of(text, columns={"model": "", "condition": ""})
    assert counts(pooled) == {"(all): day": "2/2"}
    bare = summary_of("success success fail success", columns={"outcome": "success"})
    assert counts(bare) == {"(all): Success": "2/3"}


@pytest.mark.parametrize(
    "text",
    [
        "success,failure_mode 1, 0,wrong_colour 0,wrong_colour 0,dropped",
        "success,FailureType 1,None 0,WrongColor 0,colour 0,dropped",
        "success,failure 1, 0,wrong_colour 0,wrong_colour 0,dropped",
        "success,cause,error_type 1,, 0,wrong_colour,slip 0,slip,wrong_colour 0,dropped,dropped",
        "success,wrong_colour,reason 1,0, 0,1, 0,yes, 0,0,dropped",
        "outcome success fail_wrong_colour FailWrongColour fail_dropped",
        "outcome\npass\nfailure: no lift; wrong colour\n0 (wrong colour)\nfailure: dropped",
    ],
)
def test_causes_are_read_wherever_they_are(summary_of, text):
    summary = summary_of(text)
    assert trials_table(summary).rows[0][1].text == "25.0±44.9 (66.7)"
    assert summary.other_causes == {"dropped": 1}


@pytest.mark.parametrize(
    "cause",
    [
        *("not wrong colour", "no wrong color", "not_wrong_colour", "wasn't the wrong colour"),
        *("right colour", "right colour, wrong bowl", "wrong bowl right colour"),
        *("did not grasp the wrong colour", "dropped (not the wrong colour)", "wrong colour: no"),
        *("wrong colour was not the cause", "a slip rather than the wrong colour"),
    ],
)
def test_a_denied_wrong_colour_does_not_count(summary_of, cause):
    summary = summary_of(f'outcome,cause\n0,wrong colour\n0,"{cause}"\n"fail: {cause}",')
    assert (summary.cells[0].wrong_colour.successes, summary.cells[0].wrong_colour.n) == (1, 3)


@pytest.mark.parametrize(
    "cause",
    [
        *("Grasped the wrong-coloured ball", "colour mismatch", "not the right colour"),
        *("no lift, wrong colour", "wrong colour, not lifted", "not a slip but the wrong colour"),
    ],
)
def test_a_denial_of_something_else_leaves_a_wrong_colour(cause):
    assert is_wrong_colour(cause)


@pytest.mark.parametrize(
    ("encoding", "name"), [("gbk", "基线"), ("cp1252", "Zoë"), ("utf-16", "π")]
)
def test_an_encoding_is_named_and_never_guessed(read, encoding, name):
    content = as_csv([["model", "outcome"], [name, "yes"]], encoding=encoding)
    with pytest.raises(InputError, match="`encoding`"):
        read(content)
    assert read(content, encoding=encoding).cells[0].model == name


def test_a_summary_beside_the_trials_is_passed_over_with_a_note(read):
    book = as_xlsx(Totals=[["model", "success"], ["a", 0.5]], Log=[HEADER, *rows()[:5]])
    summary = read(book)
    assert summary.cells[0].success.n == 5
    assert "Only the sheet 'Log' is read, and not 'Totals'" in summary.warnings()[0]
    with pytest.raises(InputError, match=r"no sheet 'Lg'\. Give `sheet` one of .*'Totals', 'Log'"):
        read(book, sheet="Lg")


def test_the_stored_command_repeats_the_options(read, tmp_path):
    sheet = [["net", "aug, kind", "grade"], *(["é", k, g] for k in "xy" for g in ("A", "B+", "C"))]
    columns = {"model": ["net", "aug, kind"], "outcome": "grade"}
    content = as_csv(sheet, encoding="cp1252")
    first = read(content, columns=columns, success=["A", "B+"], encoding="cp1252")
    assert counts(first) == {"é x: Success": "2/3", "é y: Success": "2/3"}
    _, *arguments = shlex.split(RunFolder(tmp_path / "out").manifest.command)
    CliRunner().invoke(app, [*arguments, "--out", str(tmp_path / "b")], catch_exceptions=False)
    assert api.report(tmp_path / "b") == first


def test_a_stored_summary_without_notes_opens(read, tmp_path):
    summary, stored = read(FORMS["clean"]()), tmp_path / "out" / "summary.json"
    fields = json.loads(stored.read_text())
    del fields["notes"]
    stored.write_text(json.dumps(fields))
    assert api.report(tmp_path / "out").cells == summary.cells
