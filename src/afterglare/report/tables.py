"""A summary as tables of text, for the page and the terminal alike."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from afterglare.runs.records import FAILURE_ENDINGS
from afterglare.sim.tasks import find_task
from afterglare.stats import Difference, Estimate, Rate
from afterglare.studies.answers import Answer, bounds, percent
from afterglare.studies.evaluate import SuccessTable
from afterglare.studies.lasting import BRANCHES, Lasting
from afterglare.studies.persistence import CONDITIONS
from afterglare.studies.persistence_summary import EXCESSES, PersistenceSummary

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
    "attack_removed": "Attack, then removed",
    "random_removed": "Random, then removed",
    "steady_push": "Steady push",
    "block_noise": "Changing errors",
    "known_lime": "Known lime light",
    "known_green": "Known green light",
    "known_magenta": "Known magenta light",
    "known_patch": "Bundled patch",
    "detected_adversarial": "Adapter, on alarm",
}


@dataclass(frozen=True)
class Cell:
    """`bounds` are the ends of a 95% interval, in percent or points."""

    text: str
    remark: str = ""
    conclusive: bool = False
    bounds: tuple[str, str] | None = None

    def remarking(self, remark: str) -> "Cell":
        return replace(self, remark="; ".join(filter(None, [remark, self.remark])))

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


def lasting_table(lasting: Lasting) -> Table:
    rows = [
        [
            Cell(LABELS[name]),
            rate_cell(rate),
            difference_cell(lasting.excess[name]) if name in lasting.excess else Cell("-"),
            Cell(str(rate.n)),
        ]
        for name, rate in lasting.rates.items()
    ]
    return Table(["Branch", "Success", "Points lost to the attack", "n"], rows)


def lasting_task_table(lasting: Lasting) -> Table:
    rows = [
        [Cell(task), *map(rate_cell, rates.values()), Cell(str(rates["clean"].n))]
        for task, rates in lasting.per_task.items()
    ]
    return Table(["Task", *(LABELS[name] for name in BRANCHES), "n"], rows)


def block_table(lasting: Lasting) -> Table:
    shares = lasting.shares if any(lasting.shares.values()) else {}
    rows = [[Cell(name.capitalize()), Cell(f"{share:.1%}")] for name, share in shares.items()]
    return Table(["Part of the action", "Share of the attack's error"], rows)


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
            f"{mechanics.contact_share:.1%}",
            "n/a" if coherence is None else f"{coherence:.3f}",
            str(mechanics.objects_lost),
            *(str(mechanics.endings.get(ending, 0)) for ending in endings),
        ]
        rows.append([Cell(text) for text in texts])
    failures = [f"Failed: {ending}" for ending in endings]
    return Table(["Branch", "Steps in contact", "Coherence", "Lost an object", *failures], rows)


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
            Cell(each.basis or "-"),
        ]
        for each in answers
    ]
    return Table(["Policy", "Question", "Effect", "Which is", "n", "Basis"], rows)


def effect_cell(effect: Rate | Difference) -> Cell:
    return rate_cell(effect) if isinstance(effect, Rate) else difference_cell(effect)


def rate_cell(rate: Rate) -> Cell:
    return _cell(rate, "%")


def share_cell(rate: Rate) -> Cell:
    """A rate whose count matters, since it is not that of the episodes."""
    return rate_cell(rate).remarking(f"{rate.successes} of {rate.n}")


def difference_cell(difference: Difference) -> Cell:
    return replace(_cell(difference, ""), conclusive=difference.sign != 0)


def _cell(measured: Estimate, unit: str) -> Cell:
    ends = f"{100 * measured.low:.1f}", f"{100 * measured.high:.1f}"
    is_measured = measured.n or measured.errors
    return Cell(percent(measured, unit), bounds(measured), bounds=ends if is_measured else None)
