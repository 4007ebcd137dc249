"""The alerts as `run` uses them. The rest of this package is imported only when there is a check to make."""

import math
from collections.abc import Collection, Iterable, Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING

from cronlock.idle import Files
from cronlock.schedule.job import Job
from cronlock.schedule.settings import Schedule
from cronlock.tick.listener import Listener
from cronlock.tick.plan import Clock

if TYPE_CHECKING:
    from cronlock.alerts.watcher import Watcher


class TickAlerts:
    """`only` has the jobs that the command line picked, if it did."""

    def __init__(self, schedule: Schedule, clock: Clock, only: Collection[str] | None) -> None:
        self._schedule = schedule
        self._clock = clock
        self._only = only

    @contextmanager
    def watching(self, listener: Listener, is_tick: bool = True) -> Iterator[Listener]:
        """It starts a thread, so no fork may follow."""
        if not self._schedule.alerts:
            yield listener
            return
        with closing(self._watcher(listener)) as watcher:
            if is_tick:
                watcher.tick(self._schedule)
            yield watcher

    @contextmanager
    def watching_own_runs(self, listener: Listener) -> Iterator[Listener]:
        with self.watching(listener, is_tick=False) as heard_by:
            yield heard_by

    def check(self, listener: Listener, also: Iterable[Job] = ()) -> None:
        if self._schedule.alerts:
            with closing(self._watcher(listener)) as watcher:
                watcher.tick(self._schedule, [job.name for job in also])

    def check_if_due(self, listener: Listener) -> tuple[float, Files]:
        """For a tick with nothing to run. Returns the time of the next check, and the file that says so."""
        if not self._schedule.alerts:
            return math.inf, {}
        from cronlock.records.alert_checks import Checks

        if (checks := Checks(self._schedule)).next_time(self._schedule, self._only) <= self._clock.now():
            self.check(listener)
            checks = Checks(self._schedule)
        return checks.next_time(self._schedule, self._only), {checks.path: (checks.text or "").encode()}

    def _watcher(self, listener: Listener) -> "Watcher":
        from cronlock.alerts.watcher import Watcher

        return Watcher(self._schedule, self._clock, listener, self._only)
