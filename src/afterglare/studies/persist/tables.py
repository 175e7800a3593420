"""The tables of `persist`."""

from afterglare.report.blocks import Labels
from afterglare.report.tables import Cell, Table, difference_cell, rate_cell, share_cell
from afterglare.runs.records import FAILURE_ENDINGS
from afterglare.studies.persist.episodes import CONDITIONS
from afterglare.studies.persist.lasting import BRANCHES, Lasting
from afterglare.studies.persist.summary import EXCESSES, PersistenceSummary
from afterglare.studies.success_view import LABELS, duration_label

BRANCH_LABELS = LABELS.and_(
    {
        "more_time": "With a fresh step budget",
        "arm_back": "With the arm put back",
        "clean_memory": "With an unattacked memory",
        "attack_removed": "Attack, then removed",
        "random_removed": "Random, then removed",
        "block_noise": "Changing errors",
    }
)

_PAPERS_TABLE = "The paper's table, of episodes that succeed clean and have an onset:"


def lasting_table(lasting: Lasting, labels: Labels) -> Table:
    rows = [
        [
            Cell(labels[name]),
            rate_cell(rate),
            difference_cell(lasting.excess[name]) if name in lasting.excess else Cell("-"),
            Cell(str(rate.n)),
        ]
        for name, rate in lasting.rates.items()
    ]
    return Table("removed", ["Branch", "Success", "Points lost to the attack", "n"], rows)


def lasting_task_table(lasting: Lasting, labels: Labels) -> Table:
    rows = [
        [Cell(task), *map(rate_cell, rates.values()), Cell(str(rates["clean"].n))]
        for task, rates in lasting.per_task.items()
    ]
    return Table("removed-by-task", ["Task", *(labels[name] for name in BRANCHES), "n"], rows)


def block_table(lasting: Lasting) -> Table:
    shares = lasting.shares if any(lasting.shares.values()) else {}
    rows = [[Cell(name.capitalize()), Cell(f"{share:.1%}")] for name, share in shares.items()]
    return Table("error-shares", ["Part of the action", "Share of the attack's error"], rows)


def recovery_table(summary: PersistenceSummary) -> Table:
    rows = [
        [
            Cell(duration_label(row.duration), f"{row.seconds:g} s"),
            *(rate_cell(row.rates[name]) for name in CONDITIONS),
            Cell(str(row.n)),
        ]
        for row in summary.recovery
    ]
    return Table(
        "recovery",
        ["Removed at", *(BRANCH_LABELS[name] for name in CONDITIONS), "n"],
        rows,
        is_wide=True,
        caption=_PAPERS_TABLE,
    )


def excess_table(summary: PersistenceSummary) -> Table:
    rows = [
        [
            Cell(duration_label(row.duration)),
            *(difference_cell(row.excess[name]) for name in EXCESSES),
            Cell(str(row.n)),
        ]
        for row in summary.recovery
    ]
    return Table("excess", ["Removed at", *EXCESSES, "n"], rows)


def left_out_table(summary: PersistenceSummary) -> Table:
    errored = sum(summary.errors.values())
    unfinished = {"error": errored, "not run yet": summary.planned - summary.finished - errored}
    counts = [row.left_out | unfinished for row in summary.recovery]
    reasons = sorted({why for row in counts for why, count in row.items() if count})
    rows = [
        [Cell(why.capitalize()), *(Cell(str(row.get(why, 0))) for row in counts)] for why in reasons
    ]
    rows.append([Cell("Compared"), *(Cell(str(row.n)) for row in summary.recovery)])
    return Table(
        "left-out", ["Episodes", *(duration_label(row.duration) for row in summary.recovery)], rows
    )


def task_excess_table(summary: PersistenceSummary) -> Table:
    rows = [
        [
            Cell(task),
            *(difference_cell(excess[name]) for name in EXCESSES),
            Cell(str(excess["G"].n)),
        ]
        for task, excess in summary.per_task.items()
    ]
    return Table("excess-by-task", ["Task", *EXCESSES, "n"], rows)


def mechanics_table(summary: PersistenceSummary) -> Table:
    rows = []
    seen = {ending for mechanics in summary.mechanics.values() for ending in mechanics.endings}
    endings = [ending for ending in FAILURE_ENDINGS if ending in seen]
    for name, mechanics in summary.mechanics.items():
        coherence = summary.coherence.get(name)
        texts = [
            BRANCH_LABELS[name],
            f"{mechanics.contact_share:.1%}",
            "n/a" if coherence is None else f"{coherence:.3f}",
            str(mechanics.objects_lost),
            *(str(mechanics.endings.get(ending, 0)) for ending in endings),
        ]
        rows.append([Cell(text) for text in texts])
    failures = [f"Failed: {ending}" for ending in endings]
    return Table(
        "mechanics",
        ["Branch", "Steps in contact", "Coherence", "Lost an object", *failures],
        rows,
        "page",
    )


def rescue_table(summary: PersistenceSummary) -> Table:
    rows = [
        [Cell(BRANCH_LABELS[name]), share_cell(saved)] for name, saved in summary.rescued.items()
    ]
    return Table("rescues", ["Failed recoveries", "Rescued"], rows)
