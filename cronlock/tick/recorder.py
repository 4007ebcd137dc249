"""Writes history and plain jobs' results in the background, so that no job waits for that.

It also takes over what the tick could not write. What it cannot write either waits in the state folder.
"""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from cronlock.backend.client import Backend, may_write_late
from cronlock.errors import BackendUnavailable
from cronlock.records.leases import heartbeat
from cronlock.records.run import Outcome, Run
from cronlock.slots.events import Event
from cronlock.slots.reconcile import is_outdated
from cronlock.slots.reconcile.edits import follow_schedule
from cronlock.slots.record import SlotRecord
from cronlock.slots.snapshot import Snapshot
from cronlock.slots.timetable import is_watched, tick_of
from cronlock.stores import Write
from cronlock.threads import in_thread
from cronlock.tracking.load import this_moment
from cronlock.tracking.rechecks import order_rechecks
from cronlock.tracking.refresh import refresh
from cronlock.tracking.slot_records import Change, SlotRecords, changes_for
from cronlock.tracking.starts import end_starts
from cronlock.tracking.undelivered import Delivery, Undelivered

# A job that ends within this time is written once, not twice.
_GATHER = 0.1
_RETRY_AFTER = 1.0
# During a long outage: with this many lines in memory it takes no more skips, and with twice as many no runs.
_MOST_UNWRITTEN = 20_000
_FILES_AT_ONCE = 100


class Recorder:
    """`chores` is other writing that can wait. It is called before each round. `offset` is what --at adds."""

    def __init__(self, records: SlotRecords, offset: float, chores: Callable[[Backend], None]) -> None:
        self.records = records
        self._backend = records.backend
        self._offset = offset
        self._chores = chores
        self._undelivered = Undelivered(records.schedule)
        # By the run's id, its latest line for history and the event that goes with that.
        self._runs: dict[str, tuple[Run, Event | None]] = {}
        # The ids of the jobs that need a recheck.
        self._rechecks: set[str] = set()
        # What the tick has tried to write, in vain.
        self._events: list[Event] = []
        self._releases: list[Write] = []
        # The file that has a copy of the above, and whether that copy is complete.
        self._own_file: str | None = None
        self._is_on_disk = True
        self._lock = threading.RLock()
        self._news = threading.Event()
        self._closing = threading.Event()
        self._keeps_trying: Callable[[], bool] = lambda: False
        self._thread = in_thread(self._serve)

    def record(self, run: Run, event: Event | None = None, *, orders_recheck: bool = False) -> None:
        most = _MOST_UNWRITTEN if run.is_skip else 2 * _MOST_UNWRITTEN
        with self._lock:
            if len(self._runs) < most:
                self._runs[run.run_id] = (run.copy(), event)
                self._is_on_disk = False
                if orders_recheck:
                    self._rechecks.add(run.job_id or run.job)
        self._news.set()

    def record_event(self, event: Event) -> None:
        """One that has no line in history."""
        with self._lock:
            self._events.append(event)
            self._is_on_disk = False
        self._news.set()

    def deliver_later(self, events: list[Event], releases: list[Write]) -> None:
        with self._lock:
            self._events += events
            self._releases += releases
            self._is_on_disk = False
        self._keep_on_disk()  # At once: this process may be killed before the backend returns.
        self._news.set()

    def wake(self) -> None:
        self._news.set()

    def deliver_left_over(self, records: SlotRecords) -> None:
        """What earlier runners on this server could not write. Raises `CronlockError`."""
        paths = self._undelivered.paths()
        for start in range(0, len(paths), _FILES_AT_ONCE):
            some = paths[start : start + _FILES_AT_ONCE]
            whole = Delivery([], [], [])
            for part in map(self._undelivered.read, some):
                whole.runs.extend(part.runs)
                whole.events.extend(part.events)
                whole.releases.extend(part.releases)
            self._deliver(records, whole)
            for path in some:
                self._undelivered.remove(path)

    def close(self, wait: bool, keeps_trying: Callable[[], bool]) -> None:
        """With `wait`, it writes one last round. It writes more for as long as it `keeps_trying`."""
        self._keeps_trying = keeps_trying
        self._closing.set()
        self._news.set()
        if wait or keeps_trying():
            self._thread.join()
        self._keep_on_disk()

    def _serve(self) -> None:
        while True:
            self._news.wait(None if self._unwritten().is_empty else _RETRY_AFTER)
            with suppress(Exception):
                self._chores(self._backend)
            is_closing = self._closing.wait(_GATHER)
            self._news.clear()
            if self.records.memory:
                self.records.memory.save_if_cheap()
            is_worth_retrying = self._try_round()
            if is_closing and not (is_worth_retrying and self._keeps_trying()):
                break
            if self._closing.is_set() and not is_closing:
                self._news.set()
        self._backend.close()

    def _try_round(self) -> bool:
        """Returns whether it failed because the backend is away."""
        try:
            self._write_round()
        except Exception as error:  # Whatever it was, this thread must live to write the later runs.
            self._keep_on_disk()
            return isinstance(error, BackendUnavailable) and not self._unwritten().is_empty
        return False

    def _write_round(self) -> None:
        # A write that was given up on can arrive after its release, so that is repeated until it cannot.
        releases_are_final = not may_write_late()
        with self._lock:
            delivery = self._unwritten()
            runs = dict(self._runs)
            rechecks = set(self._rechecks)
            event_count = len(self._events)
        self._write_heartbeats(delivery.runs)
        outdated = self._deliver(self.records, delivery)
        order_rechecks(self._backend, dict.fromkeys(rechecks, time.time()))
        # More may have come meanwhile, and must stay.
        with self._lock:
            self._runs = {run_id: each for run_id, each in self._runs.items() if runs.get(run_id) is not each}
            if not self._runs:
                self._rechecks -= rechecks
            del self._events[:event_count]
            if releases_are_final:
                del self._releases[: len(delivery.releases)]
            if self._own_file:
                self._is_on_disk = False
                self._keep_on_disk()
        if outdated:
            refresh(self.records, this_moment(self._offset), outdated)

    def _write_heartbeats(self, runs: list[Run]) -> None:
        """Before their lines: a run without a heartbeat reads as dead. The renewer keeps them up."""
        lease = self.records.schedule.lease
        beats = [
            heartbeat(self._backend, run.run_id, lease) for run in runs if run.outcome == Outcome.RUNNING
        ]
        self._backend.write(*([beat.taking()] for beat in beats))

    def _deliver(self, records: SlotRecords, delivery: Delivery) -> list[str]:
        """Returns the ids of the jobs whose records are out of date, and that no tick would check."""
        changes = changes_for(delivery.events)
        unwatched = _first_slots_of_unwatched_jobs(records, delivery.events)
        for job_id, first_slot in unwatched.items():
            changes[job_id] = partial(self._starting_at, records, job_id, first_slot, changes[job_id])
        records.backend.write(*([release] for release in delivery.releases))
        written = records.change_with_history(changes, delivery.runs)
        end_starts(records, delivery.runs)
        moment = this_moment(self._offset)
        return [
            job_id for job_id in unwatched if is_outdated(records.tracked(job_id, written[job_id]), moment)
        ]

    def _starting_at(
        self, records: SlotRecords, job_id: str, slot: int, change: Change, record: SlotRecord
    ) -> SlotRecord:
        """No tick starts an unwatched job's record, so its first slot does."""
        if not record.timing:
            record = record.copy()
            snapshot = Snapshot(records.schedule, this_moment(self._offset, tick_of(slot)))
            follow_schedule(records.tracked(job_id, record), snapshot)
        return change(record)

    def _unwritten(self) -> Delivery:
        with self._lock:
            runs = [run for run, _ in self._runs.values()]
            events = [event for _, event in self._runs.values() if event]
            return Delivery(runs, [*self._events, *events], list(self._releases))

    def _keep_on_disk(self) -> None:
        with self._lock, suppress(OSError):
            if self._is_on_disk:
                return
            # Under a new name each time, because another runner may be delivering the old file.
            old_file = self._own_file
            delivery = self._unwritten()
            self._own_file = None if delivery.is_empty else self._undelivered.keep(delivery)
            self._is_on_disk = True
            if old_file:
                self._undelivered.remove(old_file)


def _first_slots_of_unwatched_jobs(records: SlotRecords, events: list[Event]) -> dict[str, int]:
    """By their ids, for those that have an event of a scheduled slot."""
    schedule = records.schedule
    scheduled = {event.job_id for event in events if event.trigger == "schedule"}
    first_slots: dict[str, int] = {}
    for event in events:
        job = schedule.find_by_id(event.job_id)
        if job and job.id in scheduled and not is_watched(job, schedule):
            _, slot = event.slot_range
            first_slots.setdefault(job.id, slot)
    return first_slots
