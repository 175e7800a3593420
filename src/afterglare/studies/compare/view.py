"""The section of `compare` and `ablate`."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from afterglare.report.blocks import Beside, Block, Figures, Heading, Note, Section
from afterglare.report.plotting import OTHER_STYLE, STYLES, Panels, in_points, new_axes
from afterglare.report.tables import Cell, Table, difference_cell, rate_cell
from afterglare.stats import SIGNIFICANCE
from afterglare.studies.compare.summary import ComparisonSummary, PairedTest, SuiteRow
from afterglare.studies.success_view import LABELS

_MOST_COLUMNS = 12
_MOST_PANELS = 12
_RATES = (
    "Success with its 95% Wilson interval and, where there is a wrong colour to grasp, how many of "
    "the failures did. An own worst attack is the worst of all that a row met, where the attack "
    "was made for that row. Any other attack is the same for every row. Attacks that were allowed "
    "different means have different columns. Several seeds are pooled, and the interval still "
    "counts each initial state once. A flagged figure may be too high, as its search raised a flag."
)
_TESTS = (
    "Paired by task and initial state. A difference is bold where McNemar's exact test holds after "
    "Holm's correction for the whole table, for every seed. The 95% intervals are not corrected."
)


def comparison_section(title: str, summary: ComparisonSummary) -> Section:
    main = [each for each in summary.rows if not each.is_detail]
    suites = list(dict.fromkeys(each.suite for each in main))
    blocks: list[Block] = []
    for suite in suites:
        name = f"success-{suite}" if len(suites) > 1 else "success"
        columns = [each for each in main if each.suite == suite]
        board = _board(name, summary, columns)
        blocks += [Heading(board.caption), board]
    blocks += [Note(_RATES), Beside([Figures(partial(_figure, main))])]
    blocks += [
        Note(f"{label}: {origin}", shown="both") for label, origin in summary.origins.items()
    ]
    if summary.tests:
        blocks += [Heading("Paired differences"), _holm_table(summary), Note(_TESTS)]
    details = [
        [Cell(label), Cell(each.suite), Cell(_title(each)), _cell(each, label)]
        for each in summary.rows
        for label in each.rates
        if each.is_detail
    ]
    if details:
        header = ["Policy", "Suite", "Condition", "Success"]
        blocks += [
            Heading("Controls and other conditions"),
            Table("details", header, details, "page"),
        ]
    return Section(title, blocks)


def _board(name: str, summary: ComparisonSummary, columns: Sequence[SuiteRow]) -> Table:
    """With many attacks and few policies, it is turned on its side."""
    labels = [label for label in summary.runs if any(label in each.rates for each in columns)]
    header = ["Policy", *map(_title, columns)]
    rows = [
        [
            Cell(label, "baseline" * (label in summary.baselines and len(labels) > 1)),
            *(_cell(each, label) for each in columns),
        ]
        for label in labels
    ]
    if colour := summary.colour.get(columns[0].suite):
        header.append("Colour")
        rows = [[*row, Cell(colour.get(row[0].text, "-"))] for row in rows]
    if len(columns) > max(_MOST_COLUMNS, len(labels)):
        rows = [[Cell(title), *(row[at] for row in rows)] for at, title in enumerate(header) if at]
        header = ["Condition", *labels]
    sizes = sorted({each.episodes for each in columns})
    counted = " to ".join(map(str, dict.fromkeys((sizes[0], sizes[-1]))))
    caption = f"Success on {columns[0].suite}, in {counted} episodes for each seed"
    return Table(name, header, rows, caption=caption)


def _cell(column: SuiteRow, label: str) -> Cell:
    if label not in column.rates:
        return Cell("-")
    wrong, seeds = column.wrong_colour.get(label), column.seeds.get(label)
    remarks = [
        seeds and f"{len(seeds)} seeds, {100 * min(seeds):.0f} to {100 * max(seeds):.0f}",
        wrong and wrong.n and f"wrong colour {wrong.successes} of {wrong.n}",
        label in column.flagged and "flagged",
    ]
    return rate_cell(column.rates[label]).remarking("; ".join(map(str, filter(None, remarks))))


def _holm_table(summary: ComparisonSummary) -> Table:
    rows = [
        [
            Cell(test.suite),
            Cell(_title(test)),
            Cell(f"{test.first} less {test.second}"),
            replace(difference_cell(test.difference), conclusive=test.holm_p < SIGNIFICANCE),
            Cell(f"{test.difference.p_value:.2g}"),
            Cell(f"{test.holm_p:.2g}"),
        ]
        for test in summary.tests
    ]
    return Table("differences", ["Suite", "Condition", "Runs", "Points", "Exact p", "Holm p"], rows)


def _title(row: SuiteRow | PairedTest) -> str:
    return row.title or " ".join(filter(None, [LABELS[row.condition], row.attack]))


def _figure(columns: Sequence[SuiteRow]) -> Panels:
    """A panel for each column, with a tick for each seed."""
    panels: Panels = {}
    for column in [each for each in columns if len(each.rates) > 1][:_MOST_PANELS]:
        title = f"{_title(column)}\n{column.suite}, success (%)".replace("$", r"\$")
        axes, places = new_axes(title, 1.1 + 0.22 * len(column.rates)), range(len(column.rates))
        values, errors = in_points(list(column.rates.values()))
        colour = STYLES.get(column.condition, OTHER_STYLE)[0]
        axes.barh(places, values, 0.6, xerr=errors, color=colour, alpha=0.75, capsize=2)
        for place, label in enumerate(column.rates):
            seeds = [100 * each for each in column.seeds.get(label, [])]
            axes.plot(seeds, [place] * len(seeds), "k|", ms=8)
        axes.set_yticks(places, list(column.rates), fontsize=8, parse_math=False)
        axes.set(xlim=(0, 102), ylim=(len(places) - 0.5, -0.5))
        panels[f"board-{len(panels) + 1}"] = axes
    return panels
