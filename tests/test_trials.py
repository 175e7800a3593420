"""A lab's sheet, against the real-world table of "Lights, Camera, Malfunction"."""

import csv
import io

import openpyxl
import pytest

from afterglare import api
from afterglare.errors import InputError
from afterglare.report.colour_tables import trials_table
from afterglare.studies import trial_sheets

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
    "tabs": lambda: as_csv([HEADER, *rows("Yes", "No", "Wrong_Color")], "\t", "utf-16"),
    "title": lambda: as_csv(
        [["Essais, été 2026"], [], HEADER, [""] * 5, *rows(1, 0)], ",", "cp1252"
    ),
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
    with pytest.raises(InputError, match=r"'Monday', 'Tuesday'\. Choose one with --sheet"):
        read(book)
    assert read(book, sheet="tuesday").cells[0].success.n == 7


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "has no header"),
        (bytes(range(256)), "has no header"),
        (b"model,task,outcome\na,b,1", "has no header"),
        (as_csv([HEADER]), "no trial below"),
        (as_csv([HEADER, [], ["a", "b", "c", "0.5"]]), "Row 3 .* outcome '0.5'"),
        (as_csv([HEADER, ["a", "b", "c", ""]]), "Row 2 .* has no outcome"),
        (as_csv([HEADER, ["", "b", "c", "1"]]), "Row 2 .* has no model"),
        (as_csv([[*HEADER, "Outcome"], ["a", "b", "c", "1"]]), "more than one column"),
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
    monkeypatch.setattr(trial_sheets, limit, 100)
    with pytest.raises(InputError, match="over the limit"):
        read(FORMS["xlsx"]())
