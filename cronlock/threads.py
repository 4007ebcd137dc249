"""The one place that starts threads."""

import threading
import time
from collections.abc import Callable
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")

# A thread that waits looks at its stopwatch this often.
_LAP = 0.25
_SHORTEST_WAIT = 0.001


def in_thread(work: Callable[[], object]) -> threading.Thread:
    """Start a thread that does not keep the process alive.

    Raises `RuntimeError` if the system allows no more.
    """
    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    return thread


class Stopwatch:
    """Counts the seconds in which this process was awake, if `lap` is called every `_LAP` seconds."""

    def __init__(self) -> None:
        self.seconds = 0.0
        self._last_lap = time.monotonic()

    def lap(self) -> None:
        now = time.monotonic()
        # For the rest of a longer lap, the process was stopped, swapped out or in a paused machine.
        self.seconds += min(now - self._last_lap, _LAP)
        self._last_lap = now


class Worker:
    """A thread for calls that may hang. A socket's timeout misses name lookups, slow drips and hung disks."""

    def __init__(self) -> None:
        self._calls: SimpleQueue[tuple[Callable[[], Any], SimpleQueue[Any]] | None] = SimpleQueue()
        self.thread = in_thread(self._serve)

    def call(self, work: Callable[[], T], seconds: float, waited: Stopwatch | None = None) -> T:
        """Have the thread do `work`, and return its result. Raises `TimeoutError` after `seconds` awake.

        The work itself cannot be interrupted, and goes on.
        """
        reply: SimpleQueue[tuple[T, Exception | None]] = SimpleQueue()
        self._calls.put((work, reply))
        result, error = _await(reply, seconds, waited or Stopwatch())
        if error:
            raise error
        return result

    def close(self, last_work: Callable[[], object] = lambda: None) -> None:
        """Returns at once. The thread does `last_work` after whatever it is busy with, and ends."""
        self._calls.put((last_work, SimpleQueue()))
        self._calls.put(None)

    def _serve(self) -> None:
        while call := self._calls.get():
            work, reply = call
            try:
                reply.put((work(), None))
            except Exception as error:
                reply.put((None, error))


def _await(reply: "SimpleQueue[T]", seconds: float, waited: Stopwatch) -> T:
    while seconds - waited.seconds > _SHORTEST_WAIT:
        try:
            return reply.get(timeout=min(_LAP, seconds - waited.seconds))
        except Empty:
            continue
        finally:
            waited.lap()
    raise TimeoutError


def within(seconds: float, work: Callable[[], T]) -> T:
    """One call with a hard deadline. Raises `TimeoutError`."""
    worker = Worker()
    try:
        return worker.call(work, seconds)
    finally:
        worker.close()
