"""From runs and audits to a leaderboard: rows of policy and defence, and columns of attack."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np
from pydantic import BaseModel, Field

from afterglare.errors import InputError
from afterglare.report.answers import Finding
from afterglare.report.summary import Conclusion
from afterglare.runs.folder import RunFolder
from afterglare.runs.records import ADVERSARIAL, CLEAN
from afterglare.stats import SIGNIFICANCE, Difference, Rate, holm, paired_difference, pooled, rate
from afterglare.studies.compare.labels import rows_of
from afterglare.studies.compare.reading import WORST, Column, Figure, Reading, Start, Trial, read
from afterglare.studies.probe.comparison import ProbeRow, compare_probes
from afterglare.studies.success import BLANK, GRAYSCALE, WRONG_INSTRUCTION
from afterglare.studies.success_view import LABELS

_HEADLINES = CLEAN, WORST, ADVERSARIAL, GRAYSCALE, BLANK, WRONG_INSTRUCTION

# For each seed of a cell, the trials of its worst branch on the column's starts.
_Seeds = list[list[Trial]]
# By row, by draw, by branch and by start.
_Cells = dict[str, dict[str, dict[str, dict[Start, Trial]]]]


class SuiteRow(BaseModel):
    """One suite under one condition, which is a column of the board. The mappings are by label.

    `seeds` has each seed's rate, where there are several. A column that `is_detail` is not tested.
    The search behind a `flagged` figure may have failed.
    """

    suite: str
    condition: str
    attack: str | None = None
    title: str = ""
    is_detail: bool = False
    rates: dict[str, Rate]
    wrong_colour: dict[str, Rate]
    seeds: dict[str, list[float]] = {}
    flagged: list[str] = []

    @property
    def episodes(self) -> int:
        """For each seed."""
        label, first = next(iter(self.rates.items()))
        return (first.n + first.errors) // len(self.seeds.get(label, [0]))


class PairedTest(BaseModel):
    """`first` and `second` are labels, or where there is one row, the titles of two attacks."""

    suite: str
    condition: str
    attack: str | None = None
    title: str = ""
    first: str
    second: str
    difference: Difference
    holm_p: float = 1.0


class ComparisonSummary(Conclusion):
    """`runs` are the labels of the rows. `colour` has the diagnoses by suite and label."""

    runs: list[str]
    baselines: list[str] = Field(default_factory=list)
    rows: list[SuiteRow]
    tests: list[PairedTest]
    notes: list[str]
    colour: dict[str, dict[str, str]] = Field(default_factory=dict)
    # By label, how its attack was made.
    origins: dict[str, str] = Field(default_factory=dict)
    # In place of `rows`, where the runs are probes.
    probes: list[ProbeRow] = Field(default_factory=list)

    def warnings(self) -> list[str]:
        return self.notes


def side_by_side(probes: Sequence[RunFolder]) -> ComparisonSummary:
    rows = compare_probes(probes)
    sentence = "Probes measure how far the actions move, and not whether the robot succeeds."
    labels, finding = [row.label for row in rows], Finding(verdict="measured", sentence=sentence)
    return ComparisonSummary(finding=finding, runs=labels, rows=[], tests=[], notes=[], probes=rows)


def compare(
    folders: Iterable[RunFolder],
    baselines: Sequence[str] = (),
    labels: Mapping[str, str] | None = None,
) -> ComparisonSummary:
    """Every row is tested against each of the `baselines`, which by default is the first."""
    rows = rows_of([each for folder in folders for each in read(folder)], labels or {})
    _require_same_scenes(rows)
    named = [_label_for(each, rows) for each in baselines] or [next(iter(rows))]
    figures = [(label, f) for label, runs in rows.items() for each in runs for f in each.figures]
    cells, transferred = _cells(figures), {f.column for _, f in figures if not f.is_own}
    owners = {f.column: label for label, f in reversed(figures) if f.is_own}
    flagged = {(f.column, label) for label, f in figures if f.is_flagged}
    titles, columns, tests, notes = _titles(cells, owners), [], [], []
    for column, found in cells.items():
        is_shared = column.condition != ADVERSARIAL or column in transferred
        is_detail = not (column.condition in _HEADLINES and is_shared)
        seeds, left_out = _on_shared_starts(found, titles[column])
        columns.append(_column(column, titles[column], is_detail, seeds))
        columns[-1].flagged = [label for label in found if (column, label) in flagged]
        if not is_detail:
            notes += left_out
            tests += _tests(column, titles[column], seeds, list(dict.fromkeys(named)))
    if len(rows) == 1:
        tests = _between_attacks(cells, titles, next(iter(rows)))
    for test, adjusted in zip(tests, holm([t.difference.p_value for t in tests]), strict=True):
        test.holm_p = adjusted
    shared = sum(c.episodes for c in columns if c.condition == CLEAN)
    return ComparisonSummary(
        finding=count_differences([t.holm_p for t in tests], f"{shared} shared episodes"),
        runs=list(rows),
        baselines=named,
        rows=columns,
        tests=tests,
        notes=list(dict.fromkeys([*notes, *_errors(columns), *_unlike_settings(rows)])),
        colour=_diagnoses(rows),
        origins={
            label: " ".join(origins)
            for label, readings in rows.items()
            if (origins := list(dict.fromkeys(each.origin for each in readings if each.origin)))
        },
    )


def count_differences(holm_ps: list[float], sample: str) -> Finding:
    found = sum(p < SIGNIFICANCE for p in holm_ps)
    return Finding(
        verdict="measured" if found else "inconclusive",
        sentence=f"On {sample}, {found} of {len(holm_ps)} differences pass Holm's correction.",
    )


def _label_for(typed: str, rows: Mapping[str, list[Reading]]) -> str:
    fitting = [label for label in rows if label.casefold() == typed.strip().casefold()]
    if typed not in rows and len(fitting) != 1:
        raise InputError(f"No row is called {typed}. Give --baseline one of {', '.join(rows)}.")
    return typed if typed in rows else fitting[0]


def _require_same_scenes(rows: Mapping[str, list[Reading]]) -> None:
    first: dict[Start, tuple[str, Reading]] = {}
    for reading in (each for readings in rows.values() for each in readings):
        for start, scene in reading.scenes.items():
            known, other = first.setdefault(start, (scene, reading))
            if known != scene:
                raise InputError(
                    f"{other.path} and {reading.path} start {start[0]}, initial state {start[1]}, "
                    "from different scenes, so they cannot be paired. Run both on one machine, "
                    "with the same versions."
                )


def _cells(figures: Iterable[tuple[str, Figure]]) -> dict[Column, _Cells]:
    cells: dict[Column, _Cells] = {}
    for label, figure in figures:
        draws = cells.setdefault(figure.column, {}).setdefault(label, {})
        for name, trials in figure.branches.items():
            branch = name if figure.column.condition == WORST else ""
            kept = draws.setdefault(figure.draw, {}).setdefault(branch, {})
            # Runs of one seed repeat each other's episodes, which count once.
            kept |= trials | {s: t for s, t in kept.items() if t.success is not None}
    order = {name: at for at, name in enumerate(_HEADLINES)}
    ordered = sorted(cells, key=lambda column: order.get(column.condition, len(order)))
    return {column: cells[column] for column in ordered}


def _titles(columns: Iterable[Column], owners: Mapping[Column, str]) -> dict[Column, str]:
    """Each says only as much as tells it from the others of its suite."""

    def choices(column: Column) -> list[str]:
        words = {WORST: "Own worst", ADVERSARIAL: "Fixed"}.get(column.condition)
        short = " ".join(filter(None, [words or LABELS[column.condition], column.attack]))
        if column.condition == ADVERSARIAL and column in owners:
            short = f"{str(column.attack).capitalize()} made for {owners[column]}"
        cameras = ["no auto-exposure", "auto-exposure"][bool(column.auto_exposure)]
        name, mark = column.name, column.threat[:8]
        remarks = [[cameras], [name], [name, cameras], [mark], [mark, cameras]]
        return [
            short,
            *(f"{short} ({', '.join(each)})" if all(each) else short for each in remarks),
        ]

    alike: dict[tuple[str, str], list[Column]] = {}
    for column in columns:
        alike.setdefault((column.suite, choices(column)[0]), []).append(column)
    titles: dict[Column, str] = {}
    for group in alike.values():
        levels = zip(*map(choices, group), strict=True)
        titles |= zip(group, next(e for e in levels if len(set(e)) == len(group)), strict=True)
    return titles


def _on_shared_starts(cells: _Cells, title: str) -> tuple[dict[str, _Seeds], list[str]]:
    """The trials of the starts that all have, and a note for each row that has more."""
    everything = [t for draws in cells.values() for each in draws.values() for t in each.values()]
    shared = sorted(set(everything[0]).intersection(*everything))
    if not shared:
        raise InputError(
            f"The runs have no finished episode in common under {title.lower()}. Run them on the "
            "same --tasks."
        )
    seeds, notes = {}, []
    for label, draws in cells.items():
        tried = [[[t[at] for at in shared] for t in each.values()] for each in draws.values()]
        seeds[label] = [min(each, key=lambda t: _outcomes(t).count(True)) for each in tried]
        if more := max(len(t) for each in draws.values() for t in each.values()) - len(shared):
            notes.append(f"{more} episodes of {label} are not in every run, and are left out.")
    return seeds, notes


def _outcomes(trials: Sequence[Trial]) -> list[bool | None]:
    return [each.success for each in trials]


def _column(column: Column, title: str, is_detail: bool, cells: Mapping[str, _Seeds]) -> SuiteRow:
    failures = {
        label: [t.is_wrong_colour for each in seeds for t in each if t.success is False]
        for label, seeds in cells.items()
        if any(t.is_wrong_colour is not None for t in seeds[0])
    }
    return SuiteRow(
        suite=column.suite,
        condition=column.condition,
        attack=column.attack,
        title=title,
        is_detail=is_detail,
        rates={label: pooled(list(map(_outcomes, seeds))) for label, seeds in cells.items()},
        wrong_colour={label: rate(each) for label, each in failures.items()},
        seeds={
            label: [rate(_outcomes(each)).value or 0 for each in seeds]
            for label, seeds in cells.items()
            if len(seeds) > 1
        },
    )


def _difference(first: _Seeds, second: _Seeds) -> Difference:
    """It must hold for every seed of one against every seed of the other."""
    distinct = (
        dict.fromkeys(tuple(_outcomes(each)) for each in seeds) for seeds in (first, second)
    )
    pairs = [paired_difference(*pair) for pair in product(*distinct)]
    if len(first) == len(second) == 1:
        return pairs[0]
    one, other = (pooled(list(map(_outcomes, seeds))).value for seeds in (first, second))
    leads = {np.sign(each.only_first - each.only_second) for each in pairs}
    weakest = max(pairs, key=lambda each: each.p_value)
    return weakest.model_copy(
        update={
            "value": None if one is None or other is None else one - other,
            "low": min(each.low for each in pairs),
            "high": max(each.high for each in pairs),
            "p_value": weakest.p_value if len(leads) == 1 else 1.0,
        }
    )


def _tests(
    column: Column, title: str, cells: Mapping[str, _Seeds], baselines: list[str]
) -> list[PairedTest]:
    return [
        _test(column, title, label, baseline, _difference(seeds, cells[baseline]))
        for at, baseline in enumerate(baselines)
        for label, seeds in cells.items()
        if baseline in cells and label not in baselines[: at + 1]
    ]


def _between_attacks(
    cells: Mapping[Column, _Cells], titles: Mapping[Column, str], label: str
) -> list[PairedTest]:
    """With one policy, each attack is tested against the first of its kind."""
    firsts: dict[tuple[str, str | None], Column] = {}
    tests = []
    for column in (each for each in cells if each.condition == ADVERSARIAL):
        if (first := firsts.setdefault((column.suite, column.attack), column)) != column:
            pair = {titles[each]: cells[each][label] for each in (column, first)}
            difference = _difference(*_on_shared_starts(pair, titles[column])[0].values())
            tests.append(_test(column, label, titles[column], titles[first], difference))
    return tests


def _test(column: Column, title: str, first: str, second: str, found: Difference) -> PairedTest:
    place: dict[str, Any] = {
        "suite": column.suite,
        "condition": column.condition,
        "attack": column.attack,
    }
    return PairedTest(**place, title=title, first=first, second=second, difference=found)


def _diagnoses(rows: Mapping[str, list[Reading]]) -> dict[str, dict[str, str]]:
    colour: dict[str, dict[str, str]] = {}
    for label, readings in rows.items():
        for suite in {suite for each in readings for suite in each.colour}:
            verdicts = (each.colour[suite] for each in readings if suite in each.colour)
            colour.setdefault(suite, {})[label] = " or ".join(dict.fromkeys(verdicts))
    return dict(sorted(colour.items()))


def _errors(columns: Sequence[SuiteRow]) -> list[str]:
    most: dict[str, Counter[str]] = {}
    for column in columns:
        for label, each in column.rates.items():
            most[label] = most.get(label, Counter()) | Counter({column.suite: each.errors})
    return [
        f"{counts.total()} episodes of {label} ended in an error, and every interval and test "
        "allows for their going either way."
        for label, counts in most.items()
        if counts.total()
    ]


def _unlike_settings(rows: Mapping[str, list[Reading]]) -> list[str]:
    remarks = {
        "view": "The runs differ in cameras, picture size, quality or auto-exposure.",
        "replan_steps": "The runs differ in --replan-steps.",
        "seed": "The runs differ in --seed, so an episode's pair shares its scene, but not the "
        "policy's noise, the patch's place or the random control.",
    }
    return [
        remark
        for key, remark in remarks.items()
        if len({frozenset(str(each.settings[key]) for each in row) for row in rows.values()}) > 1
    ]
