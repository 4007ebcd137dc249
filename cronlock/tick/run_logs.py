"""A runner's part in keeping logs. A tick whose jobs print nothing imports nothing of `logs`."""

import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from cronlock.calendar.timing import DAY
from cronlock.records.run import Run
from cronlock.records.state_files import has_unsent_logs, log_cleanup_file, write_state_file
from cronlock.schedule.settings import Schedule

if TYPE_CHECKING:
    from cronlock.logs.keeper import Keeper, OnKept
    from cronlock.logs.writer import LogWriter


class RunLog:
    """`add` is a `Reader`. The first output makes the file."""

    def __init__(self, schedule: Schedule, job_id: str, run: Run) -> None:
        self.schedule = schedule
        self.writer: LogWriter | None = None
        self._job_id = job_id
        self._run = run
        run.has_log = False

    def add(self, _stream: str, data: bytes) -> None:
        if not data:
            return
        if self.writer is None:
            self.writer = self._open()
            self._run.has_log = True
        self.writer.add(data)

    def close(self) -> None:
        if self.writer:
            self.writer.close()

    def _open(self) -> "LogWriter":
        from cronlock.logs.names import log_name
        from cronlock.logs.outbox import Outbox
        from cronlock.logs.writer import LogWriter

        name = log_name(self.schedule.namespace, self._job_id, self._run.slot, self._run.run_id)
        return LogWriter(name, Outbox(self.schedule).add if self.schedule.logs.to else lambda _: None)


class RunLogs:
    def __init__(self, warn: Callable[[str], None]) -> None:
        self._warn = warn
        self._keeper: Keeper | None = None
        self._lock = threading.Lock()
        self._cleaned_at = 0.0

    def begin_tick(self, schedule: Schedule) -> None:
        with suppress(RuntimeError):  # The system allows no more threads.
            if has_unsent_logs(schedule):
                self._start_keeper().send_left_over(schedule)
            if os.path.exists(log_cleanup_file(schedule)):
                self._clean_up_if_due(schedule)

    def put_away(self, log: RunLog | None, on_kept: "OnKept") -> None:
        """Takes a closed log, and returns at once. `on_kept` is always called, perhaps by another thread."""
        if not log or not log.writer:
            on_kept(None)
            return
        try:
            keeper = self._start_keeper()
        except RuntimeError:  # The system allows no more threads. A later tick sends the log.
            on_kept(log.writer.trouble)
            return
        keeper.keep(log.writer, log.schedule, on_kept)
        self._clean_up_if_due(log.schedule)

    def close(self) -> None:
        if self._keeper:
            self._keeper.close()

    def _clean_up_if_due(self, schedule: Schedule) -> None:
        now = time.time()
        interval = min(DAY, schedule.logs.keep / 10)
        if abs(now - self._cleaned_at) < interval:
            return
        path = log_cleanup_file(schedule)
        with suppress(OSError):
            self._cleaned_at = os.stat(path).st_mtime
        if abs(now - self._cleaned_at) < interval:
            return
        self._cleaned_at = now
        with suppress(OSError):
            write_state_file(path, "")
        self._start_keeper().clean_up(schedule)

    def _start_keeper(self) -> "Keeper":
        from cronlock.logs.keeper import Keeper

        with self._lock:
            self._keeper = self._keeper or Keeper(self._warn)
            return self._keeper
