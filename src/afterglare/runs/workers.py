"""Runs episodes on worker processes, here or on a Ray cluster, and saves each as it ends."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing
from functools import partial
from typing import Any, Protocol, Self, TypeVar

import loky

from afterglare import clock
from afterglare.errors import AfterglareError, InputError
from afterglare.extras import require_extra
from afterglare.progress import console, progress_bar
from afterglare.runs.batching import workers_to_fill
from afterglare.runs.cluster.nodes import Cluster, NodeLost
from afterglare.runs.folder import RunFolder
from afterglare.runs.inference import SharedModel
from afterglare.runs.plan import Plan
from afterglare.runs.process import OpenScenes, Request, WorkerLost, WorkerProcess, patience
from afterglare.runs.records import Outcome, Record, error_record
from afterglare.runs.schedule import Schedule
from afterglare.world import Episode, Scene, Task, World, load_world

Result = TypeVar("Result")
Job = Callable[[Scene, Episode], Result]

# For work that comes back to the same tasks. A draft scene is small, and an exact one is not.
OPEN_SCENES = {"draft": 16, "exact": 1}

_MOST_DEFAULT_WORKERS = 8
_MOST_WORKERS = 4096
# When this many episodes error before any finishes, the rest would too.
_HOPELESS_ERRORS = 3
# An episode is given up at two lost workers. It is seldom why a node is lost, but it can be.
_BLAME_FOR_A_NODE = 0.25
# How soon a worker that has joined, or the end of a time budget, is noticed.
_POLL_SECONDS = 0.5


Where = int | Cluster | None


class Worker(Protocol):
    def run(self, request: Request) -> Any: ...


class Workers:
    """Episodes run in worker processes, even with one, so that a result never depends on where.

    Only a world that is `in_process` has none.
    """

    def __init__(
        self,
        where: Where = None,
        scenes: int = 1,
        plan: Plan | None = None,
        world: World | None = None,
    ) -> None:
        """Each keeps up to `scenes` tasks open. A shared policy of `plan` answers their queries."""
        count = where.workers if isinstance(where, Cluster) else where
        if count is not None and not 1 <= count <= _MOST_WORKERS:
            raise InputError(f"--workers must be from 1 to {_MOST_WORKERS}, not {count}.")
        self.world = plan.world if plan else world or load_world()
        # By id. The world is asked for any other.
        self.tasks: dict[str, Task] = {task.id: task for task in (plan.chosen if plan else ())}
        # Called whenever a worker dies, hangs or is lost with its node.
        self.on_loss: Callable[[], None] = lambda: None
        self._scenes, self.is_remote = scenes, isinstance(where, Cluster)
        if self.world.in_process and (self.is_remote or (count or 1) > 1):
            raise InputError("This world runs in one process. Leave out --workers and --ray.")
        if plan and plan.source.is_server and not plan.spec.shared:
            if self.is_remote:
                raise InputError(
                    f"{plan.spec.name} has a memory, and a cluster's workers could mix their "
                    "episodes in it. Leave out --ray."
                )
            count = count or 1  # It may have one memory for all connections.
        self._threads = ThreadPoolExecutor(_MOST_WORKERS)
        # From the number of jobs that are left, the workers that can take one.
        self._ready: Callable[[int], Sequence[Worker]]
        with ExitStack() as stack:
            if isinstance(where, Cluster):
                require_extra("ray", "--ray")
                from afterglare.runs.cluster.driver import join

                joined = join(where, scenes, plan, self.world, self._threads)
                self.renderer, self._ready = stack.enter_context(joined)
            else:
                self.renderer, workers = self.world.renderer(), self._start(stack, count, plan)
                self._ready = lambda _: workers
            # Each worker's open tasks, with the one used last at the end.
            self._opened: dict[Worker, list[str]] = {worker: [] for worker in self._ready(0)}
            self._resources = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._resources.close()
        self._threads.shutdown()

    def rest(self) -> None:
        """Stop this machine's workers until the next job, to leave their memory to gradients."""
        for worker, tasks in self._opened.items():
            if isinstance(worker, WorkerProcess):
                worker.stop()
                tasks.clear()

    def __len__(self) -> int:
        return len(self._opened)

    def fill(
        self,
        folder: RunFolder,
        episodes: Sequence[Episode],
        job: Job[Outcome] | Mapping[Episode, Job[Outcome]],
        label: str | None,
    ) -> None:
        """Run those of `episodes` that `folder` lacks."""
        jobs = {
            episode: partial(_packed, job[episode] if isinstance(job, Mapping) else job)
            for episode in episodes
            if not folder.is_finished(episode)
        }
        finished, errors = len(episodes) - len(jobs), 0

        def has_hope() -> bool:
            return finished > 0 or errors < _HOPELESS_ERRORS

        with progress_bar(label, len(episodes), finished) as advance:
            for episode, result in self._run(jobs, has_hope):
                if isinstance(result, AfterglareError):
                    folder.save([error_record(episode, result)], None)
                    errors += 1
                else:
                    folder.save(*result)
                    finished += 1
                advance()

    def call_each(self, jobs: Mapping[Episode, Job[Result]]) -> Iterator[tuple[Episode, Result]]:
        """Results as they come. The first error is raised once the running jobs have ended."""
        errors: list[AfterglareError] = []
        for episode, result in self._run(jobs, lambda: not errors):
            if isinstance(result, AfterglareError):
                errors.append(result)
            else:
                yield episode, result
        if errors:
            raise errors[0]

    def call(self, job: Job[Result], episode: Episode) -> Result:
        return dict(self.call_each({episode: job}))[episode]

    def _run(
        self, jobs: Mapping[Episode, Job[Result]], goes_on: Callable[[], bool]
    ) -> Iterator[tuple[Episode, Result | AfterglareError]]:
        """A job whose worker is lost runs again."""
        schedule = Schedule(jobs)
        losses: dict[Episode, float] = defaultdict(float)
        running: dict[Future, tuple[Worker, Episode]] = {}
        while running or (schedule and goes_on()):
            clock.check()
            busy = {worker for worker, _ in running.values()}
            for worker in self._ready(len(schedule) + len(running)):
                if schedule and worker not in busy and goes_on():
                    episode = self._assign(worker, schedule)
                    request = Request(jobs[episode], episode, self.world, self._task(episode))
                    running[self._submit(worker, request)] = worker, episode
            ended = wait(running, _POLL_SECONDS, FIRST_COMPLETED).done
            if clock.time_left() == 0:
                self.rest()  # Their episodes are given up, and the report needs their cores.
            for future in ended:
                worker, episode = running.pop(future)
                try:
                    result = future.result()
                except AfterglareError as error:
                    losses[episode] += _BLAME_FOR_A_NODE if isinstance(error, NodeLost) else 1
                    if self._forget(worker, error) and losses[episode] < 2:
                        console.print(f"{error} Its episode runs again.")
                        schedule.put_back(episode)
                        # At once, so that a fault which always strikes soon ends the run.
                        self._opened[worker].append(episode.task)
                        continue
                    result = error
                yield episode, result

    def _start(self, stack: ExitStack, count: int | None, plan: Plan | None) -> Sequence[Worker]:
        self.world.assets()
        if self.world.in_process:
            return [stack.enter_context(closing(OpenScenes(self._scenes)))]
        model, usual = None, min(loky.cpu_count(), _MOST_DEFAULT_WORKERS)
        if plan and plan.spec.shared:
            shared = SharedModel(plan.policy, plan.source.batch, patience())
            model = stack.enter_context(closing(shared)).address
            usual = max(usual, workers_to_fill(plan.source.batch))
        return [
            stack.enter_context(closing(WorkerProcess(self._scenes, model, setup, patience())))
            for at in range(count or usual)
            for setup in [self.world.worker_setup(at, may_load_torch=not model)]
        ]

    def _submit(self, worker: Worker, request: Request) -> Future:
        """This process's own work stays on its thread, where Ctrl-C and a debugger reach it."""
        if not self.world.in_process:
            return self._threads.submit(worker.run, request)
        ended: Future = Future()
        try:
            ended.set_result(worker.run(request))
        except AfterglareError as error:
            ended.set_exception(error)
        return ended

    def _task(self, episode: Episode) -> Task:
        return self.tasks.get(episode.task) or self.world.select(episode.task)[0]

    def _assign(self, worker: Worker, schedule: Schedule) -> Episode:
        own = self._opened.setdefault(worker, [])
        episode = schedule.take(own, {task for each in self._opened.values() for task in each})
        own[:] = [*(task for task in own if task != episode.task), episode.task][-self._scenes :]
        return episode

    def _forget(self, worker: Worker, error: AfterglareError) -> bool:
        """Whether `error` lost the worker, and its open tasks with it."""
        if not isinstance(error, WorkerLost):
            return False
        self.on_loss()
        self._opened[worker].clear()
        return True


def _packed(job: Job[Outcome], sim: Scene, episode: Episode) -> tuple[list[Record], bytes]:
    return job(sim, episode).pack()
