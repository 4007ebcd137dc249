"""The one place that changes slot records in the backend."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial

from cronlock.backend.client import Backend, Update
from cronlock.backend.keys import AS_LONG_AS_HISTORY, TEN_YEARS
from cronlock.backend.shapes import NEVER, NO_REVISION, Revision
from cronlock.calendar.timing import MINUTE
from cronlock.errors import BackendError, BackendUnavailable
from cronlock.records.history import write_history
from cronlock.records.run import Run
from cronlock.schedule.settings import Schedule
from cronlock.slots.apply import apply
from cronlock.slots.events import Event, WentSilent
from cronlock.slots.reconcile.rollback import Seen, checked_against
from cronlock.slots.record import SlotRecord
from cronlock.slots.stored import decode_record, encode_record
from cronlock.slots.timetable import tick_of, timetable_from, timetable_of
from cronlock.slots.tracked import TrackedJob
from cronlock.slots.trouble import Trouble
from cronlock.tracking.memory import ServerMemory

# It gets a record as it is stored at this moment, and returns the new one.
Change = Callable[[SlotRecord], SlotRecord]


class SlotRecords:
    """Jobs go by their ids here.

    A runner gives the `memory` of its server, and a command on somebody's laptop has none. `on_news` gets
    each job of which the alerts have to hear, and `on_found` each trouble that a `commit` has added.
    """

    def __init__(
        self,
        backend: Backend,
        schedule: Schedule,
        memory: ServerMemory | None = None,
        on_news: Callable[[str], None] = lambda job_id: None,
        on_found: Callable[[TrackedJob, Trouble], None] = lambda tracked, trouble: None,
    ) -> None:
        self.backend = backend
        self.schedule = schedule
        self.memory = memory
        self.on_found = on_found
        self._on_news = on_news

    def key(self, job_id: str) -> str:
        return self.backend.key("slots", job_id)

    def seen(self, job_id: str) -> Seen:
        """Ask before the read: afterwards, another thread may have seen a newer one than was read."""
        if self.memory is None:
            return Seen()
        return Seen(self.memory.revision_of(job_id), self.memory.seen_at(job_id))

    def tracked(self, job_id: str, record: SlotRecord) -> TrackedJob:
        if job := self.schedule.find_by_id(job_id):
            return TrackedJob(job.name, job_id, job, timetable_of(job, self.schedule), record)
        return TrackedJob(job_id, job_id, None, timetable_from(record.spec), record)

    def decode(self, job_id: str, value: str | None) -> TrackedJob:
        if job := self.schedule.find_by_id(job_id):
            timetable = timetable_of(job, self.schedule)
            return TrackedJob(job.name, job_id, job, timetable, decode_record(value, timetable))
        return self.tracked(job_id, decode_record(value, None))

    def read(self, job_ids: list[str]) -> list[TrackedJob]:
        """As they are stored. `refresh` and `preview` bring them up to date."""
        values = self.backend.read_each([self.key(job_id) for job_id in job_ids])
        return list(map(self.decode, job_ids, values))

    def change(self, changes: Mapping[str, Change]) -> dict[str, SlotRecord]:
        """By compare-and-swap: a change is made again after a lost race or a lost reply.

        Returns the records as they now stand.
        """
        records: dict[str, SlotRecord] = {}
        self.backend.update(*self._updates(changes, records))
        self.note(records)
        return records

    def change_with_history(
        self, changes: Mapping[str, Change], runs: Iterable[Run]
    ) -> dict[str, SlotRecord]:
        """As `change`, and in the same requests it writes these runs into history."""
        records: dict[str, SlotRecord] = {}
        write_history(self.backend, runs, also=self._updates(changes, records))
        self.note(records)
        return records

    def apply(self, events: Iterable[Event | WentSilent], runs: Sequence[Run] = ()) -> None:
        """With the runs' lines in history, which would show them as dead if only the records knew."""
        changes = changes_for(events)
        try:
            self.change_with_history(changes, runs)
        except BackendError as error:
            if not runs or isinstance(error, BackendUnavailable):
                raise
            self.change(changes)  # For a user who may not use history.

    def note(self, records: Mapping[str, SlotRecord]) -> None:
        """Passes on what these records say to this server's memory and to its alerts."""
        if self.memory:
            self.memory.saw({job_id: record.revision for job_id, record in records.items()})
        if self.schedule.alerts:
            for job_id, record in records.items():
                if record.troubles or record.alert_at < NEVER:
                    self._on_news(job_id)

    def _updates(self, changes: Mapping[str, Change], records: dict[str, SlotRecord]) -> list[Update]:
        """Once they have been made, `records` has the results."""

        def new_value(job_id: str, seen: Seen, old: str | None) -> str | None:
            records[job_id], has_changed = self._changed(job_id, changes[job_id], seen, old)
            return encode_record(records[job_id], old) if has_changed else None

        return [
            Update(self.key(job_id), partial(new_value, job_id, self.seen(job_id)), self._ttl(job_id))
            for job_id in changes
        ]

    def _ttl(self, job_id: str) -> float:
        """Each slot renews a record. So that of a job which has left goes with its history."""
        job = self.schedule.find_by_id(job_id)
        if job is None:
            return TEN_YEARS if job_id in self.schedule.broken_ids.values() else AS_LONG_AS_HISTORY
        now = time.time()
        next_slot = job.timing.next_after(tick_of(now) + MINUTE) if job.enabled else None
        if next_slot is None:
            return TEN_YEARS
        return min(TEN_YEARS, next_slot - now + max(job.catch_up, AS_LONG_AS_HISTORY))

    def _changed(self, job_id: str, change: Change, seen: Seen, value: str | None) -> tuple[SlotRecord, bool]:
        """Returns the record after the change, and whether it has to be written."""
        stored = self.decode(job_id, value).record
        if not stored.revision:
            # From the clock, so that a record that is made anew does not look like an older copy.
            stored.revision = Revision(int(time.time() * 1e6))
        record = change(checked_against(seen, stored, is_stored=bool(value), real_time=time.time())).copy()
        if not self.schedule.alerts:
            # No alert will ever copy the output, or clear the ended troubles away.
            record.troubles = [trouble._replace(output=None) for trouble in record.lasting_troubles]
        if record == stored:
            if not value:
                record.revision = NO_REVISION
            return record, False
        if not record.id:
            record.renew_id()
        record.revision = record.next_revision()
        return record, True


def changes_for(events: Iterable[Event | WentSilent]) -> dict[str, Change]:
    by_job: dict[str, list[Event | WentSilent]] = {}
    for event in events:
        by_job.setdefault(event.job_id, []).append(event)
    return {job_id: partial(apply, events=own) for job_id, own in by_job.items()}
