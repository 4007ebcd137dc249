"""Asks the backend on behalf of all open pages, so that their number does not matter to it."""

import math
import threading
import time
from collections.abc import Callable, Hashable
from contextlib import closing
from typing import Any, NamedTuple, TypeVar

from cronlock.backend.client import Backend
from cronlock.errors import BackendUnavailable, CronlockError
from cronlock.schedule.settings import Schedule

T = TypeVar("T")

# The seconds for which an answer is kept.
GOOD_FOR = 3.0


class _ReadOnceBackend(Backend):
    """Reads each key once, however many reports want it."""

    def __init__(self, schedule: Schedule) -> None:
        super().__init__(schedule.backend, schedule.namespace, schedule.backend_timeout)
        self._values: dict[str, str | None] = {}

    def read(self, *keys: str) -> list[str | None]:
        unread = [key for key in dict.fromkeys(keys) if key not in self._values]
        if unread:
            self._values.update(zip(unread, super().read(*unread), strict=True))
        return [self._values[key] for key in keys]


class _Query(NamedTuple):
    schedule: Schedule
    read: Callable[..., Any]
    arguments: tuple[Hashable, ...]


class _Entry:
    """The answer to one query. Whoever asks first reads it, and the others wait for that."""

    def __init__(self, query: _Query) -> None:
        self.query = query
        self.expires_at = math.inf
        self.error: CronlockError | None = None
        self._lock = threading.Lock()
        self._is_read = False
        self._answer: Any = None

    def answer(self) -> Any:
        with self._lock:
            if not self._is_read:
                self._read()
                self._is_read = True
        if self.error:
            raise self.error
        return self._answer

    def _read(self) -> None:
        schedule, read, arguments = self.query
        try:
            # A new connection each time: one that outlived an outage would probe with a write.
            with closing(_ReadOnceBackend(schedule)) as backend:
                self._answer = read(backend, schedule, *arguments)
        except CronlockError as error:
            self.error = error
        finally:
            self.expires_at = time.monotonic() + GOOD_FOR


class Cache:
    """An answer is shared by all who ask while it is being read, and for a few seconds afterwards."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._entries: dict[_Query, _Entry] = {}

    def forget(self) -> None:
        """Drops every answer, so that whoever has just changed something sees it."""
        with self._lock:
            self._entries = {}

    def get(self, schedule: Schedule, read: Callable[..., T], *arguments: Hashable) -> T:
        """Returns what `read(backend, schedule, *arguments)` does. Raises `CronlockError`."""
        query = _Query(schedule, read, arguments)
        with self._lock:
            self._drop_expired()
            self._raise_recent_outage(schedule)
            entry = self._entries.setdefault(query, _Entry(query))
        answer: T = entry.answer()
        return answer

    def _drop_expired(self) -> None:
        now = time.monotonic()
        self._entries = {query: entry for query, entry in self._entries.items() if entry.expires_at > now}

    def _raise_recent_outage(self, schedule: Schedule) -> None:
        """Otherwise each page would wait out the backend's timeout, and tie up a thread meanwhile."""
        for query, entry in self._entries.items():
            if query.schedule is schedule and isinstance(entry.error, BackendUnavailable):
                raise BackendUnavailable(str(entry.error))
