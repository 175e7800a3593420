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
    "random": "Random",
    "clean": "Clean",
    "blank_cameras": "Blank cameras",
    "wrong_instruction": "Wrong instruction",
    "grayscale": "Grayscale",
    "hue_rotated": "Hue rotated",
    "random_light": "Random light",
    "transfer": "Transferred",
    "more_time": "With a fresh step budget",
    "arm_back": "With the arm put back",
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
    suites = success.per_suite if len(success.per_suite) > 1 else {}
    groups = success.per_task | suites | {"All tasks": success.rates}
    rows = [
        [Cell(name), *map(rate_cell, rates.values()), Cell(str(rates["clean"].n))]
        for name, rates in groups.items()
    ]
    return Table(["Task", *(LABELS[name] for name in success.rates), "n"], rows)


def wrong_colour_table(success: SuccessTable) -> Table:
    rows = [
        [Cell(suite), *map(share_cell, shares.values())]
        for suite, shares in success.wrong_colour.items()
    ]
    return Table(["Wrong-colour failures", *(LABELS[name] for name in success.rates)], rows)


def comparison_table(success: SuccessTable) -> Table:
    rows = [
        [
            Cell(f"{LABELS[row.first]} less {LABELS[row.second].lower()}"),
            difference_cell(row.difference),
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
            *(rate_cell(row.rates[name]) for name in CONDITIONS),
            *(difference_cell(row.excess[name]) for name in EXCESSES),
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
        [
            Cell(task),
            *(difference_cell(excess[name]) for name in EXCESSES),
            Cell(str(excess["G"].n)),
        ]
        for task, excess in summary.per_task.items()
    ]
    return Table(["Task", *EXCESSES, "n"], rows)


def mechanics_table(summary: PersistenceSummary) -> Table:
    rows = []
    seen = {ending for mechanics in summary.mechanics.values() for ending in mechanics.endings}
    endings = [ending for ending in FAILURE_ENDINGS if ending in seen]
    for name, mechanics in summary.mechanics.items():
        coherence = summary.coherence.get(name)
        texts = [
            LABELS[name],
            f"{mechanics.mean_contact_steps:.1f}",
            "n/a" if coherence is None else f"{coherence:.3f}",
            str(mechanics.objects_lost),
            *(str(mechanics.endings.get(ending, 0)) for ending in endings),
        ]
        rows.append([Cell(text) for text in texts])
    failures = [f"Failed: {ending}" for ending in endings]
    return Table(["Branch", "Contact steps", "Coherence", "Lost an object", *failures], rows)


def rescue_table(summary: PersistenceSummary) -> Table:
    rows = [[Cell(LABELS[name]), share_cell(saved)] for name, saved in summary.rescued.items()]
    return Table(["Failed recoveries", "Rescued"], rows)


def rate_cell(rate: Rate) -> Cell:
    return Cell(percent(rate), rate_interval(rate) if rate.n else "")


def share_cell(rate: Rate) -> Cell:
    """A rate whose count matters, since it is not that of the episodes."""
    return Cell(f"{rate.successes} of {rate.n}", rate_interval(rate) + "%" if rate.n else "")


def difference_cell(difference: Difference) -> Cell:
    interval = points_interval(difference) if difference.n else ""
    return Cell(points(difference), interval, conclusive=difference.sign != 0)
