"""A summary as tables of text, for the page and the terminal alike."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from afterglare.runs.records import FAILURE_ENDINGS
from afterglare.sim.tasks import find_task
from afterglare.stats import Difference, Rate
from afterglare.studies.answers import Answer
from afterglare.studies.evaluate import SuccessTable
from afterglare.studies.persistence import CONDITIONS
from afterglare.studies.persistence_summary import EXCESSES, PersistenceSummary
from afterglare.studies.summary import percent, points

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
    "detected_adversarial": "Adapter, on alarm",
}


@dataclass(frozen=True)
class Cell:
    """`bounds` are the ends of a 95% interval, in percent or points."""

    text: str
    remark: str = ""
    conclusive: bool = False
    bounds: tuple[str, str] | None = None

    @property
    def small_print(self) -> str:
        return "; ".join(filter(None, [" to ".join(self.bounds or ()), self.remark]))


@dataclass(frozen=True)
class Table:
    header: list[str]
    rows: list[list[Cell]]

    def text_columns(self) -> list[bool]:
        """They are set flush left, and figures flush right."""
        return [
            at == 0
            or all(row[at].text[:1].isalpha() and row[at].text != "n/a" for row in self.rows)
            for at in range(len(self.header))
        ]


def duration_label(k: int) -> str:
    return f"t*+{k}" if k else "t*"


def success_table(success: SuccessTable, instructions: bool = True) -> Table:
    suites = success.per_suite if len(success.per_suite) > 1 else {}
    groups = success.per_task | suites | {"All tasks": success.rates}
    said = {task: find_task(task).instruction for task in success.per_task if instructions}
    rows = [
        [
            Cell(name, said.get(name, "")),
            *map(rate_cell, rates.values()),
            Cell(str(rates["clean"].n)),
        ]
        for name, rates in groups.items()
    ]
    return Table(["Task", *(LABELS[name] for name in success.rates), "n"], rows)


def wrong_colour_table(success: SuccessTable) -> Table:
    rows = [
        [Cell(suite), *map(share_cell, shares.values())]
        for suite, shares in success.wrong_colour.items()
    ]
    return Table(["Wrong-colour failures", *(LABELS[name] for name in success.rates)], rows)


def comparison_table(success: SuccessTable, labels: Mapping[str, str] = LABELS) -> Table:
    rows = [
        [
            Cell(f"{labels[row.first]} less {labels[row.second].lower()}"),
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
            Cell(str(row.n)),
        ]
        for row in summary.recovery
    ]
    return Table(["Removed at", *(LABELS[name] for name in CONDITIONS), "n"], rows)


def excess_table(summary: PersistenceSummary) -> Table:
    rows = [
        [
            Cell(duration_label(row.duration)),
            *(difference_cell(row.excess[name]) for name in EXCESSES),
            Cell(str(row.n)),
        ]
        for row in summary.recovery
    ]
    return Table(["Removed at", *EXCESSES, "n"], rows)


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


def answer_table(policy: str, answers: Iterable[Answer]) -> Table:
    rows = [
        [
            Cell(policy),
            Cell(each.question, each.answer),
            effect_cell(each.effect),
            Cell(each.measure),
            Cell(str(each.effect.n)),
        ]
        for each in answers
    ]
    return Table(["Policy", "Question", "Effect", "Which is", "n"], rows)


def effect_cell(effect: Rate | Difference) -> Cell:
    """To be read in a sentence, which says the direction."""
    if isinstance(effect, Rate):
        return rate_cell(effect)
    cell = difference_cell(effect)
    bounds = cell.bounds and (cell.bounds[0].lstrip("+"), cell.bounds[1].lstrip("+"))
    return replace(cell, text=cell.text.lstrip("+"), bounds=bounds)


def rate_cell(rate: Rate) -> Cell:
    bounds = f"{100 * rate.low:.1f}", f"{100 * rate.high:.1f}"
    return Cell(percent(rate), bounds=bounds if rate.n else None)


def share_cell(rate: Rate) -> Cell:
    """A rate whose count matters, since it is not that of the episodes."""
    return replace(rate_cell(rate), remark=f"{rate.successes} of {rate.n}")


def difference_cell(difference: Difference) -> Cell:
    bounds = f"{100 * difference.low:+.1f}", f"{100 * difference.high:+.1f}"
    return Cell(points(difference), "", difference.sign != 0, bounds if difference.n else None)
