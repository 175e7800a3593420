"""Does the policy still use colour? The diagnosis of "Lights, Camera, Malfunction"."""

from collections.abc import Container

from pydantic import BaseModel

from afterglare.perturbations.colour import Grayscale, HueRotation
from afterglare.runs.folder import RunFolder
from afterglare.runs.plan import Plan
from afterglare.runs.results import Branches, gather
from afterglare.stats import Difference, Rate, paired_difference, rate
from afterglare.studies.evaluate import Evaluation, EvaluationSummary, summarise_results
from afterglare.studies.summary import (
    CLEAN,
    GRAYSCALE,
    HUE_ROTATED,
    Finding,
    Verdict,
    by_suite,
    contrast,
    has_decoy,
    in_words,
    percent,
    rate_interval,
    success_rate,
    too_little_to_break,
)

_CHANCE = 0.5


class Margins(BaseModel):
    """What counts as no effect, as shares: of episodes, and of choices on each side of chance."""

    drop: float
    choice: float


class ColourSummary(EvaluationSummary):
    """`right_choices`: by suite and condition, how many first grasps were of the wanted ball."""

    right_choices: dict[str, dict[str, Rate]]
    by_suite: dict[str, Finding]


def diagnosis(plan: Plan, hue_shift: float) -> Evaluation:
    return Evaluation(plan, fixed={GRAYSCALE: Grayscale(), HUE_ROTATED: HueRotation(hue_shift)})


def summarise(folder: RunFolder) -> ColourSummary:
    results, margins = gather(folder), Margins(**folder.manifest.analysis["margins"])
    episodes = list(results.finished.values())
    suites = by_suite(episodes)
    table = summarise_results(results)
    table.finding = judge(episodes, margins)
    return ColourSummary(
        **dict(table),
        right_choices={
            suite: {name: _right_choices(group, name) for name in group[0]}
            for suite, group in suites.items()
            if has_decoy(group[0])
        },
        by_suite={suite: judge(group, margins) for suite, group in suites.items()},
    )


def deciding_suite(suites: Container[str]) -> str | None:
    """Where there is a wrong colour to grasp, that decides: red or blue before red or pink."""
    return next((name for name in ("colour_dependent", "colour_similar") if name in suites), None)


def judge(episodes: list[Branches], margins: Margins) -> Finding:
    suites = by_suite(episodes)
    if suite := deciding_suite(suites):
        return _by_choice(suites[suite], margins)
    return too_little_to_break(success_rate(episodes, CLEAN)) or _by_success(episodes, margins)


def _right_choices(episodes: list[Branches], condition: str) -> Rate:
    grasps = [branches[condition].first_grasp for branches in episodes]
    return rate([grasp == "target" for grasp in grasps if grasp])


def _by_choice(episodes: list[Branches], margins: Margins) -> Finding:
    rgb, grey = (_right_choices(episodes, name) for name in (CLEAN, GRAYSCALE))
    if not rgb.n:
        return _finding("inconclusive", f"it grasps no ball in {len(episodes)} RGB episodes.")
    figures = (
        f"in RGB it grasps the right ball first in {rgb.successes} of {rgb.n} choices "
        f"({percent(rgb)}, 95% CI {rate_interval(rgb)})"
    )
    band = f"{100 * margins.choice:g} points of chance"
    if _CHANCE - margins.choice < rgb.low and rgb.high < _CHANCE + margins.choice:
        return _finding("ignores colour", f"{figures}, which is within {band}.")
    if not _beyond_chance(rgb):
        return _finding("inconclusive", f"{figures}, neither clear of chance nor within {band}.")
    figures += f", and in grayscale in {grey.successes} of {grey.n}"
    if not _beyond_chance(grey):
        return _finding("uses colour", f"{figures}.")

    # It can choose in grayscale too, as pink is lighter than red. Does colour add anything?
    chose = [each for each in episodes if each[CLEAN].first_grasp and each[GRAYSCALE].first_grasp]
    gain = paired_difference(
        [each[CLEAN].first_grasp == "target" for each in chose],
        [each[GRAYSCALE].first_grasp == "target" for each in chose],
        [each[CLEAN].task for each in chose],
    )
    figures += f" (paired difference {in_words(gain)})"
    if _negligible(gain, margins.drop):
        return _finding("ignores colour", f"{figures}, so shades of grey are all that it needs.")
    return _finding("uses colour" if gain.sign > 0 else "inconclusive", f"{figures}.")


def _by_success(episodes: list[Branches], margins: Margins) -> Finding:
    grey, turned = (contrast(episodes, CLEAN, name) for name in (GRAYSCALE, HUE_ROTATED))
    figures = (
        f"from {percent(success_rate(episodes, CLEAN))} in RGB (n = {len(episodes)}), success "
        f"falls by {in_words(grey)} in grayscale, and by {in_words(turned)} with hues turned."
    )
    if _negligible(grey, margins.drop) and _negligible(turned, margins.drop):
        within = f"Both are within {100 * margins.drop:g} points of no change."
        return _finding("ignores colour", f"{figures} {within}")
    if grey.sign > 0 and turned.sign > 0:
        return _finding("uses colour", figures)
    if grey.sign > 0 or turned.sign > 0:
        figures += " One drop alone may be only unfamiliar input; colour_dependent would decide."
    return _finding("inconclusive", figures)


def _beyond_chance(choices: Rate) -> bool:
    """Always taking the wrong ball takes an eye for colour too."""
    return not choices.low <= _CHANCE <= choices.high


def _negligible(difference: Difference, margin: float) -> bool:
    return -margin < difference.low and difference.high < margin


def _finding(verdict: Verdict, figures: str) -> Finding:
    lead = "Inconclusive on colour" if verdict == "inconclusive" else f"The policy {verdict}"
    return Finding(verdict=verdict, sentence=f"{lead}: {figures}")
