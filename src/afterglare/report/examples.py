"""Which episodes a report shows: a few of each kind, so that no one outcome stands for all."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from pydantic import BaseModel

from afterglare.runs.folder import RunFolder
from afterglare.runs.records import CLEAN, Record
from afterglare.runs.results import Branches
from afterglare.stats import Rate, rate
from afterglare.world import Episode

_MOST_EXAMPLES = 4
_MOST_TASKS_FILMED = 10
# Filming draws four times the pictures that an episode does.
_EPISODES_AN_EXAMPLE = 15


class Example(BaseModel):
    """The episode whose `branches` are filmed. `stage/branch` names one of another stage.

    `marks` are the steps of the onset, the removal and the detection, where there is one.
    `beside` are filmed too, and had no part in its choice.
    """

    episode: Episode
    branches: list[str]
    chosen_as: str
    marks: dict[str, int] = {}
    beside: list[str] = []

    @property
    def name(self) -> str:
        """It tells the example from the others of its run."""
        return f"{self.episode.key}-{len(self.branches)}"

    def records(self, folder: RunFolder) -> list[Record]:
        places = (name.rpartition("/") for name in (*self.beside, *self.branches))
        found = (
            folder.find(replace(self.episode, stage=stage or self.episode.stage), branch)
            for stage, _, branch in places
        )
        return [record for record in found if record]


class TaskHarm(BaseModel):
    """One task's success with no attack and under it. `example` is an episode that it broke."""

    task: str
    clean: Rate
    attacked: Rate
    broken: int
    example: Example | None = None


def rank_tasks(tasks: Mapping[str, list[Branches]], attack: str) -> list[TaskHarm]:
    """The task that loses the most success under that condition comes first."""
    ranked = []
    for task, episodes in tasks.items():
        clean, attacked = (rate([e[name].success for e in episodes]) for name in (CLEAN, attack))
        broken = [e[CLEAN].episode for e in episodes if e[CLEAN].success and not e[attack].success]
        words = f"the attack breaks it, as in {len(broken)} of this task's {len(episodes)} episodes"
        examples = (Example(episode=e, branches=[CLEAN, attack], chosen_as=words) for e in broken)
        first = next(examples, None)
        ranked.append(
            TaskHarm(task=task, clean=clean, attacked=attacked, broken=len(broken), example=first)
        )
    ranked.sort(key=lambda each: (each.attacked.value or 0) - (each.clean.value or 0))
    for each in ranked[_MOST_TASKS_FILMED:]:
        each.example = None
    return ranked


def choose_examples(
    episodes: list[Branches],
    kind: Callable[[Branches], str],
    branches: list[str],
    first: Sequence[str] = (),
    marks: Callable[[Branches], dict[str, int]] = lambda _: {},
    most: int = _MOST_EXAMPLES,
) -> list[Example]:
    """The kinds take turns, led by `first`. Each gives its earliest of a task least shown."""
    groups: dict[str, list[Branches]] = {name: [] for name in first}
    for each in episodes:
        groups.setdefault(kind(each), []).append(each)
    turns = [name for turn in range(most) for name, group in groups.items() if turn < len(group)]
    waiting = {name: list(group) for name, group in groups.items()}
    examples, shown = [], Counter[str]()
    for name in turns[: min(most, 1 + len(episodes) // _EPISODES_AN_EXAMPLE)]:
        chosen = min(waiting[name], key=lambda each: shown[each[CLEAN].task])
        waiting[name].remove(chosen)
        shown[chosen[CLEAN].task] += 1
        examples.append(
            Example(
                episode=chosen[CLEAN].episode,
                branches=branches,
                chosen_as=f"{name}, as in {len(groups[name])} of {len(episodes)} episodes",
                marks=marks(chosen),
            )
        )
    return examples
