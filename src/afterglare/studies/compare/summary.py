"""From several runs to their rates and paired tests."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import Self

from pydantic import BaseModel, Field

from afterglare.errors import InputError
from afterglare.perturbations.known import KNOWN, KNOWN_PATCH
from afterglare.report.answers import Finding
from afterglare.report.summary import Conclusion
from afterglare.runs.folder import RunFolder
from afterglare.runs.records import ADVERSARIAL, CLEAN, RANDOM
from afterglare.runs.results import Branches, Errored, gather
from afterglare.stats import SIGNIFICANCE, Difference, Rate, holm, paired_difference
from afterglare.storage import without_home
from afterglare.studies.counting import by_suite, has_decoy, success_rate, wrong_colour_share
from afterglare.studies.harm import TRANSFER, Tested, attack_kind
from afterglare.studies.spotlight.summary import found_light, table_results
from afterglare.studies.success import BLANK, GRAYSCALE, HUE_ROTATED, WRONG_INSTRUCTION

# A search's random light is any in its ranges, and so is not the matched one of other runs.
RANDOM_LIGHT = "random_light"

_COMPARABLE = ("eval", "persist", "spotlight", "colour")
_MOST_RUNS = 20
_ALWAYS_ALIKE = (CLEAN, GRAYSCALE, BLANK, WRONG_INSTRUCTION)

_Start = tuple[str, int]
# A condition's name and, for an attack or its control, the kind of attack.
_Condition = tuple[str, str | None]


class SuiteRow(BaseModel):
    """One suite under one condition. Both mappings are by run."""

    suite: str
    condition: str
    attack: str | None = None
    rates: dict[str, Rate]
    wrong_colour: dict[str, Rate]


class PairedTest(BaseModel):
    suite: str
    condition: str
    attack: str | None = None
    first: str
    second: str
    difference: Difference
    holm_p: float = 1.0


class ComparisonSummary(Conclusion):
    runs: list[str]
    rows: list[SuiteRow]
    tests: list[PairedTest]
    notes: list[str]
    # By run, how its attack was made.
    origins: dict[str, str] = Field(default_factory=dict)

    def warnings(self) -> list[str]:
        return self.notes


@dataclass(frozen=True)
class _Compared:
    """`branches` names the branch of each condition, and `made_of` says what the condition is."""

    folder: RunFolder
    episodes: dict[_Start, Branches]
    branches: dict[_Condition, str]
    made_of: dict[_Condition, object]

    @classmethod
    def read(cls, folder: RunFolder, only: Sequence[str]) -> Self:
        study, settings = folder.manifest.study, folder.manifest.settings
        if study not in _COMPARABLE:
            raise InputError(
                f"{folder.path} is a run of `{study}`. Name runs of {', '.join(_COMPARABLE)}, "
                "such as the folders inside an audit's."
            )
        folder.require_sound()
        results = table_results(folder) if study == "spotlight" else gather(folder)
        kind, branches, made_of = attack_kind(settings), {}, {}
        for name, record in next(iter(results.finished.values()), {}).items():
            condition: _Condition = name, None
            made: object = None
            if study == "spotlight" and name == ADVERSARIAL:
                condition, made = (name, study), found_light(folder).parameters
            elif study == "spotlight" and name == RANDOM:
                condition, made = (RANDOM_LIGHT, None), settings["ranges"]
            elif name in (ADVERSARIAL, RANDOM):
                condition, made = (name, kind), _attack_or_control(settings, name)
            elif name in (TRANSFER, HUE_ROTATED, *KNOWN):
                made = record.script.cues if name != KNOWN_PATCH else None
            elif name not in _ALWAYS_ALIKE:
                continue  # A fork, or a control that follows its own run's attack.
            if name in only or not only:
                branches[condition], made_of[condition] = name, made
        episodes = {(key.task, key.init_state): each for key, each in results.attempted.items()}
        return cls(folder, episodes, branches, made_of)


def compare(folders: Sequence[RunFolder], only: Sequence[str] = ()) -> ComparisonSummary:
    """In every condition, or `only` in some."""
    if not 2 <= len(folders) <= _MOST_RUNS:
        raise InputError(f"Name from 2 to {_MOST_RUNS} runs to compare, not {len(folders)}.")
    read = [_Compared.read(folder, only) for folder in folders]
    runs = dict(zip(_names(folders), read, strict=True))
    shared = _shared_starts(runs)
    suites = {name: by_suite([run.episodes[at] for at in shared]) for name, run in runs.items()}
    rows, tests = [], []
    for suite in next(iter(suites.values())):
        for condition in dict.fromkeys(each for run in read for each in run.branches):
            having = {
                name: (suites[name][suite], run.branches[condition])
                for name, run in runs.items()
                if condition in run.branches
            }
            rows.append(_row(suite, condition, having))
            tests += [_test(suite, condition, having, *pair) for pair in combinations(having, 2)]
    for test, adjusted in zip(tests, holm([t.difference.p_value for t in tests]), strict=True):
        test.holm_p = adjusted
    return ComparisonSummary(
        finding=count_differences(
            [test.holm_p for test in tests], f"{len(shared)} shared episodes"
        ),
        runs=list(runs),
        rows=rows,
        tests=tests,
        notes=_gaps(runs, shared) + _unlike_settings(read),
        origins={
            name: tested.origin
            for name, run in runs.items()
            if (tested := Tested.of(run.folder.manifest))
        },
    )


def count_differences(holm_ps: list[float], sample: str) -> Finding:
    found = sum(p < SIGNIFICANCE for p in holm_ps)
    return Finding(
        verdict="measured" if found else "inconclusive",
        sentence=f"On {sample}, {found} of {len(holm_ps)} differences pass Holm's correction.",
    )


def _attack_or_control(settings: dict, condition: str) -> object:
    """A random control keeps only a patch's size, or all of a light but its colour."""
    made = settings.get("attack") or settings.get("patch") or settings["spotlight"]
    if condition == ADVERSARIAL or "attack" in settings:
        return made
    if "patch" in settings:
        return {camera: each | {"hash": None} for camera, each in made.items()}
    return made | {"hue": None, "saturation": None}


def _names(folders: Sequence[RunFolder]) -> list[str]:
    """The policies, or else as little of the folders' paths as tells them apart."""
    names = [folder.manifest.settings["policy"]["name"] for folder in folders]
    paths = [Path(without_home(str(folder.path.resolve()))) for folder in folders]
    if len(set(paths)) < len(folders):
        raise InputError("A run is named twice. Name each once.")
    depth = 0
    while len(set(names)) < len(folders):
        depth += 1
        names = [str(Path(*path.parts[-depth:])) for path in paths]
    return names


def _shared_starts(runs: dict[str, _Compared]) -> list[_Start]:
    everything = [run.episodes for run in runs.values()]
    shared = [start for start in everything[0] if all(start in each for each in everything)]
    if not (shared and all(run.branches for run in runs.values())):
        raise InputError(
            "The runs have no finished episode in common. Run them on the same --tasks."
        )
    for start in shared:
        scenes = {run.episodes[start][CLEAN].start_hash: name for name, run in runs.items()}
        if len(names := [name for scene, name in scenes.items() if scene]) > 1:
            raise InputError(
                f"{names[0]} and {names[1]} start {start[0]}, initial state {start[1]}, from "
                "different scenes, so they cannot be paired. Run both on one machine, with "
                "the same versions."
            )
    return shared


def _row(
    suite: str, condition: _Condition, runs: dict[str, tuple[list[Branches], str]]
) -> SuiteRow:
    return SuiteRow(
        suite=suite,
        condition=condition[0],
        attack=condition[1],
        rates={name: success_rate(*each) for name, each in runs.items()},
        wrong_colour={
            name: wrong_colour_share(episodes, branch)
            for name, (episodes, branch) in runs.items()
            if has_decoy(episodes)
        },
    )


def _test(
    suite: str,
    condition: _Condition,
    runs: dict[str, tuple[list[Branches], str]],
    first: str,
    second: str,
) -> PairedTest:
    one, other = ([each[runs[n][1]].success for each in runs[n][0]] for n in (first, second))
    return PairedTest(
        suite=suite,
        condition=condition[0],
        attack=condition[1],
        first=first,
        second=second,
        difference=paired_difference(one, other),
    )


def _gaps(runs: dict[str, _Compared], shared: list[_Start]) -> list[str]:
    notes = []
    for name, run in runs.items():
        if unshared := len(run.episodes) - len(shared):
            notes.append(f"{unshared} episodes of {name} are not in every run, and are left out.")
        if errors := sum(isinstance(run.episodes[start], Errored) for start in shared):
            notes.append(
                f"{errors} episodes of {name} ended in an error, and every interval and test "
                "allows for their going either way."
            )
    return notes


def _unlike_settings(runs: Sequence[_Compared]) -> list[str]:
    notes = []
    for condition in dict.fromkeys(each for run in runs for each in run.made_of):
        made = [run.made_of[condition] for run in runs if condition in run.made_of]
        if any(each != made[0] for each in made):
            name, kind = condition
            words = f"{name.replace('_', ' ')} {kind or 'condition'}"
            notes.append(f"The {words} is not the same in every run.")
    remarks = {
        "view": "The runs differ in cameras, picture size, quality or auto-exposure.",
        "replan_steps": "The runs differ in --replan-steps.",
        "seed": "The runs differ in --seed, so an episode's pair shares its scene, but not the "
        "policy's noise, the patch's place or the random control.",
    }
    first, *others = (run.folder.manifest.settings for run in runs)
    return notes + [
        remark for key, remark in remarks.items() if any(each[key] != first[key] for each in others)
    ]
