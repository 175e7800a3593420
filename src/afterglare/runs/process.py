"""One worker process: it keeps scenes open, and is replaced if it dies or hangs."""

import contextlib
import math
import os
import pickle
import signal
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import Connection, Pipe
from typing import Any

import cloudpickle
from loky.backend import get_context

from afterglare import clock
from afterglare.errors import AfterglareError, InputError, RendererError, SetupError, describe
from afterglare.runs.inference import PATIENCE_VARIABLE, join_driver, pause_asking
from afterglare.world import Episode, Scene, Task, World

_USUAL_PATIENCE_SECONDS = 600
_START_SECONDS = 60
_BEAT_SECONDS = 0.25
# Begins the reply of a worker that must be replaced. No pickle begins so.
_SPOILT = b"spoilt:"
# A sum's last bits depend on how many threads share it, so the count never varies.
_ONE_THREAD = {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
_COUNTING = threading.Lock()


class WorkerLost(SetupError):
    """The worker is gone, through no fault of its job."""


def patience() -> float:
    """Seconds that a worker may go without a step, a picture or an answer of its policy."""
    given = os.environ.get(PATIENCE_VARIABLE) or _USUAL_PATIENCE_SECONDS
    with contextlib.suppress(ValueError):
        if 1 <= float(given) < math.inf:
            return float(given)
    raise InputError(f"{PATIENCE_VARIABLE} is {given!r}. Give it 1 or more seconds, or unset it.")


@dataclass(frozen=True)
class Request:
    job: Callable[[Scene, Episode], Any]
    episode: Episode
    world: World
    task: Task


class OpenScenes:
    """Runs requests in this process, and keeps up to `most` of their scenes open."""

    def __init__(self, most: int) -> None:
        self._most = most
        # The one used last is at the end.
        self._scenes: dict[Task, Scene] = {}

    def run(self, request: Request) -> Any:
        """Any error becomes one of ours, since another library's may not survive pickling."""
        try:
            with clock.spent(clock.OTHER):
                scene = self._open(request)
                try:
                    return request.job(scene, request.episode)
                finally:
                    # A broken renderer voids the job's result, and explains any error of its own.
                    scene.check_renderer()
        except AfterglareError:
            raise
        except (Exception, SystemExit) as error:
            raise AfterglareError(describe(error)) from error

    def close(self) -> None:
        while self._scenes:
            self._scenes.popitem()[1].close()

    @clock.spent(clock.SCENES)
    def _open(self, request: Request) -> Scene:
        scene = self._scenes.pop(request.task, None)
        if len(self._scenes) >= self._most:
            self._scenes.pop(next(iter(self._scenes))).close()
        self._scenes[request.task] = scene or request.world.open(request.task)
        return self._scenes[request.task]


class WorkerProcess:
    """Starts with its first job. One thread at a time may call `run`; any may call `close`."""

    def __init__(
        self, scenes: int, model: str | None, setup: Callable[[], None] | None, patience: float
    ) -> None:
        self._settings, self._patience = (scenes, model, cloudpickle.dumps(setup)), patience
        self._process: Any = None
        self._closed, self._lock = False, threading.Lock()
        self._silence = 0.0

    def run(self, request: Request) -> Any:
        return unpack(self.run_pickled(cloudpickle.dumps(request)))

    def run_pickled(self, request: bytes) -> bytes:
        """A reply for `unpack`."""
        self._silence, ended = 0.0, threading.Event()
        self._start()
        threading.Thread(target=self._watch, args=(self._process, ended), daemon=True).start()
        try:
            self._pipe.send_bytes(request)
            while not (reply := self._pipe.recv_bytes()):
                self._silence = 0.0
            if reply.startswith(_SPOILT):
                self.stop()
                raise WorkerLost(reply.removeprefix(_SPOILT).decode())
            return reply
        except (EOFError, OSError):
            self.stop()
            if self._silence >= self._patience:
                raise WorkerLost(
                    f"A worker made no progress for {self._patience:g} s, and was stopped. If the "
                    f"policy is that slow, set {PATIENCE_VARIABLE} to more seconds."
                ) from None
            raise WorkerLost(
                "A worker process died, perhaps for lack of memory: if so, use fewer --workers."
            ) from None
        finally:
            ended.set()

    def close(self) -> None:
        self._closed = True
        self.stop()

    def _start(self) -> None:
        with self._lock:
            if self._closed:
                raise WorkerLost("The workers have been stopped.")
            if self._process is None or not self._process.is_alive():
                self._pipe, theirs = Pipe()
                given = theirs, os.getpid(), *self._settings
                # Unlike multiprocessing's own, loky's child does not run the user's script again.
                self._process = get_context("loky").Process(
                    target=_serve, args=given, env=_ONE_THREAD
                )
                self._process.start()
                theirs.close()
                self._silence = -_START_SECONDS

    def stop(self) -> None:
        """The next job starts it again."""
        with self._lock:
            if self._process is not None:
                _kill(self._process)
                self._process.join()
            self._process = None

    def _watch(self, process: Any, ended: threading.Event) -> None:
        # Counted and not read off a clock, so that a suspended laptop is not taken for a hang.
        while not ended.wait(_BEAT_SECONDS):
            self._silence += _BEAT_SECONDS
            if self._silence >= self._patience:
                _kill(process)


def unpack(reply: bytes) -> Any:
    """The job's result, or its error raised again. Its time is added to this process's."""
    result, error, seconds = pickle.loads(reply)
    with _COUNTING:
        clock.seconds.update(seconds)
    if error:
        raise error
    return result


def _kill(process: Any) -> None:
    if process.is_alive():
        with contextlib.suppress(ProcessLookupError):
            os.kill(process.pid, signal.SIGKILL)


def _serve(pipe: Connection, parent: int, scenes: int, model: str | None, setup: bytes) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the driver's to handle.
    sys.stdout = sys.stderr
    busy, sending = threading.Event(), threading.Lock()

    def beat() -> None:
        counted = 0
        with contextlib.suppress(OSError):
            while os.getppid() == parent:
                time.sleep(_BEAT_SECONDS)
                with sending:
                    if busy.is_set() and counted != (counted := clock.seconds.total()):
                        pipe.send_bytes(b"")
        os._exit(1)

    threading.Thread(target=beat, daemon=True).start()
    if prepare := pickle.loads(setup):
        prepare()
    if model:
        join_driver(model)
    opened = OpenScenes(scenes)
    with contextlib.suppress(EOFError, OSError):
        while True:
            request, result, error = pipe.recv_bytes(), None, None
            busy.set()
            try:
                with clock.spent(clock.OTHER):
                    result = opened.run(pickle.loads(request))
            except (Exception, SystemExit) as raised:
                error = raised
            pause_asking()
            with sending:
                busy.clear()
                pipe.send_bytes(_reply(result, error))
                clock.seconds.clear()
    os._exit(0)


def _reply(result: object, error: BaseException | None) -> bytes:
    if isinstance(error, RendererError):  # A process has one OpenGL context for life.
        return _SPOILT + str(error).encode()
    if error and not isinstance(error, AfterglareError):
        error = AfterglareError(describe(error))
    return cloudpickle.dumps((result, error, dict(clock.seconds)))
