"""Which studies an audit of a policy runs, and how large each is."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, Self

from afterglare.attacks.patch.log import LOG_FILE
from afterglare.perturbations.spotlight import SPOTLIGHT_FILE
from afterglare.report.answers import COLOUR, PERSISTENCE
from afterglare.runs.folder import RunFolder
from afterglare.runs.plan import Plan, own_tasks
from afterglare.runs.records import CLEAN
from afterglare.studies.colour.summary import deciding_suite
from afterglare.world import Task

# What the attacker may do: the usual ranges, area and side, the methods, the bank and `SIZES`.
# Raise it with any change of those, since scores under two threat models do not compare.
THREAT_MODEL = 1

PATCH, SPOTLIGHT, STICKER, ATTACK = "patch", "spotlight", "sticker", "attack"
# The questions, each of which can have a threshold. The last is asked only of a user's own attack.
STUDIES = (CLEAN, SPOTLIGHT, PATCH, PERSISTENCE, STICKER, COLOUR, ATTACK)

# The subfolder in which the spotlight and the known lights meet the colour tasks.
LIT_COLOUR = "spotlight-colour"
# That in which lights meet cameras with auto-exposure, or without it if the policy's have it.
OTHER_EXPOSURE = "spotlight-exposure"
# That in which the sticker is scored. The one of its own name holds its search.
STUCK = "sticker-test"
# That of a user's attack. Every other question has the subfolder of its name.
OWN_PART = "own-attack"
# That of the whole audit without the defence, where the policy has one.
UNDEFENDED = "undefended"
# By kind of attack, the subfolder that scores it, and the file that its ended search leaves.
SCORED_IN = {SPOTLIGHT: SPOTLIGHT, PATCH: PERSISTENCE, STICKER: STUCK}
MADE = {SPOTLIGHT: SPOTLIGHT_FILE, PATCH: LOG_FILE, STICKER: LOG_FILE}

_MOST_A_TASK = 50

SizeName = Literal["quick", "standard", "paper"]


@dataclass(frozen=True)
class Size:
    """Episodes are counted over all tasks. Each task gets at least one, and at most its 50.

    light_episodes: the light's search may ask the policy as often as so many failures would.
    trials: the lights that FLARE tries, in a world with no layers.
    steps, patience, queries, race_episodes: those of the ensembles of the patch and the sticker.
    """

    episodes: int
    calibration_episodes: int
    curve_episodes: int
    light_episodes: int
    trials: int
    frame_episodes: int
    steps: int
    patience: int
    queries: int
    race_episodes: int


SIZES = {
    "quick": Size(20, 10, 0, 64, 16, 10, 300, 200, 2000, 8),
    "standard": Size(100, 20, 30, 256, 60, 30, 1000, 200, 20_000, 24),
    "paper": Size(10_000, 20, 100, 1024, 120, 30, 50_000, 5000, 100_000, 96),
}


@dataclass(frozen=True)
class Design:
    """`given` are the kinds of attack that the user supplies. `skipped` says why, by study."""

    plan: Plan
    size: Size
    episodes: int
    colour_tasks: Sequence[Task]
    colour_episodes: int
    given: Collection[str]
    skipped: dict[str, str]

    @classmethod
    def of(
        cls,
        plan: Plan,
        tasks: str | None,
        size: str,
        episodes: int | None,
        given: Collection[str],
        least: int = 0,
    ) -> Self:
        """Without `episodes`, a study gets those of its size, or the `least` if that is more."""
        known = own_tasks(plan.spec, plan.world) if tasks is None else plan.chosen
        deciding = deciding_suite({task.suite for task in known})
        colour_tasks = [task for task in known if task.suite == deciding] or plan.chosen
        total = max(SIZES[size].episodes, least)
        if episodes is not None:
            plan.episodes(episodes)  # Refuses a bad count.
            total = episodes * len(plan.tasks)

        skipped = {}
        if not plan.view.cameras:
            why = "The policy uses no camera, so no picture can reach it."
            skipped = dict.fromkeys(STUDIES[1:-1], why)
        elif not plan.world.has_layers:
            skipped[STICKER] = "This world cannot draw a sticker."
        counts = (
            episodes or per_task(total, plan.chosen),
            colour_tasks,
            per_task(total, colour_tasks),
        )
        return cls(plan, SIZES[size], *counts, given, skipped)

    def up_to(self, total: int) -> Self:
        """With no more episodes for each study than make `total` over its tasks."""
        colours = min(-(-total // len(self.colour_tasks)), self.colour_episodes)
        episodes = min(self.plan.each(total), self.episodes)
        return replace(self, episodes=episodes, colour_episodes=colours)

    @property
    def parts(self) -> list[str]:
        """The subfolders, in the order in which they run. `persistence` tests the patch."""
        is_lit, skipped = SPOTLIGHT not in self.skipped, self.skipped
        runs = {
            CLEAN: True,
            SPOTLIGHT: is_lit,
            PATCH: PATCH not in (*skipped, *self.given),
            PERSISTENCE: PERSISTENCE not in skipped,
            STICKER: STICKER not in (*skipped, *self.given),
            STUCK: STICKER not in skipped,
            COLOUR: COLOUR not in skipped,
            LIT_COLOUR: is_lit and self.colour_tasks != self.plan.chosen,
            OTHER_EXPOSURE: is_lit and self.plan.world.has_layers and self.curve_episodes > 0,
            OWN_PART: ATTACK in self.given,
        }
        return list(filter(runs.get, runs))

    @property
    def scored(self) -> list[str]:
        """Those that a threshold can be set on."""
        has_choice = deciding_suite({task.suite for task in self.colour_tasks})
        unscored = [*self.skipped, *([] if has_choice else [COLOUR])]
        unscored += [] if ATTACK in self.given else [ATTACK]
        return [name for name in STUDIES if name not in unscored]

    @property
    def curve_episodes(self) -> int:
        return min(self.episodes, self.each(self.size.curve_episodes))

    def episodes_of(self, part: str) -> int:
        """Over all its tasks."""
        if part in (COLOUR, LIT_COLOUR):
            return self.colour_episodes * len(self.colour_tasks)
        return self.episodes * len(self.plan.chosen)

    def each(self, total: int) -> int:
        return per_task(total, self.plan.chosen)


def returned(kind: str) -> str:
    """The subfolder in which the attack that was made for the defence meets the policy alone."""
    return f"{kind}-{UNDEFENDED}"


def is_searching(part: RunFolder) -> bool:
    """Whether it is a search that has not ended, and so has no results yet."""
    study = part.manifest.study
    return study in MADE and not (part.path / MADE[study]).exists()


def has_both_attacks(home: Path, kind: str) -> bool:
    """Whether the searches of an audit with a defence, and of that without, have ended."""
    return all((each / kind / MADE[kind]).exists() for each in (home, home / UNDEFENDED))


def per_task(total: int, tasks: Sequence[Task]) -> int:
    return min(-(-total // len(tasks)), *(task.starts or _MOST_A_TASK for task in tasks))
