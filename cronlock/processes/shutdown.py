"""SIGTERM, SIGINT and SIGHUP: start nothing new, and pass the signal on."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from queue import SimpleQueue

from cronlock.processes.streams import note_shutdown_signal
from cronlock.threads import in_thread

SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


class Shutdown:
    """Catches the signals that ask the runner to end. Make it in the main thread."""

    def __init__(self) -> None:
        self.signal: signal.Signals | None = None
        self.sigterms = 0
        self._other_cause: str | None = None
        self._requested = threading.Event()
        self._listeners: set[Callable[[int], None]] = set()
        # A handler may interrupt code that holds a lock, so it only queues. This queue allows that.
        self._received: SimpleQueue[int] = SimpleQueue()
        in_thread(self._pass_on)
        for number in SIGNALS:
            if signal.getsignal(number) != signal.SIG_IGN:  # As under nohup.
                signal.signal(number, self._handle)
        # Ctrl-Z would freeze the renewals but not the job. Not SIG_IGN, which jobs would inherit.
        signal.signal(signal.SIGTSTP, lambda *_: None)

    @property
    def cause(self) -> str | None:
        """What the runner got that makes it start nothing more, if anything."""
        return self.signal.name if self.signal else self._other_cause

    def begin(self, cause: str) -> None:
        """Nothing more starts, as after a signal. The jobs that run are left alone."""
        self._other_cause = cause
        self._requested.set()

    def wait(self, seconds: float) -> bool:
        """Sleep this long, or until a signal comes. True if one has come."""
        return self._requested.wait(seconds)

    @contextmanager
    def passed_to(self, listener: Callable[[int], None]) -> Iterator[None]:
        """Inside this block, `listener` is called with the number of each signal."""
        self._listeners.add(listener)
        try:
            yield
        finally:
            self._listeners.discard(listener)

    def _handle(self, number: int, _: object) -> None:
        # A shell's `&` children ignore SIGINT, so a second Ctrl-C insists.
        insists = self.signal is not None and number == signal.SIGINT
        self._received.put(signal.SIGTERM if insists else number)
        self.signal = signal.Signals(number)

    def _pass_on(self) -> None:
        while True:
            number = self._received.get()
            self.signal = self.signal or signal.Signals(number)
            if number == signal.SIGTERM:
                self.sigterms += 1
            self._requested.set()
            note_shutdown_signal()
            for listener in list(self._listeners):
                listener(number)
