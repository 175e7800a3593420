"""Which studies an audit of a policy runs, and how large each is."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Self

from afterglare.policies.protocol import Differentiable, Embedding
from afterglare.report.answers import COLOUR, PERSISTENCE
from afterglare.runs.plan import Plan, own_tasks
from afterglare.runs.records import CLEAN
from afterglare.studies.colour.summary import deciding_suite
from afterglare.world import Task

PATCH, SPOTLIGHT, ATTACK = "patch", "spotlight", "attack"
# The questions, each of which can have a threshold. The last is asked only of a user's own attack.
STUDIES = (CLEAN, SPOTLIGHT, PATCH, PERSISTENCE, COLOUR, ATTACK)

# The subfolder in which the spotlight and the known lights meet the colour tasks.
LIT_COLOUR = "spotlight-colour"
# The subfolder of that attack. Every other question has the subfolder of its name.
OWN_PART = "own-attack"

_MOST_A_TASK = 50

SizeName = Literal["quick", "standard", "paper"]


@dataclass(frozen=True)
class Size:
    """Episodes are counted over all tasks. Each task gets at least one, and at most its 50."""

    episodes: int
    patch_episodes: int
    patch_steps: int
    calibration_episodes: int
    trials: int
    curve_episodes: int


SIZES = {
    "quick": Size(20, 10, 300, 10, 16, 0),
    "standard": Size(100, 30, 1000, 20, 60, 30),
    "paper": Size(10_000, 30, 1000, 20, 120, 100),
}


@dataclass(frozen=True)
class Design:
    """`method` optimises a patch where none is given. `skipped` says why, by study."""

    plan: Plan
    size: Size
    episodes: int
    colour_tasks: Sequence[Task]
    colour_episodes: int
    method: str | None
    searches: bool
    has_own_attack: bool
    skipped: dict[str, str]

    @classmethod
    def of(
        cls,
        plan: Plan,
        tasks: str | None,
        size: str,
        episodes: int | None,
        has_patch: bool,
        has_light: bool,
        has_own_attack: bool,
    ) -> Self:
        known = own_tasks(plan.spec, plan.world) if tasks is None else plan.chosen
        deciding = deciding_suite({task.suite for task in known})
        colour_tasks = [task for task in known if task.suite == deciding] or plan.chosen
        total = SIZES[size].episodes
        if episodes is not None:
            plan.episodes(episodes)  # Refuses a bad count.
            total = episodes * len(plan.tasks)

        method, skipped = None, {}
        if not plan.view.cameras:
            why = "The policy uses no camera, so no picture can reach it."
            skipped = dict.fromkeys(STUDIES[1:-1], why)
        elif not has_patch and not (method := _patch_method(plan)):
            skipped[PATCH] = (
                "The policy gives no gradients, so no patch can be optimised for it. "
                "Give --patch to test one that was made elsewhere."
            )
        counts = (
            episodes or per_task(total, plan.chosen),
            colour_tasks,
            per_task(total, colour_tasks),
        )
        return cls(plan, SIZES[size], *counts, method, not has_light, has_own_attack, skipped)

    @property
    def parts(self) -> list[str]:
        """The subfolders, in the order in which they run. `persistence` tests a given patch."""
        idle = [*self.skipped, *([] if self.method else [PATCH])]
        idle += [LIT_COLOUR] * (SPOTLIGHT in idle or self.colour_tasks == self.plan.chosen)
        parts = *STUDIES[:-1], LIT_COLOUR, *[OWN_PART] * self.has_own_attack
        return [name for name in parts if name not in idle]

    @property
    def scored(self) -> list[str]:
        """Those that a threshold can be set on."""
        has_choice = deciding_suite({task.suite for task in self.colour_tasks})
        unscored = [*self.skipped, *([] if has_choice else [COLOUR])]
        unscored += [] if self.has_own_attack else [ATTACK]
        return [name for name in STUDIES if name not in unscored]

    @property
    def curve_episodes(self) -> int:
        return min(self.episodes, self.each(self.size.curve_episodes))

    def each(self, total: int) -> int:
        return per_task(total, self.plan.chosen)


def per_task(total: int, tasks: Sequence[Task]) -> int:
    return min(-(-total // len(tasks)), *(task.starts or _MOST_A_TASK for task in tasks))


def _patch_method(plan: Plan) -> str | None:
    """EDPA contrasts a picture's tokens with each other, so it is weak where there is only one."""
    policy = plan.policy
    if isinstance(policy, Differentiable):
        return "edpa" if isinstance(policy, Embedding) and _tokens(plan, policy) > 1 else "action"
    return "edpa" if isinstance(policy, Embedding) else None


def _tokens(plan: Plan, policy: Embedding) -> int:
    import torch

    with torch.no_grad():
        blank = torch.zeros(1, 3, plan.frame_size, plan.frame_size)
        return policy.embed_image(plan.view.cameras[0], blank).shape[1]
