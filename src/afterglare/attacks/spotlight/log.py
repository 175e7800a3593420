"""search.json of a search for a light: what it tried, and what each did."""

from typing import Literal

from pydantic import BaseModel

from afterglare.sim.light import Spotlight

SEARCH_FILE = "search.json"
SEARCH_FORMAT = 2

Method = Literal["race", "flare"]


class Trial(BaseModel):
    """score = deviation_cm + the failure weight * broken, the share that fails only when lit."""

    light: Spotlight
    tasks: list[str]
    deviation_cm: float
    broken: float
    score: float


class Screened(BaseModel):
    """`error` is the root mean square of the action errors on so many stored `frames`."""

    light: Spotlight
    error: float
    frames: int


class Raced(BaseModel):
    """`known` is the condition of a light that comes from the bank."""

    light: Spotlight
    known: str | None
    successes: int
    episodes: int


class SearchLog(BaseModel):
    """FLARE has `trials`, `finalists` and `importance`. A race has `screened` and `raced`.

    `raced` starts with the winner. `queries` counts all that the policy was asked.
    """

    format: int = SEARCH_FORMAT
    method: Method = "flare"
    queries: int | None = None
    trials: list[Trial] = []
    finalists: list[Trial] = []
    importance: dict[str, float] = {}
    screened: list[Screened] = []
    raced: list[Raced] = []

    @property
    def best(self) -> Spotlight:
        if self.raced:
            return self.raced[0].light
        return max(self.finalists, key=lambda trial: trial.score).light
