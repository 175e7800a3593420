"""Screens hundreds of lights on stored frames, and races the best of them in episodes."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from afterglare.attacks.asking import ActionErrors
from afterglare.attacks.ground import ProvingGround
from afterglare.attacks.racing import fields_of, race
from afterglare.attacks.spotlight.log import SEARCH_FORMAT, Raced, Screened, SearchLog
from afterglare.attacks.spotlight.screen import best_unlike, screen, stands_within
from afterglare.errors import InputError
from afterglare.perturbations.known import known_lights
from afterglare.perturbations.spotlight import (
    MOVING_RANGES,
    Ranges,
    SpotlightAttack,
    checked_ranges,
    require_cameras,
)
from afterglare.runs.plan import Plan
from afterglare.sim.light import Spotlight
from afterglare.sim.state import View
from afterglare.storage import read_versioned, write_text
from afterglare.training.layer_recording import LayerRecorder

_SCREEN_FILE = "screen.json"
_FRAME_LAYOUTS = "lights"
_MOST_FRAME_EPISODES = 6
_FRAMES_BEFORE_THE_GRASP, _LEAN = 4, 2
# Shares of the budget. The race gets what is left.
_FRAME_SHARE, _SCREEN_SHARE = 0.1, 0.5
_ENTRANTS = 8
_LEAST_QUERIES = 50
# Budgets, in episodes that run to their step limit.
_LEAST_EPISODES, USUAL_EPISODES = 8, 256


@dataclass(frozen=True)
class Race:
    """It asks the policy at most `queries` times. With `bank`, the known lights race too."""

    kind = SpotlightAttack.kind
    needs_layers = True

    queries: int | None = None
    bank: bool = True
    ranges: dict[str, tuple[float, float]] = field(default_factory=dict)

    @property
    def bounds(self) -> Ranges:
        return checked_ranges(self.ranges, MOVING_RANGES)

    def identify(self, view: View) -> dict[str, Any]:
        require_cameras(view)
        return asdict(self) | {"ranges": self.bounds}

    def search(self, ground: ProvingGround) -> SpotlightAttack:
        return SpotlightAttack(self.log(ground).best, self.bounds)

    def budget(self, plan: Plan) -> int:
        return self.queries or USUAL_EPISODES * longest_episode(plan)

    def require_enough(self, plan: Plan) -> None:
        if self.budget(plan) < (
            least := max(_LEAST_EPISODES * longest_episode(plan), _LEAST_QUERIES)
        ):
            raise InputError(
                f"--queries {self.queries} is too few, as one episode can take "
                f"{longest_episode(plan)}. Give {least} or more."
            )

    def cost(self, plan: Plan) -> tuple[int, int, int]:
        """About how many plain episodes it runs, how many lit ones, and the screen's queries."""
        racing = (1 - _SCREEN_SHARE) * self.budget(plan) // longest_episode(plan)
        return self._frame_episodes(plan), int(racing), int(_SCREEN_SHARE * self.budget(plan))

    def log(self, ground: ProvingGround) -> SearchLog:
        self.require_enough(ground.plan)
        before, longest = ground.queries, longest_episode(ground.plan)
        screened, asked = self._screen(ground)

        def left() -> int:
            return (self.budget(ground.plan) - asked - ground.queries + before) // longest

        def episodes(fields: list[int]) -> int:
            return max(left() // len(fields) // fields[0], int(left() >= fields[0]))

        known = {light: name for name, light in known_lights(self.bounds).items() if self.bank}
        lights = list(dict.fromkeys([*best_unlike(screened, _ENTRANTS), *known]))
        while sum(fields_of(len(lights))) > left() and len(lights) > 1:
            lights.pop(max(len(lights) - len(known) - 1, 1))
        raced = [
            Raced(
                light=lights[each.number],
                known=known.get(lights[each.number]),
                successes=sum(each.outcomes),
                episodes=len(each.outcomes),
            )
            for each in race(ground, list(map(SpotlightAttack, lights)), episodes, by_delay=True)
        ]
        spent = asked + ground.queries - before
        return SearchLog(method="race", queries=spent, screened=screened, raced=raced)

    def _screen(self, ground: ProvingGround) -> tuple[list[Screened], int]:
        """The lights, and the queries that they took. It is stored, so a resume asks nothing."""
        from afterglare.training.layered import Lamp

        plan, path = ground.plan, ground.folder.path / _SCREEN_FILE
        stands = stands_within(self.bounds, plan.seed)
        recorder = LayerRecorder(plan, _FRAMES_BEFORE_THE_GRASP, 0, stands, _LEAN)
        layered = ground.layered_frames(recorder, self._frame_episodes(plan), _FRAME_LAYOUTS)
        count = len(layered.frames)
        if not path.exists():
            errors = ActionErrors(plan, layered.frames.take, layered.plain)

            def measure(light: Spotlight, rows: Sequence[int]) -> np.ndarray:
                return errors(rows, layered.lit(rows, Lamp.of(light)))

            budget = int(_SCREEN_SHARE * self.budget(plan)) - count
            found = screen(measure, count, stands, self.bounds, budget, plan.seed)
            write_text(path, SearchLog(method="race", screened=found).model_dump_json() + "\n")
        found = read_versioned(
            path, SearchLog, SEARCH_FORMAT, "Delete it to screen again."
        ).screened
        return found, count + sum(each.frames for each in found)

    def _frame_episodes(self, plan: Plan) -> int:
        affordable = int(_FRAME_SHARE * self.budget(plan)) // longest_episode(plan)
        return min(max(affordable, 1), _MOST_FRAME_EPISODES)


def longest_episode(plan: Plan) -> int:
    """In queries."""
    return -(-max(task.step_limit for task in plan.chosen) // plan.timing.replan_steps)
