"""From the records of `persistence` to its recovery rates, excesses and finding."""

from collections import Counter
from statistics import fmean, median

from pydantic import BaseModel, Field

from afterglare.runs.folder import RunFolder
from afterglare.runs.records import branch_name
from afterglare.runs.results import Branches, gather
from afterglare.sim.state import CONTROL_HZ
from afterglare.stats import Difference, Rate
from afterglare.studies.evaluate import SuccessTable, tabulate
from afterglare.studies.examples import Example, choose_examples
from afterglare.studies.persistence import (
    CALIBRATION,
    CONDITIONS,
    DEVIATION_MATCHED,
    FIXED_DIRECTION,
    RESCUES,
    SAME_PICTURES,
    threshold,
)
from afterglare.studies.reaction import ReactionBudget, reaction_budget
from afterglare.studies.summary import (
    ADVERSARIAL,
    CLEAN,
    RANDOM,
    SMALL_EFFECT,
    Finding,
    Summary,
    attack_kind,
    by_task,
    contrast,
    in_words,
    percent,
    success_rate,
    too_little_to_break,
)

# Gamma_c(k) = SR_c(k) - SR_adv(k), by the control c.
EXCESSES = {"E_fix": FIXED_DIRECTION, "E_dev": DEVIATION_MATCHED, "E_occ": RANDOM, "G": CLEAN}


class Recovery(BaseModel):
    """A row of the paper's Table I: the attack removed at boundary t* + `duration`."""

    duration: int
    seconds: float
    n: int
    rates: dict[str, Rate]
    excess: dict[str, Difference]
    left_out: dict[str, int]


class Mechanics(BaseModel):
    mean_contact_steps: float
    objects_lost: int
    endings: dict[str, int]


class PersistenceSummary(Summary):
    """`per_task`, `mechanics` and `coherence` are of `headline`, the longest duration with data."""

    threshold: float | None
    median_onset_step: float | None
    replays_passed: int
    replays_failed: int
    continuous: SuccessTable
    recovery: list[Recovery]
    headline: Recovery
    per_task: dict[str, dict[str, Difference]]
    mechanics: dict[str, Mechanics]
    coherence: dict[str, float | None]
    reaction: ReactionBudget | None = None
    # Of the failed recoveries, with `mechanisms`.
    rescued: dict[str, Rate] = Field(default_factory=dict)
    same_pictures: bool = True

    def warnings(self) -> list[str]:
        unrepeatable = (
            f"{self.replays_failed} episodes failed the replay check and are left out. Take the "
            "policy's noise from the seeds that it is given, and keep no state between calls. "
            "With --inference-batch, this hardware may let a batch's members affect each other."
        )
        flickering = (
            "This machine's renderer draws the same state slightly differently each time. The "
            "forks are still exact, and the rates and intervals hold, but a rerun may differ."
        )
        notes = super().warnings() + ([unrepeatable] if self.replays_failed else [])
        return notes + ([] if self.same_pictures else [flickering])


def summarise(folder: RunFolder) -> PersistenceSummary:
    results, settings = gather(folder), folder.manifest.settings
    episodes, boundary_steps = list(results.finished.values()), settings["boundary_steps"]
    rows = [_recovery(episodes, k, boundary_steps) for k in settings["durations"]]
    headline = next((row for row in reversed(rows) if row.n), rows[-1])
    k = headline.duration
    matched = _matched(episodes, k)
    onsets = [onset * boundary_steps for each in episodes if (onset := _onset(each)) is not None]
    replays = Counter(each[name].details.get("replayed") for each in episodes for name in each)
    continuous = tabulate(episodes, [CLEAN, RANDOM, ADVERSARIAL])
    failed = [each for each in matched if not each[branch_name(ADVERSARIAL, k)].success]
    # One cohort for all delays: an episode that counts at the longest counts at each.
    saved = {
        row.seconds: success_rate(matched, branch_name(ADVERSARIAL, row.duration))
        for row in rows
        if row.n
    }
    return PersistenceSummary(
        finding=too_little_to_break(continuous.rates[CLEAN])
        or _finding(headline, attack_kind(settings) or "attack"),
        planned=results.planned,
        finished=len(episodes),
        errors=results.errors,
        examples=_examples(matched, k, boundary_steps),
        threshold=_threshold(folder),
        median_onset_step=median(onsets) if onsets else None,
        replays_passed=replays[True],
        replays_failed=replays[False],
        same_pictures=all(
            record.details.get(SAME_PICTURES, True) for each in episodes for record in each.values()
        ),
        continuous=continuous,
        recovery=rows,
        headline=headline,
        per_task={task: _excess(group, k) for task, group in by_task(matched).items()},
        mechanics={
            name: _mechanics(matched, branch_name(name, k)) for name in CONDITIONS if matched
        },
        coherence={name: _coherence(matched, name, k) for name in (ADVERSARIAL, RANDOM)},
        reaction=reaction_budget(saved, folder.manifest.analysis.get("share", 0.5))
        if saved
        else None,
        rescued={
            name: success_rate(failed, branch_name(name, k))
            for name in RESCUES
            if settings.get("mechanisms")
        },
    )


def _threshold(folder: RunFolder) -> float | None:
    if not (per_task := folder.manifest.settings["calibration_episodes"]):
        return None
    calibration = gather(folder, CALIBRATION, per_task)
    return threshold(calibration) if len(calibration.finished) == calibration.planned else None


def _onset(branches: Branches) -> int | None:
    return branches[ADVERSARIAL].details["onset"]


def _why_left_out(branches: Branches, k: int) -> str | None:
    if not branches[CLEAN].success:
        return "clean run failed"
    if _onset(branches) is None:
        return "no onset"
    if any(record.details.get("replayed") is False for record in branches.values()):
        return "replay check failed"
    return None if branch_name(ADVERSARIAL, k) in branches else "a branch had already ended"


def _matched(episodes: list[Branches], k: int) -> list[Branches]:
    """E_k: the episodes in which every branch has a checked state at t* + k."""
    return [branches for branches in episodes if _why_left_out(branches, k) is None]


def _excess(matched: list[Branches], k: int) -> dict[str, Difference]:
    return {
        name: contrast(matched, branch_name(control, k), branch_name(ADVERSARIAL, k))
        for name, control in EXCESSES.items()
    }


def _recovery(episodes: list[Branches], k: int, boundary_steps: int) -> Recovery:
    matched = _matched(episodes, k)
    return Recovery(
        duration=k,
        seconds=k * boundary_steps / CONTROL_HZ,
        n=len(matched),
        rates={name: success_rate(matched, branch_name(name, k)) for name in CONDITIONS},
        excess=_excess(matched, k),
        left_out=Counter(why for branches in episodes if (why := _why_left_out(branches, k))),
    )


def _mechanics(matched: list[Branches], branch: str) -> Mechanics:
    records = [branches[branch] for branches in matched]
    return Mechanics(
        mean_contact_steps=fmean(record.contact_steps for record in records),
        objects_lost=sum(record.object_lost for record in records),
        endings=Counter(record.ending for record in records),
    )


def _coherence(matched: list[Branches], condition: str, k: int) -> float | None:
    """Only up to the removal: an arm that is stuck later would repeat itself and look coherent."""
    cosines = []
    for branches in matched:
        removal = branches[ADVERSARIAL].details["onset"] + k
        cosines += branches[condition].details["cosines"][: max(removal - 1, 0)]
    defined = [cosine for cosine in cosines if cosine is not None]
    return fmean(defined) if defined else None


def _finding(row: Recovery, attack: str) -> Finding:
    controls = {
        "E_occ": f"a random {attack}",
        "E_dev": "equally large random errors",
        "E_fix": "equally large one-way errors",
    }
    if not row.n:
        reasons = "; ".join(f"{why}: {count}" for why, count in row.left_out.items())
        sentence = f"Inconclusive: no episode could be compared ({reasons})."
        return Finding(verdict="inconclusive", sentence=sentence)
    beyond = [name for name in controls if row.excess[name].sign > 0]
    within = [name for name in controls if name not in beyond]
    nearest = min(controls, key=lambda name: row.excess[name].value or 0)
    figures = (
        f"removed {row.seconds:g} s after its onset, it leaves {percent(row.rates[ADVERSARIAL])} "
        f"of {row.n} episodes recoverable, against {percent(row.rates[EXCESSES[nearest]])} after "
        f"{controls[nearest]}, the worst control (excess {in_words(row.excess[nearest])})."
    )
    if row.excess["G"].sign <= 0:
        lead = f"Inconclusive on whether the damage outlasts the {attack}"
        if row.excess["G"].high < SMALL_EFFECT:
            lead = f"Any damage that outlasts the {attack} is under {100 * SMALL_EFFECT:g} points"
        return Finding(verdict="inconclusive", sentence=f"{lead}: {figures}")
    if not within:
        lead = f"The damage outlasts the {attack}, beyond all three controls"
        return Finding(verdict="beyond controls", sentence=f"{lead}: {figures}")
    # G alone claims little: episodes count only if clean succeeds, so any nudge raises it.
    lead = f"Recovery falls after the {attack}, but not clearly more than after any control"
    if beyond:
        worse, alike = (" or ".join(map(controls.__getitem__, n)) for n in (beyond, within))
        lead = f"The {attack} does more lasting damage than {worse}, but not clearly more than "
        lead += alike
    return Finding(verdict="not beyond controls", sentence=f"{lead}: {figures}")


def _examples(matched: list[Branches], k: int, boundary_steps: int) -> list[Example]:
    attacked, *controls = names = [branch_name(condition, k) for condition in CONDITIONS]
    alone = "only the adversarial branch fails"

    def kind(branches: Branches) -> str:
        if branches[attacked].success:
            return "the adversarial branch recovers"
        is_alone = all(branches[name].success for name in controls)
        return alone if is_alone else "the adversarial branch fails, and a control too"

    def marks(branches: Branches) -> dict[str, int]:
        removal = branches[attacked].first_step
        return {"onset": removal - k * boundary_steps, "removal": removal}

    return choose_examples(matched, kind, names, [alone], marks)
