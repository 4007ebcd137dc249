"""A runner's looks at the backend. None of them raises: trouble with the backend is part of the reading."""

import math
import time
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

from cronlock.accounts.calls import EVERY_JOB, REQUESTS, Calls, answer, calls_key, decode_calls
from cronlock.accounts.file_jobs import close_accounts, file_key, follow_file
from cronlock.accounts.look import look, new_reading
from cronlock.accounts.seen_here import NO_JOB, THE_FILE
from cronlock.errors import BackendError, CronlockError
from cronlock.records.run import Outcome
from cronlock.slots.account import LEFT_AFTER
from cronlock.slots.reading import Reading
from cronlock.slots.rules import Due
from cronlock.slots.timetable import is_watched, tick_of
from cronlock.tick.connections import Connections
from cronlock.tick.listener import Process
from cronlock.tick.plan import Group, Plan

if TYPE_CHECKING:
    from cronlock.tick.requests import Requests

# Short jobs in a row share one look. Over a slow network, more of them do.
_FRESH_FOR, _FRESH_FOR_ROUND_TRIPS, _FRESH_AT_MOST = 0.1, 15, 1.0


class Looks:
    def __init__(self, connections: Connections, process: Process) -> None:
        # For each job, the slot up to which this runner leaves what is owed to a later tick.
        self.left_through: dict[str, float] = {}
        self._connections = connections
        self._process = process
        self._seconds: list[float] = []
        # Only once a request has come due.
        self.requests: Requests | None = None

    def at(self, group: Group, tick: int | None = None, gives_head_start: bool = False) -> Reading:
        own_minutes = (tick_of(due.slot) for due in group.dues if due.rules.is_in_own_minute)
        reading = self._new_reading(tick or min(own_minutes, default=None))
        try:
            self._look(reading, [job.id for job in group.jobs], group.dues)
            self._seconds = [*self._seconds[-3:], time.monotonic() - reading.asked_at]
        except CronlockError as error:
            reading = self._new_reading(reading.tick).changed(error=error)
            self._report_trouble(error, group)
        return self.now(reading, gives_head_start)

    def at_the_file(self, plan: Plan) -> list[str]:
        """Sees to the jobs that have left the file.

        Returns the names of those that have come back or are called.
        """
        connections, reading = self._connections, self._new_reading(plan.start)
        backend, schedule, has_alerts = (
            connections.backend,
            connections.schedule,
            bool(connections.schedule.alerts),
        )
        if backend.outage:
            return []
        try:
            head, value = backend.read(file_key(backend, schedule), calls_key(backend))
            gone, come = follow_file(connections.accounts, head, reading)
            calls = {job: each for job, each in decode_calls(value).items() if schedule.find_by_id(job)}
            asked_for, requests_at = self._hear_requests(decode_calls(value))
            called = [
                job
                for job, each in calls.items()
                if each.at <= reading.real_time and job in (plan.only or calls)
            ]
            of_no_job = [NO_JOB] * (
                has_alerts and (reading.is_trial or NO_JOB in connections.seen.looks_due(reading.now))
            )
            everyone = decode_calls(value).get(EVERY_JOB)
            self._look(reading, [*gone, *called, *of_no_job, *(connections.seen.watched if everyone else ())])
            if (
                everyone and everyone.at < reading.real_time - LEFT_AFTER
            ):  # Every server has had time to hear it.
                answer(backend, {EVERY_JOB: everyone}, {EVERY_JOB: None})
            accounts = {account.id: account for account in reading.accounts.values()}
            times = {job: account.next_look(reading.now, has_alerts) for job, account in accounts.items()}
            closed = {job for job in gone if times[job] == math.inf or not accounts[job].record.gone_at}
            close_accounts(backend, schedule, closed)
            answer(backend, calls, {job: None for job in called if times[job] > reading.now})
        except CronlockError:
            return []  # The next tick tries again.
        open_calls = (
            each.at for job, each in calls.items() if job not in called or times[job] <= reading.now
        )
        at = min([requests_at, *open_calls, *(times[job] for job in gone if job not in closed)])
        connections.seen.look_at(THE_FILE, 0 if reading.is_trial and at < math.inf else at)
        jobs = filter(
            None, map(schedule.find_by_id, [*called, *(job for job in come if job in (plan.only or come))])
        )
        names = [
            job.name
            for job in jobs
            if job not in plan.jobs and (job.id in called or is_watched(job, schedule))
        ]
        return names + [
            name for name in asked_for if (job := schedule.find(name)) and job.id in (plan.only or [job.id])
        ]

    def at_the_requests(self) -> list[str]:
        """Returns the names of the jobs that have a request due."""
        backend = self._connections.backend
        try:
            return (
                []
                if backend.outage
                else self._hear_requests(decode_calls(backend.read(calls_key(backend))[0]))[0]
            )
        except CronlockError:
            return []

    def _hear_requests(self, calls: Calls) -> tuple[list[str], float]:
        """Also returns the time of the next one."""
        now = time.time()  # Not --at: a trial of one minute must not start every request up to then.
        if not (call := calls.get(REQUESTS)) or call.at > now:
            return [], call.at if call else math.inf
        from cronlock.tick.requests import Requests

        self.requests = self.requests or Requests(self._connections.accounts)
        names, at = self.requests.refresh(now)
        if at > now:
            answer(self._connections.backend, calls, {REQUESTS: None if at == math.inf else at})
        return names, at

    def now(self, reading: Reading, gives_head_start: bool) -> Reading:
        signal = self._process.shutdown.signal
        return reading.changed(
            now=self._process.clock.now(),
            stopped_by=signal.name if signal else None,
            gives_head_start=gives_head_start,
            left_through=self.left_through,
        )

    def is_fresh(self, reading: Reading) -> bool:
        # The first look has also had to connect, so it says nothing about the network.
        round_trip = min(self._seconds) if self._seconds[1:] else 0
        fresh_for = min(max(_FRESH_FOR, _FRESH_FOR_ROUND_TRIPS * round_trip), _FRESH_AT_MOST)
        took = self._seconds[-1] if self._seconds else 0
        return not reading.error and time.monotonic() - reading.asked_at < min(took, 0.5) + fresh_for

    def await_backend(self, dues: Sequence[Due]) -> None:
        """Earlier slots may have used up the patience. These still get their own first seconds."""
        backend = self._connections.backend
        if starts := [due.start_at for due in dues if due.job.needs_backend]:
            backend.await_recovery(max(starts) + backend.patience - self._process.clock.now())

    def _new_reading(self, tick: int | None) -> Reading:
        return new_reading(self._connections.accounts, self._process.clock.offset, tick)

    def _look(self, reading: Reading, job_ids: Collection[str], dues: Sequence[Due] = ()) -> None:
        look(self._connections.accounts, reading, job_ids, dues)
        for run in reading.endings:
            job = reading.schedule.find(run.job)
            # For the others, a slot that is missed after an outage is nothing unusual.
            if run.outcome == Outcome.MISSED and job and job.can_be_owed and not job.has_only_plain_catch_up:
                self._process.listener.finished(run)

    def _report_trouble(self, error: CronlockError, group: Group) -> None:
        connections, warn = self._connections, self._process.listener.warn
        watched = [*group.jobs, *(due.job for due in group.dues if due.rules.needs_account)]
        if watched:
            connections.seen.saw_backend(is_up=False)
            connections.recorder.wake()
        for job in watched:
            connections.seen.look_at(job.id, 0)
        connections.tell_of_backend(str(error))
        if any(job.can_be_owed for job in group.jobs):
            warn(None, f"cannot look for slots to catch up: {error}", error.status)
        elif not isinstance(
            error, BackendError
        ):  # A malformed URL, which matters even to jobs without locks.
            warn(None, str(error), error.status)
