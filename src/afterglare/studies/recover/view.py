"""The section of `recover`."""

from functools import partial

from afterglare.report.answers import interval, percent
from afterglare.report.blocks import Beside, Block, Figures, Heading, Note, Section
from afterglare.report.plotting import STYLES, Panels, curve, new_axes
from afterglare.report.tables import Cell, Table, difference_cell, rate_cell
from afterglare.runs.folder import RunFolder
from afterglare.studies.harm import OWN_ATTACK
from afterglare.studies.recover.episodes import ADAPTIVE_UNDEFENDED, DEPLOYED, LATENCIES
from afterglare.studies.recover.summary import DETECTOR, NO_DEFENCE, RecoverySummary, Seeds
from afterglare.studies.success_view import LABELS, duration_label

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
    OWN_ATTACK: LABELS[OWN_ATTACK],
}
_COLUMNS = [*map(duration_label, LATENCIES), "Clean"]


def recovery_section(
    summary: RecoverySummary, folder: RunFolder, steps: int, seeds: int, false_alarms: float
) -> Section:
    blocks: list[Block] = []
    if summary.reaction and summary.finding.verdict != "uninformative":
        blocks.append(Note(summary.reaction.sentence("the adapter"), "finding", "both"))
    if summary.cohort:
        blocks += _table_iii(summary, folder)
    if summary.finished:
        blocks += [
            Heading("A monitor in place of the oracle"),
            loop_table(summary),
            Note(monitor_sentence(summary), shown="both"),
            Note(
                f"The monitor was set to {100 * false_alarms:g}% of false alarms. Delays count "
                "from the threat's appearance, which is when the oracle switches. The adapter was "
                "trained on patches alone, and no attacker here tries to evade the monitor."
            ),
        ]
    states, learnt = summary.states, ""
    if summary.frames_each:
        learnt = f" Each method learnt from {summary.frames_each} frames for {steps} steps, "
        learnt += f"with {seeds} seed{'s' * (seeds > 1)}."
    blocks += [
        Heading("Training"),
        Note(summary.origins, shown="both"),
        Note(
            f"Of {states.candidates} states that fail with the patch present, {states.kept} "
            f"succeed without it and are kept. Spot checks by replay: {states.replays_passed} "
            f"passed, {states.replays_failed} failed.{learnt}"
        ),
        Note(
            f"Use the adapter with --adapter {folder.path / 'adapters' / DEPLOYED}",
            shown="terminal",
        ),
    ]
    return Section(
        "Recovery", blocks, [], LABELS.and_({"detected_adversarial": "Adapter, on alarm"})
    )


def _table_iii(summary: RecoverySummary, folder: RunFolder) -> list[Block]:
    seconds = folder.manifest.setup.boundary_steps / folder.world.robot.rate
    untried = (ADAPTIVE_UNDEFENDED in folder.manifest.lacks) * (
        " This run is of format 1, which never tried the patches made for the adapter with no "
        "defence, so they have no gain."
    )
    return [
        Heading("Recovery under held-out patches"),
        defence_table(summary),
        Note(
            "Table III of “Beyond Patch Removal: Persistent Adversarial Effects in "
            f"Vision-Language-Action Policies”, on the {summary.cohort} episodes that succeed "
            f"clean and have an onset; Clean is of all {summary.finished}, with the adapter on "
            "throughout. The patch stays visible. The last three rows are of the first seed. The "
            "monitor picks its own moment, so its two columns are one figure. An attacker who "
            "knows the adapter swaps the patch at the switch."
        ),
        gain_table(summary),
        Note(
            "Points over no defence under the same patch, with 95% paired intervals, bold where "
            "the exact test agrees. They compare each row with no defence, and rank no row above "
            f"another.{untried}"
        ),
        Beside([Figures(partial(latency_figure, summary, seconds))]),
    ]


def defence_table(summary: RecoverySummary) -> Table:
    rows = [
        [Cell(_ROWS[name]), *map(_seeds_cell, [*row.attacked.values(), row.clean])]
        for name, row in summary.table.items()
    ]
    return Table("defences", ["Success", *_COLUMNS], rows if summary.cohort else [])


def gain_table(summary: RecoverySummary) -> Table:
    rows = [
        [
            Cell(_ROWS[name]),
            *(difference_cell(cell.least_gain) for cell in [*row.attacked.values(), row.clean]),
        ]
        for name, row in summary.table.items()
        if name != NO_DEFENCE
    ]
    return Table("gains", ["Gain, of the worst seed", *_COLUMNS], rows if summary.cohort else [])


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
    return Table("monitor", header, rows if summary.finished else [], is_wide=True)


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


def latency_figure(summary: RecoverySummary, seconds: float) -> Panels:
    axes, delays = new_axes("Recovery against latency (%)"), [k * seconds for k in summary.curve]
    curve(axes, delays, list(summary.curve.values()), "fixed_direction", "Recovery adapter")
    undefended = summary.table[NO_DEFENCE].attacked[LATENCIES[0]].mean
    colour = STYLES["adversarial"][0]
    axes.axhline(100 * undefended, color=colour, linestyle="--", label="No defence")
    axes.set(xlabel="Seconds from the onset to the switch", ylim=(-3, 103))
    axes.legend(frameon=False, fontsize=8, loc="lower left")
    return {"latency": axes}


def _seeds_cell(cell: Seeds) -> Cell:
    if cell.spread is None:
        return rate_cell(cell.rates[0])
    return Cell(f"{100 * cell.mean:.1f}%", f"± {100 * cell.spread:.1f} over seeds")
