"""Writes history and plain jobs' results in the background, so that no job waits for that.

It also takes over what the tick could not write. What it cannot write either waits in the state folder.
"""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from cronlock.accounts.accounts import Accounts, applying
from cronlock.accounts.calls import call
from cronlock.accounts.look import look, new_reading
from cronlock.accounts.undelivered import Delivery, Undelivered
from cronlock.backend.client import Backend, may_write_late
from cronlock.records.history import write_history
from cronlock.records.leases import heartbeat
from cronlock.records.run import Outcome, Run
from cronlock.slots.changes import follow_schedule
from cronlock.slots.record import Result, SlotRecord
from cronlock.slots.timetable import is_watched, tick_of
from cronlock.slots.upkeep import needs_upkeep
from cronlock.stores import Write
from cronlock.threads import in_thread

# A job that ends within this time is written once, not twice.
_GATHER = 0.1
_RETRY_AFTER = 1.0
_MOST_UNWRITTEN = 20_000
_FILES_AT_ONCE = 100


class Recorder:
    """`chores` is other writing that can wait. It is called before each round. `offset` is what --at adds."""

    def __init__(self, accounts: Accounts, offset: float, chores: Callable[[Backend], None]) -> None:
        self.accounts = accounts
        self._backend = accounts.backend
        self._offset = offset
        self._chores = chores
        self._undelivered = Undelivered(accounts.schedule)
        self._runs: dict[str, tuple[Run, Result | None]] = {}
        self._calls: set[str] = set()
        self._results: list[Result] = []
        self._releases: list[Write] = []
        # The file that has a copy of the above, and whether that copy is complete.
        self._own_file: str | None = None
        self._is_kept = True
        self._turn = threading.RLock()
        self._news, self._closing = threading.Event(), threading.Event()
        self._thread = in_thread(self._serve)

    def record(self, run: Run, result: Result | None, calls: bool) -> None:
        with self._turn:
            if len(self._runs) < _MOST_UNWRITTEN or (
                not run.is_skip and len(self._runs) < 2 * _MOST_UNWRITTEN
            ):
                self._runs[run.run_id], self._is_kept = (run.copy(), result), False
                self._calls.update([run.job_id or run.job] * calls)
        self._news.set()

    def deliver_later(self, results: list[Result], releases: list[Write]) -> None:
        with self._turn:
            self._results += results
            self._releases += releases
            self._is_kept = False
        self._keep()  # At once: this process may be killed before the backend returns.
        self._news.set()

    def wake(self) -> None:
        self._news.set()

    def deliver_left_over(self, accounts: Accounts) -> None:
        """What earlier runners on this server could not write. Raises `CronlockError`."""
        paths = self._undelivered.paths()
        for start in range(0, len(paths), _FILES_AT_ONCE):
            some = paths[start : start + _FILES_AT_ONCE]
            whole = Delivery([], [], [])
            for runs, results, releases in map(self._undelivered.read, some):
                whole = Delivery(whole.runs + runs, whole.results + results, whole.releases + releases)
            self._deliver(accounts, whole)
            for path in some:
                self._undelivered.remove(path)

    def close(self, wait: bool) -> None:
        self._closing.set()
        self._news.set()
        if wait:
            self._thread.join()
        self._keep()

    def _serve(self) -> None:
        last_round = False
        while not last_round:
            self._news.wait(_RETRY_AFTER if any(self._unwritten()) else None)
            with suppress(Exception):
                self._chores(self._backend)
            last_round = self._closing.wait(_GATHER)
            self._news.clear()
            if self.accounts.seen:
                self.accounts.seen.save_if_cheap()
            try:
                self._write_round()
            except Exception:  # Whatever it was, this thread must live to write the later runs.
                self._keep()
            if self._closing.is_set():
                self._news.set()
        self._backend.close()

    def _write_round(self) -> None:
        # A write that was given up on can arrive after its release, so that is repeated until it cannot.
        releases_are_final = not may_write_late()
        with self._turn:
            delivery, runs, results = self._unwritten(), dict(self._runs), len(self._results)
            calls, lease = set(self._calls), self.accounts.schedule.lease
        # Heartbeats first: a run without one reads as dead. The lease renewer keeps them up.
        running = (run for run in delivery.runs if run.outcome == Outcome.RUNNING)
        self._backend.write(*([heartbeat(self._backend, run.run_id, lease).taking()] for run in running))
        outdated = self._deliver(self.accounts, delivery)
        call(self._backend, dict.fromkeys(calls, time.time()))
        with self._turn:
            self._runs = {run_id: each for run_id, each in self._runs.items() if runs.get(run_id) is not each}
            self._calls = {job for job in self._calls if job not in calls or self._runs}
            del self._results[:results]
            del self._releases[: len(delivery.releases) if releases_are_final else 0]
            if self._own_file:
                self._is_kept = False
                self._keep()
        if outdated:
            look(self.accounts, new_reading(self.accounts, self._offset), outdated)

    def _deliver(self, accounts: Accounts, delivery: Delivery) -> list[str]:
        """Returns the ids of the jobs whose accounts need upkeep, and that no tick watches."""
        backend, records, changes = accounts.backend, dict[str, SlotRecord](), applying(delivery.results)
        first_slots = {result.job: result.stretch[1] for result in reversed(delivery.results)}

        def is_unwatched(job_id: str) -> bool:
            job = accounts.schedule.find_by_id(job_id)
            return bool(job and not is_watched(job, accounts.schedule) and job_id in scheduled)

        def change(job_id: str, record: SlotRecord) -> None:
            if not record.timing and is_unwatched(job_id):  # Its first slot starts its account.
                reading = new_reading(accounts, self._offset, tick_of(first_slots[job_id]))
                follow_schedule(accounts.account(job_id, record), reading)
            changes[job_id](record)

        scheduled = {result.job for result in delivery.results if result.trigger == "schedule"}
        backend.write(*([release] for release in delivery.releases))
        updates = accounts.updates({job_id: partial(change, job_id) for job_id in changes}, records)
        write_history(backend, delivery.runs, also=updates)
        accounts.note(records)
        reading = new_reading(accounts, self._offset)
        return [
            job
            for job, record in records.items()
            if is_unwatched(job) and needs_upkeep(accounts.account(job, record), reading)
        ]

    def _unwritten(self) -> Delivery:
        with self._turn:
            runs, results = (
                [run for run, _ in self._runs.values()],
                [result for _, result in self._runs.values() if result],
            )
            return Delivery(runs, [*self._results, *results], list(self._releases))

    def _keep(self) -> None:
        with self._turn, suppress(OSError):
            if not self._is_kept:
                # Under a new name each time, because another runner may be delivering the old file.
                old, delivery = self._own_file, self._unwritten()
                self._own_file = self._undelivered.keep(delivery) if any(delivery) else None
                self._is_kept = True
                if old:
                    self._undelivered.remove(old)
