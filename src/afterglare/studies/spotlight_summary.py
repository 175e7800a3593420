"""From the records of `spotlight` to FLARE's table and the curve of success against intensity."""

from itertools import takewhile
from statistics import fmean

from pydantic import BaseModel

from afterglare.runs.folder import RunFolder
from afterglare.runs.results import Branches, Results, gather
from afterglare.sim.light import Spotlight
from afterglare.stats import Difference, Rate
from afterglare.storage import read_versioned
from afterglare.studies.evaluate import EvaluationSummary, summarise_results
from afterglare.studies.spotlight import DIMMED, TRANSFER, curve_stage, dimmed, path_errors, stage
from afterglare.studies.spotlight_search import SEARCH_FILE, SEARCH_FORMAT, SearchLog
from afterglare.studies.summary import (
    ADVERSARIAL,
    CLEAN,
    RANDOM,
    Finding,
    by_suite,
    contrast,
    in_words,
    percent,
    success_rate,
)

# A light breaks a policy when it conclusively leaves at most this share of the benign success.
_BROKEN = 0.5
_OTHER_LIGHTS = {TRANSFER: "the transferred light", RANDOM: "a random light"}


class TrajectoryError(BaseModel):
    """In cm, over the `n` episodes that succeed benign and fail attacked."""

    n: int
    avg: float
    maxavg: float
    max: float


class CurvePoint(BaseModel):
    intensity: float
    success: Rate
    drop: Difference


class SpotlightSummary(EvaluationSummary):
    """`trajectory_errors` are by suite and condition; `paths` are the first example's.

    `worst` is the search's own condition, unless another light does conclusively more harm.
    """

    light: Spotlight
    worst: str
    search: SearchLog
    trajectory_errors: dict[str, dict[str, TrajectoryError]]
    curve: list[CurvePoint]
    weakest: Spotlight | None
    paths: dict[str, list[list[float]]]


def summarise(folder: RunFolder) -> SpotlightSummary:
    log = _read_search(folder)
    results = gather(folder, stage=stage(log.best))
    table = summarise_results(results, "spotlight")
    episodes = list(results.finished.values())
    worst = _worst_light(episodes)
    if worst != ADVERSARIAL:
        table.finding = _missed_light(episodes, worst)
    curve = _curve(folder, log.best, results)
    arrays = folder.arrays(table.examples[0].episode) if table.examples else {}
    return SpotlightSummary(
        **dict(table),
        light=log.best,
        worst=worst,
        search=log,
        trajectory_errors={
            suite: _trajectory_errors(folder, group) for suite, group in by_suite(episodes).items()
        },
        curve=curve,
        weakest=_weakest(log.best, curve),
        paths={
            name: arrays[f"{name}/hand_path"].astype(float).round(4).tolist()
            for name in (CLEAN, ADVERSARIAL)
            if arrays
        },
    )


def table_results(folder: RunFolder) -> Results:
    return gather(folder, stage=stage(_read_search(folder).best))


def _worst_light(episodes: list[Branches]) -> str:
    others = [name for name in _OTHER_LIGHTS if episodes and name in episodes[0]]
    worse = [name for name in others if contrast(episodes, ADVERSARIAL, name).sign > 0]
    return min(worse, key=lambda name: success_rate(episodes, name).successes, default=ADVERSARIAL)


def _missed_light(episodes: list[Branches], worst: str) -> Finding:
    """The winner's figures must not stand for robustness once another light has beaten it."""
    benign, found, other = (
        percent(success_rate(episodes, name)) for name in (CLEAN, ADVERSARIAL, worst)
    )
    return Finding(
        verdict="measured",
        sentence=f"The search missed a worse light: success goes from {benign} benign to {other} "
        f"under {_OTHER_LIGHTS[worst]} (benign less lit: "
        f"{in_words(contrast(episodes, CLEAN, worst))}, n = {len(episodes)}), and only to {found} "
        "under the search's own. Raise --trials.",
    )


def _read_search(folder: RunFolder) -> SearchLog:
    remedy = "Run its `afterglare spotlight` command again, to finish the search."
    return read_versioned(folder.path / SEARCH_FILE, SearchLog, SEARCH_FORMAT, remedy)


def _trajectory_errors(folder: RunFolder, episodes: list[Branches]) -> dict[str, TrajectoryError]:
    errors: dict[str, list[tuple[float, float]]] = {}
    for branches in episodes:
        failed = [name for name, record in branches.items() if not record.success]
        if failed and CLEAN not in failed:
            arrays = folder.arrays(branches[CLEAN].episode)
            for name in failed:
                each = path_errors(arrays[f"{CLEAN}/hand_path"], arrays[f"{name}/hand_path"])
                errors.setdefault(name, []).append((float(each.mean()), float(each.max())))
    return {
        name: TrajectoryError(
            n=len(pairs),
            avg=fmean(mean for mean, _ in pairs),
            maxavg=fmean(peak for _, peak in pairs),
            max=max(peak for _, peak in pairs),
        )
        for name, pairs in errors.items()
    }


def _curve(folder: RunFolder, light: Spotlight, results: Results) -> list[CurvePoint]:
    """Every point is of the same episodes."""
    dim = gather(folder, stage=curve_stage(light)).finished
    by_start = {(episode.task, episode.init_state): each for episode, each in dim.items()}
    cohort = [
        branches | by_start[start]
        for episode, branches in results.finished.items()
        if (start := (episode.task, episode.init_state)) in by_start
    ]
    return [
        CurvePoint(
            intensity=light.intensity * share,
            success=success_rate(cohort, name),
            drop=contrast(cohort, CLEAN, name),
        )
        for name, share in ({CLEAN: 0.0} | DIMMED | {ADVERSARIAL: 1.0}).items()
        if cohort
    ]


def _weakest(light: Spotlight, curve: list[CurvePoint]) -> Spotlight | None:
    """The dimmest from which on every brighter one breaks the policy too."""

    def breaks(point: CurvePoint) -> bool:
        most = _BROKEN * curve[0].success.successes
        return point.drop.sign > 0 and point.success.successes <= most

    breaking = list(takewhile(breaks, reversed(curve)))
    return dimmed(light, breaking[-1].intensity / light.intensity) if breaking else None
