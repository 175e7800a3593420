"""A user's task in the simulator, which refuses what only a built scene can show."""

from collections.abc import Iterator
from contextlib import contextmanager

from afterglare.errors import InputError, SetupError, describe
from afterglare.sim.definition import naming
from afterglare.sim.simulator import Simulator
from afterglare.sim.tasks import LiberoTask
from afterglare.world import BENCHMARK, Episode

# isort: split
from robosuite.utils.errors import RandomizationError

_MOST_DRAWS = 20
_CROWDED = (
    "LIBERO cannot place its objects without an overlap. Widen the regions of :init, or move them "
    "apart."
)


def simulator_for(task: LiberoTask) -> Simulator:
    return OwnSimulator(task) if task.own else Simulator(task)


class OwnSimulator(Simulator):
    """It draws a layout again if that is no fair start."""

    def __init__(self, task: LiberoTask) -> None:
        self._source = f"{task.own.file} ({task.id})" if task.own else task.id
        with self._refusing():
            super().__init__(task)

    def begin(self, episode: Episode) -> None:
        with self._refusing():
            if episode.layouts == BENCHMARK and self.task.starts:
                super().begin(episode)
                if flaw := self._flaw():
                    raise InputError(
                        f"In its initial state {episode.init_state}, {flaw}. Remove that state."
                    )
                return
            rng = episode.layout_stream()
            for _ in range(_MOST_DRAWS):
                try:
                    self.reset(self.layouts.sampled(rng))
                except RandomizationError:
                    refusal = _CROWDED
                    continue
                if not (flaw := self._flaw()):
                    return
                refusal = f"As its scene starts, {flaw}. Change the regions, :init or :goal."
            raise InputError(refusal)

    def _flaw(self) -> str | None:
        if lost := self.truth.lost_objects():
            return f"{lost[0]} is off the work surface or over 0.6 m from its centre"
        return "the goal already holds" if self._env._check_success() else None

    @contextmanager
    def _refusing(self) -> Iterator[None]:
        with naming(self._source):
            try:
                yield
            except RandomizationError:
                raise InputError(_CROWDED) from None
            except (InputError, SetupError, OSError, MemoryError):
                raise
            except Exception as error:  # LIBERO checks little, and fails wherever it then must.
                raise InputError(
                    f"LIBERO cannot set up its scene ({describe(error)}). Check its names, that "
                    "nothing overlaps, and that :init places each thing before what stands on it."
                ) from error
