"""What `rig` asks of a lamp, and the rules that every lamp is held to."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Protocol, runtime_checkable

from afterglare.errors import describe
from afterglare.plugins import Plugins
from afterglare.rig.operator import ENTER, Operator
from afterglare.rig.stops import LostLamp, Quit

# Red, green and blue, each from 0 to 255.
Colour = tuple[int, int, int]
OFF: Colour = 0, 0, 0

LAMPS = Plugins("lamp", "afterglare.lamps", "--lamp-arg")
MANUAL = "manual"

# In seconds. A flash takes two changes, so this allows half of the three a second that WCAG does.
_BETWEEN_CHANGES = 1 / 3
# sACN wants unchanged levels repeated every 0.8 to 1 s.
_BETWEEN_CHECKS = 0.85


@runtime_checkable
class Lamp(Protocol):
    """It may also have `check()`, which raises an error once the lamp is lost, and `close()`."""

    def set(self, colour: Colour) -> None:
        """Shine steadily in that colour. With `OFF`, only the room's own light is left."""


class Manual:
    def __init__(self, operator: Operator) -> None:
        self._operator = operator
        self._colour: Colour | None = None

    def set(self, colour: Colour) -> None:
        if colour != self._colour:
            wanted = "red {}, green {} and blue {} (#{})".format(*colour, bytes(colour).hex())
            request = "Turn the lamp off." if colour == OFF else f"Set the lamp to {wanted}."
            self._colour = None  # Unknown, if the question is interrupted.
            self._operator.ask(request, {ENTER: "done"})
            self._colour = colour


class WatchedLamp:
    """Changes slowly, notices that the lamp is lost, and leaves it off."""

    def __init__(self, lamp: Lamp) -> None:
        self._lamp, self._lock = lamp, threading.Lock()
        self._colour: Colour | None = None
        self._changed = -_BETWEEN_CHANGES
        self._lost: Exception | None = None

    def set(self, colour: Colour) -> None:
        if colour != self._colour:
            time.sleep(max(0, self._changed + _BETWEEN_CHANGES - time.monotonic()))
        with self._lock:
            before, self._colour = self._colour, None
            try:
                self._lamp.set(colour)
            except Quit:
                raise
            except Exception as error:
                raise _lost(error) from error
            finally:
                if colour != before:
                    self._changed = time.monotonic()
            self._colour, self._lost = colour, None

    def require_present(self) -> None:
        if self._lost:
            raise _lost(self._lost)

    @contextmanager
    def shining(self, colour: Colour) -> Iterator[None]:
        try:
            self.set(colour)
            yield
        except BaseException:
            with suppress(LostLamp, Quit):  # The first cause is the one to report.
                self.set(OFF)
            raise
        self.set(OFF)

    @contextmanager
    def watching(self) -> Iterator[None]:
        ended = threading.Event()
        watcher = threading.Thread(target=self._watch, args=[ended], daemon=True)
        try:
            with self.shining(OFF):
                watcher.start()
                yield
        finally:
            ended.set()
            with self._lock, suppress(OSError):
                getattr(self._lamp, "close", lambda: None)()

    def _watch(self, ended: threading.Event) -> None:
        while (check := getattr(self._lamp, "check", None)) and not ended.wait(_BETWEEN_CHECKS):
            with self._lock:
                try:
                    if not ended.is_set():
                        check()
                except Exception as error:
                    self._lost = error


def _lost(error: Exception) -> LostLamp:
    return LostLamp(
        f"The lamp cannot be controlled ({describe(error)}). If it is still on, turn it off by "
        "hand. Check its power, its connection and --lamp-arg, and repeat the command."
    )
