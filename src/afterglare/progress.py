"""Progress bars and notices, on standard error."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TimeElapsedColumn

_LOG_EVERY_SECONDS = 30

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
    logged = time.monotonic()
    with Progress(*columns, console=console, disable=done >= total) as bar:
        task = bar.add_task(label, total=total, completed=done)

        def advance() -> None:
            nonlocal logged
            bar.advance(task)
            if not console.is_terminal and time.monotonic() - logged > _LOG_EVERY_SECONDS:
                logged = time.monotonic()
                console.print(f"{label}: {bar.tasks[0].completed:.0f} of {total}")

        yield advance
