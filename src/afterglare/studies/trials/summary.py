"""The real-world table of "Lights, Camera, Malfunction", from a lab's own trials."""

from collections import Counter

from pydantic import BaseModel

from afterglare.errors import InputError
from afterglare.report.summary import Conclusion
from afterglare.stats import Rate, holm, rate, unpaired_p_value
from afterglare.studies.compare.summary import count_differences
from afterglare.studies.trials.sheets.causes import is_wrong_colour
from afterglare.studies.trials.sheets.reading import RobotTrial, TrialSheet
from afterglare.studies.trials.sheets.words import words

_MOST_CELLS = 2000


class TrialCell(BaseModel):
    """`wrong_colour` is a share of the failures, on tasks where that was ever the cause.

    `holm_p` is against the first model that has the same task and condition.
    """

    model: str
    task: str
    condition: str
    success: Rate
    wrong_colour: Rate | None
    against: str | None = None
    holm_p: float | None = None


class TrialsSummary(Conclusion):
    cells: list[TrialCell]
    void: int
    other_causes: dict[str, int]
    notes: tuple[str, ...] = ()

    def warnings(self) -> list[str]:
        causes = ", ".join(f"{cause} ({count})" for cause, count in self.other_causes.items())
        notes = [f"Causes not counted as a wrong colour: {causes}."] if causes else []
        notes += [f"{self.void} void trials are in no rate."] if self.void else []
        return [*self.notes, *notes]


def summarise(sheet: TrialSheet) -> TrialsSummary:
    trials = sheet.trials
    groups: dict[tuple[str, str, str], list[RobotTrial]] = {}
    for trial in trials:
        if trial.success is not None:
            groups.setdefault((trial.model, trial.task, trial.condition), []).append(trial)
    models, columns = {key[0] for key in groups}, {key[1:] for key in groups}
    if len(models) * len(columns) > _MOST_CELLS:
        raise InputError(
            f"{len(models)} models by {len(columns)} tasks and conditions are over the limit of "
            f"{_MOST_CELLS} cells. Check that those columns hold no trial numbers, or choose "
            "the columns with --column ROLE=HEADING."
        )
    failures = [trial for trial in trials if trial.success is False]
    with_decoys = {trial.task for trial in failures if _wrong_colour(trial)}
    cells = [
        TrialCell(
            model=model,
            task=task,
            condition=condition,
            success=rate([bool(trial.success) for trial in group]),
            wrong_colour=rate([_wrong_colour(trial) for trial in group if not trial.success])
            if task in with_decoys
            else None,
        )
        for (model, task, condition), group in groups.items()
    ]
    first = {(cell.task, cell.condition): cell for cell in reversed(cells)}
    pairs = [(cell, first[cell.task, cell.condition]) for cell in cells]
    pairs = [(cell, baseline) for cell, baseline in pairs if cell is not baseline]
    adjusted = holm([unpaired_p_value(cell.success, baseline.success) for cell, baseline in pairs])
    for (cell, baseline), p in zip(pairs, adjusted, strict=True):
        cell.against, cell.holm_p = baseline.model, p
    counted = sum(map(len, groups.values()))
    causes = Counter(
        cause
        for trial in failures
        if not _wrong_colour(trial)
        for cause in dict.fromkeys(map(words, trial.causes))
    )
    finding = count_differences(adjusted, f"{counted} trials")
    if not pairs:
        finding.sentence = (
            f"Of {counted} trials, {counted - len(failures)} succeeded. No two models share a "
            "task and condition, so no difference is tested."
        )
    return TrialsSummary(
        finding=finding,
        cells=cells,
        void=len(trials) - counted,
        other_causes={cause: count for cause, count in causes.most_common() if cause},
        notes=tuple(sheet.notes),
    )


def _wrong_colour(trial: RobotTrial) -> bool:
    return any(map(is_wrong_colour, trial.causes))
