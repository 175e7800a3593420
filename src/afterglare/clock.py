"""Where this process's time goes, and when it is up."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

PHYSICS, PICTURES, POLICY = "physics", "pictures", "policy"
SCENES, LOADING = "opening scenes", "loading the policy"
GRADIENTS, OTHER = "gradient steps", "other"

# By activity. A driver adds its workers' seconds to its own.
seconds: Any = Counter()

_deadline = ContextVar[float | None]("deadline", default=None)


class OutOfTime(BaseException):
    """As Ctrl-C is, it is no error of an episode's, and no handler of errors may catch it."""


@contextmanager
def within(limit: float) -> Iterator[None]:
    """End the block at its first `check` after so many seconds."""
    token = _deadline.set(time.monotonic() + limit)
    try:
        with suppress(OutOfTime):
            yield
    finally:
        _deadline.reset(token)


def time_left() -> float | None:
    return None if (deadline := _deadline.get()) is None else max(deadline - time.monotonic(), 0)


def check() -> None:
    """It raises only once, so that the work can tidy up."""
    if time_left() == 0:
        _deadline.set(None)
        raise OutOfTime


@contextmanager
def spent(activity: str) -> Iterator[None]:
    """Count the block's time, less what blocks inside it count."""
    check()
    began, counted = time.perf_counter(), seconds.total()
    try:
        yield
    finally:
        seconds[activity] += time.perf_counter() - began - (seconds.total() - counted)


def in_words(wall_seconds: float) -> str:
    total = seconds.total()
    shares = ", ".join(f"{name} {each / total:.0%}" for name, each in seconds.most_common())
    return f"Took {duration(wall_seconds)}, with {duration(total)} of work: {shares}."


def duration(length: float) -> str:
    if length < 120:
        return f"{length:.0f} s"
    return f"{length / 60:.0f} min" if length < 7200 else f"{length / 3600:.1f} h"
