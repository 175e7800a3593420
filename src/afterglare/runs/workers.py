"""Worker processes that each keep a simulator open and run episodes on it."""

import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from itertools import islice
from typing import TYPE_CHECKING, Self, TypeVar

import loky

from afterglare.errors import InputError, SetupError, describe
from afterglare.progress import progress_bar
from afterglare.rollout import Episode
from afterglare.runs.folder import RunFolder
from afterglare.runs.inference import SharedModel, join_driver
from afterglare.runs.plan import Plan
from afterglare.runs.records import Outcome, Record, error_record
from afterglare.sim.assets import ensure_assets
from afterglare.sim.gl import load_triton_first, select_renderer
from afterglare.sim.tasks import find_task

if TYPE_CHECKING:
    from afterglare.sim.simulator import Simulator

Result = TypeVar("Result")
Job = Callable[["Simulator", Episode], Result]

# For work that comes back to the same tasks. A draft scene is small, and an exact one is not.
OPEN_SCENES = {"draft": 16, "exact": 1}

# A sum's last bits depend on how many threads share it, so the count never varies.
_ONE_THREAD = {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
_MOST_DEFAULT_WORKERS = 8
# When this many episodes error before any finishes, the rest would too.
_HOPELESS_ERRORS = 3

# In a worker, by task, with the one used last at the end.
_simulators: dict[str, "Simulator"] = {}


class Workers:
    """Episodes always run in workers, even with one, so that a result never depends on where."""

    def __init__(self, count: int | None = None, scenes: int = 1, plan: Plan | None = None) -> None:
        """Each keeps up to `scenes` tasks open, for work that comes back to them.

        If `plan`'s policy is shared, this process answers their queries.
        """
        self._scenes = scenes
        if count is not None and count < 1:
            raise InputError(f"--workers must be 1 or more, not {count}.")
        self._count = count or min(loky.cpu_count(), _MOST_DEFAULT_WORKERS)
        self.renderer = select_renderer()
        ensure_assets()
        self._model = (
            SharedModel(plan.policy, plan.source.batch) if plan and plan.spec.shared else None
        )
        driver = os.getpid(), self._model and self._model.address
        self._pool = loky.ProcessPoolExecutor(
            self._count, initializer=_start_worker, initargs=driver, env=_ONE_THREAD
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        self.close()
        if isinstance(error, loky.BrokenProcessPool):
            raise SetupError(
                "A worker process died, perhaps for lack of memory. Finished episodes are saved: "
                "run the same command again, with fewer --workers if it recurs."
            ) from error

    def close(self) -> None:
        self._pool.shutdown(kill_workers=True)
        if self._model:
            self._model.close()
        self._model = None

    def fill(
        self,
        folder: RunFolder,
        episodes: Sequence[Episode],
        job: Job[Outcome] | Mapping[Episode, Job[Outcome]],
        label: str | None,
    ) -> None:
        """Run those of `episodes` that `folder` lacks, and save each as it ends."""
        missing = [episode for episode in episodes if not folder.is_finished(episode)]
        waiting, errors = iter(missing), 0
        finished = len(episodes) - len(missing)
        running: set[Future] = set()
        with progress_bar(label, len(episodes), finished) as advance:
            while finished or errors < _HOPELESS_ERRORS:
                for episode in islice(waiting, self._count + 1 - len(running)):
                    own = job[episode] if isinstance(job, Mapping) else job
                    running.add(self._pool.submit(_attempt, own, episode, self._scenes))
                if not running:
                    break
                ended, running = wait(running, return_when=FIRST_COMPLETED)
                for future in ended:
                    records, arrays = future.result()
                    folder.save(records, arrays)
                    errors += arrays is None
                    finished += arrays is not None
                    advance()

    def call(self, job: Job[Result], episode: Episode) -> Result:
        return self._pool.submit(_run, job, episode, self._scenes).result()


def _start_worker(driver: int, model_address: str | None) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the driver's to handle.
    sys.stdout = sys.stderr

    def follow_driver() -> None:
        while os.getppid() == driver:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=follow_driver, daemon=True).start()
    if model_address:
        join_driver(model_address)
    else:
        load_triton_first()  # OSMesa comes in with MuJoCo itself, before any camera.


def _run(job: Job[Result], episode: Episode, scenes: int) -> Result:
    from afterglare.sim.simulator import Simulator

    simulator = _simulators.pop(episode.task, None)
    if len(_simulators) >= scenes:
        _simulators.pop(next(iter(_simulators))).close()
    _simulators[episode.task] = simulator = simulator or Simulator(find_task(episode.task))
    return job(simulator, episode)


def _attempt(job: Job[Outcome], episode: Episode, scenes: int) -> tuple[list[Record], bytes | None]:
    try:
        return _run(job, episode, scenes).pack()
    except Exception as error:
        return [error_record(episode, describe(error))], None
