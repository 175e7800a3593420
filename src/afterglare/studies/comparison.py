"""Runs side by side, paired by episode."""

from collections.abc import Sequence
from itertools import combinations

from pydantic import BaseModel

from afterglare.errors import InputError
from afterglare.runs.folder import RunFolder
from afterglare.runs.results import Branches, gather
from afterglare.stats import SIGNIFICANCE, Difference, Rate, holm, paired_difference
from afterglare.studies.spotlight import TRANSFER
from afterglare.studies.spotlight_summary import table_results
from afterglare.studies.summary import (
    ADVERSARIAL,
    CLEAN,
    HUE_ROTATED,
    RANDOM,
    Conclusion,
    Finding,
    by_suite,
    has_decoy,
    success_rate,
    wrong_colour_share,
)

# A search's random light is any in its ranges, and so is not the matched one of other runs.
RANDOM_LIGHT = "random_light"

_COMPARABLE = ("eval", "persist", "spotlight", "colour")
_MOST_RUNS = 20
# The settings that say what a condition is. Runs may differ in them, and the reader is told.
_DEFINED_BY = {
    ADVERSARIAL: ("patch", "spotlight", "attack"),
    RANDOM: ("patch", "spotlight", "attack"),
    RANDOM_LIGHT: ("ranges",),
    TRANSFER: ("transfer",),
    HUE_ROTATED: ("hue_shift",),
}

_Episodes = dict[tuple[str, int], Branches]


class Row(BaseModel):
    """One suite under one condition. Both mappings are by run."""

    suite: str
    condition: str
    rates: dict[str, Rate]
    wrong_colour: dict[str, Rate]


class PairedTest(BaseModel):
    suite: str
    condition: str
    first: str
    second: str
    difference: Difference
    holm_p: float = 1.0


class ComparisonSummary(Conclusion):
    runs: list[str]
    rows: list[Row]
    tests: list[PairedTest]
    notes: list[str]

    def warnings(self) -> list[str]:
        return self.notes


def compare(folders: Sequence[RunFolder], only: Sequence[str] = ()) -> ComparisonSummary:
    """In every condition, or `only` in some."""
    if not 2 <= len(folders) <= _MOST_RUNS:
        raise InputError(f"Name from 2 to {_MOST_RUNS} runs to compare, not {len(folders)}.")
    everything = [_episodes(folder, only) for folder in folders]
    names = _names(folders)
    shared = _shared_starts(dict(zip(names, everything, strict=True)))
    runs = {
        name: by_suite([episodes[start] for start in shared])
        for name, episodes in zip(names, everything, strict=True)
    }
    rows, tests = [], []
    for suite in runs[names[0]]:
        groups = {name: runs[name][suite] for name in names}
        for condition in dict.fromkeys(name for each in groups.values() for name in _common(each)):
            having = {name: each for name, each in groups.items() if condition in _common(each)}
            rows.append(_row(suite, condition, having))
            tests += [_test(suite, condition, having, *pair) for pair in combinations(having, 2)]
    for test, adjusted in zip(tests, holm([t.difference.p_value for t in tests]), strict=True):
        test.holm_p = adjusted
    notes = [
        f"{len(episodes) - len(shared)} episodes of {name} have not finished in every run, "
        "and are left out."
        for name, episodes in zip(names, everything, strict=True)
        if len(episodes) > len(shared)
    ]
    return ComparisonSummary(
        finding=count_differences(
            [test.holm_p for test in tests], f"{len(shared)} shared episodes"
        ),
        runs=names,
        rows=rows,
        tests=tests,
        notes=notes + _unlike_settings(folders),
    )


def count_differences(holm_ps: list[float], sample: str) -> Finding:
    found = sum(p < SIGNIFICANCE for p in holm_ps)
    return Finding(
        verdict="measured" if found else "inconclusive",
        sentence=f"On {sample}, {found} of {len(holm_ps)} differences pass Holm's correction.",
    )


def _episodes(folder: RunFolder, only: Sequence[str]) -> _Episodes:
    study = folder.manifest.study
    if study not in _COMPARABLE:
        raise InputError(
            f"{folder.path} is a run of `{study}`. Name runs of {', '.join(_COMPARABLE)}, "
            "such as the folders inside an audit's."
        )
    results = table_results(folder) if study == "spotlight" else gather(folder)
    renamed = {RANDOM: RANDOM_LIGHT} if study == "spotlight" else {}
    return {
        (episode.task, episode.init_state): {
            renamed.get(name, name): record
            for name, record in branches.items()
            if name in only or not only
        }
        for episode, branches in results.finished.items()
    }


def _names(folders: Sequence[RunFolder]) -> list[str]:
    policies = [folder.manifest.settings["policy"]["name"] for folder in folders]
    if len({folder.path.resolve() for folder in folders}) < len(folders):
        raise InputError("A run is named twice. Name each once.")
    return policies if len(set(policies)) == len(folders) else [str(f.path) for f in folders]


def _shared_starts(runs: dict[str, _Episodes]) -> list[tuple[str, int]]:
    (first, reference), *others = runs.items()
    shared = [start for start in reference if all(start in episodes for _, episodes in others)]
    if not shared:
        raise InputError(
            "The runs have no finished episode in common. Run them on the same --tasks."
        )
    for name, episodes in others:
        for start in shared:
            if episodes[start][CLEAN].start_hash != reference[start][CLEAN].start_hash:
                raise InputError(
                    f"{first} and {name} start {start[0]}, initial state {start[1]}, from "
                    "different scenes, so they cannot be paired. Run both on one machine, with "
                    "the same versions."
                )
    return shared


def _common(episodes: list[Branches]) -> list[str]:
    """The unbroken runs that every episode has. Forks and their controls exist only for some."""
    return [
        name
        for name, record in episodes[0].items()
        if record.parent is None and all(name in branches for branches in episodes)
    ]


def _row(suite: str, condition: str, runs: dict[str, list[Branches]]) -> Row:
    return Row(
        suite=suite,
        condition=condition,
        rates={name: success_rate(episodes, condition) for name, episodes in runs.items()},
        wrong_colour={
            name: wrong_colour_share(episodes, condition)
            for name, episodes in runs.items()
            if has_decoy(episodes[0])
        },
    )


def _test(
    suite: str, condition: str, runs: dict[str, list[Branches]], first: str, second: str
) -> PairedTest:
    one, other = ([bool(each[condition].success) for each in runs[n]] for n in (first, second))
    difference = paired_difference(one, other, [each[CLEAN].task for each in runs[first]])
    return PairedTest(
        suite=suite, condition=condition, first=first, second=second, difference=difference
    )


def _unlike_settings(folders: Sequence[RunFolder]) -> list[str]:
    settings = [folder.manifest.settings for folder in folders]
    notes = [
        f"The {condition.replace('_', ' ')} condition is not the same in every run."
        for condition, keys in _DEFINED_BY.items()
        if len({repr(each[key]) for each in settings for key in keys if key in each}) > 1
    ]
    if any(folder.manifest.study == "spotlight" for folder in folders):
        notes.append("In a `spotlight` run, the adversarial light is the one that it searched for.")
    if any(each["view"] != settings[0]["view"] for each in settings):
        notes.append("The runs differ in cameras, picture size, quality or auto-exposure.")
    return notes
