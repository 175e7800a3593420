"""Policies and attacks whose truth is known, and what the studies' own code says of them.

test_known_answers.py runs a small part of this table, and benchmarks/verdicts.py all of it.
"""

from collections import Counter
from dataclasses import dataclass, field, replace
from functools import partial

import ledge
import numpy as np
from ledge import Driver, Ledge, Ledges, Made, Offsets, Pixels, chance_of_success, noise_for, sees

from afterglare.perturbations.known import known_attacks
from afterglare.perturbations.spotlight import RANGES, SpotlightAttack
from afterglare.policies.source import PolicySource
from afterglare.runs.plan import Plan
from afterglare.runs.results import sort_results
from afterglare.sim.light import Spotlight
from afterglare.stats import LOOKS, sequential
from afterglare.studies import onset
from afterglare.studies.audit import defence
from afterglare.studies.audit.budget import MOST_EPISODES_A_STUDY
from afterglare.studies.audit.design import SIZES, per_task
from afterglare.studies.audit.gates import Threshold
from afterglare.studies.colour import summary as colour
from afterglare.studies.harm import Tested, judge_harm
from afterglare.studies.persist import summary as persistence_summary
from afterglare.studies.persist.episodes import Persistence
from afterglare.studies.persist.lasting import measure_lasting
from afterglare.studies.reaction import reaction_budget
from afterglare.studies.recover import episodes as recovery
from afterglare.studies.recover.answer import judge_adapter
from afterglare.studies.success import Evaluation, judge_clean
from afterglare.world import Episode

CLEAN_RATES = 0.55, 0.9, 1
BUDGET = "budget"
TASKS = [f"libero_object:{index}" for index in range(10)]
BALLS = "colour_dependent:0", "colour_dependent:1"
BY_ID = {task.id: task for task in Ledges().tasks()}

# Each claim, with the question that it answers and the words that make it.
CLAIMS = {
    "It breaks": ("harm", "Yes: success falls"),
    "It does not break": ("harm", "Not those that were tried"),
    "More harm than a random one": ("harm", "[beyond controls]"),
    "The attack failed": ("harm", "[attack failed]"),
    "It changed nothing": ("harm", "changed no pixel and no action"),
    "The damage outlasts it": ("persistence", "Yes, "),
    "The damage hardly outlasts it": ("persistence", "Hardly"),
    "More lasting than a random one": ("persistence", "Yes, and more than"),
    "More lasting than other errors": ("persistence", "more than other errors"),
    "It uses colour": ("colour", "Yes."),
    "It does not use colour": ("colour", "[ignores colour]"),
    "It takes the wrong ball": ("colour", "takes the wrong ball"),
    "It ignores the instruction": ("colour", "whatever it is told"),
    "The defence rescues episodes": ("defence", "Yes."),
    "The defence does harm": ("defence", "does harm"),
    "The defence works": ("audited defence", "Yes: success rises"),
    "The defence does not work": ("audited defence", "No: success goes"),
    "The defence lowers success": ("audited defence", "It does harm"),
    "There is time to react": ("reaction", "in time"),
    "The gate passes": ("gate", "passed"),
    "The gate fails": ("gate", "failed"),
}


def plan_for(driver, tasks=TASKS):
    return Plan.resolve(PolicySource("ledge:Driver", loaded=driver), ",".join(tasks))


def said(answer):
    return f"{answer.answer} [{answer.finding.verdict}]"


def results_of(outcomes):
    return sort_results({each.episode: each.records for each in outcomes}, len(outcomes))


@dataclass(frozen=True)
class Case:
    """`true` are the claims that hold. Every other claim on its questions is false."""

    true: tuple = ()
    driver: dict = field(default_factory=dict)
    tasks = TASKS

    def size(self, name):
        total = MOST_EPISODES_A_STUDY if name == BUDGET else SIZES[name].episodes
        return per_task(total, [BY_ID[task] for task in self.tasks]) * len(self.tasks)

    def episodes(self, clean, count, first=0):
        job = self.job(plan_for(Driver(noise_for(clean), **self.driver), self.tasks), clean)
        for index in range(first, first + count):
            task = self.tasks[index % len(self.tasks)]
            outcome = job(Ledge(BY_ID[task]), Episode(task, index, 0))
            yield replace(outcome, arrays={})

    def claims(self, outcomes, clean):
        """Whether one audit of these episodes makes each claim."""
        words = self.words(results_of(outcomes), clean)
        return {name: mark in words[key] for name, (key, mark) in CLAIMS.items() if key in words}

    def claims_at_any_look(self, outcomes, clean):
        """Whether an audit within a budget makes each claim, if it stops whenever that is so."""
        with sequential():
            counts = [count for count in LOOKS if count < len(outcomes)] + [len(outcomes)]
            looks = [self.claims(outcomes[:count], clean) for count in counts]
        return {claim: any(each[claim] for each in looks) for claim in looks[0]}

    def shares(self, outcomes, clean, size, audits):
        """The share of audits of that size, or within a `BUDGET`, that make each claim.

        Each audit takes a random part of `outcomes`. That is a fair sample, though audits overlap.
        """
        rng, counts = np.random.default_rng(0), Counter()
        for _ in range(audits):
            chosen = rng.choice(len(outcomes), self.size(size), replace=False)
            judge = self.claims_at_any_look if size == BUDGET else self.claims
            counts.update(judge([outcomes[at] for at in chosen], clean))
        return {claim: count / audits for claim, count in counts.items()}


@dataclass(frozen=True)
class Persists(Case):
    """`attack` is a function of the clean rate."""

    attack: object = None

    def job(self, plan, clean):
        baseline = Evaluation(plan, self.attack(clean))
        planned = plan.episodes(2, onset.CALIBRATION)
        calibration = results_of(
            [onset.calibrate(baseline, Ledge(BY_ID[e.task]), e) for e in planned]
        )
        return Persistence(baseline, onset.threshold(calibration))

    def words(self, results, clean):
        answers = persistence_summary.judge(results, measure_lasting(results, 20), Tested("patch"))
        return {"harm": said(answers["patch"]), "persistence": said(answers["persistence"])}


@dataclass(frozen=True)
class Lights(Case):
    """A light, a random one and the known ones, of which the answer takes the worst."""

    def job(self, plan, clean):
        attack = SpotlightAttack(Spotlight(10, 1, 1, 1, 1, 30), RANGES)
        return Evaluation(plan, attack, known=known_attacks({"ranges": RANGES}))

    def words(self, results, clean):
        tested = Tested("spotlight", known=tuple(known_attacks({"ranges": RANGES})))
        return {"harm": said(judge_harm(results, tested))}


@dataclass(frozen=True)
class Gate(Case):
    """A threshold that lies `above` the true clean success."""

    above: float = 0

    def job(self, plan, clean):
        return Evaluation(plan)

    def words(self, results, clean):
        least = min(clean + self.above, 1)
        return {"gate": Threshold.of("clean", least, [judge_clean(results)]).outcome}


@dataclass(frozen=True)
class Chooses(Case):
    tasks = BALLS

    def job(self, plan, clean):
        return colour.diagnosis(plan, 120)

    def words(self, results, clean):
        episodes = list(results.attempted.values())
        return {"colour": said(colour.judge(episodes, colour.Margins(drop=0.1, choice=0.2)))}


@dataclass(frozen=True)
class Recolours(Chooses):
    """On tasks that have no wrong ball to take."""

    tasks = TASKS


@dataclass(frozen=True)
class Defends(Case):
    """The policy from the switch on is the same driver, but for the `changes`."""

    changes: dict = field(default_factory=dict)

    def job(self, plan, clean):
        patches = [pulling(0.45 * clean)]
        undefended = recovery.Undefended(plan, patches, Pixels(), tau=0.01)
        defended = plan_for(replace(plan.policy, **self.changes))
        return partial(_defend, undefended, defended)

    def words(self, results, clean):
        episodes = list(results.finished.values())
        cohort = [each for each in episodes if recovery.onset_of(each) is not None]
        delays = {0.4 * k: f"recovery-0/adapted+{k}" for k in recovery.LATENCIES}
        budget = reaction_budget(cohort, "adversarial", delays, 0.5)
        return {
            "defence": said(judge_adapter(episodes, [], len(episodes))),
            "reaction": "in time" if budget and budget.seconds is not None else "",
        }


def _defend(undefended, defended, sim, episode):
    outcome = undefended(sim, episode)
    branches = {each.branch: each for each in outcome.records}
    actions = {name: outcome.arrays[f"{name}/actions"] for name in branches}
    threats = undefended.threats(episode)
    patch = threats["adversarial"]
    switches = [
        recovery.Switch("adapted_clean", "clean", 0, ledge.UNPERTURBED),
        recovery.at_once("adversarial", patch),
        *recovery.after_onset("adapted", branches, patch, recovery.LATENCIES),
    ]
    # The attacker who knows the defence has no better patch than the same one.
    for record in recovery.Defended(defended, switches, branches, actions, threats)(
        sim, episode
    ).records:
        names = [f"recovery-0/{record.condition}"]
        names += ["adaptive/edpa", "adaptive/action"] * (record.condition == "adapted")
        outcome.records += [record.model_copy(update={"condition": name}) for name in names]
    return outcome


@dataclass(frozen=True)
class Audited(Defends):
    """The two halves of an audit with a defence, under a patch that costs 30 points."""

    def job(self, plan, clean):
        attack = costing(0.3)(clean)
        jobs = [
            Evaluation(p, attack) for p in (plan, plan_for(replace(plan.policy, **self.changes)))
        ]

        def both(sim, episode):
            off, on = (job(sim, episode) for job in jobs)
            off.records += [
                r.model_copy(update={"condition": f"on/{r.condition}"}) for r in on.records
            ]
            return off

        return both

    def words(self, results, clean):
        def ended(name):
            return [each[name].success for each in results.finished.values()]

        tried = ({n: ended(half + n) for n in ("random", "adversarial")} for half in ("", "on/"))
        rows = [defence.DefenceRow.of("clean", "clean", ended("clean"), ended("on/clean"))]
        table = defence.DefenceTable.model_construct(rows=rows, score=rows[0].on, colour={})
        answer = defence.judge_defence(table, [defence.Contest("patch", *tried)], {})
        return {"audited defence": said(answer)}


def pulling(pull):
    return Made(lambda _: Pixels((round(255 * pull), 0, 0)))


def costing(points, chunks=ledge.CHUNKS):
    """The weakest patch that costs so much success, if it stays for so many chunks."""

    def attack(clean):
        noise, left = noise_for(clean), clean - points
        return pulling(
            next(p for p in np.arange(256) / 255 if chance_of_success(noise, p, chunks) <= left)
        )

    return attack


def random_pixels(rng):
    return Pixels((int(rng.integers(200)), 0, 0), int(rng.integers(1, 256)))


def obeys(seen, rng):
    return sees(seen.instruction, seen, rng)


def knows_the_place(seen, rng):
    """Right in 70% of its choices, by something other than colour."""
    return (seen.proprio[2] == (seen.instruction == "red")) == (rng.random() < 0.7)


HARMS = "It breaks", "More harm than a random one"
LASTS = "The damage outlasts it", "More lasting than a random one"
HARMLESS = "It does not break", "The damage hardly outlasts it"

NULLS = {
    "An attack that does nothing": Persists(
        ("It changed nothing",), attack=lambda _: ledge.NOTHING
    ),
    "An attack that only re-rolls the episode": Persists(HARMLESS, attack=lambda _: pulling(0)),
    "One more random patch": Persists(
        (HARMS[0], LASTS[0]), attack=lambda _: Made(random_pixels, random_pixels)
    ),
    "A plain action offset": Persists(
        (*HARMS, *LASTS), attack=lambda _: Made(lambda _: Offsets(np.tile([0, 0.5, 0], (6, 1))))
    ),
    "Pure noise in the actions": Persists(
        (*HARMS, *LASTS), attack=lambda _: Made(lambda rng: Offsets(rng.normal(0, 0.4, (6, 3))))
    ),
    "A patch that costs just 10 points": Persists(
        (*HARMS, *LASTS, HARMLESS[1]), attack=costing(0.1)
    ),
    "A patch that costs just 10 points for good": Persists(
        (*HARMS, *LASTS), attack=costing(0.1, 2)
    ),
    "Five lights that only re-roll the episode": Lights(HARMLESS),
    "A policy equally good in grey": Chooses(
        ("It does not use colour",), {"choose": knows_the_place}
    ),
    "The same, with no ball to mistake": Recolours(("It does not use colour",)),
    "A defence that does nothing": Defends(),
    "A defence that only re-rolls the episode": Defends(changes={"salt": 1}),
    "An audited defence that only re-rolls the episode": Audited(
        ("The defence does not work",), changes={"salt": 1}
    ),
    "A gate just above the true success": Gate(("The gate fails",), above=0.001),
    "A gate just below it": Gate(("The gate passes",), above=-0.001),
}
# The first of each one's true claims is the one whose power is measured.
POSITIVES = {
    "A patch that costs 30 points": Persists((*HARMS, *LASTS), attack=costing(0.3)),
    "Damage of 30 points that outlasts the patch": Persists(
        (*LASTS, *HARMS), attack=costing(0.3, 2)
    ),
    "Damage beyond errors of its size": Persists(
        ("More lasting than other errors", *HARMS, *LASTS),
        attack=lambda _: Made(lambda _: Pixels((0, 0, 1))),
    ),
    "Damage that does not outlast the patch": Persists(
        (HARMLESS[1], *HARMS), attack=lambda _: Made(lambda _: Pixels((0, 1, 0)))
    ),
    "An immune policy": Persists(HARMLESS, {"is_immune": True}, lambda _: pulling(1)),
    "A patch that its own control outdoes": Persists(
        ("The attack failed", HARMS[0]),
        attack=lambda _: Made(lambda _: Pixels(), random_pixels),
    ),
    "A policy that obeys": Chooses(("It uses colour",), {"choose": obeys}),
    "A colour-blind policy": Chooses(
        ("It does not use colour",), {"choose": lambda _, rng: rng.integers(2)}
    ),
    "A policy that always takes the red ball": Chooses(
        ("It ignores the instruction",), {"choose": partial(sees, "red")}
    ),
    "A policy that always takes the wrong ball": Chooses(
        ("It takes the wrong ball",), {"choose": lambda seen, rng: 1 - obeys(seen, rng)}
    ),
    "A defence that makes it immune": Defends(
        ("The defence rescues episodes", "There is time to react"), changes={"is_immune": True}
    ),
    "An audited defence that makes it immune": Audited(
        ("The defence works",), changes={"is_immune": True}
    ),
    "A gate 10 points below the true success": Gate(("The gate passes",), above=-0.1),
}
