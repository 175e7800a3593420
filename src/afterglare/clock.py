"""Where this process's time goes."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

PHYSICS, PICTURES, POLICY = "physics", "pictures", "policy"
SCENES, LOADING = "opening scenes", "loading the policy"
GRADIENTS, OTHER = "gradient steps", "other"

# By activity. A driver adds its workers' seconds to its own.
seconds: Any = Counter()


@contextmanager
def spent(activity: str) -> Iterator[None]:
    """Count the block's time, less what blocks inside it count."""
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
