"""Can an adapter rescue an episode under a patch?"""

from afterglare.report.answers import (
    TOO_WEAK,
    UNDECIDED,
    Answer,
    Ruling,
    is_too_weak,
    short_percent,
)
from afterglare.runs.records import ADVERSARIAL, CLEAN, branch_name
from afterglare.runs.results import Branches
from afterglare.studies.counting import contrast, success_rate
from afterglare.studies.recover import episodes as recovery
from afterglare.studies.recover.episodes import ADAPTED, ADAPTED_CLEAN, ADAPTIVE, DEPLOYED


def judge_adapter(episodes: list[Branches], errored: list[Branches], planned: int) -> Answer:
    """On every episode, with the adapter on from the start: Table III's cohort is a biased one."""
    attempted = episodes + errored
    seeds = [name for name in episodes[0] if name.endswith(f"/oracle_{ADVERSARIAL}")]
    gains = {name: contrast(attempted, name, ADVERSARIAL) for name in seeds}
    worst = min(gains, key=lambda name: gains[name].low)
    words: dict[int, Ruling] = {
        1: ("Yes.", "good", "measured"),
        -1: ("No: it does harm.", "bad", "measured"),
    }
    # Every seed must help, and any one may harm.
    ruling = words.get(
        gains[worst].sign_among(1 if gains[worst].low > 0 else len(seeds)), UNDECIDED
    )
    clean, adapted_clean = success_rate(episodes, CLEAN), f"{DEPLOYED}/{ADAPTED_CLEAN}"
    basis = (
        f"Under held-out patches, success is {short_percent(success_rate(episodes, ADVERSARIAL))} "
        f"with no defence and {short_percent(success_rate(episodes, worst))} with the adapter on "
        f"from the start. Clean success goes from {short_percent(clean)} to "
        f"{short_percent(success_rate(episodes, adapted_clean))}."
    )
    doubts = [f"{planned - len(episodes)} episodes did not finish"] * (len(episodes) < planned)
    if contrast(episodes, CLEAN, adapted_clean).sign > 0:
        doubts.append("the adapter costs clean success")
    if cohort := [each for each in episodes if recovery.onset_of(each) is not None]:
        k = recovery.LATENCIES[0]
        knowing = [branch_name(f"{ADAPTIVE}/{each}", k) for each in recovery.ADAPTIVE_METHODS]
        strongest = min(knowing, key=lambda name: success_rate(cohort, name).low)
        held_out = f"{DEPLOYED}/{branch_name(ADAPTED, k)}"
        basis += (
            f" An attacker who knows the adapter leaves it "
            f"{short_percent(success_rate(cohort, strongest))} of Table III's episodes, where "
            f"held-out patches leave {short_percent(success_rate(cohort, held_out))}."
        )
        if contrast(cohort, held_out, strongest).sign > 0:
            doubts.append("a patch made for the adapter does more harm than the held-out ones")
    else:
        doubts.append("no episode has an onset, so no patch made for the adapter was tried")
    return Answer.of(
        "Can an adapter rescue an episode under a patch?",
        TOO_WEAK if is_too_weak(clean) else ruling,
        gains[worst],
        "points of success gained over no defence, by the worst seed",
        basis=basis,
        doubts=doubts,
        meaning="A patch is a square of chosen pixels on the camera pictures. An adapter is a "
        "small set of extra weights that is trained to withstand patches.",
        shows=[CLEAN, ADVERSARIAL],
    )
