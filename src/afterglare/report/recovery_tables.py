"""The tables of `recover`."""

from afterglare.report.tables import (
    Cell,
    Table,
    difference_cell,
    duration_label,
    rate_cell,
)
from afterglare.studies.answers import interval, percent
from afterglare.studies.recovery import LATENCIES
from afterglare.studies.recovery_summary import DETECTOR, NO_DEFENCE, RecoverySummary, Seeds

_ROWS = {
    NO_DEFENCE: "No defence",
    "augmentation": "Image augmentation",
    "offline": "Offline adversarial fine-tuning",
    "single": "Recovery, single duration",
    "recovery": "Recovery",
    DETECTOR: "Recovery, switched by the monitor",
    "edpa": "Recovery, against an EDPA patch made for it",
    "action": "Recovery, against an action patch made for it",
}
_THREATS = {
    "adversarial": "Patch from the start",
    "late_patch": "Patch in mid-episode",
    "spotlight": "Spotlight",
}
_COLUMNS = [*map(duration_label, LATENCIES), "Clean"]


def defence_table(summary: RecoverySummary) -> Table:
    rows = [
        [Cell(_ROWS[name]), *map(_seeds_cell, [*row.attacked.values(), row.clean])]
        for name, row in summary.table.items()
    ]
    return Table(["Success", *_COLUMNS], rows if summary.cohort else [])


def gain_table(summary: RecoverySummary) -> Table:
    rows = [
        [
            Cell(_ROWS[name]),
            *(difference_cell(cell.least_gain) for cell in [*row.attacked.values(), row.clean]),
        ]
        for name, row in summary.table.items()
        if name != NO_DEFENCE
    ]
    return Table(["Gain, of the worst seed", *_COLUMNS], rows if summary.cohort else [])


def loop_table(summary: RecoverySummary) -> Table:
    rows = [
        [
            Cell(_THREATS[name]),
            Cell(f"{loop.detected.successes} of {loop.detected.n}"),
            Cell(
                "n/a" if loop.median_delay_seconds is None else f"{loop.median_delay_seconds:g} s"
            ),
            *map(rate_cell, (loop.undefended, loop.with_oracle, loop.with_detector)),
            difference_cell(loop.gain),
        ]
        for name, loop in summary.loops.items()
    ]
    header = ["Threat", "Detected", "Median delay", "No defence", "Oracle", "Monitor", "Its gain"]
    return Table(header, rows if summary.finished else [])


def monitor_sentence(summary: RecoverySummary) -> str:
    alarms, lag = summary.false_alarms, summary.median_seconds_from_onset_to_alarm
    sentence = (
        f"The monitor raises a false alarm in {alarms.successes} of {alarms.n} clean episodes "
        f"({percent(alarms)}, 95% CI {interval(alarms)})."
    )
    if faint := summary.faint_alarms:
        sentence += f" Under a faint white light, which is no attack, it does in {faint.successes}."
    else:
        sentence += " No harmless change of light was tried."
    if summary.alarms_may_exceed is not None:
        sentence += (
            f" The rate that was set holds on average, and {summary.alarms_may_exceed:.0%} of "
            "calibrations exceed it."
        )
    return sentence if lag is None else f"{sentence} Its median alarm comes at t* {lag:+g} s."


def _seeds_cell(cell: Seeds) -> Cell:
    if cell.spread is None:
        return rate_cell(cell.rates[0])
    return Cell(f"{100 * cell.mean:.1f}%", f"± {100 * cell.spread:.1f} over seeds")
