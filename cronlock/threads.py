"""The one place that starts threads."""

import threading
from collections.abc import Callable
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")


def in_thread(work: Callable[[], object]) -> threading.Thread:
    """Start a thread that does not keep the process alive.

    Raises `RuntimeError` if the system allows no more.
    """
    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    return thread


class Worker:
    """A thread for calls that may hang. A socket's timeout misses name lookups, slow drips and hung disks."""

    def __init__(self) -> None:
        self._calls: SimpleQueue[tuple[Callable[[], Any], SimpleQueue[Any]] | None] = SimpleQueue()
        self.thread = in_thread(self._serve)

    def call(self, work: Callable[[], T], seconds: float) -> T:
        """Have the thread do `work`, and return its result. Raises `TimeoutError` after `seconds`.

        The work itself cannot be interrupted, and goes on.
        """
        reply: SimpleQueue[tuple[T, Exception | None]] = SimpleQueue()
        self._calls.put((work, reply))
        try:
            result, error = reply.get(timeout=max(0, seconds))
        except Empty:
            raise TimeoutError from None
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


def within(seconds: float, work: Callable[[], T]) -> T:
    """One call with a hard deadline. Raises `TimeoutError`."""
    worker = Worker()
    try:
        return worker.call(work, seconds)
    finally:
        worker.close()
