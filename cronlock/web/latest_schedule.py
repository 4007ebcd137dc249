"""The schedule as its files now stand."""

import threading
import time
from collections.abc import Callable

from cronlock.errors import CronlockError
from cronlock.idle import matching_paths, read_if_present
from cronlock.schedule.settings import Schedule

_CHECK_EVERY_SECONDS = 1.0


class LatestSchedule:
    """Loads the schedule again when its files change."""

    def __init__(self, schedule: Schedule, reload: Callable[[], Schedule]) -> None:
        self._schedule = schedule
        self._reload = reload
        self._lock = threading.Lock()
        self._checked_at = time.monotonic()

    @property
    def error(self) -> str | None:
        """Why the files cannot be used as they stand. The last good schedule is shown meanwhile."""
        return self._schedule.unreadable

    def get(self) -> Schedule:
        with self._lock:
            if time.monotonic() > self._checked_at + _CHECK_EVERY_SECONDS:
                self._reload_if_changed()
                self._checked_at = time.monotonic()
            return self._schedule

    def _reload_if_changed(self) -> None:
        try:
            if self.error or self._has_changed():
                self._schedule = self._reload()
        except CronlockError as error:
            self._schedule = self._schedule.in_place_of_unreadable(str(error))

    def _has_changed(self) -> bool:
        schedule = self._schedule
        try:
            if any(read_if_present(path) != data for path, data in schedule.sources.items()):
                return True
            return any(matching_paths(pattern) != paths for pattern, paths in schedule.globs.items())
        except OSError:
            return True
