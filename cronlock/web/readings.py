"""Asks the backend on behalf of all open pages, so that their number does not matter to it."""

import threading
import time
from collections.abc import Callable, Hashable
from contextlib import closing
from typing import Any, TypeVar

from cronlock.backend.client import Backend
from cronlock.errors import BackendUnavailable, CronlockError
from cronlock.schedule.settings import Schedule

T = TypeVar("T")

GOOD_FOR = 3.0


class Snapshot(Backend):
    """Reads each key once, however many reports want it."""

    def __init__(self, schedule: Schedule) -> None:
        super().__init__(schedule.backend, schedule.namespace, schedule.backend_timeout)
        self._values: dict[str, str | None] = {}

    def read(self, *keys: str) -> list[str | None]:
        if unread := [key for key in dict.fromkeys(keys) if key not in self._values]:
            self._values.update(zip(unread, super().read(*unread), strict=True))
        return [self._values[key] for key in keys]


class _Reading:
    def __init__(self) -> None:
        self.turn = threading.Lock()
        self.expires_at = float("inf")
        self.is_done = False
        self.answer: Any = None
        self.error: CronlockError | None = None


class Readings:
    """An answer is shared by all who ask while it is being read, and for a few seconds afterwards."""

    def __init__(self) -> None:
        self._turn = threading.Lock()
        self._readings: dict[tuple[Hashable, ...], _Reading] = {}

    def forget(self) -> None:
        """Whoever has just changed something must see it."""
        with self._turn:
            self._readings = {}

    def get(self, schedule: Schedule, read: Callable[..., T], *arguments: Hashable) -> T:
        """What `read(backend, schedule, *arguments)` returns. Raises `CronlockError`."""
        with self._turn:
            now = time.monotonic()
            self._readings = {key: each for key, each in self._readings.items() if each.expires_at > now}
            # Or each page would wait out the backend's timeout for itself, and tie up a thread meanwhile.
            for (whose, *_), each in self._readings.items():
                if whose is schedule and isinstance(each.error, BackendUnavailable):
                    raise BackendUnavailable(str(each.error))
            reading = self._readings.setdefault((schedule, read, *arguments), _Reading())
        with reading.turn:
            if not reading.is_done:
                try:
                    # A new connection each time: one that outlived an outage would probe with a write.
                    with closing(Snapshot(schedule)) as backend:
                        reading.answer = read(backend, schedule, *arguments)
                except CronlockError as error:
                    reading.error = error
                finally:
                    reading.expires_at = time.monotonic() + GOOD_FOR
                reading.is_done = True
        if reading.error:
            raise reading.error
        answer: T = reading.answer
        return answer
