"""search.json of a search for a patch or a sticker: what it tried, and how each attempt went."""

from collections.abc import Sequence
from statistics import fmean
from typing import Literal, NamedTuple

from pydantic import BaseModel

LOG_FILE = "search.json"
LOG_FORMAT = 1
# A round of the search by query has its own frames, and ends in a check on the held-out ones.
QUERIES_A_ROUND = 500

# Shares of all that a search has gained.
_LEVEL_GAIN, _RISING_GAIN = 0.02, 0.05
_LAST_SHARE = 0.25
_FIGURES_AVERAGED = 20


class Check(NamedTuple):
    """The objective on held-out frames after so many steps or queries, in that start."""

    step: int
    start: int
    value: float


class Attempt(BaseModel):
    """One attack that was made, or was taken from the bank or from noise.

    figures: the objective in each step or round, on the frames of that one.
    flags: signs that it stopped short of what its method can do.
    error: its action error on the held-out frames, by `act`.
    outcomes: the success of each episode that it ran in a race.
    """

    method: str
    kind: Literal["gradient", "query", "transferred", "random"]
    figures: list[float] = []
    checks: list[Check] = []
    queries: int | None = None
    flags: list[str] = []
    error: float | None = None
    outcomes: list[bool] = []

    def objective(self) -> tuple[float, float]:
        """The mean of its first figures, and of its last."""
        window = min(_FIGURES_AVERAGED, -(-len(self.figures) // 2))
        return fmean(self.figures[:window]), fmean(self.figures[-window:])


class PatchLog(BaseModel):
    """The first of `attempts` is the one that was kept.

    Its curve has `sizes` by condition, in `curve_episodes` of each task under `curve_stage`.
    """

    format: int = LOG_FORMAT
    attempts: list[Attempt]
    flags: list[str]
    sizes: dict[str, float] = {}
    curve_episodes: int = 0
    curve_stage: str = ""


def has_levelled(checks: Sequence[Check], first: float, patience: float) -> bool:
    """Whether a start's last `patience` steps added almost nothing to its gain on `first`."""
    return _gained_at_most(checks, first, patience, _LEVEL_GAIN)


def is_rising(checks: Sequence[Check]) -> bool:
    """Whether the last start still gained in its last quarter.

    That does not count if it trails an earlier start which ran to its plateau.
    """
    own = [each for each in checks if each.start == checks[-1].start]
    earlier = [each.start for each in checks[1 : -len(own)]]
    # A place's trial has one check, and any longer start ends only on a plateau.
    has_settled = len(set(earlier)) < len(earlier)
    if has_settled and max(checks, key=lambda each: each.value) not in own:
        return False
    last_steps = _LAST_SHARE * (own[-1].step - checks[-len(own) - 1 :][0].step)
    return not _gained_at_most(own, checks[0].value, last_steps, _RISING_GAIN)


def _gained_at_most(checks: Sequence[Check], first: float, steps: float, share: float) -> bool:
    before = [each.value for each in checks if each.step <= checks[-1].step - steps]
    best = max(each.value for each in checks)
    return bool(before) and best - max(before) <= share * abs(best - first)
