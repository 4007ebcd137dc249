"""A runner's snapshots of the backend."""

import time
from collections.abc import Collection, Sequence

from cronlock.errors import BackendError, CronlockError
from cronlock.records.run import Outcome
from cronlock.slots.candidates import Candidate
from cronlock.slots.snapshot import Moment, Snapshot
from cronlock.slots.timetable import tick_of
from cronlock.tick.connections import Connections
from cronlock.tick.listener import Process, prints_missed_slots
from cronlock.tick.plan import Checklist
from cronlock.tracking.load import this_moment
from cronlock.tracking.refresh import from_memory, refresh

# Short jobs in a row share one snapshot. Over a slow network, more of them do.
_FRESH_FOR = 0.1
_FRESH_FOR_ROUND_TRIPS = 15
_FRESH_AT_MOST = 1.0


class Snapshots:
    def __init__(self, connections: Connections, process: Process) -> None:
        self._connections = connections
        self._process = process
        # How many seconds the latest few took.
        self._took: list[float] = []

    def moment(self, tick: int | None) -> Moment:
        return this_moment(self._process.clock.offset, tick)

    def refresh(self, checklist: Checklist, tick: int | None = None) -> Snapshot:
        """Loads, reconciles and commits. It never raises: trouble with the backend is in the snapshot."""
        own_minutes = [tick_of(each.slot) for each in checklist.candidates if each.is_in_own_minute]
        moment = self.moment(tick or min(own_minutes, default=None))
        try:
            snapshot = self.refresh_or_raise(moment, [job.id for job in checklist.jobs], checklist.candidates)
        except CronlockError as error:
            self._report_trouble(error, checklist)
            connections = self._connections
            return from_memory(connections.backend, connections.schedule, self.moment(moment.tick), error)
        self._took = [*self._took[-3:], time.monotonic() - moment.monotonic]
        return snapshot

    def refresh_or_raise(
        self, moment: Moment, job_ids: Collection[str], candidates: Sequence[Candidate] = ()
    ) -> Snapshot:
        snapshot = refresh(self._connections.records, moment, job_ids, candidates)
        for run in snapshot.new_history:
            if run.outcome == Outcome.MISSED and prints_missed_slots(snapshot.schedule.find(run.job)):
                self._process.listener.finished(run)
        return snapshot

    def is_fresh(self, snapshot: Snapshot) -> bool:
        """Whether another foreground job may still be decided on it."""
        if snapshot.error:
            return False
        # The first one has also had to connect, so it says nothing about the network.
        round_trip = min(self._took) if len(self._took) > 1 else 0
        fresh_for = min(max(_FRESH_FOR, _FRESH_FOR_ROUND_TRIPS * round_trip), _FRESH_AT_MOST)
        loading = min(self._took[-1], 0.5) if self._took else 0
        return time.monotonic() - snapshot.moment.monotonic < loading + fresh_for

    def await_backend(self, candidates: Sequence[Candidate]) -> None:
        """Earlier slots may have used up the patience. These still get their own first seconds."""
        backend = self._connections.backend
        if starts := [each.start_at for each in candidates if each.job.needs_backend]:
            backend.await_recovery(max(starts) + backend.patience - self._process.clock.now())

    def _report_trouble(self, error: CronlockError, checklist: Checklist) -> None:
        connections = self._connections
        watched = [*checklist.jobs, *(each.job for each in checklist.candidates if each.obeys_needs)]
        if watched:
            connections.memory.saw_backend(is_up=False)
            connections.recorder.wake()
        for job in watched:
            connections.memory.check_at(job.id, 0)
        connections.tell_of_backend(str(error))
        if any(job.can_be_owed for job in checklist.jobs):
            self._process.listener.warn(None, f"cannot look for slots to catch up: {error}", error.status)
        elif not isinstance(error, BackendError):
            # A malformed URL, which matters even to jobs without locks.
            self._process.listener.warn(None, str(error), error.status)
