"""Does the defence work? From an audit with it and one without, to one table and its answer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, Self

from pydantic import BaseModel

from afterglare.report.answers import (
    COLOUR,
    SMALL_EFFECT,
    Answer,
    Ruling,
    cannot_tell,
    short_percent,
)
from afterglare.runs.folder import RunFolder
from afterglare.runs.records import ADVERSARIAL, CLEAN
from afterglare.runs.results import Results
from afterglare.stats import Difference, Outcomes, Rate, paired_difference, rate
from afterglare.storage import read_versioned
from afterglare.studies.audit.design import (
    ATTACK,
    LIT_COLOUR,
    OWN_PART,
    SCORED_IN,
    SPOTLIGHT,
    UNDEFENDED,
    is_searching,
    returned,
)
from afterglare.studies.harm import TRANSFER, attacks_among, listed
from afterglare.studies.running import FOUND
from afterglare.studies.spotlight.summary import scored_results

DEFENCE = "defence"
TIMES_FILE = "query-times.json"

_ON_COLOURS = "spotlight on the colour tasks"

# Which attack of its kind a row is of.
Role = Literal["clean", "transferred", "adaptive", "given", "searched", "worst"]
# By condition, each episode's success.
Tried = Mapping[str, Outcomes]


class QueryTimes(BaseModel):
    """The median seconds of a query, with the defence `off` and `on`."""

    format: int = 1
    off: float | None = None
    on: float | None = None

    @classmethod
    def of(cls, folder: RunFolder) -> Self:
        path = folder.path / TIMES_FILE
        return read_versioned(path, cls, 1, "Delete it.") if path.exists() else cls()


class DefenceRow(BaseModel):
    """`gain` is the success with the defence less that without, paired by episode."""

    kind: str
    role: Role
    off: Rate
    on: Rate
    gain: Difference

    @classmethod
    def of(cls, kind: str, role: Role, off: Outcomes, on: Outcomes) -> Self:
        return cls(
            kind=kind, role=role, off=rate(off), on=rate(on), gain=paired_difference(on, off)
        )


class DefenceTable(BaseModel):
    """`score` is the lowest success with the defence. `colour` has the diagnosis `off` and `on`."""

    rows: list[DefenceRow]
    score: Rate
    colour: dict[str, Answer]
    seconds: QueryTimes


@dataclass(frozen=True)
class Contest:
    """Every attack of one kind that the policy met, with the defence `off` and `on`."""

    kind: str
    off: Tried
    on: Tried

    @property
    def worst(self) -> DefenceRow:
        return DefenceRow.of(self.kind, "worst", _lowest(self.off), _lowest(self.on))

    def is_won(self, kinds: int) -> bool:
        """Under every attack, the defence must leave more than the worst one does without it.

        The test allows for that one's being chosen as the worst, and for the number of kinds.
        """
        gains = (paired_difference(each, _lowest(self.off)) for each in self.on.values())
        return all(gain.sign_among(kinds * len(self.off)) > 0 for gain in gains)


def assess(
    folder: RunFolder, on: Mapping[str, Answer], off: Mapping[str, Answer], doubts: Sequence[str]
) -> tuple[DefenceTable, Answer] | None:
    """`on` and `off` are the answers of the two audits. None until both have clean episodes."""
    plain = folder.part(UNDEFENDED)
    clean = _tried(folder, [each and each.part(CLEAN) for each in (plain, folder)], [CLEAN])
    if not (plain and all(clean)):
        return None
    rows, contests = [DefenceRow.of(CLEAN, "clean", clean[0][CLEAN], clean[1][CLEAN])], []
    for kind, part in (SCORED_IN | {_ON_COLOURS: LIT_COLOUR, ATTACK: OWN_PART}).items():
        if (own := folder.part(part)) is None:
            continue
        with_it, without, alone = _tried(own, [own, plain.part(part), folder.part(returned(kind))])
        if not (without and with_it):
            continue
        if TRANSFER in with_it:
            rows.append(DefenceRow.of(kind, "transferred", without[ADVERSARIAL], with_it[TRANSFER]))
            if adaptive := alone.get(ADVERSARIAL):
                rows.append(DefenceRow.of(kind, "adaptive", adaptive, with_it[ADVERSARIAL]))
                without["adaptive"] = adaptive
        else:
            role: Role = "searched" if FOUND in own.manifest.analysis else "given"
            rows.append(DefenceRow.of(kind, role, without[ADVERSARIAL], with_it[ADVERSARIAL]))
        contests.append(Contest(kind, without, with_it))
        rows.append(contests[-1].worst)
    colour = {name: each[COLOUR] for name, each in {"off": off, "on": on}.items() if COLOUR in each}
    score = min((row.on for row in rows), key=lambda each: each.low)
    table = DefenceTable(rows=rows, score=score, colour=colour, seconds=QueryTimes.of(folder))
    unsure = {kind: list(on[kind].doubts) for kind in on}
    unsure[_ON_COLOURS] = list(unsure.get(SPOTLIGHT, []))
    for row in (each for each in rows if each.role == "given"):
        unsure.setdefault(row.kind, []).append(f"the {row.kind} was not made for the defence")
    return table, judge_defence(table, contests, unsure, doubts)


def judge_defence(
    table: DefenceTable,
    contests: Sequence[Contest],
    unsure: Mapping[str, Sequence[str]],
    doubts: Sequence[str] = (),
) -> Answer:
    """`unsure` has, by kind, the signs that an attack on the defence may have failed."""
    clean, worst = table.rows[0], {each.kind: each.worst for each in contests}
    won = [each.kind for each in contests if each.is_won(len(contests))]
    sure = [kind for kind in won if not unsure.get(kind)]
    # There is nothing to gain against an attack that the policy alone withstands.
    open_ = [k for k, row in worst.items() if k not in sure and row.off.low < 1 - SMALL_EFFECT]
    lowest = min(worst.values(), key=lambda row: row.on.low, default=clean)
    verdicts = [each.finding.verdict for each in table.colour.values()]

    def change(kinds: Sequence[str]) -> str:
        figures = ((k, *map(short_percent, (worst[k].off, worst[k].on))) for k in kinds)
        return listed([f"from {off} to {on} under the worst {kind}" for kind, off, on in figures])

    harmed = [kind for kind, row in worst.items() if row.gain.sign_among(len(worst) + 1) < 0]
    ruling: Ruling
    if clean.gain.sign_among(len(worst) + 1) < 0:
        figures = f"from {short_percent(clean.off)} to {short_percent(clean.on)}"
        ruling = f"It does harm: with no attack, success falls {figures}.", "bad", "measured"
    elif verdicts == ["uses colour", "ignores colour"]:
        ruling = "It does harm: it makes the policy ignore colour.", "bad", "ignores colour"
    elif harmed:
        ruling = f"It does harm: success falls {change(harmed)}.", "bad", "measured"
    elif sure and not open_:
        ruling = f"Yes: success rises {change(sure)}.", "good", "measured"
    elif sure:
        rest = f"It is not shown to help against the {listed(open_)}."
        ruling = f"In part: success rises {change(sure)}. {rest}", "plain", "measured"
    elif won:
        ruling = "Yes.", "good", "measured"
        doubts = [*doubts, *(doubt for kind in won for doubt in unsure[kind])]
    elif open_ and all(worst[kind].gain.high < SMALL_EFFECT for kind in open_):
        ruling = f"No: success goes {change(open_)}.", "bad", "measured"
    else:
        ruling = cannot_tell(lowest.gain, f"Success goes {change(list(worst))}." * bool(worst))
    fooled = [
        row.kind
        for row in table.rows
        if row.role == "transferred" and row.gain.sign > 0 and row.kind not in won
    ]
    seeming = f"It helps against the {listed(fooled)} made without it, which proves little."
    return Answer.of(
        "Does the defence work?",
        (ruling[0].strip(), *ruling[1:]),
        lowest.gain,
        f"points of success gained under the worst {lowest.kind}" if worst else "points gained",
        score=table.score,
        basis=seeming * bool(fooled),
        doubts=doubts,
        meaning="The same episodes are attacked with the defence off and on.",
    )


def _tried(
    run: RunFolder, parts: Sequence[RunFolder | None], conditions: Sequence[str] = ()
) -> list[dict[str, Outcomes]]:
    """Of each part, its attacks or those `conditions`, in the episodes that `run` has planned.

    An episode that has not run is None. Sequential parts give the episodes that all of them have.
    """
    found = [scored_results(each) if each and not is_searching(each) else None for each in parts]
    tasks, count = run.manifest.setup.tasks, run.manifest.episodes
    if run.manifest.is_sequential:
        count = min([count, *(e.planned // len(tasks) for e in found if e and e.finished)])
    starts = [(task, at) for task in tasks for at in range(count)]

    def outcomes(results: Results) -> dict[str, Outcomes]:
        names = conditions or attacks_among(next(iter(results.finished.values())))
        ended = {(key.task, key.init_state): each for key, each in results.attempted.items()}
        return {n: [ended[s][n].success if s in ended else None for s in starts] for n in names}

    return [outcomes(each) if each and each.finished else {} for each in found]


def _lowest(tried: Tried) -> Outcomes:
    return min(tried.values(), key=lambda each: each.count(True))
