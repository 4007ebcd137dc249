"""Sends logs and cleans up, in a thread of its own, so that no job waits for a bucket or a shared disk."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from queue import SimpleQueue

from cronlock.logs import cleanup
from cronlock.logs.folder import own_folder
from cronlock.logs.names import LogName
from cronlock.logs.outbox import Outbox
from cronlock.logs.place import Place, cause_of
from cronlock.logs.shared import shared_place
from cronlock.logs.writer import LogWriter
from cronlock.schedule.settings import Schedule
from cronlock.threads import in_thread, within

# Gets why the log could not be kept, or None.
OnKept = Callable[[str | None], None]

_LONGEST_CALL = 120
# After a failure, the logs that follow are left to a later tick, and do not each wait for the same answer.
_REST_AFTER_FAILURE = 30
# Small logs are added to the state folder's total together, which is much cheaper than one by one.
_MOST_UNCOUNTED = 1 << 20


class Keeper:
    def __init__(self, warn: Callable[[str], None]) -> None:
        self._warn = warn
        self._tasks: SimpleQueue[Callable[[], object] | None] = SimpleQueue()
        self._last_failure = ""
        self._rests_until = 0.0
        # The room taken by the logs that are not in the total yet.
        self._uncounted = 0
        self._lock = threading.Lock()
        self._thread = in_thread(self._serve)

    def keep(self, log: LogWriter, schedule: Schedule, on_kept: OnKept) -> None:
        """Takes a log that has been closed."""
        if schedule.logs.to:
            self._tasks.put(partial(self._send_new, log, schedule, on_kept))
        else:
            on_kept(log.trouble)
            self._count(log.room_taken)

    def send_left_over(self, schedule: Schedule) -> None:
        self._tasks.put(partial(self._send_left_over, schedule))

    def clean_up(self, schedule: Schedule) -> None:
        self._tasks.put(partial(self._clean_up, schedule))

    def close(self) -> None:
        """Waits for the work: a container has no later tick."""
        self._tasks.put(None)
        self._thread.join()
        self._add_to_total()

    def _serve(self) -> None:
        while task := self._tasks.get():
            try:
                task()
            except Exception as error:
                self._warn(f"the logs in the state folder could not be looked after: {cause_of(error)}")

    def _send_new(self, log: LogWriter, schedule: Schedule, on_kept: OnKept) -> None:
        failure = self._send(log.name, schedule)
        if failure:
            self._count(log.room_taken)
            failure = f"its log has not reached {schedule.logs.to}, and later ticks try again: {failure}"
        on_kept(log.trouble or failure)

    def _count(self, room: int) -> None:
        with self._lock:
            self._uncounted += room
            if self._uncounted > _MOST_UNCOUNTED:
                self._tasks.put(self._add_to_total)

    def _add_to_total(self) -> None:
        with self._lock:
            room = self._uncounted
            self._uncounted = 0
        with suppress(OSError):  # The next clean-up measures it.
            if room and cleanup.add_to_total(own_folder(), room):
                cleanup.trim(own_folder())

    def _send_left_over(self, schedule: Schedule) -> None:
        """In silence, because each has been told of once."""
        for name in Outbox(schedule).left_over():
            if self._send(name, schedule):
                return

    def _send(self, name: LogName, schedule: Schedule) -> str | None:
        """Returns what went wrong, or None."""
        if time.monotonic() < self._rests_until:
            return self._last_failure
        failure = self._in_shared(schedule, partial(Outbox(schedule).send, name))
        if failure:
            self._last_failure = failure
            self._rests_until = time.monotonic() + _REST_AFTER_FAILURE
        return failure

    def _clean_up(self, schedule: Schedule) -> None:
        logs = schedule.logs
        with suppress(OSError):  # A run that cannot write its log there says so.
            cleanup.clean_own(own_folder(), schedule.namespace, logs.keep)
        if not logs.to or time.monotonic() < self._rests_until:
            return
        clean = partial(cleanup.clean_shared, namespace=schedule.namespace, keep=logs.keep)
        if failure := self._in_shared(schedule, clean):
            self._warn(f"old logs were not removed from {logs.to}: {failure}")

    def _in_shared(self, schedule: Schedule, work: Callable[[Place], None]) -> str | None:
        """Returns what went wrong, or None. A network disk can hang for ever."""

        def do_work() -> None:
            with shared_place(schedule) as place:
                work(place)

        try:
            within(_LONGEST_CALL, do_work)
        except Exception as error:
            return cause_of(error)
        return None
