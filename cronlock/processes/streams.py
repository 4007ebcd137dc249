"""The runner's own stdout and stderr. Whoever reads them may stall, so only a thread of their own writes.

What waits for the reader is bounded. A job is slowed down to the reader's pace. Its output is dropped only
when the job must be finished, the reader has stalled, and `_MOST_WAITING` bytes are waiting already.
"""

import os
import select
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from math import inf

from cronlock.threads import in_thread

STDOUT = 1
STDERR = 2
# A reader that has taken nothing for this many seconds has stalled.
STALLED_AFTER = 5.0
# With this many bytes waiting, a job is slowed down.
_USUALLY_WAITING = 256 << 10
_MOST_WAITING = 8 << 20
# Python's own cost of keeping one more entry.
_ENTRY_BYTES = 256
# A slow reader shows that it is alive each time that it has taken this much.
_PIECE = 16 << 10
_PATIENCE_AFTER_SIGNAL = 2.0

OnLoss = Callable[[str], None]


class OwnStream:
    """The queue of what is to be written to one descriptor, and the thread that writes it."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._queue: deque[tuple[Iterable[bytes], int, OnLoss]] = deque()
        self._bytes_waiting = 0
        self._last_progress_at = 0.0
        self._writer: threading.Thread | None = None
        lock = threading.RLock()
        self._added = threading.Condition(lock)
        self._written = threading.Condition(lock)

    def write(self, data: bytes, on_loss: OnLoss) -> None:
        """Queue a job's output. It never blocks: call `wait_for_room` first."""
        self.write_later([data], len(data), on_loss)

    def write_later(self, pieces: Iterable[bytes], size: int, on_loss: OnLoss) -> None:
        """The same for pieces that are made only as they are written, from `size` bytes of memory."""
        if self._bytes_waiting >= _MOST_WAITING and self._has_stalled:
            on_loss("nothing is reading cronlock's output")
        else:
            self._add(pieces, size, on_loss)

    def write_line(self, line: bytes) -> bool:
        """Queue a line of cronlock's own. These have room that jobs cannot fill. False if it was dropped."""
        if self._bytes_waiting >= 2 * _MOST_WAITING:
            return False
        self._add([line], len(line), lambda _: None)
        return True

    def wait_for_room(self, seconds: float, must_finish: bool) -> bool:
        """Whether a job may write more, after waiting this long at most."""

        def has_room() -> bool:
            if must_finish:
                return self._bytes_waiting < _MOST_WAITING or self._has_stalled
            return self._bytes_waiting < _USUALLY_WAITING

        if has_room():
            return True
        with self._written:
            self._write_here_if_no_writer()
            return self._written.wait_for(has_room, seconds)

    def wait_until_written(self, seconds: float) -> bool:
        with self._written:
            self._write_here_if_no_writer()
            return self._written.wait_for(lambda: not self._bytes_waiting, seconds)

    @property
    def _has_stalled(self) -> bool:
        return time.monotonic() - self._last_progress_at > STALLED_AFTER

    def _add(self, pieces: Iterable[bytes], size: int, on_loss: OnLoss) -> None:
        with self._added:
            if not self._bytes_waiting:
                self._last_progress_at = time.monotonic()
            self._queue.append((pieces, size + _ENTRY_BYTES, on_loss))
            self._bytes_waiting += size + _ENTRY_BYTES
            self._added.notify()
            if not self._writer:
                with suppress(RuntimeError):  # The system allows no more threads.
                    self._writer = in_thread(self._write_for_ever)

    def _write_for_ever(self) -> None:
        while True:
            self._write_next()

    def _write_here_if_no_writer(self) -> None:
        while not self._writer and self._queue:
            self._write_next()

    def _write_next(self) -> None:
        with self._added:
            self._added.wait_for(lambda: self._queue)
            pieces, size, on_loss = self._queue.popleft()
        try:
            for piece in pieces:
                self._send(memoryview(piece))
        except OSError as error:
            # A full disk or a reader that has left must not end the job.
            on_loss(str(error.strerror))
        finally:
            with self._written:
                self._bytes_waiting -= size
                self._written.notify_all()

    def _send(self, data: memoryview) -> None:
        while data:
            try:
                written = os.write(self._descriptor, data[:_PIECE])
                data = data[written:]
                self._last_progress_at = time.monotonic()
            except BlockingIOError:
                select.select([], [self._descriptor], [])


_streams: dict[int, OwnStream] = {}
_streams_lock = threading.Lock()
_signalled = False
_give_up_at = inf
# A forked process has none of the threads, and must not repeat what its parent will write.
os.register_at_fork(after_in_child=_streams.clear)


def own_stream(descriptor: int) -> OwnStream:
    """The queue for stdout or stderr.

    Both get the same one if they lead to the same place, so that lines stay in order.
    """
    with _streams_lock:
        if not _streams:
            _streams[STDERR] = OwnStream(STDERR)
            is_same = os.path.samestat(os.fstat(STDOUT), os.fstat(STDERR))
            _streams[STDOUT] = _streams[STDERR] if is_same else OwnStream(STDOUT)
        return _streams[descriptor]


def note_shutdown_signal() -> None:
    global _signalled
    _signalled = True


def wait_until_all_is_written() -> None:
    """Wait as long as it takes, but only a little longer once the runner has been told to end."""
    global _give_up_at
    # stdout comes first, because a failure there adds a warning to stderr.
    for stream in (own_stream(STDOUT), own_stream(STDERR)):
        while not stream.wait_until_written(0.1) and time.monotonic() < _give_up_at:
            if _signalled:
                _give_up_at = min(_give_up_at, time.monotonic() + _PATIENCE_AFTER_SIGNAL)
