"""The schedule as its files now stand."""

import threading
import time
from collections.abc import Callable

from cronlock.errors import CronlockError
from cronlock.idle import matching_paths, read_if_present
from cronlock.schedule.settings import Schedule

_LOOK_EVERY = 1.0


class LatestSchedule:
    """Unlike `work`, it takes a schedule in which a job is newly broken, because the pages must show that."""

    def __init__(self, schedule: Schedule, reload: Callable[[], Schedule]) -> None:
        self._schedule = schedule
        self._reload = reload
        self._turn = threading.Lock()
        self._looked_at = time.monotonic()
        # Why the files cannot be used as they stand. The last good schedule is shown meanwhile.
        self.error: str | None = None

    def get(self) -> Schedule:
        with self._turn:
            if time.monotonic() > self._looked_at + _LOOK_EVERY:
                try:
                    if self.error or self._has_changed():
                        self._schedule, self.error = self._reload(), None
                except CronlockError as error:
                    self.error = str(error)
                self._looked_at = time.monotonic()
            return self._schedule

    def _has_changed(self) -> bool:
        sources, globs = self._schedule.sources, self._schedule.globs
        try:
            return any(read_if_present(path) != data for path, data in sources.items()) or any(
                matching_paths(pattern) != found for pattern, found in globs.items()
            )
        except OSError:
            return True
