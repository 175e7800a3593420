"""Each format of a table, read back by a parser of that format."""

import csv
import html
import io
import re
import shutil
import string
import subprocess

import pandas
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from afterglare.report.table_formats import as_csv, as_latex, as_markdown
from afterglare.report.tables import Cell, Table, difference_cell, rate_cell
from afterglare.stats import paired_difference, rate

TEXTS = st.text(string.punctuation + "ab1 \n\t\r", min_size=1).filter(str.strip)


def holding(text):
    return Table("name", ["Name", text], [[Cell(text, text), Cell("x")], [Cell(text), Cell("y")]])


def test_a_csv_holds_plain_numbers_and_their_intervals():
    measured = rate([True] * 3 + [False] * 5)
    change = paired_difference([False] * 8, [True] * 8)
    rows = [
        [Cell("a"), rate_cell(measured), difference_cell(change)],
        [Cell("b"), rate_cell(rate([])), Cell("-")],
    ]
    frame = pandas.read_csv(
        io.BytesIO(as_csv(Table("name", ["Task", "Clean", "G"], rows)).encode())
    )
    assert list(frame) == ["Task", "Clean (%)", "Clean low", "Clean high", "G", "G low", "G high"]
    shares = [3 / 8, measured.low, measured.high, -1, change.low, change.high]
    assert frame.iloc[0, 1:].tolist() == pytest.approx([100 * each for each in shares], abs=0.05)
    assert frame.iloc[1, 1:].isna().all()


@given(TEXTS)
@example("=cmd()")
@example("\t@SUM(1)")
@example("-1+cmd()")
def test_no_csv_cell_is_a_formula(text):
    rows = list(csv.reader(io.StringIO(as_csv(holding(text)))))
    assert [len(row) for row in rows] == [3] * 3
    assert rows[0][2].removeprefix("'") == " ".join(text.split()).removeprefix("'")
    for cell in (cell for row in rows for cell in row):
        assert not cell.lstrip().startswith(("=", "+", "@", "-")) or float(cell) <= 0


@given(TEXTS)
@example("<script>|_&%*a*[b](c)&amp;\\")
def test_markdown_renders_the_very_text(text):
    page = MarkdownIt().enable("table").render(as_markdown(holding(text)))
    cells = [html.unescape(cell) for cell in re.findall(r"<t[hd] [^>]*>([^<]*)</t[hd]>", page)]
    plain = " ".join(text.split())
    assert cells == ["Name", plain, f"{plain} ({plain})", "x", plain, "y"]


@given(TEXTS)
@example(r"\input{/etc/passwd}^^5c_&%")
def test_latex_has_no_command_or_special_from_the_text(text):
    row = as_latex(holding(text)).splitlines()[-3].removesuffix(r" & y \\")
    row = re.sub(r"^\\parbox\[t]\{[\d.]+em}\{\\raggedright\\strut (.*)\\strut}$", r"\1", row)
    harmless = (
        r"\\[#$%&_{}]|\\text(backslash|asciitilde|asciicircum|less|greater|bar)\{\}|\{[\[*]\}"
    )
    assert not set(re.sub(harmless, "", row)) & set("\\#$%&_{}~^[*")


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="there is no pdflatex on the PATH")
def test_latex_compiles(tmp_path):
    table = as_latex(holding(f"[{string.punctuation} ± °"))
    start = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
    (tmp_path / "paper.tex").write_text(f"{start}\n{table}\\end{{document}}")
    ran = subprocess.run(["pdflatex", "-halt-on-error", "paper"], cwd=tmp_path, capture_output=True)
    assert ran.returncode == 0, ran.stdout
