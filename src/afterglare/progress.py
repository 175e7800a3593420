"""Progress bars and notices, on standard error."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TimeElapsedColumn

from afterglare.clock import duration

_FIRST_LOG_SECONDS, _LOG_EVERY_SECONDS = 10, 30

console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)


@contextmanager
def progress_bar(label: str | None, total: int, done: int = 0) -> Iterator[Callable[[], None]]:
    """Yield a function to call once for each unit of work. A log gets plain lines, not a bar.

    With no `label` nothing is shown, for work that another bar already counts.
    """
    if label is None:
        yield lambda: None
        return
    columns = (*Progress.get_default_columns(), MofNCompleteColumn(), TimeElapsedColumn())
    began = time.monotonic()
    due = began + _FIRST_LOG_SECONDS
    # By default rich estimates from the last 30 s, in which no long episode ends.
    options: dict[str, Any] = {"disable": done >= total, "speed_estimate_period": math.inf}
    with Progress(*columns, console=console, **options) as bar:
        task = bar.add_task(label, total=total, completed=done)

        def advance() -> None:
            nonlocal due
            bar.advance(task)
            if not console.is_terminal and (now := time.monotonic()) > due:
                due, count = now + _LOG_EVERY_SECONDS, int(bar.tasks[0].completed)
                left = (now - began) * (total - count) / (count - done)
                console.print(f"{label}: {count} of {total}, about {duration(left)} left")

        yield advance
