"""From the records of `recover` to Table III, the closed loop and the reaction budget."""

from collections import Counter
from statistics import fmean, median, stdev

from pydantic import BaseModel

from afterglare.defences.monitor import chance_of_more_alarms
from afterglare.report.examples import Example, choose_examples
from afterglare.report.summary import Summary, last_finding
from afterglare.runs.folder import RunFolder
from afterglare.runs.records import ADVERSARIAL, CLEAN, branch_name
from afterglare.runs.results import Branches, Errored, gather
from afterglare.stats import Difference, Rate, rate
from afterglare.studies.counting import contrast, success_rate
from afterglare.studies.forks import Checked
from afterglare.studies.harm import OWN_ATTACK, PROVENANCE, origin_in_words
from afterglare.studies.reaction import ReactionBudget, reaction_budget
from afterglare.studies.recover import episodes as recovery
from afterglare.studies.recover.answer import judge_adapter
from afterglare.studies.recover.episodes import (
    ADAPTED,
    ADAPTED_CLEAN,
    ADAPTIVE,
    ADAPTIVE_UNDEFENDED,
    DEPLOYED,
    FAINT,
    RECOVERY,
    Switched,
    Watched,
    stage,
)

NO_DEFENCE, DETECTOR = "none", "detector"


class Seeds(BaseModel):
    """One cell of Table III: for each training seed, its rate and its gain.

    A gain is over no defence under the same attack. Format 1 lacks that for the swapped patches.
    """

    rates: list[Rate]
    gains: list[Difference]

    @property
    def mean(self) -> float:
        return fmean(each.value or 0 for each in self.rates)

    @property
    def spread(self) -> float | None:
        return stdev(each.value or 0 for each in self.rates) if len(self.rates) > 1 else None

    @property
    def least_gain(self) -> Difference:
        return min(self.gains, key=lambda gain: (gain.value or 0, gain.low))


class DefenceRow(BaseModel):
    attacked: dict[int, Seeds]
    clean: Seeds


class Loop(BaseModel):
    """One threat, over all episodes. Alarms before it appears are false, and not `detected`."""

    undefended: Rate
    with_oracle: Rate
    with_detector: Rate
    gain: Difference
    detected: Rate
    median_delay_seconds: float | None


class States(BaseModel):
    """`candidates` failed with the patch present; `kept` of them succeed without it."""

    candidates: int
    kept: int
    replays_passed: int
    replays_failed: int


class RecoverySummary(Summary):
    """`curve`, `loops` and the detector's and attacker's rows are of the first recovery adapter.

    `alarms_may_exceed` is the share of calibrations whose false alarms exceed the rate that was
    set. `faint_alarms` are those under a harmless light, which format 1 did not try.
    """

    cohort: int
    origins: str
    states: States
    frames_each: int | None
    table: dict[str, DefenceRow]
    curve: dict[int, Rate]
    reaction: ReactionBudget | None
    loops: dict[str, Loop]
    false_alarms: Rate
    faint_alarms: Rate | None
    alarms_may_exceed: float | None
    median_seconds_from_onset_to_alarm: float | None

    def warnings(self) -> list[str]:
        unrepeated = (
            f"{self.states.replays_failed} spot checks did not replay, so reused outcomes "
            "may be wrong. Take the policy's noise from the seeds that it is given."
        )
        return super().warnings() + ([unrepeated] if self.states.replays_failed else [])


def summarise(
    folder: RunFolder,
    seeds: int,
    training_episodes: int,
    patch_steps: int,
    false_alarms: float,
    share: float,
) -> RecoverySummary:
    settings, analysis = folder.manifest.settings, folder.manifest.analysis
    boundary_steps = folder.manifest.setup.boundary_steps
    seconds = boundary_steps / folder.world.robot.rate
    episodes, errored = _whole_episodes(folder, seeds)
    planned = len(folder.manifest.setup.tasks) * folder.manifest.episodes
    cohort = [each for each in episodes if recovery.onset_of(each) is not None]
    table = _table(episodes, cohort, seeds)
    switched = {k: f"{DEPLOYED}/{branch_name(ADAPTED, k)}" for k in recovery.DELAYS}
    answers = {RECOVERY: judge_adapter(episodes, errored, planned)} if episodes else {}
    lit = [each for each in episodes if FAINT in each]
    calibrated = sum(episode.layouts == recovery.MONITORING for episode in folder.results)
    alarms = [(_alarm(each, ADVERSARIAL), recovery.onset_of(each) or 0) for each in cohort]
    lags = [(alarm - onset) * seconds for alarm, onset in alarms if alarm is not None]
    return RecoverySummary(
        finding=last_finding(answers),
        answers=answers,
        planned=planned,
        finished=len(episodes),
        errors=Counter(str(each["error"].error) for each in errored),
        examples=_examples(cohort, boundary_steps),
        cohort=len(cohort),
        origins=f"Each patch was made in {patch_steps} steps: the held-out ones by "
        "the edpa method against this policy with no adapter. "
        + origin_in_words("spotlight", analysis.get(PROVENANCE), settings["policy"]),
        states=_states(folder, training_episodes),
        frames_each=analysis.get("frames_each"),
        table=table,
        curve={k: success_rate(cohort, name) for k, name in switched.items()},
        reaction=reaction_budget(
            cohort,
            ADVERSARIAL,
            {round(k * seconds, 6): name for k, name in switched.items()},
            share,
        ),
        loops={
            threat: _loop(episodes, threat, seconds)
            for threat in (ADVERSARIAL, recovery.LATE_PATCH, recovery.SPOTLIGHT, OWN_ATTACK)
            if threat != OWN_ATTACK or OWN_ATTACK in settings
        },
        false_alarms=rate([_alarm(each, CLEAN) is not None for each in episodes]),
        faint_alarms=rate([_alarm(each, FAINT) is not None for each in lit]) if lit else None,
        alarms_may_exceed=chance_of_more_alarms(calibrated, false_alarms) if episodes else None,
        median_seconds_from_onset_to_alarm=median(lags) if lags else None,
    )


def _whole_episodes(folder: RunFolder, seeds: int) -> tuple[list[Branches], list[Branches]]:
    """Those that every stage has finished, so that no defence stands without its attacker.

    Those that errored in a stage come second.
    """
    names = [stage(method, seed) for method in recovery.METHODS for seed in range(seeds)]
    undefended = gather(folder)
    merged = {(key.task, key.init_state): dict(each) for key, each in undefended.finished.items()}
    attempted = list(undefended.attempted.values())
    for name in [*names, *(each for each in recovery.SWAPPED if each not in folder.manifest.lacks)]:
        results = gather(folder, stage=name)
        attempted += results.attempted.values()
        found = {(key.task, key.init_state): each for key, each in results.finished.items()}
        merged = {
            key: branches | {f"{name}/{branch}": record for branch, record in found[key].items()}
            for key, branches in merged.items()
            if key in found
        }
    return list(merged.values()), [each for each in attempted if isinstance(each, Errored)]


def _table(episodes: list[Branches], cohort: list[Branches], seeds: int) -> dict[str, DefenceRow]:
    def cell(group: list[Branches], names: list[str], undefended: str) -> Seeds:
        return Seeds(
            rates=[success_rate(group, name) for name in names],
            gains=[
                contrast([each for each in group if undefended in each], name, undefended)
                for name in names
            ],
        )

    def row(
        attacked: list[str], clean: list[str], timed: bool = True, swapped: str | None = None
    ) -> DefenceRow:
        cells = {
            k: cell(
                cohort,
                [branch_name(name, k if timed else None) for name in attacked],
                branch_name(swapped, k) if swapped else ADVERSARIAL,
            )
            for k in recovery.LATENCIES
        }
        return DefenceRow(attacked=cells, clean=cell(episodes, clean, CLEAN))

    table = {NO_DEFENCE: row([ADVERSARIAL], [CLEAN], timed=False)}
    for method in recovery.METHODS:
        names = [stage(method, seed) for seed in range(seeds)]
        attacked, clean = ([f"{name}/{end}" for name in names] for end in (ADAPTED, ADAPTED_CLEAN))
        table[method] = row(attacked, clean)
    attacked, clean = ([f"{DEPLOYED}/detected_{threat}"] for threat in (ADVERSARIAL, CLEAN))
    table[DETECTOR] = row(attacked, clean, timed=False)
    for method in recovery.ADAPTIVE_METHODS:
        attacked, clean = [f"{ADAPTIVE}/{method}"], [f"{DEPLOYED}/{ADAPTED_CLEAN}"]
        table[method] = row(attacked, clean, swapped=f"{ADAPTIVE_UNDEFENDED}/{method}")
    return table


def _alarm(branches: Branches, threat: str) -> int | None:
    return Switched.of(branches[f"{DEPLOYED}/detected_{threat}"]).switch


def _loop(episodes: list[Branches], threat: str, seconds: float) -> Loop:
    appears, detected = recovery.appearance(threat), f"{DEPLOYED}/detected_{threat}"
    met = [each for each in episodes if len(Watched.of(each[threat]).states) > appears]
    alarms = [_alarm(each, threat) for each in met]
    delays = [(at - appears) * seconds for at in alarms if at is not None and at >= appears]
    return Loop(
        undefended=success_rate(episodes, threat),
        with_oracle=success_rate(episodes, f"{DEPLOYED}/oracle_{threat}"),
        with_detector=success_rate(episodes, detected),
        gain=contrast(episodes, detected, threat),
        detected=rate([at is not None and at >= appears for at in alarms]),
        median_delay_seconds=median(delays) if delays else None,
    )


def _examples(cohort: list[Branches], boundary_steps: int) -> list[Example]:
    detected = f"{DEPLOYED}/detected_{ADVERSARIAL}"
    saved = "the adapter saves it"

    def kind(branches: Branches) -> str:
        if not branches[detected].success:
            return "it fails with the adapter"
        return "it succeeds with no defence too" if branches[ADVERSARIAL].success else saved

    def marks(branches: Branches) -> dict[str, int]:
        found = {"onset": recovery.onset_of(branches), "detection": _alarm(branches, ADVERSARIAL)}
        return {name: at * boundary_steps for name, at in found.items() if at is not None}

    return choose_examples(cohort, kind, [CLEAN, ADVERSARIAL, detected], [saved], marks)


def _states(folder: RunFolder, per_task: int) -> States:
    collected = gather(folder, recovery.TRAINING, per_task).finished
    records = [record for branches in collected.values() for record in branches.values()]
    replays = Counter(Checked.of(record).replayed for record in records)
    return States(
        candidates=sum(record.condition == recovery.TEACHER for record in records),
        kept=len(recovery.kept_states(collected, recovery.COLLECTED)),
        replays_passed=replays[True],
        replays_failed=replays[False],
    )
