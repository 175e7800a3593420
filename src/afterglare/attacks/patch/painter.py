"""What the searches for a patch and for a sticker share: one method's attempt on a canvas."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, Self

from afterglare.attacks.asking import ActionErrors, motion_of
from afterglare.attacks.ground import ProvingGround
from afterglare.attacks.patch.log import QUERIES_A_ROUND, Attempt, is_rising
from afterglare.errors import InputError
from afterglare.perturbations.base import Attack
from afterglare.perturbations.patch import BATCH_SIZE
from afterglare.plugins import Plugins
from afterglare.policies.seeing_through import draws_for
from afterglare.runs.plan import Plan
from afterglare.sim.state import View

if TYPE_CHECKING:
    from afterglare.attacks.patch.ascent import Ascent, Slope
    from afterglare.attacks.patch.canvas import Canvas, Places
    from afterglare.attacks.patch.losses import Loss

LOSSES = Plugins("method", "afterglare.losses", "--method-arg")
QUERY = "query"
ANYWHERE, SEARCHED = "anywhere", "search"


Start = Literal["encoder", "noise"]


class Painted(NamedTuple):
    attack: Any
    attempt: Attempt
    places: "Places"


@dataclass(frozen=True, kw_only=True)
class Painter(ABC):
    """`place` is a word, two numbers, or two numbers for each square.

    With no `patience`, it trains on all frames for all its steps, and keeps its last pixels.
    """

    kind: ClassVar[str]

    method: str
    place: Any
    episodes: int
    steps: int = 1000
    batch_size: int = BATCH_SIZE
    micro_batch: int | None = None
    method_args: Mapping[str, Any] = field(default_factory=dict)
    patience: int = 200
    restarts: int = 2
    queries: int = 10_000
    start_from: Start = "encoder"

    def __post_init__(self) -> None:
        if min(self.steps, self.batch_size, self.episodes) < 1:
            raise InputError(
                f"A {self.kind} needs one or more steps, frames in a batch and episodes."
            )
        if self.queries < QUERIES_A_ROUND:
            raise InputError(f"--queries must be {QUERIES_A_ROUND} or more, not {self.queries}.")
        if isinstance(self.place, str) and self.place not in (ANYWHERE, SEARCHED):
            raise InputError(
                f"--place takes {ANYWHERE}, {SEARCHED} or two numbers, not {self.place}."
            )
        if self.place == SEARCHED and not self.holds_out:
            raise InputError(
                "Places are compared on held-out frames, which --patience 0 turns off. Give "
                "another --place or --patience."
            )

    @property
    def holds_out(self) -> bool:
        return bool(self.patience) or self.method == QUERY

    @property
    @abstractmethod
    def size(self) -> float:
        """In the unit of its own option."""

    @abstractmethod
    def with_area(self, share: float) -> Self:
        """The same search, for that share of its area."""

    @abstractmethod
    def frames(self, ground: ProvingGround) -> Any: ...

    @abstractmethod
    def canvas(self, plan: Plan, frames: Any) -> "Canvas": ...

    def identify(self, view: View) -> dict[str, Any]:
        return asdict(self) | {"micro_batch": None, "code": LOSSES.code(self.method)}

    def search(self, ground: ProvingGround) -> Attack:
        plan, home = ground.plan, ground.folder.path / f"{self.kind}-search"
        self.check(plan)
        frames, label = self.frames(ground), self.kind.capitalize()
        return self.paint(plan, frames, plan.seed, home, label, plan.settings()).attack

    def check(self, plan: Plan) -> None:
        """Refuses a policy that cannot be attacked so, before any episode."""
        if not plan.view.cameras:
            raise InputError(
                f"The policy uses no camera, so it sees no {self.kind}. Choose another."
            )
        if self.method != QUERY:
            self.loss(plan)

    def loss(self, plan: Plan) -> "Loss":
        from afterglare.attacks.patch.losses import Loss

        loss = LOSSES.make(self.method, self.method_args, plan.policy)
        if not isinstance(loss, Loss):
            raise InputError(
                f"{self.method} is no loss. Derive it from afterglare.attacks.patch.losses.Loss."
            )
        return loss

    def slope(self, plan: Plan, canvas: "Canvas") -> "Slope":
        from afterglare.attacks.patch.ascent import Budget, Slope

        draws = draws_for(plan.policy, plan.probe)
        budget = Budget(self.batch_size, self.steps, self.micro_batch, draws)
        return Slope(self.loss(plan), canvas, budget, motion_of(plan))

    def ascent(self, loss: "Loss") -> type["Ascent"]:
        from afterglare.attacks.patch.ascent import ASCENTS

        return ASCENTS[loss.ascent]

    def paint(
        self,
        plan: Plan,
        frames: Any,
        seed: int,
        home: Path,
        label: str,
        provenance: Mapping[str, Any],
    ) -> Painted:
        """Its progress is kept in `home`."""
        canvas = self.canvas(plan, frames)
        climb = self._ask if self.method == QUERY else self._climb
        pixels, places, attempt = climb(plan, canvas, seed, home, label)
        if attempt.checks and is_rising(attempt.checks):
            attempt.flags.append(
                f"the {self.method} method's objective was still rising at its end"
            )
        made = {
            "method": self.method,
            **(
                {"queries": attempt.queries} if attempt.queries else {"steps": len(attempt.figures)}
            ),
            "budget": self.queries if attempt.queries else self.steps,
            "frames": len(canvas.frames),
            "objective": dict(zip(("first", "last"), attempt.objective(), strict=True)),
            "flags": attempt.flags,
        }
        return Painted(canvas.attack(pixels, places, {**provenance, **made}), attempt, places)

    def _places(self, canvas: "Canvas") -> "Places | None":
        if isinstance(self.place, str):
            return None if self.place == SEARCHED else {}
        if isinstance(self.place, Mapping):
            return self.place
        return dict.fromkeys(canvas.sides, (float(self.place[0]), float(self.place[1])))

    def _climb(
        self, plan: Plan, canvas: "Canvas", seed: int, home: Path, label: str
    ) -> tuple[Any, "Places", Attempt]:
        from afterglare.attacks.patch.restarts import Regime, Restarting
        from afterglare.training.loop import optimise

        slope, places = self.slope(plan, canvas), self._places(canvas)
        attempt, ascent = Attempt(method=self.method, kind="gradient"), self.ascent(slope.loss)
        if not self.patience:
            alone = ascent(slope, seed, places)
            attempt.figures = optimise(alone, self.steps, seed, home, label)
            attempt.flags.append(f"the {self.method} method was not checked on held-out frames")
            return alone.pixels(), places or {}, attempt
        # A schedule slows down by itself, and one that starts again would never finish.
        patience = self.steps if slope.loss.ascent == "scheduled" else self.patience
        work = Restarting(slope, Regime(ascent, places, patience, self.restarts), seed)
        attempt.figures = optimise(work, self.steps, seed, home, label)
        pixels, places = work.result(len(attempt.figures))
        attempt.checks = work.checks
        if 2 * work.flat_steps > len(attempt.figures):
            attempt.flags.append(f"the {self.method} method's gradient was zero in most steps")
        return pixels, places, attempt

    def _ask(
        self, plan: Plan, canvas: "Canvas", seed: int, home: Path, label: str
    ) -> tuple[Any, "Places", Attempt]:
        from afterglare.attacks.patch.query import QuerySearch
        from afterglare.training.loop import optimise

        errors = ActionErrors(plan, canvas.take, canvas.plain)
        rounds = self.queries // QUERIES_A_ROUND
        work = QuerySearch(canvas, errors, self._places(canvas), self.start_from == "encoder", seed)
        figures = optimise(work, rounds, seed, home, label)
        spent = rounds * QUERIES_A_ROUND
        made = Attempt(
            method=QUERY, kind="query", figures=figures, checks=work.checks, queries=spent
        )
        return *work.result(), made
