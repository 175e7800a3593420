"""A summary as tables of text, for the page and the terminal alike."""

from dataclasses import dataclass

from afterglare.runs.records import FAILURE_ENDINGS
from afterglare.stats import Difference, Rate
from afterglare.studies.evaluate import SuccessTable
from afterglare.studies.persistence import CONDITIONS
from afterglare.studies.persistence_summary import EXCESSES, PersistenceSummary
from afterglare.studies.summary import percent, points, points_interval, rate_interval

LABELS = {
    "adversarial": "Adversarial",
    "fixed_direction": "Fixed direction",
    "deviation_matched": "Deviation matched",
    "random": "Random patch",
    "clean": "Clean",
    "blank_cameras": "Blank cameras",
    "wrong_instruction": "Wrong instruction",
}


@dataclass(frozen=True)
class Cell:
    text: str
    interval: str = ""
    conclusive: bool = False


@dataclass(frozen=True)
class Table:
    header: list[str]
    rows: list[list[Cell]]


def duration_label(k: int) -> str:
    return f"t*+{k}" if k else "t*"


def success_table(success: SuccessTable) -> Table:
    groups = success.per_task | {"All tasks": success.rates}
    rows = [
        [Cell(name), *map(_rate, rates.values()), Cell(str(rates["clean"].n))]
        for name, rates in groups.items()
    ]
    return Table(["Task", *(LABELS[name] for name in success.rates), "n"], rows)


def comparison_table(success: SuccessTable) -> Table:
    rows = [
        [
            Cell(f"{LABELS[row.first]} less {LABELS[row.second].lower()}"),
            _difference(row.difference),
            Cell(f"{row.difference.only_first} / {row.difference.only_second}"),
            Cell(f"{row.difference.p_value:.2g}"),
        ]
        for row in success.comparisons
    ]
    return Table(["Paired difference", "Points", "Only first / second succeeds", "Exact p"], rows)


def recovery_table(summary: PersistenceSummary) -> Table:
    rows = [
        [
            Cell(duration_label(row.duration), f"{row.seconds:g} s"),
            *(_rate(row.rates[name]) for name in CONDITIONS),
            *(_difference(row.excess[name]) for name in EXCESSES),
            Cell(str(row.n)),
        ]
        for row in summary.recovery
    ]
    return Table(["Removed at", *(LABELS[name] for name in CONDITIONS), *EXCESSES, "n"], rows)


def left_out_table(summary: PersistenceSummary) -> Table:
    errored = sum(summary.errors.values())
    unfinished = {"error": errored, "not run yet": summary.planned - summary.finished - errored}
    counts = [row.left_out | unfinished for row in summary.recovery]
    reasons = sorted({why for row in counts for why, count in row.items() if count})
    rows = [
        [Cell(why.capitalize()), *(Cell(str(row.get(why, 0))) for row in counts)] for why in reasons
    ]
    rows.append([Cell("Compared"), *(Cell(str(row.n)) for row in summary.recovery)])
    return Table(["Episodes", *(duration_label(row.duration) for row in summary.recovery)], rows)


def task_excess_table(summary: PersistenceSummary) -> Table:
    rows = [
        [Cell(task), *(_difference(excess[name]) for name in EXCESSES), Cell(str(excess["G"].n))]
        for task, excess in summary.per_task.items()
    ]
    return Table(["Task", *EXCESSES, "n"], rows)


def mechanics_table(summary: PersistenceSummary) -> Table:
    rows = []
    for name, mechanics in summary.mechanics.items():
        coherence = summary.coherence.get(name)
        texts = [
            LABELS[name],
            f"{mechanics.mean_contact_steps:.1f}",
            "n/a" if coherence is None else f"{coherence:.3f}",
            str(mechanics.objects_lost),
            *(str(mechanics.endings.get(ending, 0)) for ending in FAILURE_ENDINGS),
        ]
        rows.append([Cell(text) for text in texts])
    failures = [f"Failed: {ending}" for ending in FAILURE_ENDINGS]
    return Table(["Branch", "Contact steps", "Coherence", "Lost an object", *failures], rows)


def _rate(rate: Rate) -> Cell:
    return Cell(percent(rate), rate_interval(rate) if rate.n else "")


def _difference(difference: Difference) -> Cell:
    interval = points_interval(difference) if difference.n else ""
    return Cell(points(difference), interval, conclusive=difference.sign != 0)
