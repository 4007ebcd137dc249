"""Writes history in the background, on a connection of its own, so that no job ever waits for it.

It also takes over what the tick could not write. What it cannot write either waits in the state folder.
"""

import threading
from collections.abc import Callable
from contextlib import suppress

from cronlock.backend.client import Backend, may_write_late
from cronlock.records.history import recording
from cronlock.records.leases import heartbeat
from cronlock.records.run import Outcome, Run
from cronlock.records.seen_here import SeenHere
from cronlock.records.slots import Result, apply_results
from cronlock.records.undelivered import Delivery, Undelivered
from cronlock.schedule.settings import Schedule
from cronlock.stores import Write
from cronlock.threads import in_thread

# A job that ends within this time is written once, not twice.
_GATHER = 0.1
_RETRY_AFTER = 1.0
_MOST_UNWRITTEN = 20_000
_FILES_AT_ONCE = 100


class Recorder:
    """`chores` is other writing that can wait. It is called before each round."""

    def __init__(
        self, backend: Backend, schedule: Schedule, seen: SeenHere, chores: Callable[[Backend], None]
    ) -> None:
        self.lease = schedule.lease
        self._backend = backend
        self._seen = seen
        self._chores = chores
        self._undelivered = Undelivered(schedule)
        self._runs: dict[str, Run] = {}
        self._results: list[Result] = []
        self._releases: list[Write] = []
        # The file that has a copy of the above, and whether that copy is complete.
        self._own_file: str | None = None
        self._is_kept = True
        self._turn = threading.RLock()
        self._news, self._closing = threading.Event(), threading.Event()
        self._thread = in_thread(self._serve)

    def record(self, run: Run) -> None:
        with self._turn:
            if len(self._runs) < _MOST_UNWRITTEN or (
                not run.is_skip and len(self._runs) < 2 * _MOST_UNWRITTEN
            ):
                self._runs[run.run_id], self._is_kept = run.copy(), False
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

    def deliver_left_over(self, backend: Backend) -> None:
        """What earlier runners on this server could not write. Raises `CronlockError`."""
        paths = self._undelivered.paths()
        for start in range(0, len(paths), _FILES_AT_ONCE):
            some = paths[start : start + _FILES_AT_ONCE]
            whole = Delivery([], [], [])
            for runs, results, releases in map(self._undelivered.read, some):
                whole = Delivery(whole.runs + runs, whole.results + results, whole.releases + releases)
            self._deliver(backend, whole)
            for path in some:
                self._undelivered.remove(path)

    def close(self, wait: bool) -> None:
        self._closing.set()
        self._news.set()
        if wait:
            self._thread.join()
        self._keep()
        self._seen.save()

    def _serve(self) -> None:
        last_round = False
        while not last_round:
            self._news.wait(_RETRY_AFTER if any(self._unwritten()) else None)
            with suppress(Exception):
                self._chores(self._backend)
            last_round = self._closing.wait(_GATHER)
            self._news.clear()
            self._seen.save()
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
        delivery = self._unwritten()
        # Heartbeats first: a running entry without one reads as dead. The lease renewer keeps them up.
        running = (run for run in delivery.runs if run.outcome == Outcome.RUNNING)
        self._backend.write(*([heartbeat(self._backend, run.run_id, self.lease).taking()] for run in running))
        self._deliver(self._backend, delivery)
        with self._turn:
            for run in delivery.runs:
                if self._runs.get(run.run_id) is run:
                    del self._runs[run.run_id]
            del self._results[: len(delivery.results)]
            del self._releases[: len(delivery.releases) if releases_are_final else 0]
            if self._own_file:
                self._is_kept = False
                self._keep()

    def _deliver(self, backend: Backend, delivery: Delivery) -> None:
        backend.write(*([release] for release in delivery.releases))
        apply_results(backend, self._seen, delivery.results)
        backend.update(*recording(backend, delivery.runs))

    def _unwritten(self) -> Delivery:
        with self._turn:
            return Delivery(list(self._runs.values()), list(self._results), list(self._releases))

    def _keep(self) -> None:
        with self._turn, suppress(OSError):
            if not self._is_kept:
                # Under a new name each time, because another runner may be delivering the old file.
                old, delivery = self._own_file, self._unwritten()
                self._own_file = self._undelivered.keep(delivery) if any(delivery) else None
                self._is_kept = True
                if old:
                    self._undelivered.remove(old)
