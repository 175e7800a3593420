"""Figure 2 of "Beyond Patch Removal"."""

from afterglare.report.plotting import STYLES, Panels, curve, in_points, new_axes
from afterglare.studies.persist.episodes import CONDITIONS
from afterglare.studies.persist.summary import EXCESSES, PersistenceSummary
from afterglare.studies.success_view import LABELS, duration_label

_NUDGE = 0.07


def persistence_figures(summary: PersistenceSummary) -> Panels:
    rows = [row for row in summary.recovery if row.n]
    if not rows:
        return {}
    durations = [row.duration for row in rows]

    recovery = new_axes("Recovery after removal (%)")
    for place, name in enumerate(CONDITIONS):
        shifted = [k + (place - 2) * _NUDGE for k in durations]
        curve(recovery, shifted, [row.rates[name] for row in rows], name, LABELS[name])
    recovery.set_ylim(-3, 103)

    excess = new_axes("Adversarial excess (points)")
    excess.axhline(0, color="black", linewidth=0.6)
    for place, (symbol, name) in enumerate(list(EXCESSES.items())[:3]):
        shifted = [k + (place - 1) * _NUDGE for k in durations]
        label = f"{_typeset(symbol)}: {LABELS[name].lower()}"
        curve(excess, shifted, [row.excess[symbol] for row in rows], name, label)
    for axes in (recovery, excess):
        axes.set_xticks(durations, [duration_label(k) for k in durations])
        axes.set_xlabel("Boundary of removal")
        axes.legend(
            frameon=False, fontsize=8, ncols=2, loc="upper center", bbox_to_anchor=(0.5, -0.2)
        )

    if not summary.tells_tasks_apart:
        return {"recovery": recovery, "excess": excess}
    title = f"{_typeset('E_fix')} at {duration_label(summary.headline.duration)} by task (points)"
    tasks = new_axes(title, height=max(3.6, 0.2 * len(summary.per_task)))
    values, errors = in_points([each["E_fix"] for each in summary.per_task.values()])
    colour = STYLES["fixed_direction"][0]
    tasks.barh(list(summary.per_task), values, xerr=errors, color=colour, ecolor="#999999")
    tasks.axvline(0, color="black", linewidth=0.6)
    tasks.invert_yaxis()
    tasks.tick_params(axis="y", labelsize=8)
    return {"recovery": recovery, "excess": excess, "excess-by-task": tasks}


def _typeset(symbol: str) -> str:
    return rf"$E_\mathrm{{{symbol.removeprefix('E_')}}}$"
