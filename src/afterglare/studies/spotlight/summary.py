"""From the records of `spotlight` to FLARE's table and the curve of success against intensity."""

from dataclasses import replace
from statistics import fmean

from pydantic import BaseModel

from afterglare.attacks.ground import path_errors
from afterglare.attacks.spotlight.log import SEARCH_FILE, SEARCH_FORMAT, SearchLog
from afterglare.runs.folder import RunFolder
from afterglare.runs.records import ADVERSARIAL, CLEAN
from afterglare.runs.results import Branches, Results, gather
from afterglare.sim.light import Spotlight
from afterglare.stats import Difference, Rate
from afterglare.storage import read_versioned
from afterglare.studies.counting import by_suite
from afterglare.studies.harm import Tested, worst_attack
from afterglare.studies.spotlight.episodes import DIMMED, curve_stage, table_stage
from afterglare.studies.strength import Strengths
from afterglare.studies.success import EvaluationSummary, summarise_results

# In a run's `analysis`: the known lights of its table, by condition.
KNOWN_LIGHTS = "known"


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

    `worst` is the condition that the answer is about.
    """

    light: Spotlight
    worst: str
    search: SearchLog
    trajectory_errors: dict[str, dict[str, TrajectoryError]]
    curve: list[CurvePoint]
    weakest: Spotlight | None
    flags: list[str]
    paths: dict[str, list[list[float]]]


def summarise(folder: RunFolder) -> SpotlightSummary:
    log = _read_search(folder)
    results = table_results(folder)
    strengths, tested = _strengths(folder, log.best, results), Tested.of(folder.manifest)
    flags, weakest = strengths.flags(folder, "spotlight"), strengths.weakest()
    table = summarise_results(results, tested and replace(tested, flags=tuple(flags)))
    episodes = list(results.finished.values())
    arrays = folder.arrays(table.examples[0].episode) if table.examples else {}
    return SpotlightSummary(
        **dict(table),
        light=log.best,
        worst=worst_attack(results) if episodes else ADVERSARIAL,
        search=log,
        trajectory_errors={
            suite: _trajectory_errors(folder, by_suite(episodes).get(suite, []))
            for suite in table.success.per_suite
        },
        curve=[CurvePoint(intensity=x, success=y, drop=z) for x, y, z in strengths.points()],
        weakest=replace(log.best, intensity=weakest) if weakest else None,
        flags=flags,
        paths={
            name: arrays[f"{name}/hand_path"].astype(float).round(4).tolist()
            for name in (CLEAN, ADVERSARIAL)
            if arrays
        },
    )


def found_light(folder: RunFolder) -> Spotlight:
    return _read_search(folder).best


def table_results(folder: RunFolder) -> Results:
    known = folder.manifest.analysis.get(KNOWN_LIGHTS, {})
    return gather(folder, stage=table_stage(found_light(folder), known))


def scored_results(folder: RunFolder) -> Results:
    """The episodes behind the table of success of a run of any study."""
    return table_results(folder) if folder.manifest.study == "spotlight" else gather(folder)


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


def _strengths(folder: RunFolder, light: Spotlight, results: Results) -> Strengths:
    """Every point is of the same episodes."""
    dim = gather(folder, stage=curve_stage(light)).finished
    by_start = {(episode.task, episode.init_state): each for episode, each in dim.items()}
    cohort = [
        branches | by_start[start]
        for episode, branches in results.finished.items()
        if (start := (episode.task, episode.init_state)) in by_start
    ]
    shares = DIMMED | {ADVERSARIAL: 1.0}
    return Strengths({name: light.intensity * share for name, share in shares.items()}, cohort)
