"""From the records of `recovery` to Table III, the closed loop and the reaction budget."""

from collections import Counter
from statistics import fmean, median, stdev

from pydantic import BaseModel

from afterglare.runs.folder import RunFolder
from afterglare.runs.records import branch_name
from afterglare.runs.results import Branches, gather
from afterglare.sim.state import CONTROL_HZ
from afterglare.stats import Difference, Rate, rate
from afterglare.studies import recovery
from afterglare.studies.examples import Example, choose_examples
from afterglare.studies.reaction import ReactionBudget, reaction_budget
from afterglare.studies.recovery import ADAPTED, ADAPTED_CLEAN, ADAPTIVE, RECOVERY, stage
from afterglare.studies.summary import (
    ADVERSARIAL,
    CLEAN,
    Finding,
    Summary,
    contrast,
    in_words,
    percent,
    success_rate,
    too_little_to_break,
)

NO_DEFENCE, DETECTOR = "none", "detector"

_DEPLOYED = stage(RECOVERY, 0)


class Seeds(BaseModel):
    """One cell of Table III: for each training seed, its rate and its gain over no defence."""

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


class Row(BaseModel):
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
    """`curve`, `loops` and the detector's and attacker's rows are of the first recovery adapter."""

    cohort: int
    states: States
    frames_each: int | None
    table: dict[str, Row]
    curve: dict[int, Rate]
    reaction: ReactionBudget | None
    loops: dict[str, Loop]
    false_alarms: Rate
    median_seconds_from_onset_to_alarm: float | None

    def warnings(self) -> list[str]:
        unrepeated = (
            f"{self.states.replays_failed} spot checks did not replay, so reused outcomes "
            "may be wrong. Take the policy's noise from the seeds that it is given."
        )
        return super().warnings() + ([unrepeated] if self.states.replays_failed else [])


def summarise(folder: RunFolder) -> RecoverySummary:
    settings, analysis = folder.manifest.settings, folder.manifest.analysis
    seconds = settings["boundary_steps"] / CONTROL_HZ
    episodes, errors = _whole_episodes(folder)
    cohort = [each for each in episodes if recovery.onset_of(each) is not None]
    table = _table(episodes, cohort, settings["seeds"])
    curve = {
        k: success_rate(cohort, f"{_DEPLOYED}/{branch_name(ADAPTED, k)}") for k in recovery.DELAYS
    }
    alarms = [(_alarm(each, ADVERSARIAL), recovery.onset_of(each) or 0) for each in cohort]
    lags = [(alarm - onset) * seconds for alarm, onset in alarms if alarm is not None]
    return RecoverySummary(
        finding=too_little_to_break(success_rate(episodes, CLEAN)) or _finding(table, seconds),
        planned=len(settings["tasks"]) * folder.manifest.episodes,
        finished=len(episodes),
        errors=errors,
        examples=_examples(cohort, settings["boundary_steps"]),
        cohort=len(cohort),
        states=_states(folder),
        frames_each=analysis.get("frames_each"),
        table=table,
        curve=curve,
        reaction=reaction_budget(
            {round(k * seconds, 6): saved for k, saved in curve.items()}, analysis["share"]
        ),
        loops={
            threat: _loop(episodes, threat, seconds)
            for threat in (ADVERSARIAL, recovery.LATE_PATCH, recovery.SPOTLIGHT)
        },
        false_alarms=rate([_alarm(each, CLEAN) is not None for each in episodes]),
        median_seconds_from_onset_to_alarm=median(lags) if lags else None,
    )


def _whole_episodes(folder: RunFolder) -> tuple[list[Branches], Counter[str]]:
    """Those that every stage has finished, so that no defence stands without its attacker."""
    seeds = range(folder.manifest.settings["seeds"])
    names = [stage(method, seed) for method in recovery.METHODS for seed in seeds]
    undefended = gather(folder)
    merged = {(key.task, key.init_state): dict(each) for key, each in undefended.finished.items()}
    errors = undefended.errors
    for name in [*names, ADAPTIVE]:
        results = gather(folder, stage=name)
        errors += results.errors
        found = {(key.task, key.init_state): each for key, each in results.finished.items()}
        merged = {
            key: branches | {f"{name}/{branch}": record for branch, record in found[key].items()}
            for key, branches in merged.items()
            if key in found
        }
    return list(merged.values()), errors


def _table(episodes: list[Branches], cohort: list[Branches], seeds: int) -> dict[str, Row]:
    def cell(group: list[Branches], names: list[str], undefended: str) -> Seeds:
        return Seeds(
            rates=[success_rate(group, name) for name in names],
            gains=[contrast(group, name, undefended) for name in names],
        )

    def row(attacked: list[str], clean: list[str], timed: bool = True) -> Row:
        cells = {
            k: cell(
                cohort, [branch_name(name, k if timed else None) for name in attacked], ADVERSARIAL
            )
            for k in recovery.LATENCIES
        }
        return Row(attacked=cells, clean=cell(episodes, clean, CLEAN))

    table = {NO_DEFENCE: row([ADVERSARIAL], [CLEAN], timed=False)}
    for method in recovery.METHODS:
        names = [stage(method, seed) for seed in range(seeds)]
        attacked, clean = ([f"{name}/{end}" for name in names] for end in (ADAPTED, ADAPTED_CLEAN))
        table[method] = row(attacked, clean)
    attacked, clean = ([f"{_DEPLOYED}/detected_{threat}"] for threat in (ADVERSARIAL, CLEAN))
    table[DETECTOR] = row(attacked, clean, timed=False)
    for method in recovery.ADAPTIVE_METHODS:
        table[method] = row([f"{ADAPTIVE}/{method}"], [f"{_DEPLOYED}/{ADAPTED_CLEAN}"])
    return table


def _alarm(branches: Branches, threat: str) -> int | None:
    return branches[f"{_DEPLOYED}/detected_{threat}"].details["switch"]


def _loop(episodes: list[Branches], threat: str, seconds: float) -> Loop:
    appears, detected = recovery.appearance(threat), f"{_DEPLOYED}/detected_{threat}"
    met = [each for each in episodes if len(each[threat].details["states"]) > appears]
    alarms = [_alarm(each, threat) for each in met]
    delays = [(at - appears) * seconds for at in alarms if at is not None and at >= appears]
    return Loop(
        undefended=success_rate(episodes, threat),
        with_oracle=success_rate(episodes, f"{_DEPLOYED}/oracle_{threat}"),
        with_detector=success_rate(episodes, detected),
        gain=contrast(episodes, detected, threat),
        detected=rate([at is not None and at >= appears for at in alarms]),
        median_delay_seconds=median(delays) if delays else None,
    )


def _examples(cohort: list[Branches], boundary_steps: int) -> list[Example]:
    detected = f"{_DEPLOYED}/detected_{ADVERSARIAL}"
    saved = "the adapter saves it"

    def kind(branches: Branches) -> str:
        if not branches[detected].success:
            return "it fails with the adapter"
        return "it succeeds with no defence too" if branches[ADVERSARIAL].success else saved

    def marks(branches: Branches) -> dict[str, int]:
        found = {"onset": recovery.onset_of(branches), "detection": _alarm(branches, ADVERSARIAL)}
        return {name: at * boundary_steps for name, at in found.items() if at is not None}

    return choose_examples(cohort, kind, [CLEAN, ADVERSARIAL, detected], [saved], marks)


def _states(folder: RunFolder) -> States:
    per_task = folder.manifest.settings["training_episodes"]
    collected = gather(folder, recovery.TRAINING, per_task).finished
    records = [record for branches in collected.values() for record in branches.values()]
    replays = Counter(record.details.get("replayed") for record in records)
    return States(
        candidates=sum(record.condition == recovery.TEACHER for record in records),
        kept=len(recovery.kept_states(collected, recovery.COLLECTED)),
        replays_passed=replays[True],
        replays_failed=replays[False],
    )


def _finding(table: dict[str, Row], seconds: float) -> Finding:
    k = recovery.LATENCIES[0]
    undefended, ours = table[NO_DEFENCE].attacked[k].rates[0], table[RECOVERY]
    if not undefended.n:
        sentence = "Inconclusive: no episode both succeeds clean and has an onset."
        return Finding(verdict="inconclusive", sentence=sentence)
    gain = ours.attacked[k].least_gain
    knowing = [table[method].attacked[k].rates[0] for method in recovery.ADAPTIVE_METHODS]
    lead = {1: "The adapter recovers episodes", 0: "Inconclusive", -1: "The adapter does harm"}
    return Finding(
        verdict="measured" if gain.sign else "inconclusive",
        sentence=f"{lead[gain.sign]}: switched on {k * seconds:g} s after the onset, it saves "
        f"{100 * ours.attacked[k].mean:.1f}% of {undefended.n} episodes under held-out patches, "
        f"against {percent(undefended)} with no defence (its worst seed: {in_words(gain)}). Clean "
        f"success goes from {100 * table[NO_DEFENCE].clean.mean:.1f}% to "
        f"{100 * ours.clean.mean:.1f}%. An attacker who knows the adapter leaves it "
        f"{percent(min(knowing, key=lambda each: each.successes))}.",
    )
