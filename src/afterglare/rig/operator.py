"""The person at the rig, who sets each scene, confirms each motion and judges each trial."""

import queue
import signal
import sys
import termios
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from afterglare.errors import InputError
from afterglare.progress import console
from afterglare.rig.stops import Quit

ENTER, DONE = "enter", "d"
SUCCESS, WRONG_COLOUR, OUT_OF_TIME, VOID = "success", "wrong colour", "out of time", "void"

# Ctrl-Z is among them, since a suspended program could stop neither the arm nor the lamp.
_ENDINGS = signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGTSTP
_OUTCOMES = {
    "s": SUCCESS,
    "c": WRONG_COLOUR,
    "m": "missed the object",
    "l": "lost the object",
    "t": OUT_OF_TIME,
    "f": "another failure",
    "v": VOID,
}


@dataclass(frozen=True)
class Setting:
    """What the scene must be set for. Trials with the same `layout` get the same arrangement."""

    task: str
    instruction: str
    layout: int


class Operator(ABC):
    @abstractmethod
    def ask(self, question: str, keys: Mapping[str, str]) -> str:
        """One of `keys`, pressed after the question was shown."""

    @abstractmethod
    def pressed(self) -> str | None:
        """A key that was pressed since the last question, without waiting for one."""

    @contextmanager
    def attending(self) -> Iterator[None]:
        yield

    def tell(self, news: str) -> None:
        console.print(news)

    def confirm(self, request: str) -> None:
        if self.ask(request, {ENTER: "go on", "q": "quit"}) != ENTER:
            raise Quit

    def set_scene(self, setting: Setting, request: str) -> None:
        self.confirm(request)

    def judge(self) -> str:
        return _OUTCOMES[self.ask("How did the trial end?", _OUTCOMES)]


class Terminal(Operator):
    def __init__(self) -> None:
        if not sys.stdin.isatty():
            raise InputError(
                "An operator must confirm each motion with a key, so `rig` needs a terminal. Run "
                "it in one, or give --rehearse."
            )
        self._keys: queue.SimpleQueue[str] = queue.SimpleQueue()
        self._is_gone = False

    @contextmanager
    def attending(self) -> Iterator[None]:
        from lerobot.utils.keyboard_input import TerminalKeyListener

        listener = TerminalKeyListener(lambda key: self._keys.put(key.lower()))
        usual = {each: signal.signal(each, self._leave) for each in _ENDINGS}
        # A script that starts this program may have left Ctrl-C ignored.
        usual[signal.SIGINT] = signal.signal(signal.SIGINT, signal.default_int_handler)
        listener.start()
        try:
            yield
        finally:
            for number, handler in usual.items():
                signal.signal(number, handler)
            with suppress(termios.error):  # The terminal may have closed.
                listener.stop()

    def ask(self, question: str, keys: Mapping[str, str]) -> str:
        if self._is_gone:
            raise Quit
        while self.pressed():  # A key from before the question must not answer it.
            pass
        self.tell(f"\n{question}\n" + "  ".join(f"[{key}] {what}" for key, what in keys.items()))
        while (key := self._keys.get()) not in keys:
            pass
        return key

    def pressed(self) -> str | None:
        with suppress(queue.Empty):
            return self._keys.get_nowait()
        return None

    def _leave(self, *_: object) -> None:
        """As Ctrl-C, with nobody left to ask."""
        self._is_gone = True
        raise KeyboardInterrupt
