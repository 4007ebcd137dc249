"""Logs for the pages: the end of the latest ones, and any one whole."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from functools import partial
from typing import NamedTuple

from cronlock.logs.finder import LogFinder
from cronlock.logs.packed import ENDS_EARLY, Log
from cronlock.records.run import Run
from cronlock.schedule.settings import Schedule
from cronlock.threads import within

_SHOWN_BYTES = 16 * 1024
_MOST_REMEMBERED = 500
_LONGEST_WAIT = 2.0


class LogEnd(NamedTuple):
    text: str
    # How many bytes came before `text`.
    left_out: int
    is_whole: bool


class LogEnds(NamedTuple):
    # By run id. None stands for a log that was looked for in vain.
    ends: dict[str, LogEnd | None]
    # Why `logs.to` could not be read.
    failure: str | None = None


# A whole log never changes, and a page asks again every few seconds. By run id, the oldest first.
_remembered: dict[str, LogEnd] = {}
# So that a disk that hangs takes only a few threads.
_readers = threading.BoundedSemaphore(4)


def read_log_ends(schedule: Schedule, runs: Sequence[Run]) -> LogEnds:
    """As many as can be read in time. The rest are read meanwhile, and the page's next refresh has them."""
    finder = LogFinder(schedule)
    ends: dict[str, LogEnd | None] = {}
    if runs and _readers.acquire(timeout=_LONGEST_WAIT):
        with suppress(TimeoutError):
            within(_LONGEST_WAIT, partial(_read_into, ends, finder, runs))
    return LogEnds(ends.copy(), finder.failure)


def _read_into(ends: dict[str, LogEnd | None], finder: LogFinder, runs: Sequence[Run]) -> None:
    try:
        for run in runs:
            ends[run.run_id] = _remembered.get(run.run_id) or _read_end(finder, run)
    finally:
        _readers.release()


def _read_end(finder: LogFinder, run: Run) -> LogEnd | None:
    log = finder.open_for(run)
    if log is None:
        return None
    tail = b""
    size = 0
    with closing(log):
        for data in log.read():
            tail = (tail + data[-_SHOWN_BYTES:])[-_SHOWN_BYTES:]
            size += len(data)
    end = LogEnd(tail.decode(errors="replace"), size - len(tail), log.is_whole)
    if end.is_whole:
        _remembered[run.run_id] = end
        for oldest in list(_remembered)[:-_MOST_REMEMBERED]:
            _remembered.pop(oldest, None)
    return end


def whole_log(log: Log) -> Iterator[bytes]:
    with closing(log):
        yield from log.read()
    if not log.is_whole:
        yield f"\n[cronlock: {ENDS_EARLY}]\n".encode()
