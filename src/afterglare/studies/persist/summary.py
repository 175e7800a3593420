"""From the records of `persist` to our answer, and to the paper's Table I beside it."""

from collections import Counter
from collections.abc import Sequence
from statistics import fmean, median

from pydantic import BaseModel, Field

from afterglare.report.answers import PERSISTENCE, Answer
from afterglare.report.examples import Example, choose_examples
from afterglare.report.summary import Summary, last_finding
from afterglare.runs.folder import RunFolder
from afterglare.runs.records import ADVERSARIAL, CLEAN, RANDOM, branch_name
from afterglare.runs.results import Branches, Results, gather
from afterglare.stats import Difference, Rate, bootstrapped_difference
from afterglare.studies.counting import by_task, contrast, success_rate
from afterglare.studies.forks import Checked
from afterglare.studies.harm import Tested, attacks_among, hurt_tasks, judge_harm
from afterglare.studies.onset import CALIBRATION, Deviations, Onset, threshold
from afterglare.studies.persist.episodes import (
    ATTACK_REMOVED,
    CONDITIONS,
    DEVIATION_MATCHED,
    FIXED_DIRECTION,
    RESCUES,
)
from afterglare.studies.persist.lasting import (
    Lasting,
    judge_lasting,
    kinds_of_recovery,
    lasting_examples,
    measure_lasting,
)
from afterglare.studies.reaction import ReactionBudget, reaction_budget
from afterglare.studies.success import SuccessTable, tabulate

# Gamma_c(k) = SR_c(k) - SR_adv(k), by the control c.
EXCESSES = {"E_fix": FIXED_DIRECTION, "E_dev": DEVIATION_MATCHED, "E_occ": RANDOM, "G": CLEAN}

_FEWEST_A_TASK = 5


class RemovalRow(BaseModel):
    """A row of the paper's Table I: the attack removed at boundary t* + `duration`."""

    duration: int
    seconds: float
    n: int
    rates: dict[str, Rate]
    excess: dict[str, Difference]
    left_out: dict[str, int]


class Mechanics(BaseModel):
    """`mean_contact_steps` grows with a path's length, so `contact_share` compares branches."""

    mean_contact_steps: float
    contact_share: float
    objects_lost: int
    endings: dict[str, int]


class PersistenceSummary(Summary):
    """`lasting` holds the figures of our answer, and `recovery` is the paper's table.

    `per_task`, `mechanics` and `coherence` are of `headline`, its longest duration with data.
    """

    lasting: Lasting | None
    threshold: float | None
    median_onset_step: float | None
    replays_passed: int
    replays_failed: int
    continuous: SuccessTable
    recovery: list[RemovalRow]
    headline: RemovalRow
    per_task: dict[str, dict[str, Difference]]
    mechanics: dict[str, Mechanics]
    coherence: dict[str, float | None]
    reaction: ReactionBudget | None = None
    # Of the failed recoveries, with `mechanisms`.
    rescued: dict[str, Rate] = Field(default_factory=dict)
    same_pictures: bool = True

    @property
    def tells_tasks_apart(self) -> bool:
        """Whether the paper's table has enough episodes of each task to say anything of it."""
        return self.headline.n >= _FEWEST_A_TASK * len(self.per_task) > 0

    def warnings(self) -> list[str]:
        unrepeatable = f"{self.replays_failed} episodes failed the replay check and are left out."
        flickering = (
            "This machine's renderer draws the same state slightly differently each time. The "
            "forks are still exact, and the rates and intervals hold, but a rerun may differ."
        )
        notes = super().warnings() + ([unrepeatable] if self.replays_failed else [])
        return notes + ([] if self.same_pictures else [flickering])


def summarise(
    folder: RunFolder,
    durations: Sequence[int],
    calibration_episodes: int | None,
    mechanisms: bool,
    share: float,
) -> PersistenceSummary:
    results, rate = gather(folder), folder.world.robot.rate
    episodes, boundary_steps = list(results.finished.values()), folder.manifest.setup.boundary_steps
    rows = [_row(episodes, k, k * boundary_steps / rate) for k in durations]
    headline = next((row for row in reversed(rows) if row.n), rows[-1])
    k = headline.duration
    matched = _matched(episodes, k)
    onsets = [onset * boundary_steps for each in episodes if (onset := _onset(each)) is not None]
    checks = [Checked.of(record) for each in episodes for record in each.values()]
    replays = Counter(each.replayed for each in checks)
    tried = attacks_among(episodes[0]) if episodes else [ADVERSARIAL, RANDOM]
    attempted = list(results.attempted.values())
    failed = [each for each in matched if not each[branch_name(ADVERSARIAL, k)].success]
    # One cohort for all delays: an episode that counts at the longest counts at each.
    removed = {row.seconds: branch_name(ADVERSARIAL, row.duration) for row in rows if row.n}
    is_harmful = contrast(attempted, CLEAN, ADVERSARIAL).sign > 0
    can_answer = episodes and ATTACK_REMOVED not in folder.manifest.lacks
    lasting = measure_lasting(results, rate) if can_answer else None
    answers = judge(results, lasting, Tested.of(folder.manifest) or Tested("attack"))
    return PersistenceSummary(
        finding=last_finding(answers),
        answers=answers,
        lasting=lasting,
        hurt=hurt_tasks(results) if episodes else [],
        planned=results.planned,
        finished=len(episodes),
        errors=results.errors,
        examples=lasting_examples(results, boundary_steps)
        if lasting
        else _examples(matched, k, boundary_steps),
        threshold=_threshold(folder, calibration_episodes),
        median_onset_step=median(onsets) if onsets else None,
        replays_passed=replays[True],
        replays_failed=replays[False],
        same_pictures=all(each.same_pictures for each in checks),
        continuous=tabulate(attempted, [CLEAN, RANDOM, ADVERSARIAL, *tried[2:]]),
        recovery=rows,
        headline=headline,
        per_task={task: _excess(group, k) for task, group in by_task(matched).items()},
        mechanics={
            name: _mechanics(matched, branch_name(name, k)) for name in CONDITIONS if matched
        },
        coherence={name: _coherence(matched, name, k) for name in (ADVERSARIAL, RANDOM)},
        reaction=reaction_budget(matched, ADVERSARIAL, removed, share) if is_harmful else None,
        rescued={
            name: success_rate(failed, branch_name(name, k))
            for name in (RESCUES if failed else RESCUES[:2])
            if mechanisms and all(branch_name(name, k) in each for each in failed)
        },
    )


def judge(results: Results, lasting: Lasting | None, tested: Tested) -> dict[str, Answer]:
    if not results.finished:
        return {}
    harm = judge_harm(results, tested)
    return {tested.kind: harm, PERSISTENCE: judge_lasting(results, lasting, tested.kind, harm)}


def _threshold(folder: RunFolder, per_task: int | None) -> float | None:
    if not per_task:
        return None
    calibration = gather(folder, CALIBRATION, per_task)
    return threshold(calibration) if len(calibration.finished) == calibration.planned else None


def _onset(branches: Branches) -> int | None:
    return Onset.of(branches[ADVERSARIAL]).onset


def _why_left_out(branches: Branches, k: int) -> str | None:
    if not branches[CLEAN].success:
        return "clean run failed"
    if _onset(branches) is None:
        return "no onset"
    if any(Checked.of(record).replayed is False for record in branches.values()):
        return "replay check failed"
    return None if branch_name(ADVERSARIAL, k) in branches else "a branch had already ended"


def _matched(episodes: list[Branches], k: int) -> list[Branches]:
    """E_k: the episodes in which every branch has a checked state at t* + k."""
    return [branches for branches in episodes if _why_left_out(branches, k) is None]


def _excess(matched: list[Branches], k: int) -> dict[str, Difference]:
    def recovered(condition: str) -> list[bool]:
        return [bool(each[branch_name(condition, k)].success) for each in matched]

    tasks = [each[CLEAN].task for each in matched]
    return {
        name: bootstrapped_difference(recovered(control), recovered(ADVERSARIAL), tasks)
        for name, control in EXCESSES.items()
    }


def _row(episodes: list[Branches], k: int, seconds: float) -> RemovalRow:
    matched = _matched(episodes, k)
    return RemovalRow(
        duration=k,
        seconds=seconds,
        n=len(matched),
        rates={name: success_rate(matched, branch_name(name, k)) for name in CONDITIONS},
        excess=_excess(matched, k),
        left_out=Counter(why for branches in episodes if (why := _why_left_out(branches, k))),
    )


def _mechanics(matched: list[Branches], branch: str) -> Mechanics:
    records = [branches[branch] for branches in matched]
    return Mechanics(
        mean_contact_steps=fmean(record.contact_steps for record in records),
        contact_share=fmean(record.contact_steps / record.steps for record in records),
        objects_lost=sum(record.object_lost for record in records),
        endings=Counter(record.ending for record in records),
    )


def _coherence(matched: list[Branches], condition: str, k: int) -> float | None:
    """Only up to the removal: an arm that is stuck later would repeat itself and look coherent."""
    cosines = []
    for branches in matched:
        removal = (_onset(branches) or 0) + k
        cosines += Deviations.of(branches[condition]).cosines[: max(removal - 1, 0)]
    defined = [cosine for cosine in cosines if cosine is not None]
    return fmean(defined) if defined else None


def _examples(matched: list[Branches], k: int, boundary_steps: int) -> list[Example]:
    """The paper's branches, which are all that a run of format 1 has."""
    names = [branch_name(condition, k) for condition in CONDITIONS]

    def marks(branches: Branches) -> dict[str, int]:
        removal = branches[names[0]].first_step
        return {"onset": removal - k * boundary_steps, "removal": removal}

    return choose_examples(matched, *kinds_of_recovery(names), marks)
