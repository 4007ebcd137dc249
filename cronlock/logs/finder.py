"""Finds a run's log, in this machine's state folder or in `logs.to`."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import TypeVar

from cronlock.calendar.timing import MINUTE
from cronlock.logs.folder import folder_at, own_folder_paths
from cronlock.logs.names import DAY_PATTERN, LogName, escaped, log_name, parse_path
from cronlock.logs.packed import Log
from cronlock.logs.place import Place, cause_of
from cronlock.logs.shared import shared_place
from cronlock.records.run import Outcome, Run
from cronlock.schedule.settings import Schedule

T = TypeVar("T")


class LogFinder:
    """It raises no `OSError`. After one, `logs.to` is left alone, and `failure` has the cause."""

    def __init__(self, schedule: Schedule) -> None:
        self.failure: str | None = None
        self._schedule = schedule
        self._local: list[Place] = [folder_at(path) for path in own_folder_paths()]

    def name_of(self, job: str, slot: int, run_id: str) -> LogName:
        return log_name(self._schedule.namespace, self._schedule.id_of(job), slot, run_id)

    def open_for(self, run: Run) -> Log | None:
        name = self.name_of(run.job, run.slot, run.run_id)
        return self.open(name, shared_too=run.outcome != Outcome.RUNNING)

    def open(self, name: LogName, shared_too: bool = True) -> Log | None:
        for file in self._ask_each_place(lambda place: place.open(name.path), shared_too):
            if file:
                return Log(file)
        return None

    def logs_within(self, job: str, times: range) -> list[LogName]:
        """Those of the job's slots in a minute, or in a day. Logs can go further back than history."""
        first = self.name_of(job, times[0], "")
        last = self.name_of(job, times[-1], "")
        start = first.hour_and_minute if len(times) <= MINUTE else ""
        found: set[LogName] = set()
        for folder in {first.folder, last.folder}:
            found.update(*self._ask_each_place(partial(_logs_in, folder, start)))
        return sorted(name for name in found if name.slot in times)

    def latest_log(self, job: str) -> LogName | None:
        found = self._ask_each_place(partial(self._latest_in, job))
        return max(filter(None, found), default=None)

    def _latest_in(self, job: str, place: Place) -> LogName | None:
        top = escaped(self._schedule.namespace)
        days = [name for name in place.folders_in(top) if re.fullmatch(DAY_PATTERN, name)]
        for day in sorted(days, reverse=True):
            if names := _logs_in(f"{top}/{day}/{escaped(self._schedule.id_of(job))}", "", place):
                return max(names)
        return None

    def _ask_each_place(self, ask: Callable[[Place], T], shared_too: bool = True) -> Iterator[T]:
        """The state folder comes first: a log leaves it only when it has arrived in `logs.to`."""
        for place in self._local:
            with suppress(OSError):  # One of them may be another user's.
                yield ask(place)
        to = self._schedule.logs.to
        if not to or not shared_too or self.failure:
            return
        try:
            with shared_place(self._schedule) as place:
                answer = ask(place)
        except OSError as error:
            self.failure = f"{to} cannot be read: {cause_of(error)}"
        else:
            yield answer


def _logs_in(folder: str, start: str, place: Place) -> list[LogName]:
    paths = (f"{folder}/{name}" for name in place.names_in(folder, start))
    return list(filter(None, map(parse_path, paths)))
